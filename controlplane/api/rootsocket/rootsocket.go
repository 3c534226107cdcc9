// Package rootsocket serves the requests that only root may make, such as `apivip
// forget`. They go over a Unix socket in the state directory, because the TCP port
// is open to every local user, and to pods on the host's network.
package rootsocket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// File is the socket's name in the state directory.
const File = "control.sock"

const (
	maxAnswer = 64 << 10
	timeout   = 5 * time.Second
)

// Files returns the socket, if it exists.
func Files(stateDir string) []string { return safefile.Existing(stateDir, File) }

// Agent is what root may ask for.
type Agent struct {
	// Forget drops a backend, and returns what it dropped. Port zero means every backend at that IP address.
	Forget func(netip.AddrPort) ([]netip.AddrPort, error)
	// HandBack returns kubelet and kube-proxy to their load balancer, and waits until they have moved or ctx ends.
	HandBack func(context.Context) error
}

// peerIsRoot is the context key that says whether a request came from root.
type peerIsRoot struct{}

// Serve answers requests until ctx ends. Only the holder of the agent's lock may call it.
func Serve(ctx context.Context, stateDir string, agent Agent) error {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	dir, path, err := open(stateDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	_ = os.Remove(path) // a killed agent leaves its socket behind; if that cannot be removed, Listen fails
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return fmt.Errorf("listen in %s: %w", stateDir, err)
	}
	defer listener.Close()
	if err := os.Chmod(path, 0o600); err != nil {
		return err
	}

	server := &http.Server{
		Handler: handler(agent), ReadHeaderTimeout: timeout,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, peerIsRoot{}, fromRoot(conn.(*net.UnixConn)))
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func handler(agent Agent) http.HandlerFunc {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/forget", func(w http.ResponseWriter, r *http.Request) {
		backend, err := netip.ParseAddrPort(r.URL.Query().Get("backend"))
		if err != nil {
			http.Error(w, "backend: "+err.Error(), http.StatusBadRequest)
			return
		}
		forgotten, err := agent.Forget(backend)
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		_ = json.NewEncoder(w).Encode(forgotten) // this fails only if the caller has gone
	})
	mux.HandleFunc("POST /v1/hand-back", func(w http.ResponseWriter, r *http.Request) {
		if err := agent.HandBack(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		}
	})
	return func(w http.ResponseWriter, r *http.Request) {
		if root, _ := r.Context().Value(peerIsRoot{}).(bool); !root {
			http.Error(w, "only root may use the agent's control socket; use sudo", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	}
}

// fromRoot asks the kernel who the peer is, because someone may have changed the socket's file mode.
func fromRoot(conn *net.UnixConn) (root bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			root = err == nil && peer.Uid == 0
		})
	}
	return root
}

// Forget asks the agent with this state directory to drop a backend.
func Forget(ctx context.Context, stateDir string, backend netip.AddrPort) (forgotten []netip.AddrPort, err error) {
	answer, err := post(ctx, stateDir, "/v1/forget?backend="+url.QueryEscape(backend.String()), timeout)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(answer, &forgotten)
	return forgotten, err
}

// HandBack asks the agent to return kubelet and kube-proxy to their load balancer, and waits at most for wait.
func HandBack(ctx context.Context, stateDir string, wait time.Duration) error {
	_, err := post(ctx, stateDir, "/v1/hand-back", wait)
	return err
}

func post(ctx context.Context, stateDir, path string, wait time.Duration) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://agent"+path, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{Timeout: wait, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, stateDir) },
	}}
	response, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("only root may reach the agent through %s; use sudo", stateDir)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("no agent is running with the state directory %s; start it, or else pass its --state-dir and check its log", stateDir)
	case err != nil:
		return nil, fmt.Errorf("the agent does not answer (%w); check its log, and that it is the same version as this command", errors.Unwrap(err))
	}
	defer response.Body.Close()

	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil {
		return nil, fmt.Errorf("read the agent's answer: %w", err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(strings.TrimSpace(string(answer)))
	}
	return answer, nil
}

func dial(ctx context.Context, stateDir string) (net.Conn, error) {
	dir, path, err := open(stateDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// open returns a short path to the socket, which is valid while dir is open. The real
// path may be too long for a Unix socket address.
func open(stateDir string) (dir *os.File, path string, err error) {
	dir, err = os.Open(stateDir)
	if err != nil {
		return nil, "", err
	}
	return dir, fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), File), nil
}
