#!/usr/bin/env bash
set -euo pipefail
runfiles=$0.runfiles
[[ -d $runfiles ]] || runfiles=${RUNFILES_DIR:-$TEST_SRCDIR}
runfiles=$(cd "$runfiles" && pwd)
environment=$(dirname "$(readlink -f "$runfiles/_python/lock.txt")")/venv
# A remote executor has no external repositories; its image names the environment instead.
[[ -d $environment ]] || environment=$ENGINESMITH_ENVIRONMENT
export PYTHONPATH=$runfiles/_python PYTHONDONTWRITEBYTECODE=1
# ONNX Runtime sends usage events to its makers unless it is told not to.
export ORT_DISABLE_TELEMETRY=${ORT_DISABLE_TELEMETRY:-1}
# Large tensors in huge pages: without, page faults take two fifths of the emulation's time.
export GLIBC_TUNABLES=${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1}
# NumPy's threads would spin for a tenth of a second after each product, on the cores of the next run.
export OPENBLAS_THREAD_TIMEOUT=${OPENBLAS_THREAD_TIMEOUT:-4}
@EXPORTS@
@EXEC@ "$environment/bin/python" -P -m @COMMAND@ "$@"
