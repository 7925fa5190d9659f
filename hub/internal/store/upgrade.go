package store

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
)

// fitBackup returns the backup in this database's schema. An older one is loaded into a scratch database that has
// the backup's own schema, and migrated there, so that a migration that rewrites rows treats them as in an upgrade.
func (db *DB) fitBackup(ctx context.Context, backup []byte) (fitted []byte, err error) {
	lines, err := openBackup(backup)
	if err != nil {
		return nil, err
	}
	applied, err := appliedMigrations(ctx, db)
	if err != nil {
		return nil, err
	}
	if slices.Equal(lines.header.Migrations, applied) {
		return backup, nil
	}
	if slices.ContainsFunc(lines.header.Migrations, func(v int64) bool { return !slices.Contains(applied, v) }) {
		return nil, errors.New("the backup comes from a newer hub; upgrade this one first")
	}

	// In memory, since the rows hold private keys. It lives as long as its one connection.
	// It takes about as much memory as the size of the older hub's database.
	memory, err := sql.Open("sqlite", "file::memory:?_pragma=foreign_keys(ON)&_pragma=temp_store(MEMORY)")
	if err != nil {
		return nil, err
	}
	memory.SetMaxOpenConns(1)
	scratch := &DB{Queries: Queries{memory, memory}, readers: memory, writers: memory, files: db.files}
	defer func() { err = errors.Join(err, scratch.Close()) }()
	if err := scratch.loadAsItWas(ctx, lines); err != nil {
		return nil, err
	}
	if err := scratch.migrate(ctx); err != nil {
		return nil, fmt.Errorf("migrating the backup: %w", err)
	}
	tables, err := scratch.tables(ctx)
	if err != nil {
		return nil, err
	}
	var migrated bytes.Buffer
	_, err = writeBackup(ctx, scratch.Queries, tables, lines.header, &migrated)
	return migrated.Bytes(), err
}

// loadAsItWas gives an empty database a backup's schema and rows.
func (db *DB) loadAsItWas(ctx context.Context, lines *backupReader) error {
	provider, err := db.migrations()
	if err != nil {
		return err
	}
	for _, version := range lines.header.Migrations {
		if _, err := provider.ApplyVersion(ctx, version, true); err != nil {
			return fmt.Errorf("the backup's migration %d: %w", version, err)
		}
	}
	tables, err := db.tables(ctx)
	if err != nil {
		return err
	}
	return db.Tx(ctx, func(tx *Tx) error {
		_, err := replaceRows(ctx, tx, tables, lines)
		return err
	})
}
