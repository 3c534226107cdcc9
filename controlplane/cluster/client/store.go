package client

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// The limits of one selection.
const (
	maxObjects   = 4096    // including the objects that Check rejects
	maxKeptBytes = 8 << 20 // measured as protobuf, after trimming
)

// store holds the objects of one selection.
type store[T Object] struct {
	check    func(Object) error // may be nil
	objects  []T                // sorted by name
	bytes    int
	rejected map[string]error
	example  string // the rejected object to report; it changes only when that object goes
}

func (s *store[T]) position(name string) (int, bool) {
	return slices.BinarySearchFunc(s.objects, name, func(o T, name string) int { return strings.Compare(o.GetName(), name) })
}

// put trims an object and returns the one that it replaces. After an error the store is of no further use.
func (s *store[T]) put(object T) (old T, err error) {
	trim(object)
	name := object.GetName()
	old = s.remove(name)
	if s.check != nil {
		err = s.check(object)
	}
	if err != nil {
		s.rejected[name] = err
	} else {
		i, _ := s.position(name)
		s.objects = slices.Insert(s.objects, i, object)
		s.bytes += object.Size()
	}
	switch {
	case len(s.objects)+len(s.rejected) > maxObjects:
		return old, LimitError{What: "their number", Limit: maxObjects, Unit: "objects"}
	case s.bytes > maxKeptBytes:
		return old, LimitError{What: "their total size", Limit: maxKeptBytes, Unit: "bytes"}
	}
	return old, nil
}

func (s *store[T]) remove(name string) (old T) {
	delete(s.rejected, name)
	if i, found := s.position(name); found {
		old = s.objects[i]
		s.objects = slices.Delete(s.objects, i, i+1)
		s.bytes -= old.Size()
	}
	return old
}

// rejection returns why one of the objects was rejected, if any was.
func (s *store[T]) rejection() error {
	if s.rejected[s.example] == nil {
		for s.example = range s.rejected {
			break
		}
	}
	return s.rejected[s.example]
}

// trim drops the parts of an object that can be large, and that nothing reads.
func trim(object Object) {
	object.SetManagedFields(nil)
	object.SetFinalizers(nil)
	object.SetOwnerReferences(nil)
	switch o := object.(type) {
	case *corev1.Node:
		status := corev1.NodeStatus{Addresses: o.Status.Addresses}
		if IsReady(o) {
			status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		}
		o.Status = status
		maps.DeleteFunc(o.Annotations, func(_, value string) bool { return len(value) > longestNodeAnnotation })
	case *discoveryv1.EndpointSlice:
		o.Annotations = nil
		for i, e := range o.Endpoints {
			o.Endpoints[i] = discoveryv1.Endpoint{Addresses: e.Addresses, Conditions: e.Conditions, NodeName: e.NodeName}
		}
	}
}

// The Node annotations that apivip reads are single words, so longer ones are dropped.
const longestNodeAnnotation = 64
