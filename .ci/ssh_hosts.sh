# shellcheck shell=bash
# Five hosts, h1 to h5, each with a real sshd, a network, a home and a /tmp of its own. The script that
# sources this goes on in new namespaces, as the laptop, so no port, file or process escapes. It needs
# root, sshd, ssh, iproute2, nftables and procps.
#
# The user `ann` logs in, on every host, with the `ssh` that this puts first on the PATH. $shared is a
# folder that all of them have.

fail() { echo "$(basename "$0"): FAILED: $*" >&2; exit 1; }
if [ -z "${INSIDE_HOSTS:-}" ]; then
    for tool in sshd ssh ssh-keygen ip nft pgrep unshare; do
        command -v "$tool" >/dev/null || fail "$tool is not on the PATH"
    done
    exec env -i INSIDE_HOSTS=1 PATH="$PATH" timeout --foreground --verbose --signal KILL 600 \
        unshare --net --uts --pid --mount-proc --kill-child bash "$0" "$@"
fi

mount -t tmpfs -o mode=755 hosts /run
mkdir /run/sshd
scratch=/run/hosts shared=/run/hosts/shared
mkdir -p "$scratch/bin" "$scratch/laptop"
install -d -o 4242 "$shared"
cp "$(command -v sshd)" "$scratch/bin/sshd"
printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v ssh)" "$scratch/ssh_config" | install /dev/stdin "$scratch/bin/ssh"
export PATH=$scratch/bin:$PATH HOME=$scratch/laptop
declare -A machine=()

printf '%s\n' root:*:0:0::/root:/bin/bash sshd:*:4241:4241::/run/sshd:/bin/false ann:*:4242:4242::/home:/bin/bash >"$scratch/passwd"
printf 'passwd: files\ngroup: files\nhosts: files\n' >"$scratch/nsswitch.conf"
# Nothing is at the address of `gone`.
printf '10.78.0.%s\n' '1 h1' '2 h2' '3 h3' '4 h4' '5 h5' '9 gone' >"$scratch/hosts"
for file in hosts nsswitch.conf passwd; do mount --bind "$scratch/$file" "/etc/$file"; done

for key in host user; do ssh-keygen -q -t ed25519 -N '' -f "$scratch/$key.key"; done
echo "* $(<"$scratch/host.key.pub")" >"$scratch/known_hosts"
cat >"$scratch/sshd_config" <<CONF
HostKey $scratch/host.key
AuthorizedKeysFile $scratch/user.key.pub
AllowUsers ann
StrictModes no
PidFile none
CONF
cat >"$scratch/ssh_config" <<CONF
User ann
IdentityFile $scratch/user.key
UserKnownHostsFile $scratch/known_hosts
CONF

await() {
    local deadline=$((SECONDS + 60))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.1
    done
}

# Switches the host $1 on. All its processes are in a namespace that ends with its sshd.
boot() {
    # shellcheck disable=SC2016
    nsenter --net="/run/netns/$1" unshare --uts --pid --mount-proc --kill-child sh -c \
        'hostname $1 && mount --bind $2/$1/home /home && mount --bind $2/$1/tmp /tmp && exec $2/bin/sshd -D -e -f $2/sshd_config' \
        sh "$1" "$scratch" 2>>"$scratch/$1.log" &
    machine[$1]=$!
    disown
    await ssh "$1" true
}
crash() { kill -KILL "${machine[$1]}"; }

# The processes that the user has on the hosts.
users_processes() { pgrep --list-full --uid 4242; }

hostname laptop
ip link set lo up
ip link add bridge0 up type bridge
ip address add 10.78.0.254/24 dev bridge0
for host in h1 h2 h3 h4 h5; do
    ip netns add $host
    ip link add $host up master bridge0 type veth peer name eth0 netns $host
    ip -n $host address add "10.78.0.${host#h}/24" dev eth0
    ip -n $host link set eth0 up
    ip -n $host link set lo up
    install -d -o 4242 "$scratch/$host/home"
    install -d -m 1777 "$scratch/$host/tmp"
done
for host in h1 h2 h3 h4 h5; do boot $host; done
cd "$shared" || exit
