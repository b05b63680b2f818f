package storage

import (
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"rdmad/internal/kernel/sysfs"
)

func glob(dir sysfs.Dir, pattern string) []sysfs.Dir {
	paths, _ := filepath.Glob(string(dir.Join(pattern))) // The patterns are well formed.
	dirs := make([]sysfs.Dir, len(paths))
	for i, path := range paths {
		dirs[i] = sysfs.Dir(path)
	}
	return dirs
}

// text returns a file's text, or "" if it cannot be read.
func text(dir sysfs.Dir, name string) string {
	content, _ := dir.Text(name)
	return content
}

// seconds returns the timeout in a file, or 0 if it says "off".
func seconds(dir sysfs.Dir, name string) time.Duration {
	n, _ := strconv.Atoi(text(dir, name))
	return time.Duration(n) * time.Second
}

// fields parses a list of key=value.
func fields(list, separator string) map[string]string {
	values := map[string]string{}
	for field := range strings.SplitSeq(list, separator) {
		key, value, _ := strings.Cut(field, "=")
		values[key] = value
	}
	return values
}
