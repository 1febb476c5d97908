# shellcheck shell=bash
# Small fleets of real processes, side by side, for the checks that source this file.
#
# A lane is a private network of hosts, each a network namespace. A case is a function and its
# arguments. Each lane runs its share of the cases, one after another, each in a folder of its own.
# The sourcing script sets `spadger` to the binary.

declare -A number=([s1]=1 [s2]=2 [w1]=3 [w2]=4 [client]=5) pid=()
fleet=10.77.0.1:7400
prefix=spadger-$$
scratch=$(mktemp -d)
export SPADGER_KEY=$scratch/fleet.key

clean_up() {
    local namespace
    jobs -p | xargs -r kill 2>/dev/null || true
    for namespace in $(ip netns list | grep -o "^$prefix-[^ ]*"); do
        ip netns pids "$namespace" | xargs -r kill -KILL 2>/dev/null || true
        ip netns delete "$namespace"
    done
    rm -rf "$scratch"
}
trap clean_up EXIT

fail() {
    echo "$*" >&2
    exit 1
}

on() { ip netns exec "$prefix-$lane-$1" "${@:2}"; }

make_lane() {
    local host namespace
    ip -n "$prefix-switch" link add "lane$lane" up type bridge
    for host in "${!number[@]}"; do
        namespace=$prefix-$lane-$host
        ip netns add "$namespace"
        ip -n "$prefix-switch" link add "$host-$lane" up master "lane$lane" type veth peer name eth0 netns "$namespace"
        ip -n "$namespace" -batch - <<COMMANDS
address add 10.77.0.${number[$host]}/24 dev eth0
link set eth0 up
link set lo up
COMMANDS
    done
}

# Starts spadger on the host $1. It cannot outlive its case.
start() {
    ip netns exec "$prefix-$lane-$1" setpriv --pdeathsig KILL "${spadger:?}" "${@:2}" >"$1.log" 2>&1 &
    pid[$1]=$!
}

start_scheduler() { start "$1" scheduler --listen 0.0.0.0:7400 --join "$fleet"; }
start_worker() { start "$1" worker --join "$fleet" --name "$1" --slots 2 --allow-commands; }

# Starts a client of the commands 1 to $1, without retries. Each adds its number to `started`,
# waits until there is a file `go`, and then runs $2.
start_client() {
    seq "$1" >input
    start client run --connect "$fleet" --json outcomes --arg-file input "${@:3}" \
        "echo {} >>started; until [ -e go ]; do sleep 0.2; done; $2"
}

signal() {
    local host
    for host in "${@:2}"; do kill "-$1" "${pid[$host]}"; done
}

# Waits up to $1 seconds for a command to succeed.
await() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "not within $1 s: ${*:2}"
        sleep 0.1
    done
}

starts() { wc -l <started; }
has_started() { (($(starts) >= $1)); }
has_exited() { ! kill -0 "${pid[$1]}" 2>/dev/null; }
has_logged() { grep -qs "$2" "$1.log"; }
has_both_workers() { has_logged "$1" '"w1" joined' && has_logged "$1" '"w2" joined'; }

# Starts the scheduler s1 and both workers.
start_fleet() {
    start_scheduler s1
    start_worker w1
    start_worker w2
    await 30 has_both_workers s1
}

# Starts s2 once the client is at work, so that s1 is the busy scheduler and s2 its spare.
add_spare_scheduler() {
    await 30 has_started 1
    start_scheduler s2
    await 30 has_both_workers s2
}

expect_no_repeats() {
    [[ -z $(sort started | uniq -d) ]] || fail "these started twice: $(sort -n started | uniq -d | xargs)"
}

expect_each_started_once() {
    expect_no_repeats
    sort -n started | cmp -s - input || fail "only $(starts) of $(wc -l <input) started"
}

# Waits up to $1 seconds for the client, whose commands must all have succeeded, once each.
expect_success() {
    await "$1" has_exited client
    wait "${pid[client]}" || fail "the client's exit status is $?"
    expect_each_started_once
}

# Runs the case $2 in the folder $1, and prints its verdict. What it prints itself goes with that.
run_case() {
    local host status
    mkdir "$1"
    touch "$1/started"
    # In the background, since `set -e` has no effect within a condition.
    # shellcheck disable=SC2086 # A case is several words.
    (cd "$1" || exit; $2) >"$1/said" 2>"$1/errors" &
    wait $! && status=0 || status=$?
    for host in "${!number[@]}"; do
        ip netns pids "$prefix-$lane-$host" | xargs -r kill -KILL 2>/dev/null || true
        on "$host" nft flush ruleset
    done
    if ((status == 0)); then
        touch "$1/passed"
        if [[ -s $1/said ]]; then echo "$2: $(<"$1/said")"; fi
    else
        printf 'FAILED %s\n%s\n' "$2" "$(cd "$1" && tail -n 12 errors ./*.log)"
    fi
}

# Runs the cases that follow $1 in so many lanes, and fails unless they all pass.
run_cases() {
    local lanes=$1 cases=("${@:2}") index passed
    "$spadger" keygen "$SPADGER_KEY"
    ip netns add "$prefix-switch"
    for ((lane = 0; lane < lanes && lane < ${#cases[@]}; lane++)); do
        make_lane
        for ((index = lane; index < ${#cases[@]}; index += lanes)); do
            run_case "$scratch/$index" "${cases[index]}"
        done &
    done
    wait
    passed=$(find "$scratch" -name passed | wc -l)
    echo "$(basename "$0" .sh): $passed passed, $((${#cases[@]} - passed)) failed"
    ((passed == ${#cases[@]}))
}
