// Package transfer copies files and folders between this machine and a node, over sftp.
//
// A file is replaced whole or not at all. A node's names and links are untrusted: nothing is written outside the
// target, and no link is made that leads out of it.
package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"sync"

	"github.com/pkg/sftp"
	"golang.org/x/sync/errgroup"
)

// parallelFiles hides the round trips of small files.
const parallelFiles = 8

// A Copy goes from one disk to the other.
type Copy struct {
	From, To Disk
	// Progress, if not nil, is told the bytes to expect, and returns where to count them. add is called from many goroutines.
	Progress func(total int64) (add func(bytes int))
}

// A Summary is what a copy has done.
type Summary struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// LeftOut names each thing that was not copied, with the reason. It is untrusted text.
	LeftOut []string `json:"leftOut"`
}

type copier struct {
	Copy
	plan
	count func(bytes int)

	mu      sync.Mutex
	summary Summary
}

// Run copies the sources to target, or into it if it is a folder. It goes on past a file that fails.
func (c Copy) Run(ctx context.Context, sources []string, target string) (Summary, error) {
	run := &copier{Copy: c, count: func(int) {}, summary: Summary{LeftOut: []string{}}}
	err := run.run(ctx, sources, target)
	slices.Sort(run.summary.LeftOut)
	return run.summary, err
}

func (c *copier) run(ctx context.Context, sources []string, target string) error {
	info, err := c.To.Stat(target)
	intoFolder := err == nil && info.IsDir()
	if !intoFolder && len(sources) > 1 {
		return fmt.Errorf("%s is not a folder, so it cannot take several sources", target)
	}
	for _, source := range sources {
		if err := c.planSource(ctx, source, target, intoFolder); err != nil {
			return err
		}
	}
	if c.Progress != nil {
		var total int64
		for _, file := range c.files {
			total += file.size
		}
		c.count = c.Progress(total)
	}
	made, err := c.makeFolders()
	// They get their modes last, as one may be read-only.
	defer func() {
		for _, folder := range slices.Backward(made) {
			c.leaveOut(describe(folder.to, c.To.Chmod(folder.to, newMode(folder.mode))))
		}
	}()
	if err != nil {
		return err
	}
	// Links are made last, so that nothing is written through one.
	if err := c.each(ctx, c.files, c.copyFile); err != nil {
		return err
	}
	return c.each(ctx, c.links, c.makeLink)
}

func (c *copier) untrusted() bool {
	_, fromNode := c.From.(remote)
	return fromNode
}

func (c *copier) leaveOut(err error) {
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.summary.LeftOut = append(c.summary.LeftOut, err.Error())
	}
}

// makeFolders returns those that did not exist.
func (c *copier) makeFolders() (made []entry, err error) {
	for _, folder := range c.folders {
		stat := c.To.Lstat
		if folder.named {
			stat = c.To.Stat
		}
		if info, err := stat(folder.to); err == nil && info.IsDir() {
			continue
		} else if err == nil {
			return made, fmt.Errorf("%s exists, and is a file or a link and not a folder", folder.to)
		}
		if err := c.To.mkdir(folder.to); err != nil {
			return made, describe(folder.to, err)
		}
		made = append(made, folder)
	}
	return made, nil
}

// each stops only for an interrupt or a lost connection.
func (c *copier) each(ctx context.Context, entries []entry, do func(context.Context, entry) (int64, error)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, e := range entries {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			size, err := do(ctx, e)
			if err != nil && (ctx.Err() != nil || errors.Is(err, sftp.ErrSSHFxConnectionLost)) {
				return err
			} else if err != nil {
				c.leaveOut(err)
				return nil
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.summary.Files++
			c.summary.Bytes += size
			return nil
		})
	}
	return group.Wait()
}

func (c *copier) copyFile(ctx context.Context, e entry) (size int64, err error) {
	source, err := c.From.open(e.from)
	if err != nil {
		return 0, describe(e.from, err)
	}
	defer source.Close()
	err = c.replace(e.to, func(draft string, old fs.FileInfo) (err error) {
		file, err := c.To.create(draft)
		if err != nil {
			return err
		}
		mode := newMode(e.mode)
		if old != nil && old.Mode().IsRegular() {
			mode, err = old.Mode().Perm(), c.To.keepOwner(draft, old)
		}
		if err == nil {
			err = c.To.Chmod(draft, mode)
		}
		if err == nil {
			size, err = pour(file, source, meter{ctx: ctx, count: c.count}, e.size)
		}
		if closeErr := file.Close(); err == nil {
			err = closeErr
		}
		return err
	})
	return size, err
}

func (c *copier) makeLink(_ context.Context, e entry) (int64, error) {
	return 0, c.replace(e.to, func(draft string, _ fs.FileInfo) error { return c.To.Symlink(e.link, draft) })
}

// replace has write make a draft beside target, and renames it. The draft's name begins with a dot, for which
// the kubelet passes over it among the static pods. Since the draft is a new file, the target gets its
// folder's SELinux label and the present time.
func (c *copier) replace(target string, write func(draft string, old fs.FileInfo) error) error {
	old, err := c.To.Lstat(target)
	if err != nil {
		old = nil
	} else if !old.Mode().IsRegular() && old.Mode()&fs.ModeSymlink == 0 {
		return fmt.Errorf("%s exists, and is not a file", target)
	}
	folder, _ := path.Split(target)
	draft := folder + ".lanyard-" + rand.Text()[:12] + ".tmp"
	if err = write(draft, old); err == nil {
		err = c.To.replace(draft, target)
	}
	if err != nil {
		_ = c.To.Remove(draft) // it may never have been made
	}
	return describe(target, err)
}

// newMode drops set-id bits, and the right of others to write.
func newMode(source fs.FileMode) fs.FileMode { return source.Perm() &^ 0o022 }

// pour lets the sftp side drive, which then keeps many requests in flight.
func pour(to io.Writer, from io.Reader, m meter, size int64) (int64, error) {
	if file, ok := to.(*sftp.File); ok {
		m.from = from
		return file.ReadFromWithConcurrency(m, int(min(size>>15+1, 64))) // a request holds 32 KiB
	}
	m.to = to
	return io.Copy(m, from)
}

// A meter counts the bytes of a reader or a writer, and ends it on an interrupt.
type meter struct {
	ctx   context.Context
	count func(int)
	from  io.Reader
	to    io.Writer
}

func (m meter) Read(data []byte) (int, error)  { return m.pass(m.from.Read, data) }
func (m meter) Write(data []byte) (int, error) { return m.pass(m.to.Write, data) }

func (m meter) pass(move func([]byte) (int, error), data []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := move(data)
	m.count(n)
	return n, err
}

// describe names the user's path, and not a draft's. It returns nil for nil.
func describe(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if status, ok := errors.AsType[*sftp.StatusError](err); ok && status.FxCode() == sftp.ErrSSHFxFailure {
		// OpenSSH says only "Failure".
		return fmt.Errorf("%s: %w; the node's disk may be full or read-only", name, err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
