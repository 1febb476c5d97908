#!/usr/bin/env bash
# Fleets over a real ssh: hosts that are down, die, return, are walled off or are badly set up.
# Usage: ssh.sh SPADGER. If a `python` is beside that, it is the package, and `Executor` is tried too.
# shellcheck disable=SC2016
set -euo pipefail
spadger=$(realpath --no-symlinks "$1")
# shellcheck source=.ci/ssh_hosts.sh
source "$(dirname "$0")/ssh_hosts.sh"
PATH=$(dirname "$spadger"):$PATH
said=$scratch/said
trap '[ $? = 0 ] || tail -n 20 "$said" >&2' EXIT

same() { [ "$1" = "$2" ] || fail "expected '$2', but got '$1'"; }
says() { grep -qF -- "$1" "$said" || fail "it did not say: $1"; }
none() { ! "$@"; }
prints() { [ "$("${@:2}")" = "$1" ]; }
passed() {
    await none users_processes
    if grep -rlI 'PRIVATE KEY' "$scratch"/h? "$shared"; then fail 'a key is on a disk'; fi
    rm -rf "${shared:?}"/*
    echo "ssh: $*"
}
# A task that ends only once so many hosts have begun one.
meet() { echo "touch at-\$(uname -n); until [ \$(ls at-* | wc -l) -ge $1 ]; do sleep 0.05; done; uname -n #"; }
# Drops the UDP that the hosts $@ have not asked for. `laptop` is this one.
wall() {
    local host enter
    for host in "$@"; do
        if [ "$host" = laptop ]; then enter=(env); else enter=(ip netns exec "$host"); fi
        "${enter[@]}" nft 'add table inet wall { chain in { type filter hook input priority 0; iifname != "lo" udp dport 7400-7463 drop; }; }'
    done
}
all=h1,h2,h3,h4,h5

if [ -x "$(dirname "$spadger")/python" ]; then
    echo 'def twice(x): return 2 * x' >mine.py
    python - 2>"$said" <<'PYTHON'
import os, zipfile, spadger, mine
with zipfile.ZipFile("tiny-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "ANSWER = 42")
    wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
    wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("tiny-1.0.dist-info/RECORD", "")
with spadger.Executor(hosts=["h1", "gone", "h2"], requirements=["--no-index", wheel.filename]) as pool:
    assert list(pool.map(mine.twice, range(1000))) == list(range(0, 2000, 2))
    host, folder, answer = pool.submit(lambda: (os.uname().nodename, os.getcwd(), __import__("tiny").ANSWER)).result()
    assert host in ("h1", "h2") and folder == os.getcwd() and answer == 42
PYTHON
    says 'opened UDP 10.78.0.'
    same "$(spadger run -S h3 'uname -n #' ::: 1 2>"$said")" h3
    passed 'the Python package runs on hosts that have only an interpreter'
    exit
fi

same "$(spadger run -S $all -j 1 "$(meet 5)" ::: 1 2 3 4 5 2>"$said" | sort | paste -sd,)" $all
passed 'five hosts are sent the program, and work in the shared folder'

same "$(spadger run -S "$all,gone" -j 1 "$(meet 5)" ::: 1 2 3 4 5 2>"$said" | sort | paste -sd,)" $all
says 'opened UDP 10.78.0.254:7432 on this machine'
says gone
passed 'the port that is opened is named, and so is a host that is down'

spadger run -S $all -j 1 'sleep 900 & setsid sleep 900 & sleep {}' ::: 900 900 900 900 900 2>"$said" &
await prints 15 pgrep --count --full --exact 'sleep 900'
# The ports above these are those that a client dials from.
same "$(ss --no-header --listening --udp --numeric 'sport < 32768' | awk '{ print $4 }')" 10.78.0.254:7432
kill -KILL $!
wait $! 2>/dev/null || true
passed 'only one address is listened on, and SIGKILL leaves nothing'

spadger run -S h1,h2 -j 1 -k 'touch at-{}; sleep 1; echo {}' ::: 1 2 3 4 5 6 2>"$said" >results &
await ls at-1 at-2
kill -STOP $!
# That is longer than any node waits for another.
sleep 40
kill -CONT $!
wait $!
same "$(xargs <results)" '1 2 3 4 5 6'
passed 'a run that is suspended loses nothing'

# Runs short tasks on three hosts until told to stop. The host that $@ prints dies meanwhile, and then returns.
outlive() {
    spadger run -S h1,h2,h3 --retries 3 -k 'touch at-$(uname -n); sleep 0.05; echo {}' 2>"$said" >results \
        < <(for ((n = 1; ; n++)); do echo $n; echo $n >sent; [ ! -e stop ] || break; sleep 0.01; done) &
    local run=$! victim
    await ls at-h1 at-h2 at-h3
    victim=$("$@")
    crash "$victim"
    await grep -q "$victim is down" "$said"
    rm "at-$victim"
    boot "$victim"
    await ls "at-$victim"
    touch stop
    wait $run
    same "$(<results)" "$(seq "$(<sent)")"
}
outlive echo h2
passed 'a host that dies loses no task that has retries, and is used again'

wall laptop
first_with_scheduler() { sed -n 's/^.*opened UDP .* on \(h.\), .*/\1/p' "$said" | head -n 1; }
outlive first_with_scheduler
same "$(grep -c 'for a scheduler, since the hosts cannot reach this machine' "$said")" 3
passed 'the hosts run the schedulers of a laptop that they cannot reach, and replace one that dies'

echo h1 h2 | tr ' ' '\n' >list
spadger up --slf list --allow-commands --keep "$HOME/store" >up.txt 2>"$said" &
up=$!
await grep -q 'spadger submit' up.txt
connect=$(grep -om 1 -e '--connect [^ ]*' up.txt | tr ' ' =)
job=$(spadger submit "$connect" 'touch began; until [ -e go ]; do sleep 0.05; done; echo {}' ::: kept)
await ls began
pkill -KILL --full '^[^ ]*/spadger keeper'
echo h3 h4 | tr ' ' '\n' >list
await grep -Eq 'now need --connect 10.78.0.[34]:7400,10.78.0.[34]:7400' "$said"
touch go
connect=--connect=h3:7400
spadger wait "$connect" "$job"
same "$(spadger output "$connect" "$job")" kept
await prints 2 grep -c 'has drained and left' "$said"
kill $up
wait $up
passed 'up restarts its keeper, and a stored job outlasts the replacement of every host'

wall h1 h2
same "$(spadger run -S h1,h2 -j 1 "$(meet 2)" ::: 1 2 2>"$said" | sort | xargs)" 'h1 h2'
says 'UDP is blocked'
same "$(spadger run --ssh 'ssh -J h5' -S h1 'uname -n #' ::: 1 2>"$said")" h1
nft delete table inet wall
passed 'with UDP blocked both ways, or behind a jump host, the traffic goes through ssh'

echo 'echo Welcome' >"$scratch/h4/home/.bashrc"
rm -r "$scratch/h5/home/.cache"
chmod a-w "$scratch/h5/home"
chmod 700 "$HOME"
cd "$HOME"
same "$(spadger run -S h4,h5,root@h3 --exclude name=none 'pwd #' ::: 1 2>"$said")" /home
says 'the login script of h4 prints "Welcome"'
says 'h5: /home/.cache/spadger is read-only, so the program is kept in /tmp/'
says 'cannot use root@h3: root@h3: Permission denied'
same "$(grep -c 'does not share this folder, so tasks there start in its own /home' "$said")" 1
passed 'a login script, a read-only home, a refused login and a folder that is not shared are each explained'
