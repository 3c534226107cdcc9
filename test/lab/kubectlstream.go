package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/apivip/apivip/test/lab/programs"
)

// StartEchoPod makes a pod that sends back whatever an exec, attach or port-forward sends it, and returns
// its name. Its kubelet is a stand-in that speaks SPDY, to which the apiserver translates WebSocket.
func (cp *ControlPlane) StartEchoPod() string {
	cp.lab.t.Helper()
	return cp.startPodBehind(func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{"v4.channel.k8s.io", "portforward.k8s.io"}); err != nil {
			return
		}
		output, input := io.Pipe()
		defer output.Close()
		conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
			go func() { // each copy lasts until either end closes
				<-accepted
				switch stream.Headers().Get(corev1.StreamType) {
				case corev1.StreamTypeStdin:
					_, _ = io.Copy(input, stream)
				case corev1.StreamTypeStdout:
					_, _ = io.Copy(stream, output)
				case corev1.StreamTypeData:
					_, _ = io.Copy(stream, stream)
				}
			}()
			return nil
		})
		if conn != nil {
			<-conn.CloseChan()
		}
	})
}

// StreamProtocol is what kubectl upgrades its connection to.
type StreamProtocol string

// The protocols.
const (
	SPDY      StreamProtocol = "SPDY"
	WebSocket StreamProtocol = "WebSocket"
)

// Stream is kubectl in an exec, attach or port-forward to an echo pod.
type Stream struct {
	*Process
	name   string
	input  io.Writer
	output interface {
		io.Reader
		SetReadDeadline(time.Time) error
	}
	unread int // the bytes that have been typed, and have not been read back
}

// StartStream runs kubectl with the verb exec, attach or port-forward.
func (h *Host) StartStream(kubeconfig, verb, pod string, protocol StreamProtocol) *Stream {
	l := h.lab
	l.t.Helper()
	args := map[string][]string{"exec": {"-i", "--", "cat"}, "attach": {"-i"}, "port-forward": {"--address=127.0.0.1", ":7"}}[verb]
	cmd := h.Command(l.program(programs.Kubernetes("kubectl")), append([]string{"--kubeconfig=" + kubeconfig, "--cache-dir=" + h.path("kubectl"), verb, pod}, args...)...)
	cmd.Env = append(cmd.Environ(),
		fmt.Sprint("KUBECTL_REMOTE_COMMAND_WEBSOCKETS=", protocol == WebSocket), fmt.Sprint("KUBECTL_PORT_FORWARD_WEBSOCKETS=", protocol == WebSocket))
	s := &Stream{name: fmt.Sprint(verb, " over ", protocol)}
	if verb == "port-forward" {
		s.Process = h.StartCommand(cmd)
		s.dialForwardedPort()
		return s
	}
	stdin, input, inErr := os.Pipe()
	output, stdout, outErr := os.Pipe()
	l.check(errors.Join(inErr, outErr), "make pipes to kubectl")
	l.t.Cleanup(func() { input.Close(); output.Close() })
	defer stdin.Close()
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout = stdin, stdout
	s.Process, s.input, s.output = h.StartCommand(cmd), input, output
	return s
}

func (s *Stream) dialForwardedPort() {
	l := s.host.lab
	l.t.Helper()
	var address string
	s.WaitUntil("listening", func() error {
		_, err := fmt.Sscanf(s.Log(), "Forwarding from %s ->", &address)
		return err
	})
	conn, err := s.host.DialContext(context.Background(), "tcp", address)
	l.check(err, "dial the port of %s", s)
	l.t.Cleanup(func() { conn.Close() })
	s.input, s.output = conn, conn
}

func (s *Stream) String() string { return s.name }

// Type sends that many bytes, and does not wait for their echo.
func (s *Stream) Type(size int) {
	s.unread += size
	_, _ = io.WriteString(s.input, strings.Repeat("x", size)) // if the stream has ended, Echoed says so
}

// Echoed is an error unless all that has been typed comes back.
func (s *Stream) Echoed() error {
	deadlineErr := s.output.SetReadDeadline(time.Now().Add(waitLimit))
	_, err := io.ReadFull(s.output, make([]byte, s.unread))
	s.unread = 0
	if err != nil || deadlineErr != nil {
		return fmt.Errorf("the %s has ended or hangs: %w", s, errors.Join(err, deadlineErr))
	}
	return nil
}
