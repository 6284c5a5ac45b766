# Splits one run over four machines and judges the whole. Copy it to .github/workflows/, and point `uses` at your
# copy of Flakeline, for instance a submodule.
name: reliability-shards
on: [workflow_dispatch]

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: ./flakeline/ci/github-action
        with:
          scenario: scenario.toml
          seed: ${{ github.run_number }}
          shard: ${{ matrix.shard }}/4
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: flakeline-results

  merge:
    needs: shard
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - uses: ./flakeline/ci/github-action
        with:
          merge: shards
