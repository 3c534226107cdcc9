package model

// CheckHooks attaches the hooks and the packet path, and tries a dial through each VIP. HooksChecked answers it.
type CheckHooks struct {
	Retire bool // the maps can carry the traffic alone, so the programs of other map layouts are to be removed
}

// HooksChecked is the answer to a CheckHooks.
type HooksChecked struct {
	Unrouted   bool   // the kernel lacked the latest routes, so the check has to be repeated
	Fault      string // why the hooks do not work; empty if they do
	Reattached bool   // sockets may have been made while a hook was away
	Parent     string // the cgroup whose children need hooks of their own, if there is one
}

// WatchCgroups sends CgroupsChanged whenever a child of a cgroup is made or deleted.
type WatchCgroups struct{ Parent string }

// CgroupsChanged comes from WatchCgroups.
type CgroupsChanged struct{}
