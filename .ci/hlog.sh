#!/usr/bin/env bash
# HdrHistogram's own Java reader must find in a log as many values as the report counts.
# It stops silently at a line that it dislikes, so only the counts tell.
set -euo pipefail
spadger=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Compares the log's lines with the tag $1 against the jq expression $2 over the report.
compare() {
    java -cp /usr/share/java/hdrhistogram.jar org.HdrHistogram.HistogramLogProcessor \
        -i "$scratch/r.hlog" -o "$scratch/read" ${1:+-tag "$1"} >/dev/null
    local found expected
    found=$(sed -n 's/.*Total count *= *\([0-9]*\).*/\1/p' "$scratch/read.hgrm")
    expected=$(jq "$2" "$scratch/r.json")
    echo "hlog: ${1:-untagged}: Java read $found of $expected"
    [ "$expected" -gt 0 ] && [ "$found" = "$expected" ]
}

save() {
    "$spadger" "$@" --json "$scratch/r.json" --hlog "$scratch/r.hlog" >/dev/null
}

compare_tables() {
    "$spadger" report "$scratch/r.hlog" --hgrm "$scratch/ours.hgrm" >/dev/null
    diff <(grep -v '^#\[\(Overall\|Buckets\|StartTime\)' "$scratch/read.hgrm") <(grep -v '^#\[Buckets' "$scratch/ours.hgrm")
    echo "hgrm: the same as Java's"
}

save bench --in-flight 1000 --tasks-per-job 10 --warmup 200ms --duration 2.5s
compare '' '.runs[0].job_response_us.count'
compare_tables
compare task_delay '.runs[0].task_delay_us.count'

save sim --workers 50 --policy adaptive,sparrow --duration 3s
compare '' '[.runs[].job_response_us.count] | add'
compare run2.job_response '.runs[1].job_response_us.count'

# With a round number of jobs, many percentiles fall exactly on a value.
save sim --workers 50 --rate 1k --arrivals even --task sleep:exp:100ms --warmup 0 --duration 1s
compare '' 1000
compare_tables
