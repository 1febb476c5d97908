#!/usr/bin/env bash
# Tenants are confined by each means, under root and under an ordinary user. It needs root.
# strace takes a means away, by failing its system call as a kernel without it would.
set -euo pipefail
scratch=$(mktemp -d)
chmod 755 "$scratch"
cp "$1" "$scratch/spadger"
export PATH=$scratch:$PATH
fleet=''
trap 'kill $fleet 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
fail() { echo "confinement.sh: $case: $*" >&2; cat log >&2; exit 1; }

# Starts a fleet as the user $1, without the system calls $2, and with the flags that follow.
start() {
    local user=$1 missing=$2
    case="user $user, without $missing"
    cd "$(mktemp -dp "$scratch")"
    mkdir keys tmp work
    spadger keygen keys/fleet.key 2>log
    for tenant in ann bob; do
        spadger keygen "keys/$tenant.key" --key keys/fleet.key --tenant $tenant 2>log
    done
    chown -R "$user:$user" .
    SPADGER_KEY=$PWD/keys/fleet.key TMPDIR=$PWD/tmp HOME=$PWD/work \
        strace --daemonize -f -qq -o /dev/null --seccomp-bpf -e "trace=$missing" -e "inject=$missing:error=ENOSYS" \
        setpriv --reuid "$user" --regid "$user" --clear-groups \
        timeout 120 spadger up --workers 1 --slots 2 --allow-commands "${@:3}" >log 2>&1 &
    fleet=$!
    until SPADGER_CONNECT=$(grep -om1 '127[0-9.]*:[0-9]*' log | head -1) && [ -n "$SPADGER_CONNECT" ]; do
        kill -0 $fleet || fail 'the fleet did not start'
        sleep 0.1
    done
    export SPADGER_CONNECT
}

stop() {
    kill $fleet
    wait $fleet || true
    echo "ok: $case"
}

as() { spadger run --key "keys/$1.key" "${@:2}"; }

# shellcheck disable=SC2016 # The worker's shell expands these.
check_confined() {
    echo secret >data
    as bob --basefile data 'cp data $TMPDIR; : {}' ::: a || fail "bob's task failed"
    as fleet ::: 'echo $SPADGER_KEY; echo /proc/$PPID/root$SPADGER_KEY; grep -rl secret $TMPDIR' >paths
    [ "$(wc -l <paths)" -ge 4 ] || fail "the owner finds too little: $(<paths)"
    as fleet -a paths cat >/dev/null || fail 'the owner cannot read its own files'
    [ -z "$(as ann -a paths cat 2>/dev/null)" ] || fail 'ann reads hidden files'
    [ -z "$(as ann ::: 'umount -l ${SPADGER_KEY%/*}; cat $SPADGER_KEY /proc/$PPID/environ' 2>/dev/null)" ] ||
        fail 'ann uncovers the key, or looks into the worker'
    as ann --basefile data --return out "cat data >\$TMPDIR/a; tee $PWD/work/b <\$TMPDIR/a >{}" ::: out
    [ "$(cat out work/b)" = $'secret\nsecret' ] || fail 'ann cannot do ordinary work'
    [ "$(as ann -k --handler h='while read -r line; do echo ok $line; done' ::: a b)" = $'a\nb' ] ||
        fail "ann's handler does not answer"
    ! as ann --timeout 1 ::: "setsid sh -c 'echo \$\$ >$PWD/work/pid; exec sleep 100' & wait" 2>/dev/null ||
        fail 'a timeout was missed'
    ! grep -qs '^State:.[^Z]' "/proc/$(<work/pid)/status" || fail 'a descendant outlives its timeout'
}

for user in 0 54321; do
    for missing in landlock_create_ruleset unshare; do
        start $user $missing
        check_confined
        stop
    done
    start $user unshare,landlock_create_ruleset
    [ "$(as fleet echo ::: a)" = a ] || fail "the owner's task is refused"
    [[ $(as ann echo ::: a 2>&1) == *'cannot confine'*--trust-tenants* ]] || fail "ann's task is not refused"
    stop
done
start 0 unshare,landlock_create_ruleset --trust-tenants
[ "$(as ann echo ::: a)" = a ] || fail 'a trusted tenant is refused'
stop
