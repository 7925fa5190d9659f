package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// batchRows also bounds how many variants of a statement get prepared.
const batchRows = 50

// ExecRows runs a statement for many rows in few round trips. It takes the statement as WithRows does.
func (tx *Tx) ExecRows(ctx context.Context, statement string, rows [][]any, args ...any) error {
	for batch := range slices.Chunk(rows, batchRows) {
		query, values := WithRows(statement, batch, args...)
		if _, err := tx.Exec(ctx, query, values...); err != nil {
			return err
		}
	}
	return nil
}

// WithRows turns the statement's %s into a list such as ($2, $3), ($4, $5), for VALUES or, with rows of one column,
// for IN. The statement's own parameters are args, and come first among the values.
func WithRows(statement string, rows [][]any, args ...any) (query string, values []any) {
	values = slices.Clone(args)
	tuples := make([]string, len(rows))
	for i, row := range rows {
		numbers := make([]string, len(row))
		for j, value := range row {
			values = append(values, value)
			numbers[j] = fmt.Sprint("$", len(values))
		}
		tuples[i] = "(" + strings.Join(numbers, ", ") + ")"
	}
	return fmt.Sprintf(statement, strings.Join(tuples, ", ")), values
}
