package remedy

import (
	"slices"
	"strings"

	"rdmad/remedy/internal/step"
)

// checkNoVirtualFunctions refuses if a PCI function has virtual functions, since its
// reload removes them all.
func (r *Runner) checkNoVirtualFunctions(pci string) error {
	if n := len(r.virtualFunctions(pci)); n > 0 {
		return step.Refuse("%s has virtual functions, %d in all, which a reload would remove; %s", pci, n, allowByForce)
	}
	return nil
}

// checkNoTenants refuses if a virtual function of a PCI function is in a virtual
// machine or in another network namespace, where rdmad cannot see its traffic.
func (r *Runner) checkNoTenants(pci string) error {
	for _, address := range r.virtualFunctions(pci) {
		function := r.sys.Function(address)
		// Sysfs shows only the interfaces of this namespace, and vfio-pci makes none.
		if function.Link("driver") != "" && len(function.Join("net").Names()) == 0 {
			return step.Refuse("the virtual function %s is in a virtual machine or a container; %s",
				address, allowByForce)
		}
	}
	return nil
}

// virtualFunctions returns the addresses of a PCI function's virtual functions.
func (r *Runner) virtualFunctions(pci string) []string {
	function := r.sys.Function(pci)
	links := slices.DeleteFunc(function.Names(), func(name string) bool { return !strings.HasPrefix(name, "virtfn") })
	addresses := make([]string, len(links))
	for i, link := range links {
		addresses[i] = function.Link(link)
	}
	return addresses
}
