#!/usr/bin/env bash
# Runs benches/values.py in networks of its own, since Dask looks for a public address. It needs root.
# The benchmark `frames` has four hosts. Usage: benches/values.sh PYTHON [NAME[=SCALE]...]
set -euo pipefail
python=$(realpath --no-symlinks "$1") benches=$(realpath "$(dirname "$0")")
if [[ ${2-} != frames* ]]; then
    exec unshare --net sh -c 'ip link set lo up && exec "$@"' - "$python" "$benches/values.py" "${@:2}"
fi

spadger=$(dirname "$python")/spadger
# shellcheck source=.ci/fleet.sh
source "$benches/../.ci/fleet.sh"

frames() {
    local host
    start_scheduler s1
    # With folders of their own, the workers cannot share files.
    for host in w1 w2; do
        mkdir $host
        TMPDIR=$PWD/$host XDG_CACHE_HOME=$PWD/$host start $host worker --join "$fleet" --name $host --slots 1 --python
    done
    await 30 has_both_workers s1
    FLEET=$fleet on client "$python" "$benches/values.py" --measure frames connected "$1"
}

scale=${2#frames}
scale=${scale#=}
run_cases 1 "frames ${scale:-1}"
