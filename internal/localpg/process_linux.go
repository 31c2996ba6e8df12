package localpg

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// endWithParent uses SIGQUIT, on which Postgres and Caddy both exit at once.
func endWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGQUIT }

func children(parent int) []int {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well-formed
	var pids []int
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if _, ppid := status(pid); ppid == parent {
			pids = append(pids, pid)
		}
	}
	return pids
}

// alive is false for a zombie, which a container without an init never reaps.
func alive(pid int) bool {
	state, _ := status(pid)
	return state != "" && state != "Z"
}

// status is a process's state and parent, or zero values if it is gone.
func status(pid int) (state string, parent int) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "", 0
	}
	afterName := string(stat[strings.LastIndexByte(string(stat), ')')+1:])
	_, _ = fmt.Sscan(afterName, &state, &parent)
	return state, parent
}
