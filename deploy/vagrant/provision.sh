#!/bin/sh
# Makes a Debian 12 machine a kubeadm node. The Vagrantfile sets the variables.
set -eu
[ ! -e /etc/kubernetes/kubelet.conf ] || exit 0

export DEBIAN_FRONTEND=noninteractive
apt-get update -q
apt-get install -qy bpftool ca-certificates containerd curl iptables

repository=https://pkgs.k8s.io/core:/stable:/v$KUBERNETES/deb
curl -fsSL -o /etc/apt/keyrings/kubernetes.asc "$repository/Release.key"
echo "deb [signed-by=/etc/apt/keyrings/kubernetes.asc] $repository/ /" >/etc/apt/sources.list.d/kubernetes.list
apt-get update -q
apt-get install -qy kubeadm kubelet

swapoff -a
sed -i '/\sswap\s/d' /etc/fstab
echo net.ipv4.ip_forward=1 >/etc/sysctl.d/kubernetes.conf
sysctl -q --system

cat >/etc/containerd/config.toml <<END
version = 2

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
END

# Pods need to reach only the apiservers, so each node masquerades its own.
mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/10-pods.conflist <<END
{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [
    {
      "type": "ptp",
      "ipMasq": true,
      "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    }
  ]
}
END
systemctl restart containerd

# The default route is Vagrant's own link, which the machines do not share.
echo "KUBELET_EXTRA_ARGS=--node-ip=$ADDRESS" >/etc/default/kubelet

join() { kubeadm join "$ENDPOINT" --token "$TOKEN" --discovery-token-unsafe-skip-ca-verification "$@"; }

case $ROLE in
founder)
	kubeadm init --control-plane-endpoint "$ENDPOINT" --apiserver-advertise-address "$ADDRESS" \
		--token "$TOKEN" --upload-certs --certificate-key "$CERTIFICATE_KEY" \
		--skip-phases addon/kube-proxy,addon/coredns
	;;
control-plane) join --control-plane --apiserver-advertise-address "$ADDRESS" --certificate-key "$CERTIFICATE_KEY" ;;
worker) join ;;
esac
