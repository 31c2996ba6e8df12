package txn

import (
	"errors"
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

const (
	hintRetry    = "Nothing was changed. Run the transaction again."
	hintStatus   = "Try again. `caddy pgshard status` shows the nodes and the transactions in doubt."
	hintReadOnly = "A transaction that has written to several nodes cannot commit once it is made READ ONLY."
	hintDecide   = "In a transaction that writes to several nodes, only one node may use NOTIFY, LISTEN, " +
		"a temporary table or a cursor WITH HOLD. A trigger notifies on the node where it fires."
)

func withDetail(err *pgerr.Error, cause error) *pgerr.Error {
	err.Detail = cause.Error()
	return err
}

// withHint explains a node's error of that code, which one Postgres would not have raised.
func withHint(err error, code, hint string) error {
	if e, ok := refusal(err); ok && e.Code == code && e.Hint == "" {
		e.Hint = hint
	}
	return err
}

func errUnreachable(node string, cause error) error {
	return withDetail(pgerr.New(pgerr.ConnectionFailure, fmt.Sprintf("node %q is unreachable", node), hintStatus), cause)
}

func errNotReady(node string, l *lease, epoch int64) error {
	if l.failure != nil {
		return errUnreachable(node, l.failure)
	}
	reason := "it has not finished recovery"
	switch {
	case l.newestEpoch > epoch:
		reason = "the catalog has changed, and this proxy has not read it from the home node"
	case !l.held():
		reason = "it does not answer"
	case l.standing == queued:
		reason = "another proxy has not yet agreed to share it"
	}
	return pgerr.New(pgerr.CannotConnectNow, fmt.Sprintf("node %q cannot be used now: %s", node, reason), hintStatus)
}

func errShuttingDown() error {
	return pgerr.New(pgerr.AdminShutdown, "the proxy is shutting down", "Connect again.")
}

func errInDoubt() error {
	return pgerr.New(pgerr.LockNotAvailable,
		"cannot read across nodes while a commit on those nodes is unfinished", hintStatus)
}

func errRolledBack(node string, cause error) error {
	message := fmt.Sprintf("the transaction was rolled back: the connection to node %q was lost", node)
	return withDetail(pgerr.New(pgerr.ConnectionFailure, message, hintRetry), cause)
}

func errUnknown(node string, cause error) error {
	message := fmt.Sprintf("it is unknown whether the transaction committed: the connection to node %q was lost", node)
	hint := "It takes effect on all of its nodes or on none. Look for its changes before you run it again."
	return withDetail(pgerr.New(pgerr.OutcomeUnknown, message, hint), cause)
}

// refusal returns err if it is a statement's failure, which leaves the
// connection alive and the statement undone. A FATAL error proves neither.
func refusal(err error) (*pgerr.Error, bool) {
	e, ok := errors.AsType[*pgerr.Error](err)
	return e, ok && e.SeverityUnlocalized == "ERROR" && !errors.Is(err, ErrLost)
}
