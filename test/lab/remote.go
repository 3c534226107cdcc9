package lab

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/apivip/apivip/test/lab/programs"
)

// remote is one of the lab's client programs, which speak package protocol.
// Clients are processes because the hooks go by cgroup and rotate by process.
type remote struct {
	*Process

	mu        sync.Mutex // guards the pipes, from a question to its answer
	questions *os.File
	answers   *os.File
}

// Remote is a program of the caller's own that answers with protocol.Serve.
type Remote struct{ *remote }

// Ask puts a question and waits for the answer.
func (r Remote) Ask(question, answer any) { r.ask(question, answer) }

// startRemote runs a program under another name, which the kernel takes from the link.
func (h *Host) startRemote(program, as string) *remote {
	h.lab.t.Helper()
	path := h.lab.program(programs.Build("test/lab/cmd/" + program))
	if as != program {
		link := filepath.Join(h.path(h.lab.unique("as")), as)
		h.lab.check(errors.Join(os.Mkdir(filepath.Dir(link), 0o755), os.Symlink(path, link)), "name %s %s", program, as)
		path = link
	}
	return h.StartRemote(h.Command(path)).remote
}

// StartRemote is StartCommand for a program that takes questions.
func (h *Host) StartRemote(cmd *exec.Cmd) Remote {
	l := h.lab
	l.t.Helper()
	stdin, questions, inErr := os.Pipe()
	answers, stdout, outErr := os.Pipe()
	l.check(errors.Join(inErr, outErr), "make pipes to %s", cmd.Path)
	defer stdin.Close()
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout = stdin, stdout

	r := &remote{Process: h.StartCommand(cmd), questions: questions, answers: answers}
	go func() {
		<-r.exited
		questions.Close()
		answers.Close()
	}()
	return Remote{r}
}

func (r *remote) ask(question, answer any) {
	l := r.host.lab
	l.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	l.check(json.NewEncoder(r.questions).Encode(question), "ask %s", r.Process)
	l.check(r.answers.SetReadDeadline(time.Now().Add(waitLimit)), "wait for %s", r.Process)
	l.check(json.NewDecoder(r.answers).Decode(answer), "read the answer of %s", r.Process)
}

// Close ends the process and its connections.
func (r *remote) Close() {
	r.host.lab.t.Helper()
	r.questions.Close()
	r.host.lab.check(r.Wait(), "end %s", r.Process)
}
