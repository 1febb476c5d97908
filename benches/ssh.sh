#!/usr/bin/env bash
# Times `run -S` beside GNU parallel's, on five hosts that are network namespaces with a real sshd.
# It needs what .ci/ssh_hosts.sh does, and GNU parallel. Usage: benches/ssh.sh SPADGER
set -euo pipefail
spadger=$(realpath "$1")
# shellcheck source=.ci/ssh_hosts.sh
source "$(dirname "$0")/../.ci/ssh_hosts.sh"
hosts=h1,h2,h3,h4,h5

# Adds to the file $1 the seconds until the command after $2 has printed so many lines.
time_lines() {
    local began=$EPOCHREALTIME
    "${@:3}" 2>/dev/null | {
        [ "$(head -n "$2" | wc -l)" = "$2" ] || fail "$3 has printed too little"
        awk "BEGIN { print $EPOCHREALTIME - $began }" >>"$1"
        cat >/dev/null
    }
}
median() { sort -n "$1" | awk '{ all[NR] = $1 } END { print all[(NR + 1) / 2] }'; }
ours() { "$spadger" run -S $hosts echo ::: "$@"; }
# It is quickest with one connection to each host, and with their cores given.
theirs() { parallel --will-cite --controlmaster -S "${hosts//h/$(nproc)/h}" echo ::: "$@"; }

began=$EPOCHREALTIME
"$spadger" run -S $hosts --exclude name=none true ::: 1
awk "BEGIN { printf \"sending the program to all: %.2f s\n\", $EPOCHREALTIME - $began }"
for _ in 1 2 3 4 5; do time_lines first 1 ours {1..10}; done
for _ in 1 2 3; do
    time_lines ours 2000 ours {1..2000}
    time_lines theirs 2000 theirs {1..2000}
done
echo "to the first result: $(median first) s"
awk "BEGIN { printf \"2,000 commands: %.2f s; GNU parallel: %.1f s; %.0f times as fast\n\", \
    $(median ours), $(median theirs), $(median theirs) / $(median ours) }"
