package problem

// Remedies that several problems share.
const (
	GrantRoles    = "restore apivip's RBAC roles: run `helm upgrade`, or `kubectl apply` the manifest that you installed (rbac.yaml for systemd)"
	RemoveExcess  = "find out who wrote so much there, and remove it"
	checkAPI      = "the agent is retrying; if this lasts, check that the apiservers are up and that this node can reach them"
	checkDNS      = "check the name, and this node's DNS"
	checkStateDir = "check that NAME is writable and has free space"
	restartHung   = "restart any process that still hangs on that backend"
	leaveOriginal = "in a restored copy of a cluster, delete the original's Nodes, heartbeat Leases and seeds; otherwise check the server in kubelet's kubeconfig"
)

// The agent's warnings about its config.
var (
	ConfigRejected = warning("config-rejected", WhenFixed, "fix the config; until then the last good config stays in force")
	ConfigUnsaved  = warning("config-unsaved", WhenFixed, checkStateDir+"; until then a reboot starts from an older config")
	ModeOverride   = warning("mode-override", WhenFixed, "delete NAME to use the config's mode again")
	StaleVIPs      = warning("stale-vips", WhenFixed, "use mode steer, or run `apivip uninstall`")
	SeedUnusable   = warning("seed-unusable", OnRestart, "name an apiserver in the kubeconfig, or under seeds in the config file")
	SeedUnresolved = warning("seed-unresolved", WhenFixed, checkDNS)
	VIPUnresolved  = warning("vip-unresolved", WhenFixed, checkDNS+"; until then the VIP keeps its last addresses")
	TooManyVIPs    = warning("too-many-vips", WhenFixed, "give their DNS names fewer addresses, or remove an extra VIP")
	ExtraVIPEmpty  = warning("extra-vip-empty", WhenFixed, "check its entry in the config, and that its servers are running")
)

// The agent's warnings about kubelet and the node's other programs.
var (
	VIPTaken = warning("vip-taken", WhenFixed,
		"choose another port in the config, or set loopback.enabled: false if that program leads to the apiserver, as KubePrism does")
	PodsBlocked = warning("pods-blocked", AfterAnHour,
		"let the pod's network policy allow the apiservers' own addresses and port, or set service.scope: host; then restart the agent")
	EndpointSilent     = warning("endpoint-silent", WhenFixed, "repair the load balancer; or, to retire it, make its address an extra VIP")
	EndpointUnresolved = warning("endpoint-unresolved", WhenFixed, "check this node's DNS; if the name is new in /etc/hosts, restart the agent")
	KubeletUnreadable  = warning("kubelet-unreadable", WhenFixed, "repair the file before kubelet restarts; until then the agent uses what it last read")
	KubeletLeft        = warning("kubelet-left", WhenFixed, "join the node to a cluster, or run `apivip uninstall`")
)

// The agent's warnings about its credentials.
var (
	CredentialsUnreadable = warning("credentials-unreadable", WhenFixed, "fix the kubeconfig, or the files that it names; the last good credentials stay in use")
	CredentialsRejected   = warning("credentials-rejected", WhenFixed, "renew the agent's token or client certificate; the agent needs no restart")
	CARejectsAll          = warning("ca-rejects-all", WhenFixed, "give the agent the cluster's current CA; the agent needs no restart")
	EtcdCredentials       = warning("etcd-credentials", WhenFixed,
		"set etcd.caFile, etcd.certFile and etcd.keyFile in the config, so that this apiserver is evicted as soon as its member is removed")
)

// The agent's warnings about objects that it cannot read or write.
var (
	SourceService          = warning("source-service", WhenFixed, checkAPI)
	SourceEndpointSlice    = warning("source-endpointslice", WhenFixed, checkAPI)
	SourceEndpoints        = warning("source-endpoints", WhenFixed, checkAPI)
	SourceIdentity         = warning("source-identity", WhenFixed, checkAPI)
	SourceNodes            = warning("source-nodes", WhenFixed, checkAPI)
	SourceSize             = warning("source-size", WhenFixed, checkAPI)
	SourceClusterInfo      = warning("source-cluster-info", WhenFixed, checkAPI)
	SourceHeartbeats       = warning("source-heartbeats", WhenFixed, checkAPI)
	SourceHeartbeatsSecond = warning("source-heartbeats-second", WhenFixed, checkAPI)
	SourceExtraVIP         = warning("source-extra-vip", WhenFixed, "check the Service's ports, and let the agent list and watch EndpointSlices in its namespace")
	RequestsUnreadable     = warning("requests-unreadable", WhenFixed,
		"apply this release's roles, which let control-plane agents get /debug/api_priority_and_fairness/dump_requests")
	NoWitness = warning("no-witness", WhenFixed, "if this lasts, give the agent the right to get that Service")

	HeartbeatUnwritten = warning("heartbeat-unwritten", WhenFixed,
		"the agent is retrying, and until it succeeds other nodes are slower to notice a fault here; if this lasts, check the apiservers and etcd")
	HeartbeatForbidden = HeartbeatUnwritten.With("the agent needs the namespace apivip-system and the right to write Leases there; " + GrantRoles)
	RecordUnwritten    = warning("record-unwritten", WhenFixed, GrantRoles)
	EventsUnwritten    = warning("events-unwritten", WhenFixed, GrantRoles)
	TooManyEvents      = EventsUnwritten.With("delete that Node's Events from the source apivip, or wait until they expire")
)

// The agent's warnings about the control plane.
var (
	HeartbeatsUnheard = warning("heartbeats-unheard", WhenFixed, checkAPI)
	HeartbeatsStopped = HeartbeatsUnheard.With(
		"check the agents on the control plane; if you have removed them, delete their Leases in apivip-system and restart this agent")
	DrainUnmatched   = warning("drain-unmatched", WhenFixed, "run an agent with --heartbeat beside each apiserver, so that it reports the server's other addresses")
	NoLocalAPIServer = warning("no-local-apiserver", WhenFixed, "check --node-name, and use --heartbeat only beside an apiserver")
	EtcdUnseen       = warning("etcd-unseen", WhenFixed,
		"start the member, or set etcd.endpoint in the config; if etcd runs elsewhere, pass --etcd-layout=none, which is the chart's etcdLayout")
	AllUnready       = warning("all-unready", WhenFixed, "`apivip status` shows the failing check of each apiserver; look at that, at etcd and at the apiservers' logs")
	NodeCutOff       = warning("node-cut-off", AfterAnHour, "check this node's link, routes and firewall; if all nodes say this, check the control plane's machines")
	ForeignServers   = warning("foreign-servers", WhenFixed, leaveOriginal)
	TooManyAddresses = warning("too-many-addresses", WhenFixed, "take the control-plane label off Nodes that run no apiserver, and check what the seeds resolve to")
	TooManyBackends  = warning("too-many-backends", WhenFixed, "run fewer servers, or drain those that should not be used")
)

// The agent's warnings about the node's disk and kernel.
var (
	StateUnreadable     = warning("state-unreadable", OnRestart, "check the disk; the agent rewrites the file, and restarting the agent clears this warning")
	StateUnwritable     = warning("state-unwritable", WhenFixed, checkStateDir+"; until then a reboot starts from older backends")
	RestoreNotInstalled = warning("restore-not-installed", WhenFixed, "do not reboot yet: kubelet dials a VIP, so have `NAME restore` run at boot")
	KernelMaps          = warning("kernel-maps", WhenFixed, "the agent is retrying, and the VIPs may be out of date meanwhile; if this lasts, run `apivip doctor`")
	KernelLease         = warning("kernel-lease", WhenFixed, "restart the agent; until then dials may pass through to kube-proxy")
	KernelEvents        = warning("kernel-events", OnRestart, "restart the agent; until then it is slower to notice a failed apiserver")
	CgroupsUnwatched    = warning("cgroups-unwatched", OnRestart, "restart the agent; until then new cgroups are attached late")
	CgroupsUnhooked     = warning("cgroups-unhooked", WhenFixed, "run `apivip doctor`; until then a socket load balancer on the root may take that cgroup's dials")
	LinksUnwatched      = warning("links-unwatched", OnRestart, "restart the agent; until then new interfaces are attached late")
	SocketsUnreadable   = warning("sockets-unreadable", WhenFixed, "run the agent privileged and with hostPID, on a kernel with sock_diag")
	DropFilter          = warning("drop-filter", WhenFixed,
		"find the program that holds the cgroup's ingress hook exclusively; until then connections end with a RST, after which a busy client may list again")
	StreamsUnseen = warning("streams-unseen", WhenFixed,
		"find the program that holds the cgroup's egress hook exclusively; until then an exec, attach or port-forward is cut like any other connection, and a client that waits goes unnoticed")
	FlowsUncollected = warning("flows-uncollected", WhenFixed, "the agent is retrying; restart it if this lasts")
	PacketPath       = warning("packet-path", WhenFixed,
		"the agent is retrying; if this began with an upgrade, roll it back. Only rescue and guests' new connections are affected")

	EvictionFailed = warning("eviction-failed", WithBackend, "the agent is retrying; "+restartHung)
	EvictionBlind  = EvictionFailed.With("run the agent with hostPID; " + restartHung)
	MPTCPClient    = warning("mptcp-client", WithBackend, "restart the process if it is stuck, and have it dial the apiserver with plain TCP")
)
