#!/usr/bin/env bash
# Builds the portable wheel, which has all the binary's code too, and runs a fleet from it on glibc 2.28.
# It needs micromamba. The build is unoptimised, which saves minutes.
set -euo pipefail
cd "$(dirname "$0")/.."
CARGO_TARGET_DIR=$(cargo metadata --format-version 1 --no-deps | jq -r .target_directory)
export CARGO_TARGET_DIR
PROFILE=dev CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false deploy/portable/build.sh wheel

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
micromamba create --quiet --yes --prefix "$scratch/old" --channel conda-forge sysroot_linux-64=2.28 python=3.11 pip
old/bin/python -m pip install --quiet --root-user-action ignore "$CARGO_TARGET_DIR"/portable/*.whl
libraries=$scratch/old/x86_64-conda-linux-gnu/sysroot/lib64
python() { "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" old/bin/python "$@"; }

[ "$(python -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION"))')" = 'glibc 2.28' ]
python old/bin/spadger bench --rate 100 --warmup 0 --duration 1s --json - |
    jq -e '.runs[0].tasks | .succeeded == .submitted and .succeeded > 0' >/dev/null
[ "$(python old/bin/spadger run -k echo ::: a b | xargs)" = 'a b' ]
echo 'ok: the portable wheel, on glibc 2.28'
