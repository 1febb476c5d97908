#!/usr/bin/env bash
# A fleet across hosts, each a network namespace that this script makes and that loses 1% of its
# packets. No task may be lost to a partition, and the fleet must follow its name to new addresses.
set -euo pipefail
spadger=$1
prefix=spadger-$$
scratch=$(mktemp -d)
export SPADGER_KEY=$scratch/fleet.key SPADGER_DRAIN=1s
declare -A number=([s1]=1 [s2]=2 [s3]=3 [w1]=4 [w2]=5 [client]=6) pid=()

clean_up() {
    local status=$? host
    kill "${pid[@]}" 2>/dev/null || true
    wait 2>/dev/null || true
    if [ "$status" != 0 ]; then tail -n 20 "$scratch"/*.log; fi
    for host in switch "${!number[@]}"; do
        ip netns delete "$prefix-$host" 2>/dev/null || true
        rm -rf "/etc/netns/$prefix-$host"
    done
    rm -rf "$scratch"
}
trap clean_up EXIT

on() { ip netns exec "$prefix-$1" "${@:2}"; }

# Starts spadger on the host $1. Nothing that it starts can outlive two minutes.
start() {
    ip netns exec "$prefix-$1" timeout --foreground --signal KILL 120 "$spadger" "${@:2}" >"$scratch/$1.log" 2>&1 &
    pid[$1]=$!
}

# Points the name `fleet` at the given hosts, over IPv4 and IPv6. The files are rewritten in place,
# because running processes have them mounted.
name() {
    local host scheduler
    for host in "${!number[@]}"; do
        for scheduler in "$@"; do
            printf '10.77.0.%s fleet\nfd77::%s fleet\n' "${number[$scheduler]}" "${number[$scheduler]}"
        done >"/etc/netns/$prefix-$host/hosts"
    done
}

# Waits until $1 schedulers all have both workers, and prints the workers' ids.
await_fleet() {
    local _
    for _ in $(seq 30); do
        on client "$spadger" status --connect fleet:7400 --json >"$scratch/status.json" 2>/dev/null || true
        if jq -en "input | [.schedulers[] | select(.workers == 2)] | length == $1" "$scratch/status.json" >/dev/null; then
            jq -c '[.workers[].id]' "$scratch/status.json"
            return
        fi
        sleep 0.5
    done
    cat "$scratch/status.json" >&2
    return 1
}

# Cuts the host $1 off from all the others for two seconds.
partition() {
    ip -n "$prefix-switch" link set "$1" nomaster
    sleep 2
    ip -n "$prefix-switch" link set "$1" master bridge0
}

ip netns add "$prefix-switch"
ip -n "$prefix-switch" link add bridge0 up type bridge
for host in "${!number[@]}"; do
    namespace=$prefix-$host
    ip netns add "$namespace"
    mkdir -p "/etc/netns/$namespace"
    touch "/etc/netns/$namespace/hosts"
    echo 'hosts: files' >"/etc/netns/$namespace/nsswitch.conf"
    echo 'multi on' >"/etc/netns/$namespace/host.conf"
    ip -n "$prefix-switch" link add "$host" up master bridge0 type veth peer name eth0 netns "$namespace"
    ip -n "$namespace" address add "10.77.0.${number[$host]}/24" dev eth0
    # One worker has no IPv6 address, and must make do with the name's others.
    if [ "$host" != w2 ]; then ip -n "$namespace" address add "fd77::${number[$host]}/64" dev eth0 nodad; fi
    ip -n "$namespace" link set eth0 up
    ip -n "$namespace" link set lo up
    on "$host" nft -f - <<'RULES'
table inet loss {
    chain input {
        type filter hook input priority 0;
        iifname "eth0" meta l4proto udp numgen random mod 100 < 1 drop
    }
}
RULES
done

"$spadger" keygen "$SPADGER_KEY"
name s1 s2
for host in w1 w2; do start "$host" worker --join fleet:7400 --slots 64; done
for host in s1 s2; do start "$host" scheduler --listen '[::]:7400' --join fleet:7400; done
workers=$(await_fleet 2)

start client bench --connect fleet:7400 --rate 2k --task sleep:10ms --payload 2k \
    --warmup 0 --duration 12s --drain 30s --max-wait 30s --json "$scratch/r.json"
sleep 2
partition s1
sleep 3
partition w1
wait "${pid[client]}"
unset 'pid[client]'
jq -c '.runs[0] | {tasks, failovers, p99_us: .job_response_us.p99}' "$scratch/r.json"
jq -e '.runs[0] | .tasks.submitted > 20000 and .tasks.succeeded == .tasks.submitted
    and .failovers > 0 and .tasks.retries > 0' "$scratch/r.json" >/dev/null
echo 'hosts: no task was lost to two partitions and 1% loss'

kill "${pid[s1]}" "${pid[s2]}"
wait "${pid[s1]}" "${pid[s2]}"
unset 'pid[s1]' 'pid[s2]'
name s3
start s3 scheduler --listen '[::]:7400' --join fleet:7400
[ "$(await_fleet 1)" = "$workers" ]
echo 'hosts: the same workers followed the name to a new scheduler'
