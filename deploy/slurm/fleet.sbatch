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

# Runs the command after $2 on each node. $1 has the job's nodes, and $2 their CPUs, as in `8(x2),4`.
worker() {
    local run cpus=() place _
    for run in ${2//,/ }; do
        [[ $run =~ ([0-9]+)(\(x([0-9]+))? ]]
        for _ in $(seq "${BASH_REMATCH[3]:-1}"); do cpus+=("${BASH_REMATCH[1]}"); done
    done
    place=$(scontrol show hostnames "$1" | grep -nxF "$SLURMD_NODENAME" | cut -d : -f 1)
    SPADGER_SLOTS=${SPADGER_SLOTS:-${cpus[place - 1]}} exec "${@:3}" --name "$SLURMD_NODENAME"
}

# Waits until the function $1 prints $2 lines, or the processes after $2 have ended, or time is up.
await() {
    local deadline=$((SECONDS + patience)) count
    until count=$("$1" | wc -l) && ((count == $2)); do
        if ((SECONDS >= deadline)) || ! kill -0 "${@:3}" 2>/dev/null; then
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
await schedulers "$schedulers" "${started[-1]}"
addresses=$(schedulers | paste -s -d ,)

# Prints lists of the job's nodes, each after the number of GPUs that the job has on every one of them.
gpus_by_nodes() {
    scontrol show job --details "$SLURM_JOB_ID" | awk '$1 ~ /^Nodes=/ && $2 ~ /^CPU_IDs=/ {
        gsub(/\([^)]*\)|GRES=/, "", $NF)
        gpus = 0
        for (i = split($NF, resources, ","); i > 0; i--)
            if (resources[i] ~ /^gpu:/) { last = split(resources[i], fields, ":"); gpus += fields[last] }
        print gpus, substr($1, length("Nodes=") + 1)
    }'
}

# Starts one task on each of $1 nodes, with all the job's CPUs there, in a step that outlives any of them
# and leaves room for the command's own steps. Each worker finds its memory and its GPUs in the variables
# that srun sets. The job's own options for its tasks would narrow those down.
start_workers() {
    local options=(SLURM_{{CPUS,GPUS,TRES}_PER_TASK,NTASKS_PER_{GPU,TRES},{GPU,TRES}_BIND,GPUS,GPUS_PER_{NODE,SOCKET},DISTRIBUTION})
    start "$worker_key" env "${options[@]/#/--unset=}" --unset=SRUN_CPUS_PER_TASK \
        srun --job-name=workers --nodes="$1" --ntasks="$1" "${@:2}" --ntasks-per-node=1 --whole --cpu-bind=none \
        --no-kill --kill-on-bad-exit=0 --wait=0 --overlap --mpi=none --export=ALL --input=all --label \
        bash -c "$(declare -f worker); worker \"\$@\"" bash "$SLURM_JOB_NODELIST" "$SLURM_JOB_CPUS_PER_NODE" \
        "$spadger" worker --supervised --allow-commands --join "$addresses"
}

# Only a step on one node is sure to get all the GPUs that the job has there.
granted=$(gpus_by_nodes) || true
if grep -q '^[1-9]' <<<"$granted"; then
    mapfile -t lines <<<"$granted"
    for line in "${lines[@]}"; do
        if [ "${line% *}" = 0 ]; then gpus=--gres=none; else gpus=--gpus=${line% *}; fi
        for node in $(scontrol show hostnames "${line#* }"); do start_workers 1 --nodelist="$node" "$gpus"; done
    done
else
    start_workers "$nodes"
fi
export SPADGER_CONNECT=$addresses SPADGER_KEY=$key
await workers "$nodes" "${started[@]:schedulers}"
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
