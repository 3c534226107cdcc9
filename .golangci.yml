version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    misspell:
      ignore-rules: [dialled, dialling, cancelled, labelled, modelled]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Where a failed Close can lose data, the code checks it.
      - linters: [errcheck]
        text: '[.]Close` is not checked'

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/apivip/apivip]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
