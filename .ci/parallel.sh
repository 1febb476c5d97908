#!/usr/bin/env bash
# Runs command lines through GNU parallel or xargs and through `spadger run`, and compares the output
# and the exit status. GNU parallel needs Perl's Text::CSV.
set -euo pipefail
spadger=$(realpath "$1")
work=$(mktemp -d)
export HOME=$work XDG_CONFIG_HOME=$work GREETING=hello SHELL=/bin/bash

greet() { echo "$GREETING, $1"; }
export -f greet

"$spadger" up --workers 1 --slots 4 --listen 127.0.0.1:0 --allow-commands >"$work/up" 2>&1 &
up=$!
trap 'kill "$up"; wait "$up" || true; rm -rf "$work"' EXIT
for _ in $(seq 300); do
    address=$(grep -o -m1 'run --connect [^ ]*' "$work/up" | cut -d' ' -f3) && break
    sleep 0.1
done
here="'$spadger' run"
on_fleet="'$spadger' run --connect ${address:?the fleet did not start} --workdir ."

attempt() {
    local status=0
    (cd "$(mktemp -d -p "$work")" && bash -c "run() { $1 \"\$@\"; }; $2") 2>/dev/null </dev/null || status=$?
    echo "status $status"
}

# Takes the peer, and then each way to call spadger. In the lines of its input, `run` is each in turn.
compared=0 differed=0
compare() {
    local peer=$1 line expected ours
    shift
    while IFS= read -r line; do
        [[ $line == '' || $line == '#'* ]] && continue
        expected=$work/expected
        attempt "$peer" "$line" >"$expected"
        for ours in "$@"; do
            if ! diff "$expected" <(attempt "$ours" "$line"); then
                echo "$peer (<) and $ours (>) differ on: $line" >&2
                differed=$((differed + 1))
            fi
        done
        compared=$((compared + 1))
    done
}

compare 'parallel --will-cite' "$here" <<'LINES'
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
run -k --timeout 1 --joblog log ::: 'echo abc; exit 3' 'sleep 9'; cut -f1,5- log
parallel --will-cite -j1 --joblog log ::: 'echo a' 'echo b; [ -e ok ] || kill -9 $$'; touch ok; run --resume-failed --joblog log ::: 'echo a' 'echo b; [ -e ok ] || kill -9 $$'
run -j1 --joblog log 'echo {}; exit {}' ::: 0 1; run -j1 --resume --joblog log 'echo {}; exit {}' ::: 0 1 2; wc -l < log
run -j1 --joblog log 'echo {}; exit {}' ::: 0 1 0 2; run -j1 --resume-failed --joblog log 'echo {}; exit {}' ::: 0 1 0 2; wc -l < log
parallel --will-cite -j1 --joblog log echo ::: "it's" 'a b'; run --resume --joblog log echo ::: "it's" 'a b' c
run --no-such-option echo ::: a | wc -c > /dev/null; exit "${PIPESTATUS[0]}"
run -a missing echo
run echo < /dev/null
mkdir t; run --tmpdir t 'basename "$TMPDIR"; :' ::: a
seq 3 | run -k --work-dir 'w{%}' -j1 'basename "$PWD"; :'
seq 100 > f; run -j3 -k --pipepart -a f wc -l
LINES

compare 'parallel --will-cite' "$here" "$on_fleet" <<'LINES'
# Tables
printf 'a,b\n c , d e \n' | run -k --colsep , 'printf "<%s>" {2} {1} {}'
printf 'a,b\nc\nd,,\n' | run -k --dry-run -C , echo {2} [{-1}] {3}
printf 'a   b\tc\n' | run --col-sep '[ \t]+' echo {3} {1}
printf 'a|b\n' | run --colsep '\|' echo {2}
for sides in n l r lr rl; do run --trim $sides 'printf "<%s>"' ::: ' a b '; done
run --colsep , --trim n 'printf "<%s>"' ::: ' a , b '
run -k --colsep - echo {4} {3} {2} {1} ::: A-B C-D ::: e-f g-h
printf 'sample\treads\nx y\td/r.fq\nz\tq.fq\n' | run -k --header : echo {sample} {reads/.} {reads//} {reads.} {reads/} {2}
printf 'sample,n\na,1\nb,2\n' > t; run -k --header : --colsep , --tagstring {sample} echo {n} :::: t
run -k --header : echo {size}-{shape} ::: shape round flat ::: size 1 2
run -k --header 1 echo ::: name a b
printf '"a, b","c ""d""", e\n"two\nlines",f,\n' | run -k --csv 'printf "<%s>"'
printf 'id;text\n1;"x;y"\n' | run --csv --colsep ';' --header : echo {text} {id}
printf 'a,b\nc,d\ne,f\n' | run -k --colsep , -N2 echo {3} {1}

# Other input
printf 'a,b\n,c' | run -k -d , 'printf "<%s>"'
printf 'aXYbXcXY' | run -k --delimiter XY echo
for end in '\t' '\011'; do printf 'a b\tc' | run -k -d "$end" echo; done
run -k -d , echo ::: a,b c
printf 'a\n\n  \nb\n' | run -k -r echo {#} {}
run -k --no-run-if-empty echo ::: a '' ::: b ''
printf 'a\nEND\nb\n' | run -k -E END echo
run -k --eof=x echo ::: a x b ::: c d x e
run -k --link echo ::: a b c ::: 1 2
run -k --xapply echo ::: 1 2 ::: I II III ::: a b c d e
run -k echo ::: a b c :::+ 1 2 ::: x y :::+ 3 4 5
seq 2 > f; seq 3 > g; run -k echo ::: a b c ::::+ f g
seq 3 > f; seq 4 9 | run -k echo {2} {1} :::: f ::::+ -
run -k --link --header : echo {b}{a} ::: a 1 2 ::: b x y
run -k --arg-sep ,, echo ::: ,, a b ,,+ c d
seq 2 > f; run -k --arg-file-sep // echo :::: // f
seq 30 | run --shuf echo | sort -n
run -k --shuf echo {#} ::: a b c ::: d e

# Several values in a command
seq 5 | run -k -n2 echo a{}b {#}
seq 5 | run -k -N2 echo a{}b x{1}y {2} {-1}
seq 5 | run -k --max-replace-args 2 -m echo a{}b
seq 5 | run -k --max-args 3 'printf "<%s>" {} | cat; echo'
printf 'a b\nc \nd\n\ne\n' | run -k -L2 'printf "<%s>" x{} ; echo'
seq 3 | run -k -l2 echo; seq 3 | run -k --max-lines=1 echo
seq 3 | run -k -N0 echo a{}b {#}; seq 2 | run -n0 echo same
seq 10 | run -k -j4 -X echo a{}b{.}c {1}
seq 10 | run -k -j4 -m echo a{}b
seq 10 | run -k -j4 --xargs echo a{}b
seq 30 | run -k -j4 -X -n20 echo
seq 30 | run -k -j2 -s 30 -X echo
seq 30 | run -k -j1 --max-chars 30 -X echo a{}
seq 30 | run -k -s 30 --xargs echo; seq 30 | run -k -s 30 -n20 echo
run -s 10 echo ::: bbbbbbbbbbbbb
run -j1 -X printf '[%s]' pre-{}.x ::: 'a b' "it's" '$(date)' '*' ''
run -j1 -X 'printf "[%s]" "{}" | cat' ::: a b
run -j1 -X echo {/.} ::: a/b.c d/e.f
run -k -q -n2 printf '[%s]' x{}y ::: a 'b c' d
run -q printf '[%s]' {} ::: a ::: b
run -k -n2 echo ::: 1 2 ::: c d
run -k -n2 --tag echo ::: 1 2 3
run -k -n2 ::: echo a echo b
seq 100000 | run -j2 -X 'printf "%s\n" {} | wc -l' | awk '{ n += $1 } END { print n }'
seq 6 | run -j1 -n2 --joblog log 'echo {}; false'; seq 8 | run -j1 -n2 --resume --joblog log 'echo {}; false'; wc -l < log

# Replacement strings
run -I @ echo @ {} {.} x@y ::: 'a b.c'
run -I @ echo {} ::: a
run -I '{x}' --er '{e}' echo {2x} {1e} ::: a.b ::: c
run --bnr B --dnr D --bner S --seqreplace N --slotreplace L --extensionreplace E echo B D S N L E ::: a/b.c
run -i@ echo @ ::: a; run --replace=@ echo @ ::: b; run -i -k echo {} ::: c
run -j1 echo {%} ::: a b c
run -j3 'sleep 0.5; echo {%}' ::: a b c d e f | sort -u
run echo {-1} {-2.} ::: a.x ::: b
run 'echo {1..{}}' ::: 3; run 'echo {{1}..{2}}' ::: 2 ::: 4; run 'echo ~{}' ::: root
run 'v=abcdef; echo ${v:0:{}} $[{}+1]' ::: 2
run -k --dry-run -q printf '%s\n' 'x {}' {} ::: a
parallel --will-cite --joblog log "echo '{}'" ::: a:b; run --resume --joblog log "echo '{}'" ::: a:b c

# Blocks
seq 10 | run --pipe --block 7 -k 'echo {#}: $(cat)'
seq 10 | run --pipe -N3 -k xargs; seq 10 | run --spreadstdin -n4 -k xargs
seq 10 | run --pipe -L3 --block-size 14 -k xargs; seq 10 | run --pipe -L2 -N2 -k xargs
printf 'a\nb' | run --pipe cat; run --pipe wc
seq 1000000 | run --pipe -k wc; seq 1000000 | run --pipe --block 3m -k md5sum
seq 3000000 | run --pipe --block 10M -k cat | md5sum
seq 9 | run --pipe --header : --block 6 -k xargs; seq 9 | run --pipe --header 2 -N3 -k xargs
printf '#a\n#b\n1\n2\n' | run --pipe --header '(#.*\n)*' -N1 -k xargs
printf 'x\n>a\n1>\n>b\n2\n' | run --pipe --recstart '>' -N2 -k 'echo [; cat'
printf '>a\n1>\n>b\n2\n' | run --pipe --recstart '>' --recend '\n' -N1 -k 'echo [; cat'
printf '>a\n1\n>b\n2\n>c\n3\n>d\n4\n' | run --pipe --block 11 --recstart '>' -k xargs
printf 'a--b--c' | run --pipe --recend -- -N1 -k 'cat; echo'
printf abcdefg | run --pipe --recend '' --block 3 -k 'cat; echo'
seq 4 | run --pipe -N2 -k --tagstring {#} 'cat; exit 1'
seq 4 | run -j1 --pipe -N2 --header : --joblog log wc -l; cut -f1,5- log
seq 4 | run --pipe -N2 --dry-run wc
seq 10 > f; run --pipepart -a f --block 6 -k xargs; run --pipe-part --block 6 --header : -k xargs :::: f
printf '>a\n1\n>b\n2\n>c\n3\n' > f; run --pipepart -a f --block 5 --recstart '>' -k xargs
seq 1000000 > f; run -j2 --pipepart -a f --block -2 -k wc; run --pipepart -a f --block 1M -k md5sum
seq 3 > f; seq 4 6 > g; run --pipepart -a f -a g --block 4 -k xargs

# Output
run -j2 --line-buffer 'printf {}; sleep 0.{}; echo " one"; sleep 1; echo {} two' ::: 1 6
run -j2 --lb -k --tag 'echo one; sleep 0.{}; printf two' ::: 5 1
run -j2 -u 'sleep 0.{}; printf {}; sleep 1; printf {}' ::: 1 6
run -j2 --group 'sleep 0.{}; printf {}; sleep 1; printf {}' ::: 1 6
run -k --tagstring '{#}\t{.}' 'echo a; echo b' ::: x.y 'p q'
run -k --tag-string {} --dry-run echo ::: a
run -j1 --verbose echo ::: a 'b c' 2>&1 > /dev/null | grep -v 'UDP buffers'
run -k -v --tag echo ::: a b; run -v --silent echo ::: c
run --results r 'echo {}; echo e >&2' ::: a 'x y' ::: 1; grep -r '' r | sort
parallel --will-cite --results r echo ::: a/b 'x\y' c+ >/dev/null; run --results r --resume 'echo {} >> ran' ::: a/b 'x\y' c+ d; cat ran
run --res r --header : --colsep , echo ::: z,a 1,2; grep -r '' r | sort
run --results r -n2 echo ::: a b c; find r -type f | sort
run --results 'r/{}.x' echo ::: a/b; run --results 'r/s_{#}/' echo ::: c; grep -r '' r/* | sort
run --results r.tsv -j1 --header : printf ::: name a b; cut -f1,5-8,10- r.tsv
run --results -.csv printf ::: a ::: b | cut -d, -f1,5-8,10-
run --results r.json echo ::: a; jq -c '[.Seq, .Exitval, .Command, .V, .Stdout, .Stderr]' r.json
run --results r 'echo {} >> ran' ::: a; run --results r --resume 'echo {} >> ran' ::: a b; cat ran
run -k --files --tmpdir . echo ::: a b | xargs cat; ls | grep -c '^par.*\.par$'
run --files --results r echo ::: a

# Pace and progress
run -j4 --delay 0.5 date +%s%N --date ::: now now now | sort | awk 'NR > 1 { print ($1 - last > 3e8) } { last = $1 }'
run --nice 19 'nice; :' ::: a
for flag in --bar --eta --progress; do run -k $flag echo ::: a b; done
run -j1 --jl log 'echo {}; [ -e ok ] || exit {}' ::: 0 1 2; touch ok; run -j1 --retry-failed --joblog log; cut -f1,7,9 log
run --will-cite --no-notice --gnu --max-procs 2 --keeporder echo ::: a b
LINES

# xargs runs one command at a time, with no shell, and takes blanks to part values unless told not to.
compare xargs "$here -j1" "$on_fleet -j1" <<'LINES'
seq 7 | run -n3 echo
seq 7 | run -L2 echo
seq 9 | run -P1 --max-args=4 echo x
printf 'a b\0c\nd\0e\0' | run -0 -n2 printf '[%s]'
printf 'a b,c,d' | run -d , -n2 printf '[%s]'
printf 'a b\nc\n' | run -I % echo %.old %.new
printf 'a b\n' | run -I{} echo x{}y
printf 'a\nb\nSTOP\nc\n' | run -E STOP -n5 echo
run -r -n1 echo ran
seq 30 | run -n100 -s 30 echo
seq 2 > f; run -a f -n1 echo
seq 2 | run -t -n1 true 2>&1 | grep -v 'UDP buffers'
LINES

((differed == 0))
echo "spadger agrees with $(parallel --version | head -1) or xargs on $compared command lines"
