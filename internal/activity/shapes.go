package activity

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

const (
	// maxShapes bounds the table. When it is full, the less frequent half is forgotten.
	maxShapes = 512
	// maxShapeBytes is how much of a statement tells it from others.
	maxShapeBytes = 1024
)

// Shape is the statements that differ only in their literals.
type Shape struct {
	SQL      string           `json:"sql"`
	Strategy routing.Strategy `json:"strategy"`
	Calls    int64            `json:"calls"`
	Seconds  float64          `json:"seconds"`
}

// Shapes keeps the most frequent shapes. The zero value is ready.
type Shapes struct {
	mu      sync.RWMutex
	tallies map[string]*tally
}

type tally struct {
	sql          string
	strategy     routing.Strategy
	calls, total atomic.Int64
}

// Observe counts one statement.
func (s *Shapes) Observe(text *routing.Text, strategy routing.Strategy, took time.Duration) {
	key := text.Shape[:min(len(text.Shape), maxShapeBytes)]
	s.mu.RLock()
	t := s.tallies[string(key)]
	s.mu.RUnlock()
	if t == nil {
		t = s.add(string(key), &tally{sql: Redact(text), strategy: strategy})
	}
	t.calls.Add(1)
	t.total.Add(int64(took))
}

func (s *Shapes) add(key string, fresh *tally) *tally {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tallies[key]; t != nil {
		return t
	}
	if s.tallies == nil {
		s.tallies = map[string]*tally{}
	}
	if len(s.tallies) == maxShapes {
		for _, rare := range s.ranked()[maxShapes/2:] {
			delete(s.tallies, rare.key)
		}
	}
	s.tallies[key] = fresh
	return fresh
}

// Top returns up to n shapes, the most frequent first.
func (s *Shapes) Top(n int) []Shape {
	s.mu.RLock()
	defer s.mu.RUnlock()
	top := []Shape{}
	for _, shape := range s.ranked()[:min(n, len(s.tallies))] {
		top = append(top, shape.Shape)
	}
	return top
}

type keyedShape struct {
	key string
	Shape
}

func (s *Shapes) ranked() []keyedShape {
	shapes := make([]keyedShape, 0, len(s.tallies))
	for key, t := range s.tallies {
		shapes = append(shapes, keyedShape{key, Shape{t.sql, t.strategy, t.calls.Load(), time.Duration(t.total.Load()).Seconds()}})
	}
	slices.SortFunc(shapes, func(a, b keyedShape) int { return cmp.Or(cmp.Compare(b.Calls, a.Calls), cmp.Compare(a.key, b.key)) })
	return shapes
}

// Redact returns the start of a statement, with no literal and no comment.
func Redact(text *routing.Text) string { return text.Redacted(maxShapeBytes) }
