package capi

import (
	"fmt"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	hookAnnotation = "pre-drain.delete.hook.machine.cluster.x-k8s.io/apivip"
	// clusterctl sets this on what it has copied to another management cluster.
	movedAnnotation = "clusterctl.cluster.x-k8s.io/delete-for-move"

	// The hook has no access to a workload cluster, so it cannot see when Cluster
	// API has copied the annotation to the Node. It allows this long.
	copyAllowance = 5 * time.Second
	// The Machine controller does not wake when a Cluster is unpaused, but it does when the Machine changes.
	nudgeEvery = 5 * time.Second
)

// Timing says how long a deleted Machine is held.
type Timing struct {
	// Window is the agents' drainWindow.
	Window time.Duration
	// Deadline counts from the deletion, and releases the Machine whether or not it is drained.
	Deadline time.Duration
}

// Hold is how long a deletion is held up when all goes well, in a cluster of that size.
func (t Timing) Hold(nodes int) time.Duration {
	return model.DrainWindowFor(t.Window, nodes) + copyAllowance
}

// situation is everything that decides the next step for a Machine.
type situation struct {
	machine
	deletedFor   time.Duration
	drainingFor  time.Duration // since this process first saw it draining
	unchangedFor time.Duration // since this process last saw it change
	size         int           // the number of Machines in its cluster
	survivors    int           // its cluster's control-plane Machines that are not being deleted
}

// step is an edit, and how the log describes it.
type step struct {
	client.Edit
	done, reason string
}

// next returns what to do now, if anything.
func (t Timing) next(s situation) *step {
	release := func(reason string) *step {
		return &step{client.Edit{Annotations: map[string]*string{hookAnnotation: nil}}, "released", reason}
	}
	switch hooked, deleted := s.has(hookAnnotation), s.DeletionTimestamp != nil; {
	case !hooked && !deleted:
		// The resource version keeps the hook off a Machine whose teardown has just begun.
		annotations := map[string]*string{hookAnnotation: new("apivip")}
		return &step{client.Edit{ResourceVersion: s.ResourceVersion, Annotations: annotations}, "hooked", "it is in a control plane"}
	case !hooked || !deleted:
		return nil
	case s.has(movedAnnotation):
		return release("it is only moving to another management cluster")
	case s.Status.NodeRef.Name == "":
		return release("it has no Node")
	case s.survivors == 0:
		return release("its whole control plane is being deleted")
	case s.draining() && s.drainingFor >= t.Hold(s.size):
		return release("the window is over")
	case s.deletedFor >= t.Deadline:
		// The agents may still get some time, while Cluster API evicts the pods.
		late := release("the deadline has passed")
		late.Annotations[model.MachineDrainAnnotation] = new("true")
		return late
	case !s.draining():
		return &step{client.Edit{Annotations: map[string]*string{model.MachineDrainAnnotation: new("true")}}, "draining", "it is being deleted"}
	case !s.awaited() && s.unchangedFor >= nudgeEvery:
		// The resource version keeps the hook from coming back after the other copy has released it.
		annotations := map[string]*string{hookAnnotation: new(fmt.Sprint("apivip, waiting for ", s.deletedFor.Round(time.Second)))}
		return &step{client.Edit{ResourceVersion: s.ResourceVersion, Annotations: annotations}, "nudged", "Cluster API is not waiting on the hook yet"}
	}
	return nil
}

func (m machine) draining() bool { return m.Annotations[model.MachineDrainAnnotation] == "true" }
