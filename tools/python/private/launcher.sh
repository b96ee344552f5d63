#!/usr/bin/env bash
set -euo pipefail
runfiles=$0.runfiles
[[ -d $runfiles ]] || runfiles=${RUNFILES_DIR:-$TEST_SRCDIR}
runfiles=$(cd "$runfiles" && pwd)
# A remote executor has no external repositories; its image names the environment instead.
environment=${ENGINESMITH_ENVIRONMENT:-$(dirname "$(readlink -f "$runfiles/_python/lock.txt")")/venv}
export PYTHONPATH=$runfiles/_python PYTHONDONTWRITEBYTECODE=1
# ONNX Runtime sends usage events to its makers unless it is told not to.
export ORT_DISABLE_TELEMETRY=${ORT_DISABLE_TELEMETRY:-1}
exec "$environment/bin/python" -P -m @COMMAND@ "$@"
