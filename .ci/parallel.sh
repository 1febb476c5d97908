#!/usr/bin/env bash
# Runs each command line through GNU parallel and `spadger run`, and compares output and status.
set -euo pipefail
spadger=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export HOME=$work GREETING=hello SHELL=/bin/bash

greet() { echo "$GREETING, $1"; }
export -f greet

attempt() {
    local status=0
    (cd "$(mktemp -d -p "$work")" && bash -c "run() { $1 \"\$@\"; }; $2") 2>/dev/null </dev/null || status=$?
    echo "status $status"
}

compared=0
while IFS= read -r line; do
    if ! diff <(attempt 'parallel --will-cite' "$line") <(attempt "'$spadger' run" "$line"); then
        echo "GNU parallel (<) and spadger (>) differ on: $line" >&2
        exit 1
    fi
    compared=$((compared + 1))
done <<'LINES'
seq 20 | run -k echo
printf 'a b\n\n  c \nlast' | run -k echo [{}]
printf 'a\nb\0c d\0' | run -0 -k 'printf "<%s>" {}'
run -k echo {.} {/} {//} {/.} {#} ::: a.b/c.tar.gz /x.y plain dir/ .rc a/.rc ./a 'a b/c d.e' a//b / ''
run -k echo {2} {1} {3.} {} ::: a b ::: 1 2 ::: x.c
run -k echo {1/} {2//} {1/.} ::: p/q.r ::: s/t
seq 2 > f; seq 3 > g; run -k -a f -a g echo
seq 2 > f; run -k echo :::: f ::: a b
seq 2 | run -k echo :::: - ::: a
run -k 'echo {} | tr a-z A-Z' ::: "it's" '$(date)' '"q"' '*' ';' '\' -e
run -k printf '%s,' ::: -n 'a  b' $'\xff'
run -k ::: 'echo a | tr a b' 'exit 2' 'echo $GREETING'
run -k -q sh -c 'echo "$0|$1"' {} 'x y' ::: 'a b' '$c'
run -k --tag 'echo {}; printf end' ::: a 'b c' ::: 1
run -k --dry-run cp {} out/{/.}.o ::: a.c 'b c.c' "it's" "'" '' 'a=b,c' é
run -k --dry-run --tag echo ::: a
run -k 'sleep 0.{}; echo {}' ::: 3 1 2
run -j1 echo ::: c b a
run -k -j 200% -P3 echo ::: a b
run exit ::: 0 1 2 3 0
seq 100 | run false
seq 120 | run false
run no-such-program ::: a b
run 'kill -9 $$; :' ::: a
run -j1 --halt now,fail=1 'echo {}; exit {}' ::: 0 7 0
run -j1 --halt now,fail=2 'echo {}; exit {}' ::: 5 0 7 9
run -j1 --halt soon,fail=30% 'echo {}; exit {}' ::: 1 0 2 3 4 5 0 0 0 0
run -j1 --halt now,success=1 'echo {}; exit {}' ::: 1 0 2
run -j1 --halt now,done=1 'echo {}; exit {}' ::: 6 0
run -j1 --halt soon,done=2 'echo {}; exit {}' ::: 6 0 1
run -j1 --halt 2 'kill -9 $$; :' ::: a b
run -j1 --halt now,fail=1 --timeout 1 sleep ::: 9 0
run -j2 --halt soon,fail=1 'sleep 0.{}; echo {}; exit {}' ::: 6 1 2
run -j2 --halt now,fail=1 'sleep {}; echo {}; exit 3' ::: 9 0 0
run --retries 3 'echo {} >> tries; wc -l < tries; false' ::: a; cat tries
run --retries 3 'echo {} >> tries; [ $(wc -l < tries) = 2 ]' ::: a; cat tries
run -k --timeout 1.5 'echo {}; sleep {}' ::: 0 9
run -k --workdir 'sub/{}' 'basename "$PWD"; :' ::: a b
run --env GREETING 'echo $GREETING' ::: a
run -k greet ::: Ann 'B C'
run -k --timeout 1 --joblog log ::: 'echo abc; exit 3' 'kill -9 $$' 'sleep 9'; cut -f1,5- log
run -j1 --joblog log 'echo {}; exit {}' ::: 0 1; run -j1 --resume --joblog log 'echo {}; exit {}' ::: 0 1 2
run -j1 --joblog log 'echo {}; exit {}' ::: 0 1 0 2; run -j1 --resume-failed --joblog log 'echo {}; exit {}' ::: 0 1 0 2; wc -l < log
parallel --will-cite -j1 --joblog log echo ::: "it's" 'a b'; run --resume --joblog log echo ::: "it's" 'a b' c
run --no-such-option echo ::: a | wc -c > /dev/null; exit "${PIPESTATUS[0]}"
run -a missing echo
run echo < /dev/null
LINES
echo "GNU parallel and spadger agree on $compared command lines"
