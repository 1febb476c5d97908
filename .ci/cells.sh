#!/usr/bin/env bash
# A fleet of three cells, each a scheduler and a worker on hosts of their own, and blows to one cell.
# The client is given only the first cell's address. It needs root, for network namespaces.
# Usage: cells.sh SPADGER
set -euo pipefail
spadger=$(realpath "$1")
cd "$(dirname "$0")/.."
source .ci/fleet.sh
number+=([s3]=6 [w3]=7)

start_cell_scheduler() { start "s$1" scheduler --cell "c$1" --listen 0.0.0.0:7400 --join "$fleet"; }

# Whether the schedulers that answer, in the order of their cells, have the counts of workers in $1.
has_sizes() {
    [[ $(on client "$spadger" status --connect "$fleet" --json 2>/dev/null | jq -c '[.schedulers[].workers]') == "$1" ]]
}

# Starts the cells, and 60 commands that fill them. The arguments go to the client.
start_work() {
    local cell
    for cell in 1 2 3; do
        start_cell_scheduler "$cell"
        start "w$cell" worker --join "$fleet" --cell "c$cell" --name "w$cell" --slots 2 --allow-commands
    done
    await 30 has_sizes '[1,1,1]'
    start_client 60 'sleep 0.1' "$@"
    await 30 has_started 6
}

has_worked() { jq -en --arg name "$1" 'any(inputs; .worker == $name)' outcomes >/dev/null; }

schedulers_die() {
    start_work
    signal KILL s2
    await 30 has_sizes '[1,2]'
    touch go
    expect_success 60
    has_worked w2 || fail 'the worker that moved has no outcomes'
    start_cell_scheduler 2
    await 30 has_sizes '[1,1,1]'
}

whole_cell_dies() {
    start_work --retries 2
    ip netns pids "$prefix-$lane-w2" | xargs kill -KILL
    signal KILL s2
    touch go
    await 60 has_exited client
    wait "${pid[client]}" || fail "the client's exit status is $?"
    sort -nu started | cmp -s - input || fail 'some commands never started'
    (($(starts) == 62)) || fail "$(starts) starts, where only the dead cell's two should be repeated"
}

cell_is_cut_off() {
    local host
    start_work
    for host in s2 w2; do
        on "$host" nft 'table inet cut { chain input { type filter hook input priority 0; ip saddr != { 10.77.0.2, 10.77.0.4 } drop; };
            chain output { type filter hook output priority 0; ip daddr != { 10.77.0.2, 10.77.0.4 } drop; }; }'
    done
    touch go
    await 15 has_started 40
    sleep 12
    for host in s2 w2; do on "$host" nft flush ruleset; done
    expect_success 60
}

run_cases 3 schedulers_die whole_cell_dies cell_is_cut_off
