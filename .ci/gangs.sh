#!/usr/bin/env bash
# Gangs of PyTorch processes that meet across hosts, and a quota across a scheduler's death. It needs
# root, for network namespaces.
# Usage: gangs.sh SPADGER PYTHON_WITH_TORCH
set -euo pipefail
spadger=$(realpath "$1") python=$2
cd "$(dirname "$0")/.."
source .ci/fleet.sh
program=$PWD/examples/all_reduce.py

# A worker's host is named by its address, which the other then needs no name server to find.
start_worker() {
    # shellcheck disable=SC2016 # The inner shell expands these.
    ip netns exec "$prefix-$lane-$1" setpriv --pdeathsig KILL unshare --uts \
        sh -c 'hostname "$0" && exec "$@"' "10.77.0.${number[$1]}" \
        "$spadger" worker --join "$fleet" --name "$1" --slots 2 --allow-commands >"$1.log" 2>&1 &
    pid[$1]=$!
}

all_reduce() {
    start_fleet
    on client timeout 120 "$spadger" run --connect "$fleet" --gang 3 "$python" "$program" ::: 10 20 >sums
    [[ $(sort sums) == "$(for rank in 0 1 2; do printf "rank $rank of 3: the sum is %s\n" 33 63; done)" ]] || fail "$(<sums)"
    on client timeout 120 "$spadger" run --connect "$fleet" --nodes 2 "$python" "$program" ::: 5 >sums
    [[ $(sort sums) == "$(printf 'rank %s of 2: the sum is 11\n' 0 1)" ]] || fail "$(<sums)"
}

# Each task takes one of two locks, and fails if both are taken.
quota_outlives_its_scheduler() {
    "$spadger" keygen ann.key --tenant ann --max-slots 2
    start_scheduler s1
    for host in w1 w2; do
        start "$host" worker --join "$fleet" --name "$host" --slots 2 --allow-commands --trust-tenants
    done
    await 30 has_both_workers s1
    start_client 100 'flock -n a sleep 0.05 || flock -n b sleep 0.05' --key ann.key
    add_spare_scheduler
    touch go
    await 30 has_started 30
    signal KILL s1
    expect_success 60
}

run_cases 2 all_reduce quota_outlives_its_scheduler
