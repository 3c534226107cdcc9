apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
makeIPTablesUtilChains: false
# Helm reads its hook's log, and only the lab can reach the guest.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# Emulation is slow. These spare it work that no check needs.
localStorageCapacityIsolation: false
runtimeRequestTimeout: 5m
# The seeds are written just after the manifest, and the agent's pod may see
# the ConfigMap before that.
syncFrequency: 20s
# No image can be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
