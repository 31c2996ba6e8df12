package oracle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Protocol is the way a statement is sent.
type Protocol string

// The protocols of Postgres.
const (
	Simple   Protocol = "simple"
	Extended Protocol = "extended"
)

// Protocols lists both protocols.
var Protocols = []Protocol{Simple, Extended}

// firstUserOID is where Postgres begins to number objects differently on each server.
const firstUserOID = 16384

// answer is what must agree between two servers.
type answer struct {
	Results  []result
	SQLState string
	TxStatus string
}

type result struct {
	Columns []string
	Rows    []string
	Tag     string
}

// reply is a server's answer as it came.
type reply struct {
	results  []*pgconn.Result // of the statements that completed
	failure  *pgconn.PgError
	txStatus byte
}

// ask runs a statement. Only a broken connection is an error.
func ask(ctx context.Context, conn *pgconn.PgConn, protocol Protocol, s Statement) (reply, error) {
	var r reply
	var err error
	if protocol == Simple {
		results := conn.Exec(ctx, s.inlined())
		for results.NextResult() {
			_ = r.read(results.ResultReader()) // Close repeats the error
		}
		err = results.Close()
	} else {
		err = r.read(conn.ExecParams(ctx, s.SQL, s.Params, nil, nil, nil))
	}
	if err != nil && !errors.As(err, &r.failure) {
		return reply{}, err
	}
	r.txStatus = conn.TxStatus()
	return r, nil
}

func (r *reply) read(reader *pgconn.ResultReader) error {
	columns := slices.Clone(reader.FieldDescriptions()) // Read keeps them only if there are rows
	res := reader.Read()
	if res.Err == nil {
		res.FieldDescriptions = columns
		r.results = append(r.results, res)
	}
	return res.Err
}

// answer puts the reply in comparable form. It looks up user types at url.
func (r reply) answer(ctx context.Context, url string, ordered bool) (answer, error) {
	a := answer{TxStatus: string(r.txStatus)}
	if r.failure != nil {
		a.SQLState = r.failure.Code
	}
	for _, raw := range r.results {
		res := result{Tag: raw.CommandTag.String()}
		for _, column := range raw.FieldDescriptions {
			name, err := typeName(ctx, url, column.DataTypeOID)
			if err != nil {
				return answer{}, err
			}
			res.Columns = append(res.Columns, fmt.Sprintf("%s: type %s, typmod %d", column.Name, name, column.TypeModifier))
		}
		for _, row := range raw.Rows {
			res.Rows = append(res.Rows, formatRow(row))
		}
		if !ordered {
			slices.Sort(res.Rows)
		}
		a.Results = append(a.Results, res)
	}
	return a, nil
}

// typeName asks on a connection of its own, to leave the case's transaction alone.
func typeName(ctx context.Context, url string, oid uint32) (string, error) {
	if oid < firstUserOID {
		return fmt.Sprint(oid), nil
	}
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	res := conn.ExecParams(ctx, "SELECT format_type($1, NULL)", [][]byte{fmt.Append(nil, oid)}, nil, nil, nil).Read()
	if res.Err != nil {
		return "", fmt.Errorf("naming type %d: %w", oid, res.Err)
	}
	return string(res.Rows[0][0]), nil
}

func formatRow(row [][]byte) string {
	values := make([]string, len(row))
	for i, value := range row {
		if value == nil {
			values[i] = "NULL"
		} else {
			values[i] = strconv.Quote(string(value))
		}
	}
	return strings.Join(values, ", ")
}
