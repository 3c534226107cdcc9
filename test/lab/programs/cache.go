// Package programs finds, fetches or builds the programs that the lab runs.
// Each function returns the path of one. What is slow to get is kept under
// os.UserCacheDir, and announced on standard error.
package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// found maps a key to the func() (string, error) that finds it once.
var found sync.Map

// once calls find for the first use of key in this process. It holds a lock on
// the key against other processes, and names a cache directory for it.
func once(key string, find func(dir string) (string, error)) (string, error) {
	get, _ := found.LoadOrStore(key, sync.OnceValues(func() (string, error) {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		dir := filepath.Join(cache, "apivip", key)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return "", err
		}
		lock, err := os.Open(dir)
		if err != nil {
			return "", err
		}
		defer lock.Close()

		done := announce("waiting for another run to get " + key)
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
		done()
		if err != nil {
			return "", fmt.Errorf("lock %s: %w", dir, err)
		}
		return find(dir)
	}))
	return get.(func() (string, error))()
}

// announce says what is going on until done is called, unless that is soon.
func announce(activity string) (done func()) {
	start, finished := time.Now(), make(chan struct{})
	go func() {
		for pause := 2 * time.Second; ; pause = 20 * time.Second {
			select {
			case <-finished:
				return
			case <-time.After(pause):
				fmt.Fprintf(os.Stderr, "lab: %s (%v)\n", activity, time.Since(start).Round(time.Second))
			}
		}
	}()
	return func() { close(finished) }
}

func run(activity string, cmd *exec.Cmd) error {
	defer announce(activity)()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %v: %w\n%s", activity, cmd, err, output)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
