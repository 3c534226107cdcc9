package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"strings"
)

const chartDir = "deploy/chart"

// manifests has the checkout's files by their names in a release.
var manifests = map[string]string{
	"apivip.yaml":            "deploy/apivip.yaml",
	"uninstall.yaml":         "deploy/uninstall.yaml",
	"capi-hook.yaml":         "deploy/capi-hook.yaml",
	"systemd-rbac.yaml":      "deploy/systemd/rbac.yaml",
	"apivip.service":         "deploy/systemd/apivip.service",
	"apivip-restore.service": "deploy/systemd/apivip-restore.service",
}

func (r *release) chartFile() string { return "apivip-" + r.image.Tag + ".tgz" }

// writeChart does without `helm package`, which records when the files were checked out.
func (r *release) writeChart() error {
	packed, err := archive(chartDir, "apivip", map[string]*strings.Replacer{
		"Chart.yaml":  strings.NewReplacer(r.checkedIn.Tag, r.image.Tag),
		"values.yaml": strings.NewReplacer(r.checkedIn.Repository, r.image.Repository),
	})
	if err != nil {
		return err
	}
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err = writer.Write(packed)
	if err = errors.Join(err, writer.Close()); err != nil {
		return err
	}
	return r.save(r.chartFile(), compressed.Bytes())
}

func (r *release) writeManifests() error {
	for file, source := range manifests {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		if err := r.save(file, bytes.ReplaceAll(content, []byte(r.checkedIn.String()), []byte(r.image.String()))); err != nil {
			return err
		}
	}
	return nil
}
