#!/usr/bin/env bash
# The action's work. Its inputs come through the environment, so that no shell reads them as code.
set -uo pipefail
read -ra args <<<"${ARGS:-}"
read -ra compare_args <<<"${COMPARE_ARGS:-}"

if [ -n "${MERGE:-}" ]; then
  flakeline merge "$MERGE"/*/ --out "$OUT"
else
  flakeline run "$SCENARIO" --seed "$SEED" ${SHARD:+--shard "$SHARD"} --out "$OUT" "${args[@]}"
fi
status=$?
case $status in 0 | 1 | 3) ;; *) exit $status ;; esac
[ -z "${SHARD:-}" ] || exit 0
cat "$OUT/summary.md" >>"$GITHUB_STEP_SUMMARY"

if [ -n "${BASELINE:-}" ] && [ ! -e "$BASELINE/history.jsonl" ]; then
  echo "::warning::There is no baseline yet, so only the scenario's own gate applies."
elif [ -n "${BASELINE:-}" ]; then
  flakeline compare "$BASELINE" "$OUT" --out "$OUT/compare" "${compare_args[@]}"
  compared=$?
  case $compared in 0 | 1 | 3) ;; *) exit $compared ;; esac
  cat "$OUT/compare/summary.md" >>"$GITHUB_STEP_SUMMARY"
  if [ $status = 0 ] || [ $compared = 1 ]; then status=$compared; fi
fi

verdicts=([0]=pass [1]=fail [3]=inconclusive)
echo "verdict=${verdicts[status]}" >>"$GITHUB_OUTPUT"
exit $status
