package deploy_test

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/apivip/apivip/test/lab/programs"
)

const (
	root  = "../.."
	chart = root + "/deploy/chart"
)

func helm(t *testing.T) string {
	t.Helper()
	path, err := programs.Helm()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// render runs `helm template`, and fails on a field that Kubernetes does not have.
func render(t *testing.T, flags ...string) (objects []runtime.Object) {
	t.Helper()
	text, err := output(helm(t), append([]string{"template", "apivip", chart, "--namespace=kube-system"}, flags...)...)
	if err != nil {
		t.Fatal(err)
	}
	decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	documents := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects
		}
		object, _, decodeErr := decoder.Decode(document, nil, nil)
		if err := errors.Join(err, decodeErr); err != nil {
			t.Fatalf("%v in:\n%s", err, document)
		}
		objects = append(objects, object)
	}
}

func all[T runtime.Object](objects []runtime.Object) (found []T) {
	for _, object := range objects {
		if typed, ok := object.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

func daemonSet(t *testing.T, objects []runtime.Object, name string) *appsv1.DaemonSet {
	t.Helper()
	sets := all[*appsv1.DaemonSet](objects)
	i := slices.IndexFunc(sets, func(set *appsv1.DaemonSet) bool { return set.Name == name })
	if i < 0 {
		t.Fatalf("there is no DaemonSet %s", name)
	}
	return sets[i]
}
