package authkeys

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"lanyard.dev/lanyard/authkeys/internal/record"
)

const (
	// reserve is disk space held past the cache's end, so that a full disk still takes new grants.
	reserve = 1 << 20
	// noCopyOnWrite is FS_NOCOW_FL, without which btrfs needs free space to overwrite a byte.
	noCopyOnWrite = 0x00800000
	cacheMode     = 0o644
)

// WriteCache makes the file at path hold c, and writes nothing if it already does. Writers must
// take turns; readers need not. A power cut at any instant leaves only records of the old cache or of c.
//
// When the file cannot be replaced, as on a full disk, it is changed in place and inPlace is true.
// If the new records do not fit, which is an error, the keys that c lacks are removed all the same.
// A full ZFS cannot overwrite in place, so there the cache cannot change at all.
func WriteCache(path string, c Cache) (inPlace bool, err error) {
	records := c.records()
	text := record.Header + strings.Join(records, "")
	if current, trusted, err := readCacheFile(path); err == nil && trusted && current == text {
		return false, restoreMode(path)
	}
	replaceErr := replaceCache(path, text)
	if replaceErr == nil {
		return false, nil
	}
	if err := amendCache(path, records); err != nil {
		return true, fmt.Errorf("replace the cache: %w; change it in place: %w", replaceErr, err)
	}
	return true, nil
}

func restoreMode(path string) error {
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() == cacheMode {
		return err
	}
	return os.Chmod(path, cacheMode)
}

func replaceCache(path, text string) error {
	// The name is fixed, so that power cuts leave no growing litter.
	temporary := path + ".new"
	_ = os.Remove(temporary)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, cacheMode)
	if err != nil {
		return err
	}
	defer os.Remove(temporary)
	defer file.Close()
	fd := int(file.Fd())
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
	}
	// A nearly full disk must not cost the old file's reserve, so go without one only for a first cache.
	err = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(text))+reserve)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		if _, trusted, _ := readCacheFile(path); trusted {
			return err
		}
	}
	if _, err := file.WriteString(text); err != nil {
		return err
	}
	if err := errors.Join(file.Chmod(cacheMode), file.Sync()); err != nil {
		return err
	}
	if err := os.Rename(temporary, path); err != nil {
		return err
	}
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}
