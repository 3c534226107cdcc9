apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
makeIPTablesUtilChains: false
# Emulation is slow. These spare it work that no check needs.
enableServer: false
localStorageCapacityIsolation: false
runtimeRequestTimeout: 5m
# The seeds are written just after the manifest, and the agent's pod may see
# the ConfigMap before that.
syncFrequency: 20s
# No image can be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
