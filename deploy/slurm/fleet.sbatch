#!/usr/bin/env bash
# Runs a command beside a private fleet that spans the job, and exits with the command's status.
#
#     sbatch -N4 --exclusive fleet.sbatch spadger run -a inputs.txt ./simulate
#
# The command finds the fleet through SPADGER_CONNECT and SPADGER_KEY. See docs/deploying.md.
#
#SBATCH --job-name=spadger
#SBATCH --no-kill
# shellcheck disable=SC2317 # Several functions are called by name.
set -euo pipefail

say() { echo "fleet.sbatch: $*" >&2; }
fail() { say "$@"; exit 255; }

schedulers=${SPADGER_SCHEDULERS:-2}
patience=${SPADGER_START_SECONDS:-60}
[ $# != 0 ] || fail 'give a command: sbatch [OPTIONS] fleet.sbatch COMMAND [ARGUMENT...]'
[ -n "${SLURMD_NODENAME:-}" ] || fail 'this is not a node of a Slurm job: submit it with sbatch'
[[ $schedulers =~ ^[1-9][0-9]*$ ]] || fail 'SPADGER_SCHEDULERS must be a whole number above 0'
[[ $patience =~ ^[1-9][0-9]*$ ]] || fail 'SPADGER_START_SECONDS must be a whole number above 0'
spadger=$(command -v spadger) || fail 'spadger is not on the PATH'
nodes=$SLURM_JOB_NUM_NODES

# These would point at another fleet, or make two jobs want one port.
unset SPADGER_{ADVERTISE,CONNECT,JOIN,KEY,METRICS}

# Runs the command after $1, whose daemons are `--supervised`: they read the key $1 from standard input,
# so the nodes need not share a disk, and they stop when that input ends, however this shell does.
start() {
    local pipe
    exec {pipe}> >(
        hang_up
        SPADGER_LOG_LEVEL=${SPADGER_LOG_LEVEL:-warn} SPADGER_DRAIN=${SPADGER_DRAIN:-2s} exec "${@:2}" >>"$scratch/printed"
    )
    pipes+=("$pipe") started+=($!)
    printf '%s\n\n' "$1" >&"$pipe"
}

hang_up() {
    local pipe
    exec 3<&-
    for pipe in "${pipes[@]}"; do exec {pipe}>&-; done
}

# Runs on each node. Slurm lists the job's CPUs node by node, as in `8(x2),4`.
worker() {
    local run cpus=() _
    for run in ${SLURM_JOB_CPUS_PER_NODE//,/ }; do
        [[ $run =~ ([0-9]+)(\(x([0-9]+))? ]]
        for _ in $(seq "${BASH_REMATCH[3]:-1}"); do cpus+=("${BASH_REMATCH[1]}"); done
    done
    SPADGER_SLOTS=${SPADGER_SLOTS:-${cpus[SLURM_NODEID]}} exec "$@" --name "$SLURMD_NODENAME"
}

# Waits until the function $1 prints $2 lines, or what started last has ended, or time is up.
await() {
    local deadline=$((SECONDS + patience)) count
    until count=$("$1" | wc -l) && ((count == $2)); do
        if ((SECONDS >= deadline)) || ! kill -0 "${started[-1]}" 2>/dev/null; then
            ((count > 0)) || fail "no $1 started"
            say "going on with $count of $2 $1"
            return
        fi
        sleep 0.2
    done
}
schedulers() { sed -n "s/^listening on .*:/$host:/p" "$scratch/printed"; }
workers() { "$spadger" status --json 2>/dev/null | grep -o '"slots": *[0-9]' || true; }

# The workers stop first, or each would warn of its schedulers. Slurm kills what is left after 5 s.
clean_up() {
    local deadline=$((SECONDS + 5)) index pipe
    for ((index = ${#pipes[@]} - 1; index >= 0; index--)); do
        pipe=${pipes[index]}
        exec {pipe}>&-
        while ((SECONDS < deadline)) && kill -0 "${started[index]}" 2>/dev/null; do sleep 0.1; done
    done
    exec 3<&-
    rm -rf "$scratch" || true
}
pipes=() started=()
# $TMPDIR may be on NFS, which keeps a deleted file under another name for as long as it is open.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap clean_up EXIT

# The key is an open file without a name, so not even SIGKILL leaves it behind.
said=$("$spadger" keygen "$scratch/key" 2>&1) || fail "$said"
exec 3<"$scratch/key"
rm "$scratch/key"
key=/proc/$$/fd/3
said=$("$spadger" keygen "$scratch/key" --key "$key" --worker 2>&1) || fail "$said"
worker_key=$(<"$scratch/key")
rm "$scratch/key"

# The schedulers stay on this node, which the job cannot outlive anyway. A node that died with both
# a scheduler and a worker would cost some of that scheduler's waiting tasks too.
host=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p') || true
host=${host:-$HOSTNAME}
if [[ $host == *:* ]]; then host="[$host]"; fi
if [ -e /proc/net/if_inet6 ]; then any='[::]'; else any=0.0.0.0; fi
: >"$scratch/printed"
for _ in $(seq "$schedulers"); do start "$(<"$key")" "$spadger" scheduler --supervised --listen "$any:0"; done
await schedulers "$schedulers"
addresses=$(schedulers | paste -s -d ,)

# One task on each node, with all the job's CPUs there, in a step that outlives any of them and
# leaves room for the command's own steps. The step has the job's memory and GPUs too, and each worker
# finds its own in the variables that srun sets.
start "$worker_key" env -u SLURM_CPUS_PER_TASK -u SLURM_TRES_PER_TASK -u SLURM_DISTRIBUTION -u SRUN_CPUS_PER_TASK \
    srun --job-name=workers --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --whole --cpu-bind=none \
    --no-kill --kill-on-bad-exit=0 --wait=0 --overlap --mpi=none --export=ALL --input=all --label \
    bash -c "$(declare -f worker); worker \"\$@\"" bash \
    "$spadger" worker --supervised --allow-commands --join "$addresses"
export SPADGER_CONNECT=$addresses SPADGER_KEY=$key
await workers "$nodes"
# On NFS this fails, and is left to clean_up.
rm -r "$scratch" 2>/dev/null || true

# `sbatch --signal=B:...` and `scancel --batch` signal only this shell. When the job ends, Slurm
# signals the command itself.
pass_on() {
    interrupted=true
    [ "$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T)" = COMPLETING ] ||
        kill -s "$1" "$command" 2>/dev/null || true
}

(hang_up && exec "$@") <&0 &
command=$!
trap 'pass_on TERM' TERM
trap 'pass_on USR1' USR1
trap 'pass_on USR2' USR2
interrupted=true
while $interrupted; do
    interrupted=false status=0
    wait "$command" || status=$?
done
exit "$status"
