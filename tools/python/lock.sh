#!/usr/bin/env bash
# Resolves NAME.in afresh into NAME.lock. Usage: tools/python/lock.sh third_party/python/main.in
set -euo pipefail
wanted=${1:?usage: lock.sh NAME.in}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${ENGINESMITH_PYTHON:-python3.11}" -m venv "$scratch"
"$scratch/bin/python" -m pip install --quiet --no-compile --requirement "$wanted"
{
  echo "# Made from $(basename "$wanted") by tools/python/lock.sh."
  "$scratch/bin/python" -m pip freeze --all --exclude pip
} >"${wanted%.in}.lock"
