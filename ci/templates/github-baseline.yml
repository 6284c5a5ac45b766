# Compares each pull request with the latest run on main. Copy it to .github/workflows/, and point `uses` at your
# copy of Flakeline, for instance a submodule.
name: reliability
on:
  pull_request:
  push:
    branches: [main]

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/cache/restore@v4
        with:
          path: baseline
          key: flakeline-${{ hashFiles('scenario.toml') }}-${{ github.sha }}
          restore-keys: flakeline-${{ hashFiles('scenario.toml') }}-
      - uses: ./flakeline/ci/github-action
        with:
          scenario: scenario.toml
          baseline: baseline
          compare-args: --floor 0.1%
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: flakeline-results
          path: flakeline-results
      # Every whole run on main becomes the baseline, whatever its verdict. Otherwise one merged regression would fail
      # every later comparison.
      - id: promote
        if: ${{ !cancelled() && github.ref == 'refs/heads/main' }}
        run: |
          jq --exit-status '.complete and .troubles == []' flakeline-results/report.json
          rm -rf baseline
          cp -r flakeline-results baseline
      - if: ${{ !cancelled() && steps.promote.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: baseline
          key: flakeline-${{ hashFiles('scenario.toml') }}-${{ github.sha }}
