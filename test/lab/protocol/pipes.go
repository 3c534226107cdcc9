package protocol

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// PipesEnv is for a program in a real pod, whose standard input is out of reach.
// With a path P in it, the program serves on the named pipes P.in and P.out.
const PipesEnv = "APIVIP_LAB_PIPES"

func streams() (questions, answers *os.File, err error) {
	path := os.Getenv(PipesEnv)
	if path == "" {
		return os.Stdin, os.Stdout, nil
	}
	questions, inErr := openPipe(path + ".in")
	answers, outErr := openPipe(path + ".out")
	return questions, answers, errors.Join(inErr, outErr)
}

// openPipe holds both ends, so that the pipe lasts while askers come and go.
func openPipe(path string) (*os.File, error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, &fs.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}
