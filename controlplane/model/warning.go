package model

import "github.com/apivip/apivip/controlplane/model/problem"

// Warning is something that an operator should fix. Its code and subject identify it.
// Warnings are for people: no decision may depend on one.
type Warning struct {
	Code    string `json:"code"`
	Subject string `json:"subject,omitempty"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
}

// NewWarning describes one occurrence of a problem.
func NewWarning(p problem.Problem, message string) Warning {
	return Warning{Code: p.Code, Subject: p.Subject, Message: message, Remedy: p.Remedy}
}

// A Warner takes the result of a check. An error raises the warning, and nil clears it.
type Warner func(p problem.Problem, err error)
