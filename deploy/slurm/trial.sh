#!/usr/bin/env bash
# Tries fleet.sbatch, worker.sbatch and `spadger allocate` on a Slurm of three nodes, each a network namespace. Needs root, Slurm, MUNGE,
# bindfs, iproute2, procps and jq. It runs in namespaces of its own, so no port, file or process escapes.
#
# The nodes have 4, 4 and 2 CPUs, made-up GPUs and `proctrack/pgid`, and share a disk and /proc. After each
# case, no process or key may be left. With `proctrack/linuxproc`, which loses track of orphans, SIGKILL of
# fleet.sbatch alone stops the fleet but leaves the user's command running.
set -euo pipefail
fail() { echo "slurm: FAILED: $*" >&2; exit 1; }

if [ -z "${INSIDE_TRIAL:-}" ]; then
    [[ $# = 1 && -f $1 && -x $1 ]] || fail "usage: $0 PATH/TO/spadger"
    [ "$EUID" = 0 ] || fail 'making namespaces needs root'
    for tool in slurmctld slurmd sbatch munged bindfs ip jq pgrep setpriv unshare; do
        command -v "$tool" >/dev/null || fail "$tool is not on the PATH"
    done
    exec env -i INSIDE_TRIAL=1 PATH="$PATH" timeout --foreground --verbose --signal KILL 600 \
        unshare --net --uts --pid --mount-proc --kill-child "$0" "$1"
fi

umask 022
mount -t tmpfs -o mode=755 trial /run
scratch=$(mktemp -d -p /run)
chmod 755 "$scratch"
install -D "$1" "$scratch/bin/spadger"
install "$(dirname "$0")"/{fleet,worker}.sbatch "$scratch/bin"
install -d -o nobody "$scratch"/{jobs,tmp}
# Like NFS, FUSE keeps a deleted file under another name for as long as it is open.
bindfs "$scratch/tmp" "$scratch/tmp"
mount -t tmpfs trial /dev/shm
export PATH=$scratch/bin:$PATH SLURM_CONF=$scratch/slurm.conf
fleet=$scratch/bin/fleet.sbatch
cd "$scratch/jobs"
declare -A pid=()

clean_up() {
    local status=$?
    if [ "$status" != 0 ]; then tail -n 15 "$scratch"/*.log ./*.out >&2 || true; fi
    kill "${pid[@]}" 2>/dev/null || true
}
trap clean_up EXIT
trap 'exit 130' INT TERM

await() {
    local deadline=$((SECONDS + ${within:-20}))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.2
    done
}
same() { [ "$1" = "$2" ] || fail "expected '$2', but got '$1'"; }
prints() { [ "$("${@:2}")" = "$1" ]; }
none() { ! pgrep "$@"; }

# Submits a job as an ordinary user, and prints its id.
submit() {
    TMPDIR=$scratch/tmp setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups \
        sbatch --parsable --output %j.out --error %j.err.out "$@"
}

# Waits for the job $1 to end, and prints its state and exit status.
ending() {
    await prints '' squeue --noheader --jobs "$1"
    scontrol --oneliner show job "$1" | sed 's/.*JobState=\([^ ]*\).* ExitCode=\([^:]*\).*/\1 \2/'
}

passed() {
    within=5 await none --uid nobody
    same "$(find "$scratch/tmp" /dev/shm -mindepth 1)" ''
    if grep -rl 'PRIVATE KEY' "$scratch" /dev/shm --exclude-dir bin -D skip; then fail 'a key was left behind'; fi
    echo "slurm: $*"
}

# Submits a job whose tasks sleep, and waits until there is one on each node.
submit_sleepers() {
    job=$(submit -N3 "$@" "$fleet" spadger run 'sleep {} & sleep {}' ::: 900 900 900)
    await prints 6 pgrep --count --full --exact 'sleep 900'
}

hostname head
ip link set lo up
ip link add bridge0 up type bridge
ip address add 10.77.0.254/24 dev bridge0
printf '127.0.0.1 localhost\n10.77.0.254 head\n' >"$scratch/hosts"
printf 'passwd: files\ngroup: files\nhosts: files\n' >"$scratch/nsswitch.conf"
for file in hosts nsswitch.conf; do mount --bind "$scratch/$file" "/etc/$file"; done

# As at some sites, the nodes' names do not resolve, and one task's exit ends its step by default.
cat >"$SLURM_CONF" <<CONF
ClusterName=trial
SlurmctldHost=head
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool-%n
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
GresTypes=gpu
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillOnBadExit=1
WaitTime=1
NodeName=n[1-2] NodeAddr=10.77.0.[1-2] CPUs=4 RealMemory=4000 Gres=gpu:4
NodeName=n3 NodeAddr=10.77.0.3 CPUs=2 RealMemory=4000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
CONF

# Slurm only checks that a GPU's file is a device.
for number in 0 1 2 3; do mknod "$scratch/gpu$number" c 1 3; done
printf 'NodeName=%s Name=gpu File=%s\n' 'n[1-2]' "$scratch/gpu[0-3]" n3 "$scratch/gpu[0-1]" >"$scratch/gres.conf"

(umask 077 && head -c 128 /dev/urandom >"$scratch/munge.key")
munged --foreground --socket "$scratch/munge.socket" --key-file "$scratch/munge.key" \
    --pid-file "$scratch/munge.pid" --seed-file "$scratch/munge.seed" &>"$scratch/munged.log" &
pid[munged]=$!
await test -S "$scratch/munge.socket"
slurmctld -D &>"$scratch/slurmctld.log" &
pid[slurmctld]=$!
for node in n1 n2 n3; do
    ip netns add $node
    ip link add $node up master bridge0 type veth peer name eth0 netns $node
    ip -n $node address add "10.77.0.${node#n}/24" dev eth0
    ip -n $node link set eth0 up
    ip -n $node link set lo up
    nsenter --net=/run/netns/$node unshare --uts sh -c "hostname $node && exec slurmd -D -N $node" &>"$scratch/$node.log" &
    pid[$node]=$!
done
await prints '3 idle' sinfo --noheader --format '%D %T'
sinfo --version

slots() { jq -r '[.workers[] | "\(.name)=\(.slots)"] + [.schedulers | length] | join(" ")' "$1.out"; }
while IFS='|' read -r options expected; do
    # shellcheck disable=SC2086
    job=$(submit $options "$fleet" spadger status --json)
    same "$(ending "$job")" 'COMPLETED 0'
    same "$(slots "$job")" "$expected"
    same "$(<"$job.err.out")" ''
done <<'CASES'
-N3 --exclusive|n1=4 n2=4 n3=2 2
-N2 --nodelist=n2,n3 --ntasks-per-node=2|n2=2 n3=2 2
--nodelist=n1 --ntasks=2 --cpus-per-task=2|n1=4 2
CASES
passed 'each worker has as many slots as its node has granted CPUs'

granted() { jq -r '[.workers[] | .name, (.resources | (.gpus.total // empty), .mem.total / 1048576)] | join(" ")' "$1.out"; }
while IFS='|' read -r options expected; do
    # shellcheck disable=SC2086
    job=$(submit $options "$fleet" spadger status --json)
    same "$options: $(ending "$job") $(granted "$job") $(<"$job.err.out")" "$options: COMPLETED 0 $expected "
done <<'CASES'
--nodelist=n1 -n4 --gpus-per-task=1|n1 4 400
--nodelist=n1 --gpus=2 --ntasks-per-gpu=1|n1 2 200
--nodelist=n1 --gpus=3 --mem-per-gpu=500|n1 3 1500
--nodelist=n2,n3 -N2 --gpus-per-node=2 --mem=700|n2 2 700 n3 2 700
--nodelist=n2,n3 -n6 --gpus-per-task=1 --mem-per-gpu=300|n2 4 1200 n3 2 600
--nodelist=n2,n3 -N2 --gpus=6 --mem=100|n2 4 100 n3 2 100
--nodelist=n1 --gres=gpu:1 --cpus-per-gpu=2|n1 1 200
-N3 --exclusive --mem=100|n1 4 100 n2 4 100 n3 2 100
--nodelist=n1|n1 100
CASES
passed 'each worker has the GPUs and the memory that its node has granted'

job=$(submit -N3 "$fleet" spadger run -k -q printf '[%s]\n' ::: 'a  b' "it's" '*' '')
same "$(ending "$job")" 'COMPLETED 0'
same "$(<"$job.out")" "$(printf '[%s]\n' 'a  b' "it's" '*' '')"
seq 3 >input
job=$(submit -N3 --input input "$fleet" sh -c 'srun true </dev/null && spadger run "sleep 1; uname -n #" | sort; exit 7')
same "$(ending "$job")" 'FAILED 7'
same "$(xargs <"$job.out")" 'n1 n2 n3'
passed 'arguments, input and the exit status pass through, and every node works'

# Jobs that run this publish their fleet, and wait for a signal.
cat >hold <<'SCRIPT'
trap 'spadger run -k echo ::: 1 2 3 4; exit' USR1
trap 'echo TERM; sleep 1; ending=true' TERM
echo "--connect=$SPADGER_CONNECT --key=$SPADGER_KEY" >"$SLURM_JOB_ID.fleet"
until [ "$ending" ]; do sleep 0.1; done
exit 0
SCRIPT
hold() {
    job=$(submit "$@" "$fleet" sh hold)
    await test -s "$job.fleet"
    read -r connect key <"$job.fleet"
}
release() {
    scancel --batch --signal USR1 "$1"
    same "$(ending "$1")" 'COMPLETED 0'
    same "$(xargs <"$1.out")" '1 2 3 4'
}

hold -N3
first=$job first_key=$key
hold -N3
spadger status "$connect" "$key" >/dev/null
if spadger status "$connect" "$first_key" &>/dev/null; then fail "one job's key opened another's fleet"; fi
release "$first"
release "$job"
passed 'two jobs share nodes, with ports and keys of their own'

# A daemon of the role $2 on the node $1.
daemon() { pgrep --oldest --ns "${pid[$1]}" --nslist net --full "^[^ ]*/spadger $2"; }
hold -N3
kill -KILL "$(daemon n3 worker)" "$(daemon n1 scheduler)"
sleep 3
release "$job"
passed 'a job outlives a worker and a scheduler'

job=$(submit -N3 "$fleet" spadger run 'sleep 2 #' ::: 1 2 3 4 5 6 7)
await prints 3 pgrep --count --full --exact 'sleep 2'
kill -KILL "$(daemon n2 worker)"
scontrol update NodeName=n2 State=DOWN Reason=trial
same "$(within=60 ending "$job")" 'FAILED 1'
grep -q '1 of 7 tasks failed' "$job.err.out" || fail 'the run did not finish'
scontrol update NodeName=n2 State=RESUME
await prints '3 idle' sinfo --noheader --format '%D %T'
passed 'the loss of a node costs only the task that ran there'

# shellcheck disable=SC2016
printf '#!/bin/sh\n[ "$1$SLURMD_NODENAME" != workern3 ] || exit 1\nexec %s "$@"\n' "$scratch/bin/spadger" |
    install -D /dev/stdin "$scratch/broken/spadger"
job=$(PATH=$scratch/broken:$PATH SPADGER_START_SECONDS=4 submit -N3 "$fleet" spadger status --json)
same "$(ending "$job")" 'COMPLETED 0'
grep -q 'going on with 2 of 3 workers' "$job.err.out" || fail 'no warning of the missing worker'
job=$(SPADGER_SLOTS=many submit -N3 "$fleet" echo ran)
same "$(ending "$job") $(<"$job.out")" 'FAILED 255 '
passed 'a worker that cannot start costs a warning, and a fleet without any fails the job'

hold -N2
scancel "$job"
same "$(ending "$job") $(<"$job.out")" 'CANCELLED 0 TERM'
hold -N2
scancel --batch --signal TERM "$job"
same "$(ending "$job") $(<"$job.out")" 'COMPLETED 0 TERM'
passed 'the command gets SIGTERM once, and time to act on it'

submit_sleepers
scancel "$job"
same "$(ending "$job" | cut -d ' ' -f 1)" CANCELLED
passed 'scancel leaves nothing'

submit_sleepers
kill -KILL "$(pgrep --oldest --uid nobody --full slurm_script)"
same "$(ending "$job" | cut -d ' ' -f 1)" FAILED
passed 'SIGKILL of the script leaves nothing'

# A fleet that stands outside Slurm, to which jobs lend their nodes.
key=$scratch/bin/standing.key worker_key=$scratch/bin/worker.key
spadger keygen "$key" 2>/dev/null
spadger keygen "$worker_key" --key "$key" --worker 2>/dev/null
chown nobody "$worker_key"
spadger scheduler --key "$key" --listen 10.77.0.254:7400 &>"$scratch/standing.log" &
pid[standing]=$!
standing() { SPADGER_CONNECT=head:7400 SPADGER_KEY=$key "$@"; }
lend() { SPADGER_JOIN=head:7400 SPADGER_KEY=$worker_key submit --exclusive "$@" "$scratch/bin/worker.sbatch" --allow-commands; }

job=$(SPADGER_IDLE_TIMEOUT=5s lend --array 1-3)
standing spadger status --wait-for-workers 3 >/dev/null
same "$(standing spadger run 'sleep 1; uname -n #' ::: {1..10} | sort | xargs)" 'n1 n1 n1 n1 n2 n2 n2 n2 n3 n3'
await prints '3 idle' sinfo --noheader --format '%D %T'
same "$(squeue --noheader --states all --jobs "$job" --format %T | xargs)" 'COMPLETED COMPLETED COMPLETED'
passed 'jobs lend their nodes to a standing fleet, and give them back when idle'

job=$(lend --array 1-2 --time 1)
standing spadger status --wait-for-workers 2 >/dev/null
same "$(standing spadger run --timeout 5 echo ::: short)" short
if standing spadger run --timeout 30 --wait-for-worker 1s echo ::: long 2>"$scratch/long.log"; then
    fail 'a task was started that its worker had no time for'
fi
grep -q 'has 30s left' "$scratch/long.log" || fail 'the run did not say that time was short'
within=40 await prints '3 idle' sinfo --noheader --format '%D %T'
same "$(squeue --noheader --states all --jobs "$job" --format %T | xargs)" 'COMPLETED COMPLETED'
passed 'a lent node takes only tasks that it has time for, and leaves before its time limit'

# An ordinary user's allocator. Its log is in allocate.out.
install -o nobody -m 600 "$key" "$scratch/bin/own.key"
install -d -o nobody "$scratch/bin/home"
allocate() {
    HOME=$scratch/bin/home TMPDIR=$scratch/tmp SPADGER_CONNECT=head:7400 SPADGER_KEY=$scratch/bin/own.key \
        setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups spadger allocate "$@" &>allocate.out &
    pid[allocate]=$!
    await grep -q 'asking Slurm\|error' allocate.out
}
end_allocator() { kill "${pid[allocate]}" && wait "${pid[allocate]}"; }
in_state() { squeue --noheader --states "$1" | wc -l; }
submitted() { grep -c 'is submitted' allocate.out || true; }
spadger keeper --key "$key" --join head:7400 --dir "$scratch/bin/store" &>"$scratch/keeper.log" &
pid[keeper]=$!

for options in -N2 --array=1-2 -c9 --job-name=x --bogus "$fleet"; do
    allocate --max-workers 1 -- "$options"
    status=0
    wait "${pid[allocate]}" || status=$?
    same "$options: $status $(grep -c '^error' allocate.out)" "$options: 2 1"
done
passed 'allocate refuses options that could not give a worker'

allocate --max-workers 2 --idle-timeout 3s -- --exclusive --time 10
for flag in --slots-per-task=5 --timeout=1h --need=mem=1GiB --need=gpus=5 --require=a=b --handler=score; do
    if [ $flag = --handler=score ]; then command=(); else command=(echo); fi
    if standing spadger run --wait-for-worker 1s $flag "${command[@]}" ::: x 2>/dev/null; then fail "$flag was met"; fi
done
same "$(submitted)" 0
grep -q 'cannot run on what Slurm would give.* has 5 slots' allocate.out || fail 'it did not say why tasks wait'
began=$EPOCHREALTIME
job=$(standing spadger submit --need gpus=3 'uname -n #' ::: 1)
until [ "$(submitted)" = 1 ]; do sleep 0.01; done
echo "slurm: from a task's submission to sbatch: $(awk "BEGIN { print $EPOCHREALTIME - $began }") s"
standing spadger wait "$job"
[[ $(standing spadger output "$job") == n[12] ]] || fail 'the task ran on the small node'
same "$(standing spadger run 'sleep 1; uname -n #' ::: {1..60} | sort -u | wc -l) $(submitted)" '2 2'
await prints 0 in_state pending,running
await prints 2 grep -c 'has ended' allocate.out
end_allocator
passed 'allocate asks only for workers that can run what waits, up to its limit, and they leave when idle'

blocker=$(submit -N3 --exclusive --wrap 'sleep 900')
await prints 1 in_state running
allocate --max-workers 3 --idle-timeout 3s -- -c2
standing spadger run echo ::: 1 2 3 >outlasted.txt 2>/dev/null &
run=$!
job=$(standing spadger submit echo ::: {1..100})
await prints 3 in_state pending
kill -KILL "${pid[allocate]}"
wait "${pid[allocate]}" 2>/dev/null || true
allocate --max-workers 3 --idle-timeout 3s -- -c2
standing spadger cancel "$job" >/dev/null
await prints 2 in_state pending
sleep 5
scancel "$blocker"
wait $run
same "$(sort outlasted.txt | xargs) $(submitted)" '1 2 3 0'
await prints 0 in_state pending,running
end_allocator
passed 'allocate finds its jobs after SIGKILL and cancels what is not needed, and a run waits for them'

allocate --max-workers 3 --cache-dir /dev/null/cache
job=$(standing spadger submit echo ::: {1..100})
await prints 5 submitted
grep -q 'before its worker joined (error: cannot use --cache-dir .*submitting none for 10s' allocate.out || fail 'it did not back off'
end_allocator
allocate --max-workers 3 -- --hold
await prints 3 in_state pending
end_allocator
await prints 0 in_state pending,running
kill "${pid[keeper]}" "${pid[standing]}"
passed 'allocate backs off from jobs that fail, says why, and cancels its requests as it stops'

# Slurm looks at time limits every 30 s.
submit_sleepers --time 1
scontrol update JobId="$job" EndTime=now+2
same "$(within=100 ending "$job" | cut -d ' ' -f 1)" TIMEOUT
passed 'a time limit leaves nothing'
