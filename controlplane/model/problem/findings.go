package problem

const (
	readAgentLog = "`kubectl -n apivip-system logs POD`, `crictl logs ID` or `journalctl -u apivip`"
	addSeed      = "name an apiserver under seeds in the config, preferably by a DNS name"
	checkMachine = "check that machine, its apiserver and the firewalls on the way"
	orRepoint    = ". Or point kubelet's kubeconfig at an apiserver, and restart kubelet"
)

// The doctor's findings about the node and the agent.
var (
	NotRoot       = finding("not-root", Error, "use sudo, or the agent's pod; if you are root already, look for seccomp, a security module or kernel lockdown")
	KernelFeature = finding("kernel-feature", Error, "boot Linux 5.15 or later, with CONFIG_CGROUP_BPF, CONFIG_DEBUG_INFO_BTF and CONFIG_INET_TCP_DIAG")
	ConfigInvalid = finding("config-invalid", Error, "fix the config file")
	StateDamaged  = finding("state-damaged", Warning, "check the disk, and restart the agent")
	AgentDown     = finding("agent-down", Error, "start the agent, or pass the --listen that it runs with; its log says why it stopped")
	AgentUnready  = finding("agent-unready", Error, "fix the other findings first, then read the agent's log: "+readAgentLog)
)

// The doctor's findings about cgroups, hooks and VIPs.
var (
	CgroupUnusable = finding("cgroup-unusable", Error, "give a pod hostPID, and leave --cgroup out or name the root of cgroup v2")
	CgroupMisses   = finding("cgroup-misses", Warning, "leave --cgroup out, or name the root of cgroup v2")
	RootCgroupUsed = CgroupMisses.With("start the apiserver's clients in a child cgroup, such as system.slice")

	HookBlocked     = finding("hook-blocked", Error, "have the other program attach as a link or with BPF_F_ALLOW_MULTI; `bpftool prog show id NAME` identifies it")
	HookShared      = finding("hook-shared", Note, "if another program rewrites a VIP before apivip sees it, use attach: auto")
	HookDetached    = finding("hook-detached", Error, "start the agent or run `apivip restore`; if an agent runs, pass the same --cgroup")
	VIPUntranslated = finding("vip-untranslated", Error, "use attach: auto, and run the doctor in the node's own network namespace")

	VIPMissing       = finding("vip-missing", Error, "start the agent"+orRepoint)
	VIPNotConfigured = VIPMissing.With("the config has no such VIP: put it back" + orRepoint)
	VIPsNotRestored  = VIPMissing.With("run `NAME restore`; if that has nothing to restore, point kubelet's kubeconfig at an apiserver and restart kubelet")
)

// The doctor's findings about credentials and certificates.
var (
	CredentialsMissing   = finding("credentials-missing", Warning, "pass --kubeconfig FILE, or run the doctor in the agent's pod")
	CredentialsInvalid   = finding("credentials-invalid", Error, "fix the credentials, or pass others with --kubeconfig FILE")
	CredentialsExpiry    = finding("credentials-expiry", Error, "check this node's clock, then renew the certificate")
	CredentialsRefused   = finding("credentials-refused", Error, "renew the credentials, or delete the agent's pod for a new token")
	CredentialsForbidden = finding("credentials-forbidden", Error, GrantRoles)

	CertificateForeign = finding("certificate-foreign", Error, "check that the address is this cluster's, that no proxy terminates TLS, and that the CA is current")
	CertificateExpiry  = finding("certificate-expiry", Error, "check this node's clock, then run `kubeadm certs renew apiserver` on that machine")
	CertificateName    = finding("certificate-name", Error, "add the name to the apiserver's certificate (certSANs for kubeadm, tls-san for k3s and RKE2)")
	ExtraVIPUnnamed    = CertificateName.At(Warning).With(
		CertificateName.Remedy + ", unless its clients dial a DNS name that is there, or set tls-server-name: kubernetes")
	LoopbackUnnamed = CertificateName.With("add tls-server-name: kubernetes to that file, and restart kubelet")
)

// The doctor's findings about the backends.
var (
	NoBackend = finding("no-backend", Error,
		"check this node's network and firewall, then the control-plane machines; if they were all replaced, add a new one to seeds")
	NoQuorum           = NoBackend.With("look at etcd's quorum on the control-plane machines; this node will recover by itself")
	NoValidCertificate = NoBackend.With("fix the certificate findings in this report")

	BackendUnreachable    = finding("backend-unreachable", Warning, checkMachine)
	SeedUnreachable       = BackendUnreachable.With(checkMachine + ". If it is gone for good, take it out of seeds and kubeconfigs")
	RememberedUnreachable = BackendUnreachable.With(checkMachine + ". If it is gone for good: `apivip forget NAME`")
	ExtraUnreachable      = BackendUnreachable.With("check the server there, and the firewalls on the way")

	BackendUnready   = finding("backend-unready", Warning, "read the logs of the apiserver and of etcd on that machine")
	BackendForeign   = finding("backend-foreign", Warning, leaveOriginal)
	VIPDeadEnd       = finding("vip-dead-end", Error, "start the agent in mode steer or evict; if it is running, `apivip status` says why the ready backend is unused")
	VIPEmpty         = finding("vip-empty", Warning, "check the VIP's backendPort or service, and that a server listens there")
	HeartbeatMissing = finding("heartbeat-missing", Warning, "run an agent with --heartbeat beside each apiserver; on a managed control plane, ignore this")
	HeartbeatStale   = finding("heartbeat-stale", Warning, "run `apivip doctor` on that machine, and compare the two clocks")
)

// The doctor's findings about the next boot, and about the node's other programs.
var (
	FirstBootKubeProxy = finding("first-boot-kube-proxy", Note, "before you point kube-proxy at a VIP or remove it, set seeds in the config")
	FirstBootStuck     = finding("first-boot-stuck", Error, addSeed)
	BootUnitMissing    = finding("boot-unit-missing", Error,
		"do not reboot yet: run the agent with --install-restore (installRestore in the chart), or `systemctl enable apivip-restore`")
	BootStateEmpty = finding("boot-state-empty", Error, "do not reboot yet: run the agent until a backend is active and saved to disk")

	Bypassing         = finding("bypassing", Warning, "the remedy depends on the reason why the client is not protected")
	CiliumOnRoot      = finding("cilium", Warning, "take attach: root out of the config")
	SidecarMesh       = finding("sidecar-mesh", Warning, "take service.scope: everyPod out of the config")
	KonnectivityStops = finding("konnectivity-stops", Warning, "give the Konnectivity agent --sync-forever, or --count-server-leases if its servers keep Leases")
)

// UnlessGone adapts a finding about an address that the cluster no longer lists, which may
// now belong to another machine.
func UnlessGone(p Problem) Problem {
	return p.At(Warning).With("if the address is no longer this cluster's, `apivip forget NAME`; otherwise " + p.Remedy)
}
