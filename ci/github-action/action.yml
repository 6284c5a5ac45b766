name: Flakeline
description: Run a Flakeline scenario or merge its shards, and compare the result with a baseline

inputs:
  scenario:
    description: A scenario file or a catalogue name. Leave it out to merge.
  args:
    description: More flags for `flakeline run`, split at spaces
  seed:
    description: Runs that are compared or merged must share it
    default: "1"
  shard:
    description: I/N. A shard's own verdict does not fail the step; the merged run's does.
  merge:
    description: A folder that holds each shard's folder
  baseline:
    description: A saved run to compare with. It is skipped, with a warning, if it does not exist.
  compare-args:
    description: More flags for `flakeline compare`, split at spaces
  out:
    description: Where the history and the reports go
    default: flakeline-results

outputs:
  verdict:
    description: pass, fail or inconclusive
    value: ${{ steps.gate.outputs.verdict }}

runs:
  using: composite
  steps:
    - name: Install Flakeline
      shell: bash
      run: command -v flakeline || cargo install --locked --path "$GITHUB_ACTION_PATH/../../harness"
    - name: Allow user namespaces, which Ubuntu 24.04 restricts
      shell: bash
      run: |
        if [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ]; then
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
        fi
    - name: Run the gate
      id: gate
      shell: bash
      run: '"$GITHUB_ACTION_PATH/gate.sh"'
      env:
        SCENARIO: ${{ inputs.scenario }}
        ARGS: ${{ inputs.args }}
        SEED: ${{ inputs.seed }}
        SHARD: ${{ inputs.shard }}
        MERGE: ${{ inputs.merge }}
        BASELINE: ${{ inputs.baseline }}
        COMPARE_ARGS: ${{ inputs.compare-args }}
        OUT: ${{ inputs.out }}
