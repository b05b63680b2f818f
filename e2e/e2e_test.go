package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

var (
	kernels = flag.String("kernels", "", "boot a guest for each of these kernels, such as 6.1,6.12")
	run     = flag.String("guest.run", "", "run only the guest tests that match this `regexp`")
	bench   = flag.String("guest.bench", "", "run the guest benchmarks that match this `regexp`")
	count   = flag.Int("guest.count", 1, "run each guest test this many times")
	long    = flag.Bool("guest.long", false, "run the long form of each guest test")
	limit   = flag.Duration("guest.timeout", 40*time.Minute, "stop a guest after this long")
)

// anyKernel matches the guest tests of systemd, receivers, the store and the policy.
// What they check does not depend on the kernel, so a run of all tests has them on its last only.
// TestPackage is not among them, since it takes another format on each kernel.
const anyKernel = "Test(Unit|Notify|Service(Feeds|Keeps|With|Reloads|Reports|Status|Refuses)|KillsAtRandom|" +
	"AlertsGoOn|ClockSteps|ReloadsDuring|HostileNames|EndlessInput|OnCalls|DropIns|HandledHeat|ForgetDuring|" +
	"JobIsHit|ExpectedAndExcluded|ACounterRule|AnOverheatedCard|Remedy(Changes|Restarts)).*"

func TestGuest(t *testing.T) {
	if *kernels == "" {
		t.Skip("no guest boots without -kernels; see `make guest`")
	}
	image := baseImage(t)
	files := stage(t, image)

	// Failures come last, where a log that is cut short keeps them.
	var failures strings.Builder
	defer func() { fmt.Fprint(t.Output(), failures.String()) }()
	for kernel := range strings.SplitSeq(*kernels, ",") {
		t.Run(kernel, func(t *testing.T) {
			skip := ""
			if *run == "" && !*long && !strings.HasSuffix(*kernels, kernel) {
				skip = anyKernel
			}
			result := boot(t, image, kernel, files, skip, []string{
				"-test.v=test2json",
				"-test.run=" + *run,
				"-test.bench=" + *bench,
				"-test.benchtime=1x",
				// Ahead of the guest's own end, so that a hung test shows its stack.
				fmt.Sprint("-test.timeout=", *limit*9/10),
				fmt.Sprint("-test.count=", *count),
				fmt.Sprint("-long=", *long),
			})
			if *bench != "" {
				_, _ = os.Stdout.Write(bytes.ReplaceAll(result.output, []byte(frameMark), nil))
			}
			if output := report(t, result); output != "" {
				t.Fail()
				fmt.Fprintf(&failures, "On Linux %s:\n%s", kernel, output)
			}
		})
	}
}
