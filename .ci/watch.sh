#!/usr/bin/env bash
# A real Prometheus scrapes a fleet and must count what `bench` does, and `top` must show that fleet.
set -euo pipefail
spadger=$(realpath "$1")
prometheus=$2
scratch=$(mktemp -d)
export XDG_CONFIG_HOME=$scratch
pids=()
terminal() { tmux -S "$scratch/tmux" "$@"; }
trap 'terminal kill-server 2>/dev/null || true; kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

# Runs a command until it succeeds, for up to half a minute.
await() {
    for _ in {1..150}; do
        "$@" && return
        sleep 0.2
    done
    echo "gave up waiting for: $*" >&2
    return 1
}

targets=()
start() {
    local log=$scratch/log-${#pids[@]}
    "$spadger" "$@" --drain 1s --metrics 127.0.0.1:0 >"$log" 2>&1 &
    pids+=($!)
    await grep -qE 'listening on|is joining' "$log"
    targets+=("$(sed -n 's|.*http://\(.*\)/metrics|\1|p' "$log")")
}
start scheduler --listen 127.0.0.1:0
SPADGER_JOIN=$(sed -n 's/listening on //p' "$scratch/log-0")
export SPADGER_JOIN SPADGER_CONNECT=$SPADGER_JOIN
start scheduler --listen 127.0.0.1:0
start worker --slots 4 --name first
start worker --slots 4 --name second

port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
jq -n '{global: {scrape_interval: "1s"}, scrape_configs: [{job_name: "spadger", static_configs: [{targets: $ARGS.positional}]}]}' \
    --args "${targets[@]}" >"$scratch/prometheus.yml"
"$prometheus/prometheus" --config.file "$scratch/prometheus.yml" --storage.tsdb.path "$scratch/data" \
    --web.listen-address "127.0.0.1:$port" 2>"$scratch/prometheus.log" &
pids+=($!)
query() {
    curl -sS --noproxy '*' "http://127.0.0.1:$port/api/v1/query" --data-urlencode "query=$1" 2>/dev/null |
        jq -en --arg expected "$2" 'input | .data.result[0].value[1] == $expected' >/dev/null 2>&1
}
await query 'sum(spadger_scheduler_workers)' 4

"$spadger" bench --rate 2k --task sleep:1ms --warmup 0 --duration 2s --json "$scratch/r.json" >/dev/null
tasks=$(jq '.runs[0].tasks.succeeded' "$scratch/r.json")
for role in scheduler worker; do
    await query "sum(spadger_${role}_tasks_total{status='succeeded'})" "$tasks"
done
for target in "${targets[@]}"; do
    curl -sS --noproxy '*' "http://$target/metrics" | "$prometheus/promtool" check metrics
done
echo "Prometheus counts bench's $tasks tasks, and promtool accepts the metrics"

shows() { terminal capture-pane -p | grep -qE "$1"; }
terminal -u -f /dev/null new-session -d -x 80 -y 24 \
    "before=\$(stty -g); '$spadger' top; echo status \$?; [ \$(stty -g) = \$before ] && echo restored; sleep 60"
await shows '2 schedulers, 2 workers, 0 of 8 slots'
await shows '^second'
"$spadger" bench --clients 1 --in-flight 20 --task sleep:1m --duration 1m &>/dev/null &
pids+=($!)
await shows ' bench +fleet +8 +12 the fleet is full'
kill -KILL "${pids[1]}"
await shows 'cannot reach the scheduler'
terminal send-keys q
await shows 'status 0'
await shows restored
if shows 'slots in use'; then exit 1; fi
echo "top shows the fleet, a job and a dead scheduler, and restores the terminal"
