// Guestshell runs the shell scripts that are posted to it. It is how tests reach
// into a guest, whose only network is the lab's. It asks for no credentials, so
// it listens only on the address that it is given.
package main

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"time"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: guestshell ADDRESS:PORT")
	}
	log.Fatal(http.ListenAndServe(os.Args[1], http.HandlerFunc(run)))
}

// run streams the script's output, and tells of a failure in a trailer.
func run(w http.ResponseWriter, r *http.Request) {
	script, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Trailer", "Failure")
	var stderr bytes.Buffer
	cmd := exec.CommandContext(r.Context(), "/bin/sh", "-ec", string(script))
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = flushing{w}, &stderr, 10*time.Second
	if err := cmd.Run(); err != nil {
		const room = 2000 // a client takes no more than 4 KiB of trailers
		said := stderr.Bytes()
		w.Header().Set("Failure", err.Error()+": "+string(said[max(0, len(said)-room):]))
	}
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(data []byte) (int, error) {
	n, err := f.w.Write(data)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
