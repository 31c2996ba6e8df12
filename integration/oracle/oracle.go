// Package oracle judges a database by one plain Postgres with the same data:
// rows, column names, types, command tags, SQLSTATEs and the transaction status
// must agree. It knows its two databases only by their URLs.
package oracle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// statementTimeout turns a hang into the failure of one case.
	statementTimeout = 30 * time.Second
	maxDiffLines     = 40
)

// Pair is the URLs of the oracle and of the database that it judges.
type Pair struct {
	Oracle, Subject string
}

// Session is one connection to each database of a Pair.
type Session struct {
	pair            Pair
	oracle, subject *pgconn.PgConn
}

// Connect opens a session.
func (p Pair) Connect(ctx context.Context) (*Session, error) {
	oracle, err := pgconn.Connect(ctx, p.Oracle)
	if err != nil {
		return nil, err
	}
	subject, err := pgconn.Connect(ctx, p.Subject)
	if err != nil {
		return nil, errors.Join(err, oracle.Close(ctx))
	}
	return &Session{pair: p, oracle: oracle, subject: subject}, nil
}

// Close closes both connections.
func (s *Session) Close(ctx context.Context) error {
	return errors.Join(s.oracle.Close(ctx), s.subject.Close(ctx))
}

// Check runs a case in a new session. The error describes the first disagreement.
func (p Pair) Check(ctx context.Context, protocol Protocol, c Case) error {
	s, err := p.Connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close(ctx)
	return s.Check(ctx, protocol, c)
}

// Check runs a case. The error describes the first disagreement.
func (s *Session) Check(ctx context.Context, protocol Protocol, c Case) error {
	for i, statement := range c.Statements {
		rules := c
		if i < len(c.Statements)-1 {
			rules = Case{Ordered: c.Ordered}
		}
		if err := s.checkStatement(ctx, protocol, statement, rules); err != nil {
			return fmt.Errorf("%.2000s\nin the %s protocol: %w", statement.SQL, protocol, err)
		}
	}
	return nil
}

func (s *Session) checkStatement(ctx context.Context, protocol Protocol, statement Statement, rules Case) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if rules.Refused {
		return s.checkRefused(ctx, protocol, statement)
	}
	var tooDear error
	if rules.Strategy != "" {
		tooDear = s.checkStrategy(ctx, protocol, statement, rules.Strategy)
	}
	return errors.Join(tooDear, s.checkAnswer(ctx, protocol, statement, rules.Ordered))
}

func (s *Session) checkAnswer(ctx context.Context, protocol Protocol, statement Statement, ordered bool) error {
	want, err := ask(ctx, s.oracle, protocol, statement)
	if err != nil {
		return fmt.Errorf("the oracle: %w", err)
	}
	got, err := ask(ctx, s.subject, protocol, statement)
	if err != nil {
		return err
	}
	if (want.failure == nil) != (got.failure == nil) {
		return fmt.Errorf("got %s, want %s", outcome(got), outcome(want))
	}
	wantAnswer, err := want.answer(ctx, s.pair.Oracle, ordered)
	if err != nil {
		return fmt.Errorf("the oracle: %w", err)
	}
	gotAnswer, err := got.answer(ctx, s.pair.Subject, ordered)
	if err != nil {
		return err
	}
	if diff := cmp.Diff(wantAnswer, gotAnswer); diff != "" {
		lines := strings.SplitAfter(diff, "\n")
		return fmt.Errorf("got %s, want %s (-want +got):\n%s",
			outcome(got), outcome(want), strings.Join(lines[:min(len(lines), maxDiffLines)], ""))
	}
	return nil
}

func (s *Session) checkRefused(ctx context.Context, protocol Protocol, statement Statement) error {
	got, err := ask(ctx, s.subject, protocol, statement)
	if err != nil {
		return err
	}
	if got.failure == nil || got.failure.Code != "0A000" {
		return fmt.Errorf("got %s, want a refusal", outcome(got))
	}
	return nil
}

func (s *Session) checkStrategy(ctx context.Context, protocol Protocol, statement Statement, dearest string) error {
	statement.SQL = "EXPLAIN (ROUTE) " + statement.SQL
	got, err := ask(ctx, s.subject, protocol, statement)
	if err != nil {
		return err
	}
	if len(got.results) != 1 || len(got.results[0].Rows) != 1 {
		return fmt.Errorf("EXPLAIN (ROUTE) gave %s, want one row", outcome(got))
	}
	route := got.results[0].Rows[0]
	if allowed := strategies[:slices.Index(strategies, dearest)+1]; !slices.Contains(allowed, string(route[0])) {
		return fmt.Errorf("the route is %s, want at most %s", formatRow(route), dearest)
	}
	return nil
}

func outcome(r reply) string {
	if r.failure != nil {
		return strings.TrimSpace(r.failure.Error() + " " + r.failure.Detail)
	}
	return "success"
}
