package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

const (
	// pollInterval is the longest that a change on the nodes goes unnoticed.
	pollInterval = 500 * time.Millisecond
	// patience is how long a node may be away before what needs it counts as stuck.
	patience = 30 * time.Second
)

// loop repeats a task at every pollInterval, and at once when it is woken.
type loop struct {
	log *zap.Logger
	// failure is logged when the task fails in a new way.
	failure string
	task    func(context.Context) error
	woken   chan struct{}

	mu   sync.Mutex
	next *round
	// err is the outcome of the last run, and failing is when runs began to fail.
	err     error
	failing time.Time
}

// round is one run of a loop's task.
type round struct {
	done chan struct{}
	err  error
}

func newLoop(log *zap.Logger, failure string, task func(context.Context) error) *loop {
	return &loop{log: log, failure: failure, task: task, woken: make(chan struct{}, 1), next: &round{done: make(chan struct{})}}
}

func (l *loop) run(ctx context.Context) {
	var logged string
	for ctx.Err() == nil {
		l.mu.Lock()
		current := l.next
		l.next = &round{done: make(chan struct{})}
		l.mu.Unlock()

		current.err = l.task(ctx)
		l.note(current.err)
		close(current.done)
		if reason := explain(current.err); reason != logged && ctx.Err() == nil {
			if logged = reason; reason != "" {
				l.log.Warn(l.failure, zap.String("reason", reason))
			}
		}
		select {
		case <-l.woken:
		case <-time.After(pollInterval):
		case <-ctx.Done():
		}
	}
	l.next.err = ctx.Err()
	close(l.next.done)
}

func (l *loop) note(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.failing = time.Now()
	}
	l.err = err
}

// stuck returns the last run's error, unless it may still pass by itself.
func (l *loop) stuck() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if failing := time.Since(l.failing); failing < 3*pollInterval || unreachable(l.err) && failing < patience {
		return nil
	}
	return l.err
}

func (l *loop) wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

// await returns the outcome of a run that starts after the call.
func (l *loop) await(ctx context.Context) error {
	l.mu.Lock()
	next := l.next
	l.mu.Unlock()
	l.wake()
	select {
	case <-next.done:
		return next.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// explain returns an error's text with its hint, and nothing for nil.
func explain(err error) string {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*pgerr.Error](err); ok && e.Hint != "" {
		return err.Error() + ". " + e.Hint
	}
	return err.Error()
}

// sleep waits for d, and reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
