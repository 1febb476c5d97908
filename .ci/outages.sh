#!/usr/bin/env bash
# Outages, pauses, deaths and signals, against real processes. No command has retries.
# It needs root, for network namespaces.
# Usage: outages.sh SPADGER [short|full|CASE...], where a case is such as 'ride_out pause client 2.4 1'.
# `short` tries a few lengths and shortens the long waits. All else runs with default flags.
set -euo pipefail
spadger=$(realpath "$1")
cd "$(dirname "$0")/.."
source .ci/fleet.sh
is_short=false lost_after=30 grace=60

# For the cases that sit out these waits. They are no easier for it.
shorten_the_waits() {
    if "$is_short"; then
        lost_after=5 grace=2
        export SPADGER_LOST_AFTER=${lost_after}s SPADGER_GRACE=${grace}s
    fi
}

outage() {
    local host
    for host in "${@:2}"; do
        on "$host" nft 'table inet outage { chain input { type filter hook input priority 0; meta l4proto udp drop; }; }
            table netdev outage { chain egress { type filter hook egress device eth0 priority 0; meta l4proto udp drop; }; }'
    done
    sleep "$1"
    for host in "${@:2}"; do on "$host" nft flush ruleset; done
}

pause() {
    signal STOP "${@:2}"
    sleep "$1"
    signal CONT "${@:2}"
}

# A fault (outage or pause) of a role, for so many seconds, in a fleet of one or two schedulers.
ride_out() {
    local fault=$1 role=$2 seconds=$3 schedulers=$4 hosts
    start_fleet
    # The last command waits for the fault to end, so that the client cannot finish before it.
    start_client 20 'sleep 0.{}; until [ {} != 20 ] || [ -e over ]; do sleep 0.2; done'
    if ((schedulers == 2)); then add_spare_scheduler; fi
    case $role in
    scheduler) hosts=(s1) ;;
    worker) hosts=(w1) ;;
    client) hosts=(client) ;;
    all) hosts=("${!pid[@]}") ;;
    esac
    touch go
    await 30 has_started 6
    "$fault" "$seconds" "${hosts[@]}"
    touch over
    expect_success 60
}

count_lost() { jq -n '[inputs | select(.status == "lost")] | length' outcomes; }

# The busy scheduler and w1 die together under a long queue, and at most $1 commands may be lost.
# The rest of the arguments go to the client, which is not run to its end.
double_death() {
    local most=$1 lost
    shorten_the_waits
    start_fleet
    start_client 100000 'sleep 0.1' "${@:2}"
    add_spare_scheduler
    touch go
    await 30 has_started 40
    signal KILL s1 w1
    sleep $((lost_after + 3))
    await 30 has_started $(($(starts) + 100))
    signal STOP client
    lost=$(count_lost)
    ((lost <= most)) || fail "$lost were lost"
    expect_no_repeats
    echo "$lost lost, $(starts) started"
}

client_paused_beyond_the_grace() {
    shorten_the_waits
    start_fleet
    start_client 2000 '[ -e over ] || sleep 1'
    touch go
    await 30 has_started 8
    pause $((lost_after + grace + 15)) client
    touch over
    await 120 has_exited client
    expect_each_started_once
    echo "$(count_lost) lost, and all 2000 started once"
}

# The client's acknowledgement of the last outcome must get through a scheduler that is leaving.
drain_ends_with_its_work() {
    start_fleet
    mkfifo input
    exec 3<>input
    start client run --connect "$fleet" --json outcomes --arg-file input 'echo {} >>started; sleep 1'
    echo 1 >&3
    await 30 has_started 1
    signal TERM s1
    await 10 has_exited s1
    ! has_exited client || fail 'the client did not stay'
    signal TERM w1 w2
    await 5 has_exited w1
    await 5 has_exited w2
}

# After a signal to the client, no command may start later than $2 seconds on.
expect_starts_to_stop() {
    local at_signal at_limit
    await 60 has_started 12
    at_signal=$(starts)
    signal "$1" client
    sleep "$2"
    at_limit=$(starts)
    sleep 4
    (($(starts) == at_limit)) || fail "$(($(starts) - at_limit)) commands started over $2 s after the signal"
    echo "$((at_limit - at_signal)) started after the signal"
}

client_stopped_on_a_full_uplink() {
    start_fleet
    on client tc qdisc add dev eth0 root tbf rate 2mbit burst 16kb latency 200ms
    trap 'on client tc qdisc delete dev eth0 root' EXIT
    seq --format '%020000.0f' 500 >input
    start client run --connect "$fleet" --arg-file input ': {}; echo {#} >>started; sleep 1'
    expect_starts_to_stop TERM 1
    has_exited client || fail 'the client is still running'
}

client_killed_with_a_backlog() {
    start_fleet
    start_client 500 'sleep 1'
    touch go
    expect_starts_to_stop KILL 2
}

# Enough dead neighbours to fill a send buffer of 4 MiB. They are addresses of s2, which ignores ARP.
dials_to_dead_hosts() {
    seq --format 'address add 10.77.0.%.0f/24 dev eth0' 50 249 | on s2 ip -batch -
    on s2 ip link set eth0 arp off
    trap 'on s2 ip link set eth0 arp on' EXIT
    start_scheduler s1
    start w1 worker --slots 2 --allow-commands --join "$fleet,$(seq --format '10.77.0.%.0f:7400' --separator , 50 249)"
    await 30 has_logged s1 joined
    start_client 40 'sleep 0.5'
    touch go
    expect_success 60
    ! has_logged w1 'are being dropped' || fail 'the live link lost packets'
}

no_route_is_named() {
    on client ip route add unreachable 10.77.0.1/32
    trap 'on client ip route delete unreachable 10.77.0.1/32' EXIT
    start client status --connect "$fleet"
    await 30 has_exited client
    has_logged client 'No route to host' || fail 'the cause is not named'
}

# Adds a case for each fault and role, at each of the given lengths, with $1 schedulers.
sweep() {
    local seconds fault role
    for seconds in "${@:2}"; do
        for fault in outage pause; do
            for role in scheduler worker client all; do cases+=("ride_out $fault $role $seconds $1"); done
        done
    done
}

cases=(client_paused_beyond_the_grace 'double_death 10' 'double_death 0 --require name=w2' drain_ends_with_its_work
    client_stopped_on_a_full_uplink client_killed_with_a_backlog dials_to_dead_hosts no_route_is_named)
case ${2:-short} in
short)
    is_short=true
    sweep 1 0.6 3 20
    sweep 2 0.2 2.2 6
    ;;
full)
    # The steps are finest where the timeouts are closest together.
    mapfile -t lengths < <(LC_ALL=C seq 0.2 0.2 3 && LC_ALL=C seq 3.5 0.5 12 && seq 13 20)
    sweep 1 "${lengths[@]}"
    sweep 2 "${lengths[@]}"
    ;;
*) cases=("${@:2}") ;;
esac
run_cases 37 "${cases[@]}"
