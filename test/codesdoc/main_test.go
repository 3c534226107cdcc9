package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/apivip/apivip/controlplane/model/problem"
)

func TestEachCodeIsDefinedAndListedOnce(t *testing.T) {
	text, err := render()
	if err != nil {
		t.Fatal(err)
	}
	var codes []string
	for _, p := range slices.Concat(problem.Warnings, problem.Findings) {
		codes = append(codes, p.Code)
	}
	for _, table := range []problem.Reasons{problem.Refusals, problem.Unprotected, problem.LeftAlone} {
		for _, reason := range table {
			codes = append(codes, reason.Code)
		}
	}
	for _, code := range codes {
		if n := strings.Count(text, "`"+code+"`"); n != 1 {
			t.Errorf("%s is listed %d times", code, n)
		}
	}
}
