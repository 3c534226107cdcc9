package main

import "github.com/apivip/apivip/test/outage"

// A kind is a way to draw a fault.
type kind struct {
	name   string
	effect effect
	draw   func(*stage) outage.Fault
	about  string
}

// An effect tells the dealer which faults belong together.
type effect int

const (
	other effect = iota
	// needsFailover is for the common failures of one server, which clients must leave.
	needsFailover
	// hampersAgents is for faults that harm no client by themselves.
	hampersAgents
)

// Some faults cannot be had on one shared kernel. No namespace has a wall clock of its own, so
// there is no clock skew, and the size of a conntrack table is the real machine's.
var catalogue = []kind{
	// An apiserver.
	{"apiserver-killed", needsFailover, (*stage).KillAPIServer, "SIGKILL to an apiserver"},
	{"apiserver-stopped", other, (*stage).StopAPIServer, "SIGTERM to an apiserver"},
	{"apiserver-frozen", needsFailover, (*stage).FreezeAPIServer, "SIGSTOP to an apiserver"},
	{"two-apiservers-frozen", other, (*stage).FreezeTwoAPIServers, "SIGSTOP to one apiserver, and soon to another"},
	{"shutdown-delay", other, (*stage).stopWithDelay, "SIGTERM to an apiserver with --shutdown-delay-duration"},
	{"shutdown-hangs", other, (*stage).hangWhileStopping, "the same, and it freezes a second later"},
	{"reboot", other, (*stage).rebootServer, "SIGTERM to an apiserver and its etcd in the same instant"},
	{"bad-return", other, (*stage).returnWithDeadAudit, "an apiserver restarts with a dead audit webhook, passes /readyz and fails all else"},
	{"goaway", other, (*stage).sendGoaways, "an apiserver restarts with --goaway-chance"},
	{"no-anonymous", other, (*stage).refuseAnonymous, "an apiserver restarts with --anonymous-auth=false, which fails the balancer's check"},
	{"certificate-expired", other, (*stage).expireCertificate, "an apiserver's certificate has expired; also a stand-in for a wrong clock"},
	{"client-ca-dropped", other, (*stage).dropClientCA, "an apiserver answers 401 to client certificates"},

	// A server's machine.
	{"slow-server", other, (*stage).slowServer, "an apiserver has 1% of a core"},
	{"all-slow", other, (*stage).slowAllServers, "every apiserver has 5% of a core"},
	{"overloaded", other, (*stage).overloadServer, "an apiserver with a fifth of a core is flooded with large lists"},
	{"server-out-of-files", other, (*stage).exhaustServerFiles, "an apiserver can accept no connection"},
	{"no-new-connections", other, (*stage).dropSYNs, "a server drops SYNs; a stand-in for its full conntrack table"},
	{"server-paused", needsFailover, (*stage).pauseServer, "every process on a server's machine stands still"},

	// etcd.
	{"etcd-killed", needsFailover, (*stage).KillEtcd, "SIGKILL to a member"},
	{"etcd-frozen", needsFailover, (*stage).FreezeEtcd, "SIGSTOP to a member"},
	{"etcd-stalls-in-turn", other, (*stage).StallInTurn, "one member stands still and then another; a stand-in for a rolling defragmentation"},
	{"etcd-slow", other, (*stage).slowEtcd, "a member has 1% of a core; a stand-in for its slow disk"},
	{"quorum-lost", other, (*stage).loseQuorum, "SIGSTOP to two members"},
	{"leader-moved", other, (*stage).moveLeader, "etcd's leader hands over"},
	{"member-removed", needsFailover, (*stage).ReaddMember, "a member is removed, and later added again"},
	{"machine-replaced", other, (*stage).ReplaceMember, "a member is removed, and a new machine takes its place"},

	// A path. Those from a server lead to both nodes and to the balancer, unless they are called direct.
	{"server-unplugged", needsFailover, (*stage).UnplugServer, "a server's machine is silent"},
	{"cut-off", needsFailover, (*stage).CutOffFromPeers, "a server loses its peers, and still reaches the nodes"},
	{"path-cut", other, (*stage).CutOffFromWorker, "a server is silent for the nodes and the balancer, and still reaches its peers"},
	{"one-way", other, losing(100), "all packets from a server to the nodes and the balancer are lost"},
	{"half-loss", other, losing(50), "half of them are lost"},
	{"light-loss", other, losing(5), "5% of them are lost"},
	{"delay", other, (*stage).delayPath, "they are 300 ms late"},
	{"mtu-hole", other, (*stage).mtuHole, "those over 1,300 bytes are lost"},
	{"direct-path-cut", other, (*stage).cutDirectPath, "a server is silent for the nodes, and not for the balancer"},
	{"direct-mtu-hole", other, (*stage).directMTUHole, "packets over 1,300 bytes from a server to the nodes are lost, and not those to the balancer"},
	{"only-the-balancer", other, (*stage).leaveOnlyBalancer, "the nodes reach the balancer and no server"},
	{"blocked-job", other, (*stage).blockJobs, "a network policy lets new clients in pods reach only the Service address"},

	// The nodes, both alike.
	{"node-cut-off", other, (*stage).UnplugWorker, "the nodes are unplugged"},
	{"renumbered", other, (*stage).renumberNodes, "the nodes' own addresses change"},
	{"node-paused", other, (*stage).pauseNodes, "every process on the nodes stands still for 3 s; a stand-in for a clock that jumps"},
	{"node-dials-dropped", other, (*stage).dropNodesDials, "the nodes' SYNs are dropped; a stand-in for their full conntrack tables"},
	{"conntrack-flushed", other, (*stage).flushConntrack, "the nodes' conntrack tables are emptied"},

	// The balancer.
	{"balancer-killed", other, (*stage).killBalancer, "SIGKILL to HAProxy"},
	{"balancer-frozen", other, (*stage).freezeBalancer, "SIGSTOP to HAProxy"},
	{"balancer-unplugged", other, (*stage).unplugBalancer, "its machine is silent"},

	// The cluster's objects and credentials.
	{"dead-webhook", hampersAgents, (*stage).addDeadWebhook, "a dead webhook that fails open holds every write for 3 s"},
	{"rejected-token", hampersAgents, (*stage).rejectTokens, "the agents' ServiceAccounts were made anew, so their tokens get 401"},
	{"roles-revoked", hampersAgents, (*stage).revokeRoles, "the agents get 403"},
	{"priority-level-full", hampersAgents, (*stage).fillPriorityLevel, "ServiceAccounts get 429; a stand-in, by a level whose one seat is taken"},
	{"tokens-rotated", hampersAgents, (*stage).rotateTokens, "the agents get new tokens, and the old ones are revoked"},
	{"drained", other, (*stage).drainServer, "a server's Node gets the drain annotation"},
	{"restored-copy", other, (*stage).listRestoredCopy, "a control-plane Node's address leads to a restored copy of the cluster"},
	{"kubelet-certificate", other, (*stage).listImpostor, "a Node with the control-plane label listens with a kubelet's certificate"},

	// apivip itself.
	{"installed", hampersAgents, (*stage).installAgent, "the node's agent starts when the old clients are connected already"},
	{"uninstalled", hampersAgents, (*stage).uninstallAgent, "apivip is removed from the node"},
	{"agent-killed", hampersAgents, (*stage).KillAgent, "SIGKILL to an agent"},
	{"agent-frozen", hampersAgents, (*stage).FreezeAgent, "SIGSTOP to an agent"},
	{"agent-upgraded", hampersAgents, (*stage).upgradeAgent, "an agent is replaced by the next release, which is killed once as it starts"},
	{"agent-starved", hampersAgents, (*stage).starveAgent, "an agent has 1% of a core"},
	{"agent-out-of-files", hampersAgents, (*stage).exhaustAgentFiles, "an agent can open no file or socket"},
	{"no-heartbeats", hampersAgents, (*stage).killHeartbeats, "SIGKILL to every agent on the control plane"},
	{"good-config", hampersAgents, (*stage).EditConfig, "the node's agent gets another config"},
	{"bad-config", hampersAgents, (*stage).SpoilConfig, "the node's agent gets a config that it must reject"},
	{"disk-full", hampersAgents, (*stage).FillDisk, "the node's agent cannot write its state"},
}
