// Package lab runs machines, pods, real Kubernetes control planes, apivip and
// clients on one Linux host, and breaks them. It needs root.
//
// A scenario reads from top to bottom, because whatever goes wrong in the lab
// fails the test on the spot:
//
//	l := lab.New(t)
//	cp := l.StartControlPlane(lab.ControlPlaneOptions{})
//	a, worker := cp.Servers[0], l.NewMachine("worker")
//
//	agent := worker.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(a.Backend())})
//	agent.WaitState(model.Active, cp.Backends()...)
//	clients := cp.StartClients(worker, lab.ClientOptions{Kubeconfig: cp.Kubeconfig(lab.Loopback4)}, 2)
//
//	a.APIServer.Kill()
//
//	agent.WaitState(model.Down, a.Backend())
//	clients.WaitWorking()
//	if seen := clients.Stats(); seen.FailedGets > 0 {
//		t.Errorf("clients saw %v", seen)
//	}
//
// After a failure the lab prints the end of each log and a journal of what was
// done. Programs get their [T] from [Main]. Use a lab from the goroutine of the
// test that made it; others may start dialers and ask clients and agents for
// news. Run tests with -count=1, as go test cannot see that apivip has changed.
//
// # Machines and pods
//
// A [Machine] is a set of namespaces on the lab's bridge, with a cgroup, a BPF
// file system and a state directory. A [Pod] sits behind one. Both are a [Host],
// which runs programs ([Host.Start], [Host.Run], [Host.Try], [Host.Kubectl]) and
// Go code ([Host.Do]), and has its own /etc/hosts ([Host.SetHosts]).
//
//	machines  192.0.2.11 and up     2001:db8::b and up
//	          203.0.113.11 and up   2001:db8:2::b and up  with [TwoNetworks]
//	pods      198.51.100.11 and up  2001:db8:1::b and up  masqueraded
//	Services  10.96.0.0/16          fd00:10:96::/112      unreachable without kube-proxy
//
// No route leads out, and there is no DNS. All hosts share the real machine's
// files and process IDs. A machine takes some milliseconds to make, and a control
// plane some seconds. Tests that break no server can borrow one from a [Pool].
//
// # Clients
//
// The hooks go by cgroup and rotate by process, so clients are processes.
//
//   - [Host.Dial] makes plain dials from a new process. A [Dialer] makes more from
//     the same one, and can hold them, stream on them or use UDP. Each [Dial] tells
//     what getpeername said and where the packets really went. [Host.StartEcho]
//     gives them something to reach.
//   - [ControlPlane.StartClient] runs stock client-go, and [ControlPlane.StartClients]
//     puts some on every server. [ClientStats] has failures, gaps, redials and relists.
//     [ControlPlane.RunClient] runs one for a single request.
//   - [Machine.StartNginx], [Machine.StartHAProxy] and [Machine.StartKubeProxy]
//     start what apivip is compared with.
//
// # Faults
//
// Most return the time at which they struck.
//
//	a process   Kill, Stop, Signal, Freeze and Thaw; a Daemon can Start again.
//	            Server.APIServer, Server.Etcd and Agent are daemons
//	the network Machine.Unplug and Plug; Partition, PartitionPort and Heal; SetLoss
//	a machine   Machine.WipePins, Reboot and Destroy; Lab.NewMachineAt; Pod.Delete
//	its disk    Machine.LimitDisk, then FillDisk and FreeDisk
//	etcd        Server.RemoveMember; ControlPlane.MoveLeader, Snapshot and Restore
//	the set     ControlPlane.AddServer and Decommission
//	credentials Server.Withdraw and Reinstate; ControlPlane.RotateCA, RetireOldCAs
//	            and RotateTokens
//
// These return a function that ends the fault, whatever other faults stand:
//
//	Server.DropSYNs                    no new connection reaches the apiserver, and old ones go on
//	Machine.DropDials                  no new connection leaves the machine
//	Machine.DropLargePackets           an MTU black hole, one way, towards some machines
//	Machine.LosePackets                a share of the packets is lost, one way, towards some machines
//	Machine.DelayPackets               packets are late, one way, towards some machines
//	Machine.CutOffFrom                 a partition
//	Server.CutOffFromPeers             the server still reaches all but the other servers
//	ControlPlane.CutOff                some workers reach no server, and still reach a balancer
//	Machine.Pause                      every process on the machine stands still
//	Process.LimitCPU                   the process gets a share of one core
//	Process.ExhaustFiles               the process can open no file or socket
//	ControlPlane.AddDeadWebhook        every write waits for a webhook that fails open
//	ControlPlane.RevokeRoles           the agents' ServiceAccounts get 403
//	ControlPlane.FillPriorityLevel     ServiceAccounts get 429
//
// [Server.RestartAPIServer] gives one apiserver more flags, such as --shutdown-delay-duration
// or [Server.DeadAuditFlags]. [Machine.Renumber] changes a machine's own address, and
// [Machine.FlushConntrack] has it forget its translations.
// [ControlPlane.RecreateServiceAccounts] has the agents' tokens rejected until RotateTokens.
// Agents have an administrator's certificate by default, which no fault of tokens, roles or
// fairness touches. [ControlPlane.GrantShippedRoles] and [ControlPlane.AgentKubeconfig] give
// them the credentials that they have in a cluster.
//
// # Waiting
//
// Methods named Wait give up after 90 s. Where the time matters, compare what
// they return with the time of the fault, or use [Lab.Eventually] and
// [Lab.Consistently] with a check such as [Agent.InState].
//
// # What it takes from the real machine
//
// Each lab has a tmpfs in /run/apivip-lab and a cgroup named apivip-lab-*, so
// several can run at once. If a run is killed, its processes and namespaces go
// with it, and the next lab removes the rest. Package programs says where etcd
// and Kubernetes come from; $APIVIP_LAB_KUBERNETES chooses another version.
package lab
