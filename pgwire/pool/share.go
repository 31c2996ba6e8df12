package pool

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

const (
	// StallTime is how long a batch may keep its clients waiting.
	StallTime = 5 * time.Millisecond
	// MaxSharedReply is the largest reply that a shared connection carries.
	MaxSharedReply = 16 << 10
	// MaxSharedRequest is the largest statement, with its values, that it takes.
	MaxSharedRequest = 8 << 10

	maxBatch = 64
	// maxBatchBytes keeps a batch within the socket's buffers, so that writing it
	// never waits for a node that is itself waiting to write.
	maxBatchBytes = 64 << 10
	// graceTime is what an abandoned batch gets to end before it is cancelled.
	graceTime = 20 * time.Millisecond
	// When a batch lasts longer than busyBatch, the next are smaller and on more
	// connections. When it is shorter than easyBatch, they are larger and on fewer.
	busyBatch = 3 * time.Millisecond
	easyBatch = 1500 * time.Microsecond
)

// Job is a statement that may run on a connection shared with other clients. It
// must be safe to run twice, since whatever is out of the ordinary (an error, a
// notice, a long wait or a long reply) is left to its client to run again alone.
// A Job may be used again once Wait has returned.
type Job struct {
	Statement Statement
	Binding   *pgwire.Binding
	Describe  bool
	// Reply holds the RowDescription, if asked for, the rows and the CommandComplete.
	Reply []byte

	lane *lane
	done chan outcome
}

type outcome struct {
	answered bool
	err      error
}

// lane gathers the jobs of one node, role and state of settings. Each of its
// drivers borrows a connection for one batch at a time. A batch is one write and
// one Sync, so it costs both sides a fraction of the system calls and wake-ups
// of its statements sent apart. Every statement still takes its own snapshot,
// after its client sent it.
type lane struct {
	queue *queue
	want  Want

	// These are guarded by the node's lock.
	jobs    []*Job
	drivers int
}

// pace is how a role's lanes on a node are sized. It outlasts them.
type pace struct{ drivers, batch int }

func (p *pace) follow(took time.Duration, maxDrivers int) {
	if took > busyBatch {
		p.drivers, p.batch = min(p.drivers+1, maxDrivers), max(p.batch*3/4, 1)
	} else if took < easyBatch {
		p.drivers, p.batch = max(p.drivers-1, 1), min(p.batch+1, maxBatch)
	}
}

// Busy reports whether the role has work on the node, or has just had a batch of
// several. If not, there is nobody to share with, and going alone is quicker.
func (s *Set) Busy(want *Want) bool {
	p := &s.nodes[want.Node]
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queueOf(want.Role)
	q.crowded = max(0, q.crowded-1)
	return q.slots > len(q.idle) || len(q.lanes) > 0 || q.crowded > 0
}

// Submit queues a job. The caller must Wait for it.
func (s *Set) Submit(want *Want, job *Job) {
	job.init()
	p := &s.nodes[want.Node]
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queueOf(want.Role)
	l := q.lanes[want.Settings]
	if l == nil {
		l = &lane{queue: q, want: Want{Node: want.Node, Role: want.Role, Settings: want.Settings, Custom: want.Custom}}
		q.lanes[want.Settings] = l
	}
	job.lane, l.jobs = l, append(l.jobs, job)
	if l.drivers < q.pace.drivers {
		l.drivers++
		go l.drive()
	}
}

// RunAlone runs a job as a batch of its own, on the caller's goroutine. The
// caller must Wait for it, which then returns at once.
func (s *Set) RunAlone(ctx context.Context, want *Want, job *Job) {
	job.init()
	conn, err := s.Acquire(ctx, want)
	if err != nil {
		job.done <- outcome{err: err}
		return
	}
	// Nobody else waits, and setting a deadline would wake another thread.
	stop := context.AfterFunc(ctx, conn.Close)
	clean := runBatch(conn, []*Job{job})
	if !stop() {
		conn.Close()
		conn.Cancel()
	}
	endBatch(conn, clean)
}

func (j *Job) init() {
	if j.lane = nil; j.done == nil {
		j.done = make(chan outcome, 1)
	}
}

// Wait reports whether the job was answered. If it was not, and there is no
// error, the caller runs the statement on a connection of its own.
func (j *Job) Wait(ctx context.Context) (answered bool, err error) {
	var result outcome
	select {
	case result = <-j.done:
	case <-ctx.Done():
		if j.lane != nil && j.lane.withdraw(j) {
			return false, context.Cause(ctx)
		}
		result = <-j.done
	}
	return result.answered, result.err
}

func (l *lane) withdraw(job *Job) bool {
	l.queue.node.mu.Lock()
	defer l.queue.node.mu.Unlock()
	before := len(l.jobs)
	l.jobs = slices.DeleteFunc(l.jobs, func(other *Job) bool { return other == job })
	return len(l.jobs) < before
}

func (l *lane) drive() {
	batch := make([]*Job, 0, maxBatch)
	for took := easyBatch; ; {
		// Clients that are ready to run get to join the batch.
		runtime.Gosched()
		if !l.carryOn(took) {
			return
		}
		conn, err := l.queue.node.set.Acquire(context.Background(), &l.want)
		batch = l.take(batch[:0])
		if err != nil {
			finish(batch, outcome{err: err})
			continue
		}
		began := time.Now()
		conn.SetDeadline(began.Add(StallTime))
		endBatch(conn, runBatch(conn, batch))
		took = time.Since(began)
	}
}

// carryOn sizes the lane by how long the last batch took, and retires the
// driver if it is not needed.
func (l *lane) carryOn(took time.Duration) bool {
	p := l.queue.node
	p.mu.Lock()
	defer p.mu.Unlock()
	l.queue.pace.follow(took, p.set.Config().Size)
	if len(l.jobs) > 0 && l.drivers <= l.queue.pace.drivers {
		return true
	}
	if l.drivers--; l.drivers == 0 {
		delete(l.queue.lanes, l.want.Settings)
	}
	return false
}

func (l *lane) take(batch []*Job) []*Job {
	l.queue.node.mu.Lock()
	defer l.queue.node.mu.Unlock()
	for size := 0; len(batch) < min(l.queue.pace.batch, len(l.jobs)) && size < maxBatchBytes; {
		job := l.jobs[len(batch)]
		batch, size = append(batch, job), size+job.Size()
	}
	l.jobs = slices.Delete(l.jobs, 0, len(batch))
	if len(batch) > 1 {
		l.queue.crowded = maxBatch
	}
	return batch
}

// Size returns the bytes of the job's statement and values.
func (j *Job) Size() int {
	size := len(j.Statement.SQL)
	for _, param := range j.Binding.Params {
		size += len(param) + 4
	}
	return size
}

func finish(jobs []*Job, result outcome) {
	for _, job := range jobs {
		job.done <- result
	}
}

// runBatch finishes every job, and reports whether the node has finished too.
func runBatch(conn *Conn, batch []*Job) (clean bool) {
	for _, job := range batch {
		name, _ := conn.Prepare(job.Statement)
		conn.Bind("", name, job.Binding)
		if job.Describe {
			conn.Describe(pgwire.Portal, "")
		}
		conn.Execute("", 0)
	}
	conn.Sync()
	for len(batch) > 0 && collect(conn, batch[0]) {
		batch[0].done <- outcome{answered: true}
		batch = batch[1:]
	}
	finish(batch, outcome{})
	return len(batch) == 0 && conn.Drain() == nil
}

func endBatch(conn *Conn, clean bool) {
	if !clean {
		go abandon(conn)
		return
	}
	conn.SetDeadline(time.Time{})
	conn.Release()
}

// collect reads one job's reply, and reports whether it was an ordinary one.
func collect(conn *Conn, job *Job) bool {
	job.Reply = job.Reply[:0]
	for {
		frame, err := conn.Next()
		if isTimeout(err) && !conn.silent() {
			// It was this process that was held up, not the node.
			conn.SetDeadline(time.Now().Add(easyBatch))
			continue
		} else if err != nil {
			return false
		}
		switch frame.Type() {
		case pgwire.MsgParseComplete, pgwire.MsgBindComplete:
		case pgwire.MsgRowDescription, pgwire.MsgDataRow:
			if len(job.Reply)+len(frame) > MaxSharedReply {
				return false
			}
			job.Reply = append(job.Reply, frame...)
		case pgwire.MsgCommandComplete:
			job.Reply = append(job.Reply, frame...)
			return true
		default:
			return false
		}
	}
}

// abandon ends a batch whose replies nobody wants any more.
func abandon(conn *Conn) {
	defer conn.Release()
	conn.SetDeadline(time.Now().Add(graceTime))
	if isTimeout(conn.Drain()) {
		conn.Interrupt()
	}
	conn.SetDeadline(time.Time{})
}
