package nldev

import (
	"testing"

	"rdmad/internal/testkit/filetree"
)

func TestTheFixIsFoundOnlyInTheLoadedCore(t *testing.T) {
	const (
		btf, kallsyms = "sys/kernel/btf/ib_core", "proc/kallsyms"
		oldSymbols    = "0 T rdma_restrack_del\t[ib_core]\n0 t rdma_restrack_begin_delay\t[other]\n"
	)
	for name, test := range map[string]struct {
		files map[string]string
		want  bool
	}{
		"in BTF, with kallsyms hidden": {map[string]string{btf: "\x00a\x00rdma_restrack_begin_del\x00", kallsyms: ""}, true},
		"not in BTF":                   {map[string]string{btf: "\x00rdma_restrack_del\x00"}, false},
		"in a module with no BTF":      {map[string]string{kallsyms: oldSymbols + "0 T rdma_restrack_begin_del\t[ib_core]\n"}, true},
		"built in":                     {map[string]string{kallsyms: "0 T rdma_restrack_begin_del\n"}, true},
		"not in OFED's module":         {map[string]string{kallsyms: oldSymbols}, false},
		"with nothing to read":         {nil, false},
	} {
		if got := hasFixSymbol(filetree.New(t, test.files)); got != test.want {
			t.Errorf("%s: found is %v", name, got)
		}
	}
}
