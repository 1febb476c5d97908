#!/usr/bin/env bash
# Applies the manifests to a real API server, and runs the Pods that it admits as local processes.
# Needs root, etcd, kube-apiserver, kube-controller-manager, kubectl, tini, iproute2, procps, openssl,
# curl and jq. It runs in namespaces of its own, so no port, file or process escapes.
# shellcheck disable=SC2016 # Dollars in single quotes are for jq or another shell.
set -euo pipefail
fail() { echo "kubernetes: FAILED: $*" >&2; exit 1; }

if [ -z "${INSIDE_TRIAL:-}" ]; then
    [[ $# = 1 && -f $1 && -x $1 ]] || fail "usage: $0 PATH/TO/spadger"
    [ "$EUID" = 0 ] || fail 'making namespaces needs root'
    for tool in etcd kube-apiserver kube-controller-manager kubectl tini ip pgrep openssl curl jq setpriv unshare; do
        command -v "$tool" >/dev/null || fail "$tool is not on the PATH"
    done
    exec env -i INSIDE_TRIAL=1 PATH="$PATH" timeout --foreground --verbose --signal KILL 300 \
        unshare --net --pid --mount-proc --kill-child "$0" "$1"
fi

umask 022
here=$(realpath "$(dirname "$0")")
mount -t tmpfs -o mode=755 trial /run
scratch=$(mktemp -d -p /run)
install -D "$1" "$scratch/bin/spadger"
install "$(command -v tini)" "$scratch/bin"
export PATH=$scratch/bin:$PATH HOME=$scratch KUBECONFIG=$scratch/kubeconfig
cd "$scratch"
declare -A pid=() address=()

clean_up() {
    local status=$?
    if [ "$status" != 0 ]; then tail -n 8 ./*.log >&2 || true; fi
    kill "${pid[@]}" 2>/dev/null || true
}
trap clean_up EXIT
trap 'exit 130' INT TERM

await() {
    local deadline=$((SECONDS + 60))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.2
    done
}
same() { [ "$1" = "$2" ] || fail "expected '$2', but got '$1'"; }
prints() { [ "$("${@:2}")" = "$1" ]; }
passed() { echo "kubernetes: $*"; }
start() { "$@" &>"$1.log" & pid[$1]=$!; }

# The command after $1 must fail, and say $1.
refused() {
    local said
    if said=$("${@:2}" 2>&1); then fail "not refused: ${*:2}"; fi
    [[ $said == *"$1"* ]] || fail "expected '$1', but got '$said'"
}

# The control plane, on loopback.

ip link set lo up
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=trial -addext subjectAltName=IP:127.0.0.1 \
    -keyout tls.key -out tls.crt 2>openssl.log
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
{
    kubectl config set-cluster trial --server https://127.0.0.1:6443 --certificate-authority tls.crt
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context trial --cluster trial --user admin --namespace spadger
    kubectl config use-context trial
} >/dev/null
start etcd --data-dir etcd --listen-peer-urls http://127.0.0.1:2380 \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
start kube-apiserver --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --etcd-servers http://127.0.0.1:2379 --tls-cert-file tls.crt --tls-private-key-file tls.key \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.78.0.0/24 \
    --service-account-issuer trial --service-account-key-file tls.crt --service-account-signing-key-file tls.key
await kubectl get --raw /readyz
start kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false \
    --controllers deployment,replicaset,statefulset,serviceaccount,disruption
kube-apiserver --version

apply=(kubectl apply --validate=strict --warnings-as-errors)
spadger keygen fleet.key 2>keygen.log
spadger keygen worker.key --key fleet.key --worker 2>>keygen.log
"${apply[@]}" --kustomize "$here" >apply.log
kubectl create secret generic spadger-key --from-file fleet.key >>apply.log
kubectl create secret generic spadger-worker-key --from-file worker.key >>apply.log
await prints '2 4' kubectl get poddisruptionbudgets -o 'jsonpath={.items[*].status.expectedPods}'
pods() { kubectl get pods --selector "$1" -o 'jsonpath={.items[*].metadata.name}'; }
selector=$(kubectl get service spadger -o json | jq -r '.spec.selector | to_entries | map("\(.key)=\(.value)") | join(",")')
read -ra schedulers <<<"$(pods "$selector")"
read -ra workers <<<"$(pods app.kubernetes.io/component=worker)"
same "${#schedulers[@]} ${#workers[@]}" '2 4'
keeper=spadger-keeper-0
await kubectl get pod "$keeper"
for pod in "${schedulers[@]}" "${workers[@]}" "$keeper"; do
    kubectl get pod "$pod" -o json >"$pod.json"
    jq -e '.spec | (.enableServiceLinks | not) and all(.volumes[]; .projected | not) and (.containers[0] as $c
        | $c.securityContext.readOnlyRootFilesystem and ($c.args[0] != "worker" or .terminationGracePeriodSeconds > 3600))' "$pod.json" >/dev/null ||
        fail "$pod has service links, a token, a writable root or too short a grace period"
done
passed 'the manifests are valid, and all seven Pods are admitted as restricted'

jq -e '.spec | (.containers[0].env[] | select(.name == "SPADGER_CACHE_SIZE").value | rtrimstr("GiB") | tonumber)
    < (.volumes[] | select(.name == "tmp").emptyDir.sizeLimit | rtrimstr("Gi") | tonumber)' "${workers[0]}.json" >/dev/null ||
    fail "a worker's cache may outgrow its volume"
passed "a worker's cache fits its volume"

kubectl kustomize "$here" | sed s/enableServiceLinks/enableServiceLynx/ >misspelt.yaml
refused 'unknown field' "${apply[@]}" --dry-run=server -f misspelt.yaml
jq '{apiVersion, kind, metadata: {name: "control"}, spec}' "${workers[0]}.json" >control.json
"${apply[@]}" --dry-run=server -f control.json >/dev/null
jq 'del(.spec.securityContext.runAsNonRoot)' control.json >root.json
refused 'violates PodSecurity "restricted' "${apply[@]}" --dry-run=server -f root.json
passed 'a misspelt field is refused, and so is a Pod that may be root'

kubectl get secrets -o json >secrets.json
for daemon in kube-controller-manager kube-apiserver etcd; do
    kill -KILL "${pid[$daemon]}"
    wait "${pid[$daemon]}" 2>/dev/null || true
    unset "pid[$daemon]"
    rm "$daemon.log"
done

# The Pods. This script stands in for the kubelet, and a hosts file for the cluster's DNS.

ip link add bridge0 up type bridge
ip address add 10.77.0.254/24 dev bridge0
mapfile -t entrypoint < <(sed -n 's/^ENTRYPOINT //p' "$here/Dockerfile" | jq -r '.[]')
service=$(jq -r '.spec.containers[0].env[] | select(.name == "SPADGER_JOIN").value | split(":")[0]' control.json)
grep -q "^service/$service created" apply.log || fail "there is no Service called $service"
: >hosts
spec() { jq -r ".metadata.name as \$name | .spec | .containers[0] as \$c | $2" "$1.json"; }

# Becomes the Pod $1's container, with its user, volumes and environment, and runs the rest in it.
# Its image is this machine's /usr.
container() {
    local root=$scratch/$1 secret store file content variables
    secret=$root$(spec "$1" '$c.volumeMounts[] | select(.name == "key").mountPath')
    mkdir -p "$root"/{usr,dev,proc,tmp,etc} "$secret"
    store=$(spec "$1" '$c.volumeMounts[] | select(.name == "store").mountPath')
    if [ -n "$store" ]; then install -d -m 2775 -g "$(spec "$1" .securityContext.fsGroup)" "$root$store"; fi
    ln -sf usr/bin usr/lib usr/lib64 "$root"
    ln -f hosts "$root/etc/hosts"
    echo 'multi on' >"$root/etc/host.conf"
    echo 'hosts: files' >"$root/etc/nsswitch.conf"
    read -r file content < <(jq -r --arg name "$(spec "$1" '.volumes[].secret.secretName // empty')" \
        '.items[] | select(.metadata.name == $name).data | to_entries[] | "\(.key) \(.value)"' secrets.json)
    base64 --decode <<<"$content" >"$secret/$file"
    chgrp "$(spec "$1" .securityContext.fsGroup)" "$secret/$file"
    chmod "$(printf %o "$(spec "$1" '.volumes[].secret.defaultMode // empty')")" "$secret/$file"
    mapfile -t variables < <(spec "$1" 'reduce $c.env[] as $e ({}; . as $earlier | .[$e.name] = (
        $e.value // {"metadata.name": $name, "requests.cpu": $c.resources.requests.cpu, "requests.memory":
            $c.resources.requests.memory}[$e.valueFrom | .fieldRef.fieldPath // .resourceFieldRef.resource]
        | gsub("[$][(](?<key>[A-Z_]+)[)]"; $earlier[.key]))) | to_entries[] | .key + "=" + .value')
    exec nsenter --net="/run/netns/$1" unshare --pid --mount --kill-child sh -ec '
        if [ -n "$1" ]; then mount --bind "$0$1" "$0$1"; fi
        shift
        mount --rbind "$0" "$0"
        mount -o remount,bind,ro "$0"
        mount --bind -o ro /usr "$0/usr"
        mount --bind -o ro bin "$0/usr/local/bin"
        mount --rbind /dev "$0/dev"
        mount -t proc proc "$0/proc"
        mount -t tmpfs tmp "$0/tmp"
        exec unshare --root "$0" --wd /tmp "$@"' "$root" "$store" \
        setpriv --no-new-privs --bounding-set -all --reuid "$(spec "$1" .securityContext.runAsUser)" \
        --regid "$(spec "$1" .securityContext.runAsGroup)" --groups "$(spec "$1" .securityContext.fsGroup)" \
        env -i PATH=/usr/local/bin:/usr/bin HOME=/tmp "${variables[@]}" "${@:2}"
}

# Gives the Pod $1 a new address.
plug() {
    local number=$((${#address[@]} + 1))
    address[$1]=10.77.0.$number
    ip netns add "$1"
    ip link add "pod$number" up master bridge0 type veth peer name eth0 netns "$1"
    ip -n "$1" address add "${address[$1]}/24" dev eth0
    ip -n "$1" link set eth0 up
    ip -n "$1" link set lo up
}

run_pod() {
    local arguments
    plug "$1"
    mapfile -t arguments < <(spec "$1" '$c.args[]')
    container "$1" "${entrypoint[@]}" "${arguments[@]}" &>"$1.log" &
    pid[$1]=$!
    await prints 200 probe "$1" liveness
}

probe() {
    curl --silent --max-time 5 --output /dev/null --write-out '%{http_code}' "http://${address[$1]}:$(spec "$1" \
        "\$c.$2Probe.httpGet as \$get | \"\(\$c.ports[] | select(.name == \$get.port).containerPort)\(\$get.path)\"")"
}
publish() { for pod in "$@"; do echo "${address[$pod]} $service"; done >hosts; }
terminate() { kill "$(pgrep --parent "${pid[$1]}")"; }
reap() { wait "${pid[$1]}" || fail "$1 exited with $?"; grep -q '"drained"' "$1.log" || fail "$1 did not drain"; unset "pid[$1]"; }
client() { (container client spadger "$@"); }
fleet() { client status --json | jq -c '[.schedulers[].workers], [.workers[].slots]' | xargs; }

for pod in "${workers[@]}"; do run_pod "$pod"; done
same "$(probe "${workers[0]}" readiness)" 503
for pod in "${schedulers[@]}"; do run_pod "$pod"; done
publish "${schedulers[@]}"
for pod in "${schedulers[@]}" "${workers[@]}"; do await prints 200 probe "$pod" readiness; done
cp "${schedulers[0]}.json" client.json
plug client
await prints '[4,4] [2,2,2,2]' fleet
passed 'workers are ready once they have a scheduler, with a slot for each requested CPU'

same "$(client run ls ::: /etc/spadger)" worker.key
cp "${workers[0]}.json" nosy.json
plug nosy
nosy() { (container nosy spadger status --connect "$service:7400"); }
refused 'can only join as a worker' nosy
passed 'workers have a worker key, and not the fleet key'

same "$(client run 'id -u; touch /tmp/{} && echo tmp; touch /{} 2>&1 | grep -o Read-only' ::: x | xargs)" '10001 tmp Read-only'
seq 20 | client run 'sleep 60 & true' >/dev/null
await prints 0 pgrep --count --uid 10001 --exact sleep
jq '(.spec.volumes[].secret // empty).defaultMode = 420' client.json >exposed.json
plug exposed
exposed() { (container exposed spadger status); }
refused 'cannot use the key' exposed
passed "commands run without root and leave no zombies, and a Secret's default mode is refused"

run_pod "$keeper"
await prints 200 probe "$keeper" readiness
seq 16 | client submit 'sleep 1; echo' >/dev/null
await prints 8 pgrep --count --uid 10001 --exact sleep
terminate "$keeper"
wait "${pid[$keeper]}" || fail "the keeper exited with $?"
container "$keeper" "${entrypoint[@]}" keeper --dir /var/lib/spadger &>"$keeper.log" &
pid[$keeper]=$!
client wait last
same "$(client output last)" "$(seq 16)"
passed "a stored job outlives its keeper's container"

# The load has no retry to spare, so any lost task fails it.
seq 60 | client run -k 'sleep 2; echo' >outputs 2>client.log &
pid[client]=$!
await prints 8 pgrep --count --uid 10001 --exact sleep
terminate "${workers[0]}"
await prints 503 probe "${workers[0]}" readiness
same "$(probe "${workers[0]}" liveness)" 200
reap "${workers[0]}"
for old in "${schedulers[@]}"; do
    cp "$old.json" "$old-next.json"
    run_pod "$old-next"
    schedulers=("${schedulers[@]:1}" "$old-next")
    publish "$old" "${schedulers[@]}"
    sleep "$(sed -n 's/ *minReadySeconds: //p' "$here/schedulers.yaml")"
    terminate "$old"
    publish "${schedulers[@]}"
    reap "$old"
done
kill -0 "${pid[client]}" || fail 'the load ended before the last scheduler was replaced'
wait "${pid[client]}" || fail 'tasks failed'
unset 'pid[client]'
same "$(<outputs)" "$(seq 60)"
same "$(fleet)" '[3,3] [2,2,2]'
passed 'a worker drains, both schedulers are replaced, and no task fails'
