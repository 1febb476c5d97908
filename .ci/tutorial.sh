#!/usr/bin/env bash
# Runs every `sh` block of the tutorial in one shell, and checks the outputs that never vary.
# It needs root, for a network namespace in which the tutorial's port is free.
# Usage: tutorial.sh FOLDER, which has `spadger` and a `python` with the package.
set -euo pipefail
tutorial=$(realpath "$(dirname "$0")/../docs/tutorial.md")
PATH=$(realpath "$1"):$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

blocks() { awk -v fence="\`\`\`$1" '/^```$/ { inside = 0 } inside; $0 == fence { inside = 1 }' "$tutorial"; }
{ echo 'ip link set lo up'; blocks sh; } >tutorial.sh
if ! XDG_CONFIG_HOME=$scratch timeout --signal KILL 300 unshare --net --pid --mount-proc --kill-child \
    bash -euo pipefail tutorial.sh </dev/null >printed 2>&1; then
    tail -n 30 printed >&2
    exit 1
fi

# A block marked `output` is exact. One marked `text` has figures that vary.
blocks output >expected
[[ -s expected && -s report.html ]]
if grep --invert-match --line-regexp --fixed-strings --file printed expected >missing; then
    echo "tutorial.sh: these lines were not printed: $(<missing)" >&2
    exit 1
fi
echo 'ok: the tutorial'
