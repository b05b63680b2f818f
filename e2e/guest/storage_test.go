//go:build guest

package guest

import (
	"slices"
	"strings"
	"testing"

	"rdmad/e2e/lab"
	"rdmad/event"
)

// storageConfig shortens the hold, which a test of the policy covers.
const storageConfig = lab.WithoutProbes + `
[[rule]]
name = "storage.down"
hold = "1s"
settle = "0s"
`

// storageWaitDown waits for the incident of a target, and checks what it makes of the node.
func storageWaitDown(t *testing.T, l *lab.Lab, d *lab.Daemon, target string) event.Incident {
	t.Helper()
	inc := d.WaitIncident(event.StorageDown, "")
	if !strings.Contains(inc.Message, target) || inc.Device != "rxe0" || inc.Severity != event.Warning {
		t.Errorf("wrong incident: %+v", inc)
	}
	if check := l.Try("rdmad", "check"); check.Code != 1 {
		t.Errorf("check gave %+v, want a warning", check)
	}
	return inc
}

func TestStoppedNVMeTargetIsAnIncidentUntilItIsBack(t *testing.T) {
	const (
		export   = "ln -s /sys/kernel/config/nvmet/subsystems/disks /sys/kernel/config/nvmet/ports/8/subsystems/"
		withdraw = "rm -f /sys/kernel/config/nvmet/ports/8/subsystems/disks"
		connect  = "nvme connect -t rdma -a 192.0.2.1 -s 4421 -n disks -i 1 -Q 16 --reconnect-delay 1"
	)
	l := lab.New(t)
	l.Sh(`
		modprobe -a nvmet-rdma nvme-rdma
		mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
		cd /sys/kernel/config/nvmet
		mkdir subsystems/disks ports/8
		echo 1 >subsystems/disks/attr_allow_any_host
		cd ports/8
		echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo 192.0.2.1 >addr_traddr; echo 4421 >addr_trsvcid`)
	t.Cleanup(func() {
		l.Sh("nvme disconnect -n disks; " + withdraw + "; cd /sys/kernel/config/nvmet; rmdir ports/8 subsystems/disks")
	})
	l.Sh(export + "; " + connect)
	d := l.Start(storageConfig)

	l.Sh(withdraw)
	inc := storageWaitDown(t, l, d, "disks at 192.0.2.1:4421")
	l.Sh(export)
	d.WaitMessage("storage", "is connected again")
	d.WaitResolved(inc.ID)

	l.Sh(`echo 6 >$(dirname $(grep -lx disks /sys/class/nvme/*/subsysnqn))/ctrl_loss_tmo; ` + withdraw)
	l.Eventually("the kernel to give up", func() bool {
		return l.Try("sh", "-c", "grep -qx disks /sys/class/nvme/*/subsysnqn").Code != 0
	})
	d.Restart()
	storageWaitDown(t, l, d, "disks at 192.0.2.1:4421")
	l.Sh(export + "; " + connect)
	// The incident of a fault that has returned stays open for a while after its end.
	l.Eventually("the second outage to end", func() bool {
		ends := slices.DeleteFunc(d.Events(), func(e event.Event) bool { return e.Kind != event.StorageDown || !e.Cleared })
		return len(ends) == 2
	})
}

func TestStoppedNFSServerIsAnIncidentUntilItIsBack(t *testing.T) {
	// The guest has no NFS tools, so this fills the caches that mountd would.
	const (
		serve = `
			cd /proc/net/rpc
			end=$(($(date +%s) + 3600))
			printf '%s\n' "nfsd 192.0.2.1 $end lab" | dd of=auth.unix.ip/channel status=none
			printf '%s\n' "lab /run/export $end 9219 0 0 0" | dd of=nfsd.export/channel status=none
			printf '%s\n' "lab 1 \\x00000000 $end /run/export" | dd of=nfsd.fh/channel status=none
			echo '-3 +4 +4.1' >/proc/fs/nfsd/versions
			echo 'rdma 20049' >/proc/fs/nfsd/portlist
			echo 1 >/proc/fs/nfsd/threads`
		stop = "echo 0 >/proc/fs/nfsd/threads"
	)
	l := lab.New(t)
	l.Sh(`
		modprobe -a nfsd nfsv4 rpcrdma
		mkdir -p /run/export /run/import
		mount -t nfsd nfsd /proc/fs/nfsd
		mount -t tmpfs none /run/export`)
	t.Cleanup(func() {
		l.Try("sh", "-c", "umount -fl /run/import; "+stop+"; umount /proc/fs/nfsd; umount -l /run/export")
	})
	l.Sh(serve)
	l.Sh("mount -t nfs4 -o vers=4.1,sec=sys,proto=rdma,port=20049,addr=192.0.2.1,clientaddr=192.0.2.1 192.0.2.1:/ /run/import")
	d := l.Start(storageConfig)

	l.Sh(stop)
	reader := l.Background("stat", "-f", "/run/import")
	inc := storageWaitDown(t, l, d, "NFS over RDMA server 192.0.2.1")
	l.Sh(serve)
	reader.Wait()
	d.WaitResolved(inc.ID)
	l.Sh("umount /run/import")
}
