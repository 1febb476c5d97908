#!/usr/bin/env bash
# Snakemake runs a workflow through the manual's profile: a rule fails, is mended, and another is cancelled.
set -euo pipefail
profile=$(realpath "$(dirname "$0")/../examples/snakemake")
PATH=$(realpath "$(dirname "$1")"):$PATH
scratch=$(mktemp -d)
export XDG_STATE_HOME=$scratch/state XDG_CACHE_HOME=$scratch/cache
trap 'kill "$(cut -d" " -f1 "$XDG_STATE_HOME/spadger/fleet")" 2>/dev/null; rm -rf "$scratch"' EXIT
mkdir "$scratch/a project"
cd "$scratch/a project"
fail() { echo "snakemake.sh: $*" >&2; tail -n 30 log >&2; exit 1; }
snakemake=(timeout 300 snakemake --profile "$profile" --seconds-between-status-checks 1 --keep-going)
states() { spadger jobs --all --json | jq -r '.jobs[] | "\(.name):\(.state)"' | sort | xargs; }

cat >Snakefile <<'WORKFLOW'
rule total:
    input: expand("{sample}.count", sample=["a", "b", "c"])
    output: "total"
    threads: 2
    shell: "cat {input} | paste -sd+ > {output}"

rule count:
    input: "{sample}.txt"
    output: "{sample}.count"
    shell: "grep -c . {input} > {output} || {{ echo '{input} is empty' >&2; exit 1; }}"

rule endless:
    output: "never"
    shell: "touch begun; sleep 600"
WORKFLOW
seq 3 >a.txt
: >b.txt
seq 5 >c.txt

! "${snakemake[@]}" &>log || fail 'the failing rule went unnoticed'
[[ $(states) == 'count:failed count:succeeded count:succeeded' && ! -e total ]] || fail "the jobs are $(states)"
failed=$(spadger jobs --all --json | jq -r '.jobs[] | select(.state == "failed").id')
grep -q "external_jobid: $failed" log || fail 'the failed job is not named'
[[ $(spadger output "$failed" 2>&1) == *'b.txt is empty'* ]] || fail 'its errors are gone'

seq 4 >b.txt
"${snakemake[@]}" &>log || fail 'the mended workflow failed'
[[ $(<total) == 3+4+5 ]] || fail "the total is $(<total)"

"${snakemake[@]}" never &>log &
until [[ -e begun ]]; do
    kill -0 $! || fail 'the rule never began'
    sleep 0.1
done
kill -INT $!
wait $! || true
[[ $(states) == *endless:cancelled* ]] || fail "after Ctrl-C, the jobs are $(states)"
echo 'ok: Snakemake'
