#!/usr/bin/env bash
# The first process of the node's namespaces. It ends when its input does, and the kernel then kills the rest.
# It runs in the folder that node.py has filled. Arguments: the node's name, its address, and a visitor's.
set -euo pipefail
[ $$ = 1 ] || { echo "run this only in new namespaces" >&2; exit 2; }
name=$1 address=$2 outside=$3

start() { "$@" >"logs/$1.log" 2>&1 </dev/null & }
await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }

# The kubelet would set these for the whole machine. It finds its values in place, in files of our own.
while read -r key value; do
    echo "$value" >"sysctl.${key//\//.}"
    mount --bind "sysctl.${key//\//.}" "/proc/sys/$key"
done <<END
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END
for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 node $folder; done
# unshare has made every mount private, so this shares them only with the node's containers.
mount --make-rshared /
hostname "$name"

# The only other host is the visitor's, which forwards nothing.
ip link set lo up
ip netns add outside
ip link add eth0 up type veth peer name eth0 netns outside
ip address add "$address/24" dev eth0
ip -n outside address add "$outside/24" dev eth0
ip -n outside link set eth0 up
ip -n outside link set lo up
ip route add default via "$outside"

boot() {
    start etcd --data-dir=/run/etcd --unsafe-no-fsync
    start containerd --config=containerd.toml
    start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$address" --cert-dir=api \
        --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged \
        --service-cluster-ip-range=198.51.100.0/24 --kubelet-preferred-address-types=InternalIP \
        --service-account-issuer=https://kubernetes.default.svc \
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
    await ctr version
    for archive in image-*.tar; do ctr --namespace=k8s.io images import "$archive" && rm "$archive"; done
    await kubectl get --raw=/readyz
    local controller=(--kubeconfig=kubeconfig --leader-elect=false --secure-port=0)
    start kube-scheduler "${controller[@]}"
    start kube-controller-manager "${controller[@]}" --root-ca-file=api/apiserver.crt \
        --service-account-private-key-file=accounts.key --flex-volume-plugin-dir=/run/flex
    start kubelet --config=kubelet.json --kubeconfig=kubeconfig --node-ip="$address"
    await kubectl get node "$name"
    # With no maximum, it leaves the machine's connection tracking table as it is.
    start kube-proxy --kubeconfig=kubeconfig --conntrack-max-per-core=0 --oom-score-adj=0
    "$PYTHON" -m tests.support.pods.dns "$address" >logs/dns.log 2>&1 &
    await test -S /var/lib/kubelet/device-plugins/kubelet.sock
    "$PYTHON" -m tests.support.pods.device_plugin >logs/device-plugin.log 2>&1 &
    touch booted
}
boot </dev/null &
# Unlike `read`, waiting for a child also reaps the orphans.
cat >/dev/null
