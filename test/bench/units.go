package main

import (
	"fmt"
	"strconv"
)

// unit writes a value. Times come in seconds, and sizes in bytes.
type unit func(float64) string

func number(value float64) string             { return strconv.FormatFloat(value, 'f', -1, 64) }
func seconds(value float64) string            { return fmt.Sprintf("%.2f s", value) }
func milliseconds(value float64) string       { return fmt.Sprintf("%.0f ms", 1e3*value) }
func microseconds(value float64) string       { return fmt.Sprintf("%.0f µs", 1e6*value) }
func megabytesPerSecond(value float64) string { return fmt.Sprintf("%.0f MB/s", value/1e6) }
func percent(value float64) string            { return fmt.Sprintf("%.0f%%", 100*value) }
