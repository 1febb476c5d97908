#!/usr/bin/env bash
# Lends this job's node to a standing fleet, until the fleet has no work for it or the job's time is up.
#
#     spadger keygen ~/worker.key --key fleet.key --worker
#     export SPADGER_JOIN=sched.example.com:7400 SPADGER_KEY=~/worker.key
#     sbatch --array=1-10 --exclusive --time=4:00:00 worker.sbatch --allow-commands
#
# Its arguments go to `spadger worker`. `spadger allocate` submits it too. See docs/deploying.md.
#
#SBATCH --job-name=spadger-worker
#SBATCH --nodes=1
set -euo pipefail

fail() { echo "worker.sbatch: $*" >&2; exit 255; }
[ -n "${SLURMD_NODENAME:-}" ] || fail 'this is not a node of a Slurm job: submit it with sbatch'
[ -n "${SPADGER_JOIN:-}" ] || fail "set SPADGER_JOIN to the address of one of the fleet's schedulers"

export SPADGER_NAME=${SPADGER_NAME:-$SLURMD_NODENAME-$SLURM_JOB_ID}
export SPADGER_SLOTS=${SPADGER_SLOTS:-$SLURM_CPUS_ON_NODE}
export SPADGER_IDLE_TIMEOUT=${SPADGER_IDLE_TIMEOUT:-5m}

# The worker starts to drain this long before Slurm ends the job. In an array, the job's own id may
# stand for all of them, so the id is matched here.
margin=40
end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs "$SLURM_JOB_ID" --format '%A %e' | sed -n "s/^$SLURM_JOB_ID \([0-9]*\)$/\1/p")
if [ -n "$end" ]; then
    left=$((end - $(date +%s) - margin))
    ((left > 0)) || fail "give the job a time limit of over $margin s"
    export SPADGER_DEADLINE=${left}s
fi
exec "${spadger:-spadger}" worker "$@"
