package kubelet

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// unitDirs are systemd's directories, in order of precedence. They are read directly, because a
// pod has no systemctl.
var unitDirs = []string{
	"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system",
}

var (
	comment      = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)
	continuation = regexp.MustCompile(`\\\r?\n`)
	// A setting is a line of a unit. A variable is a line of an environment file, in
	// which a quoted value may span lines.
	setting  = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=(.*)`)
	variable = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=[ \t]*((?:"(?:\\.|[^"\\])*"|'[^']*'|.)*)`)
	quoted   = regexp.MustCompile(`"(?:\\.|[^"\\])*"|'[^']*'`)
	word     = regexp.MustCompile(`(?:` + quoted.String() + `|\S)+`)
)

// units reads the host's systemd services.
type units struct {
	root string
	err  error // of the files that exist and cannot be read
}

// unit is one service with its drop-ins.
type unit struct {
	*units
	settings map[string][]string
}

// kubeconfigs returns the kubeconfigs of the services that may be kubelet's, such as snap.kubelet.daemon.service.
func (s *units) kubeconfigs() (found []Kubeconfig) {
	for _, path := range slices.Sorted(maps.Values(s.strongest("", "*kubelet*.service"))) {
		found = append(found, s.unit(path).kubeconfigs()...)
	}
	return found
}

// note records an error. A missing file is not an error, because it sets nothing.
func (s *units) note(err error) {
	if err != nil && !isAbsent(err) {
		s.err = errors.Join(s.err, fmt.Errorf("cannot read kubelet's systemd service: %w", err))
	}
}

// strongest returns the path of each name that matches in a subdirectory of unitDirs.
func (s *units) strongest(subdirectory, pattern string) map[string]string {
	paths := map[string]string{}
	for _, dir := range slices.Backward(unitDirs) {
		dir = filepath.Join(dir, subdirectory)
		f, err := safefile.OpenIn(s.root, dir)
		if err != nil {
			s.note(err)
			continue
		}
		names, err := f.Readdirnames(0)
		s.note(err)
		f.Close()
		for _, name := range names {
			if matches, _ := filepath.Match(pattern, name); matches {
				paths[name] = filepath.Join(dir, name)
			}
		}
	}
	return paths
}

func (s *units) unit(path string) unit {
	files, dropIns := []string{path}, s.strongest(filepath.Base(path)+".d", "*.conf")
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	u := unit{units: s, settings: map[string][]string{}}
	for _, file := range files {
		for _, match := range setting.FindAllStringSubmatch(u.read(file, " "), -1) {
			if key, value := match[1], strings.TrimSpace(match[2]); value == "" {
				delete(u.settings, key) // an empty value resets the list
			} else {
				u.settings[key] = append(u.settings[key], value)
			}
		}
	}
	return u
}

// read returns a file without its comments, and with continued lines joined.
func (u unit) read(path, joint string) string {
	content, err := safefile.ReadIn(u.root, path)
	u.note(err)
	return continuation.ReplaceAllString(comment.ReplaceAllString(string(content), ""), joint)
}

func (u unit) environment() map[string]string {
	values := map[string]string{}
	for _, assignment := range words(strings.Join(u.settings["Environment"], " ")) {
		name, value, _ := strings.Cut(assignment, "=")
		values[name] = value
	}
	for _, path := range u.settings["EnvironmentFile"] {
		for _, match := range variable.FindAllStringSubmatch(u.read(strings.TrimPrefix(path, "-"), ""), -1) {
			values[match[1]] = unquote(strings.TrimSpace(match[2]))
		}
	}
	return values
}

func (u unit) kubeconfigs() []Kubeconfig {
	environment := u.environment()
	args := words(os.Expand(strings.Join(u.settings["ExecStart"], " "), func(name string) string { return environment[name] }))
	if i := slices.Index(args, "-c"); i >= 0 && i+1 < len(args) { // a shell starts it
		args = append(args, words(args[i+1])...)
	}
	var dir string
	if dirs := u.settings["WorkingDirectory"]; len(dirs) > 0 {
		dir = strings.TrimPrefix(dirs[len(dirs)-1], "-")
	}
	return kubeconfigsIn(args, u.root, dir)
}

func words(text string) []string {
	found := word.FindAllString(text, -1)
	for i := range found {
		found[i] = unquote(found[i])
	}
	return found
}

func unquote(text string) string {
	return quoted.ReplaceAllStringFunc(text, func(part string) string { return strings.ReplaceAll(part[1:len(part)-1], `\"`, `"`) })
}
