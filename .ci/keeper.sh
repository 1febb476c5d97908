#!/usr/bin/env bash
# A real keeper is killed 200 times during a job, and has its disk fill up. It needs root.
set -euo pipefail
if [[ -z ${IS_INSIDE:-} ]]; then
    IS_INSIDE=1 exec timeout --signal KILL 600 unshare --net --pid --mount-proc --kill-child bash "$0" "$1"
fi
ip link set lo up
PATH=$(realpath "$(dirname "$1")"):$PATH
scratch=$(mktemp -d)
trap 'umount --lazy "$scratch/small" 2>/dev/null; rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_CONFIG_HOME=$scratch XDG_STATE_HOME=$scratch
exec </dev/null
fail() { echo "keeper.sh: $*" >&2; tail -n 5 ./*.log >&2; exit 1; }

await() {
    local deadline=$((SECONDS + 60))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.01
    done
}
start_keeper() { spadger keeper --dir "$1" &>keeper.log & keeper=$!; }
kill_keeper() { kill -KILL "$keeper"; wait "$keeper" 2>/dev/null || true; }
has_started() { (($(wc -l <started) >= $1)); }
waits_for_room() { spadger jobs --json | jq -e 'any(.jobs[]; .waiting_reason == "store")'; }

# Starts a fleet on the port $1, and a keeper in the folder $2.
start_fleet() {
    export SPADGER_JOIN=127.0.0.1:$1 SPADGER_CONNECT=127.0.0.1:$1
    spadger up --listen "$SPADGER_JOIN" --workers 2 --slots 4 --allow-commands &>fleet.log &
    await spadger status --wait-for-workers 2
    start_keeper "$2"
    await spadger submit true
    : >started
}

start_fleet 7400 large
tasks=10000
seq "$tasks" | spadger submit "echo {} >>$scratch/started; echo a{}; sleep 0.02; echo b{}" >id
for kill in {1..200}; do
    # Every other kill comes during the start-up.
    if ((kill % 2)); then await has_started $(($(wc -l <started) + 1)); fi
    sleep "0.0$((RANDOM % 5))$((RANDOM % 10))"
    ! has_started "$tasks" || fail "the job ended before kill $kill"
    kill_keeper
    start_keeper large
done
spadger wait "$(<id)"
sort -n started | cmp - <(seq "$tasks") || fail 'a command started twice, or never'
spadger output "$(<id)" | cmp - <(seq "$tasks" | sed 's/.*/a&\nb&/') || fail 'the output is not whole'
echo "ok: $tasks commands start once each, through 200 kills of their keeper"
kill_keeper

mkdir small
mount -t tmpfs -o size=80m small small
start_fleet 7500 small
spadger submit --name old 'head -c 20M /dev/urandom' >id
spadger wait old
seq 200 | spadger submit --name new "echo {} >>$scratch/started; until [ -e $scratch/go ]; do sleep 0.1; done; seq {} 10000" >id
await has_started 8
# Another program takes every last byte.
cat /dev/zero >small/other 2>/dev/null || true
touch go
await waits_for_room
! spadger submit true 2>said || fail 'a job was stored on a full disk'
grep -q 'disk is full' said || fail "$(<said)"
kill_keeper
start_keeper small
await waits_for_room
spadger forget old
spadger wait new
sort -n started | cmp - <(seq 200) || fail 'a command started twice, or never'
spadger output new | cmp - <(for task in {1..200}; do seq "$task" 10000; done) || fail 'the output is not whole'
echo 'ok: on a full disk a job waits, also across a kill, and goes on once another is forgotten'
