//go:build !linux

package rig

import "os/exec"

// dieWithParent has no counterpart here.
func dieWithParent(*exec.Cmd) {}
