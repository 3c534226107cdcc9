package capi

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	controlPlaneLabel = "cluster.x-k8s.io/control-plane"
	pausedAnnotation  = "cluster.x-k8s.io/paused"
)

// machine is the part of a Machine that v1beta1 and v1beta2 have in common.
type machine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ClusterName string `json:"clusterName"`
	} `json:"spec"`
	Status struct {
		NodeRef struct {
			Name string `json:"name"`
		} `json:"nodeRef"`
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

// paused goes by the annotation too, as v1beta1 has no such condition.
func (m machine) paused() bool {
	return m.has(pausedAnnotation) || slices.Contains(m.Status.Conditions, condition{"Paused", "True"})
}

func (m machine) String() string { return m.Namespace + "/" + m.Name }

func (m machine) has(annotation string) bool {
	_, ok := m.Annotations[annotation]
	return ok
}

func (m machine) DeepCopyObject() runtime.Object {
	m.ObjectMeta, m.Status.Conditions = *m.DeepCopy(), slices.Clone(m.Status.Conditions)
	return &m
}

type machineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []machine `json:"items"`
}

func (l machineList) DeepCopyObject() runtime.Object {
	l.ListMeta, l.Items = *l.DeepCopy(), slices.Clone(l.Items)
	for i, m := range l.Items {
		l.Items[i] = *m.DeepCopyObject().(*machine)
	}
	return &l
}
