// Package filetree makes folders of files, for tests.
package filetree

import (
	"os"
	"testing"
	"testing/fstest"
)

// New returns a temporary folder that holds the given texts, by their paths below it.
func New(t testing.TB, files map[string]string) string {
	t.Helper()
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, tree); err != nil {
		t.Fatal(err)
	}
	return dir
}
