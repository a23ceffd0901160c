#!/usr/bin/env bash
# Tunes ../digits/train.py as sweep.json says, and prints the best trial and the epochs that were saved.
set -euo pipefail
: "${TRAINSHED_URL:?set it as README.md shows}" "${TRAINSHED_TOKEN:?set it as README.md shows}"
cd "$(dirname "$0")"

api() { curl -sS --fail-with-body -H "Authorization: Bearer $TRAINSHED_TOKEN" "$TRAINSHED_URL/v1$1" "${@:2}"; }

code=$(api /datafiles -F file=@../digits/train.py | jq -r .id)
solver=$(api /solvers -d @- <<EOF | jq -r .id
{"spec": {"trainer": "command", "command": ["python", "train.py"], "code_datafile_id": "$code",
          "requirements": ["scikit-learn>=1.5"], "params_as_flags": true}}
EOF
)
sweep=$(jq --arg id "$solver" '.solver_id = $id' sweep.json | api /sweeps -d @- | jq -r .id)

finished=null
while [ "$finished" = null ]; do
    document=$(api "/sweeps/$sweep?wait=10")
    jq -c .counts <<<"$document" >&2
    finished=$(jq .finished_at <<<"$document")
done

api "/training-jobs?sweep_id=$sweep&limit=1000" | jq --argjson sweep "$document" '
    ($sweep | {id, state, reason, stopped_early, best})
    + {epochs_run: ([.items[].progress.step] | add), epochs_planned: ([.items[].params.epochs] | add)}'
