// Package lab runs machines, pods and clients on one Linux host.
package lab
