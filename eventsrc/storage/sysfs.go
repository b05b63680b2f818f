package storage

import (
	"strconv"
	"strings"
	"time"

	"rdmad/internal/kernel/sysfs"
)

// seconds returns the timeout in a file, or 0 if it says "off".
func seconds(dir sysfs.Dir, name string) time.Duration {
	n, _ := strconv.Atoi(dir.Value(name))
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
