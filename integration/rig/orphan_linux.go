package rig

import (
	"os/exec"
	"syscall"
)

// dieWithParent keeps a test that crashes or times out from leaving a server behind.
func dieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
