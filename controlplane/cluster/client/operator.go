package client

import (
	"math"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// API reaches a cluster as kubectl does, at whatever address and with whatever
// credentials an operator has. Give each request an absolute path.
type API struct {
	*rest.RESTClient
	config *rest.Config
	clock  *serverClock
}

// NewAPI returns a client of the server in config. It connects on first use.
func NewAPI(config *rest.Config) (*API, error) {
	clock := &serverClock{}
	config = rest.CopyConfig(config)
	config.QPS = -1 // its users make one request at a time
	config.WarningHandler = rest.NoWarnings{}
	config.ContentConfig = rest.ContentConfig{GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: codecs}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return dateReader{limitResponses{next, commandResponseLimit}, clock}
	})
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return &API{RESTClient: client, config: config, clock: clock}, nil
}

// ForCustomResources returns a client for the types that scheme has in one API
// group and version. It shares a's connection and clock.
func (a *API) ForCustomResources(version schema.GroupVersion, scheme *runtime.Scheme) (*rest.RESTClient, error) {
	config := rest.CopyConfig(a.config)
	config.APIPath, config.GroupVersion = "/apis", &version
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientForConfigAndClient(config, a.Client)
}

// Age returns how long ago an apiserver stamped a time. It goes by the Date of
// the latest answer, so this machine's clock may be wrong by any amount. It is accurate
// to a second plus the skew between apiservers, and it is zero before the first answer.
func (a *API) Age(stamp time.Time) time.Duration {
	a.clock.mu.Lock()
	defer a.clock.mu.Unlock()
	if a.clock.date.IsZero() {
		return 0
	}
	return a.clock.date.Sub(stamp) + time.Since(a.clock.heard)
}

// SinceWritten returns the Age of an object's last change, or the longest duration if no change is dated.
func (a *API) SinceWritten(object metav1.Object) time.Duration {
	age := time.Duration(math.MaxInt64)
	for _, write := range object.GetManagedFields() {
		if write.Time != nil {
			age = min(age, max(0, a.Age(write.Time.Time)))
		}
	}
	return age
}

type serverClock struct {
	mu          sync.Mutex // guards the rest
	date, heard time.Time
}

type dateReader struct {
	next  http.RoundTripper
	clock *serverClock
}

func (r dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		r.clock.mu.Lock()
		defer r.clock.mu.Unlock()
		r.clock.date, r.clock.heard = date, time.Now()
	}
	return response, nil
}
