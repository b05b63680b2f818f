package inventory_test

import (
	"testing"

	"rdmad/internal/testkit/filetree"
	"rdmad/inventory"
)

func TestBootIDHasNoLineEnd(t *testing.T) {
	proc := filetree.New(t, map[string]string{"sys/kernel/random/boot_id": "7f3a\n"})
	if id, err := inventory.Proc(proc).BootID(); id != "7f3a" || err != nil {
		t.Errorf("BootID = %q, %v", id, err)
	}
}
