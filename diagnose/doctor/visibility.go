package doctor

import (
	"slices"
	"strings"
)

// checkVisibility says what the daemon cannot see here. That makes no node unfit for jobs.
func checkVisibility(n *node) []Finding {
	var findings []Finding
	add := func(message, advice string) {
		findings = append(findings, Finding{Status: Skip, Message: message, Advice: advice})
	}
	const noProbes = ", so rdmad cannot see applications' async events, or queue pairs made through DEVX"
	switch btf := n.sys().Join("kernel/btf"); {
	case strings.Contains(n.sys().Value("kernel/security/lockdown"), "[confidentiality]"):
		add("the kernel is locked down"+noProbes, "Boot with lockdown=integrity.")
	case !btf.Join("vmlinux").Exists():
		add("the kernel has no type information (BTF)"+noProbes, "Use a kernel with CONFIG_DEBUG_INFO_BTF.")
	case n.sys().Join("module/ib_core/initstate").Exists() && !btf.Join("ib_core").Exists():
		add("ib_core has no type information (BTF), so rdmad's probes see only what mlx5_core does",
			"Build the RDMA modules with BTF.")
	}
	if !n.Root.Join("dev/kmsg").Exists() {
		add("there is no /dev/kmsg, so rdmad cannot see faults that only the kernel log shows", "Run rdmad on the host.")
	}
	if n.inContainer() {
		add("this is a container, which may hide the host's services, interfaces and GPUs",
			"Run rdmad doctor on the host too.")
	}
	sensed := func(p *port) bool { return n.sys().Function(p.device.PCI).Join("hwmon").Exists() }
	if adapters := n.adapters(); len(adapters) > 0 && !slices.ContainsFunc(adapters, sensed) {
		add("no adapter's driver shows its temperature", "A later kernel's driver may.")
	}
	return either(findings, pass("the kernel offers all that rdmad watches"))
}
