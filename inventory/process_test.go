package inventory

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/internal/testkit/filetree"
)

func TestAThreadIsResolvedToItsProcess(t *testing.T) {
	proc := filetree.New(t, map[string]string{
		"813/status": "Name:\tworker\nTgid:\t812\nPid:\t813\nUid:\t1000\t0\t0\t0\n",
		"812/stat":   "812 (a) S 1 (b) S 1 812 812 0 -1 4194560 9 0 0 0 1 2 0 0 20 0 2 0 31337 1000 10\n",
		"812/cgroup": "4:memory:/\n1:name=systemd:/system.slice/storage.service\n0::/\n",
	})
	for tid, want := range map[int]event.Owner{
		813: {PID: 812, Comm: "a) S 1 (b", Birth: 31337, UID: new(uint32(1000)), Unit: "storage.service"},
		900: {PID: 900},
	} {
		if diff := cmp.Diff(want, Proc(proc).Owner(tid)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAProcessHasExitedOnceItIsExitingGoneOrReplaced(t *testing.T) {
	proc := filetree.New(t, map[string]string{
		"812/stat": "812 (a) S 1 812 812 0 -1 4194560 9 0 0 0 1 2 0 0 20 0 2 0 31337 1000 10\n",
		"813/stat": "813 (a) R 1 812 812 0 -1 4194564 9 0 0 0 1 2 0 0 20 0 2 0 31337 1000 10\n",
	})
	for owner, want := range map[event.Owner]bool{
		{PID: 812}: false, {PID: 812, Birth: 31337}: false,
		{PID: 812, Birth: 5}: true, {PID: 813, Birth: 31337}: true, {PID: 900}: true,
	} {
		if got := Proc(proc).Exited(&owner); got != want {
			t.Errorf("pid %d, born at %d: got %t", owner.PID, owner.Birth, got)
		}
	}
}

func TestCgroupsNameUnitsJobsContainersAndPods(t *testing.T) {
	const uid = "0a1b2c3d-1111-2222-3333-444455556666"
	const sliced = "kubepods-burstable-pod0a1b2c3d_1111_2222_3333_444455556666.slice"
	id := strings.Repeat("c0", 32)
	const user = "/user.slice/user-1000.slice/user@1000.service/"
	for paths, want := range map[string]event.Owner{
		"/":                                    {},
		"/system.slice/storage.service/worker": {Unit: "storage.service"},
		"/../../system.slice/system-a.slice/a@1.service": {Unit: "a@1.service"},

		"/system.slice/slurmstepd.scope/job_7/step_0/user/task_0":      {Job: "7"},
		"/system.slice/n1_slurmstepd.scope/job_7/step_batch":           {Job: "7"},
		"/slurm/uid_1000/job_7/step_0 /system.slice/slurmd.service":    {Job: "7"},
		"/system.slice/slurmd.service /slurm_n1/uid_1000/job_7/step_0": {Job: "7"},

		"/system.slice/docker-" + id + ".scope":    {Unit: "docker-" + id + ".scope", Container: id},
		"/docker/" + id:                            {Container: id},
		"/kubepods/burstable/pod" + uid + "/" + id: {Pod: uid, Container: id},
		"/kubepods.slice/kubepods-burstable.slice/" + sliced + "/crio-" + id + ".scope": {
			Pod: uid, Container: id, Unit: "crio-" + id + ".scope",
		},
		"/system.slice/containerd.service/" + sliced + ":cri-containerd:" + id: {Pod: uid, Container: id},

		"/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0": {Job: "sEKNKTV3WPV500"},
		"/system.slice/slurmstepd.scope/system":                            {Unit: "slurmstepd.scope"},

		"/kubelet/kubepods/burstable/pod" + uid + "/" + id:                    {Pod: uid, Container: id},
		"/../../pod" + uid + "/" + id:                                         {Pod: uid, Container: id},
		"/../../../besteffort/pod" + uid + "/" + id:                           {Pod: uid, Container: id},
		"/system.slice/k3s-agent.service/" + sliced + ":cri-containerd:" + id: {Pod: uid, Container: id},
		"/kubepods/pod" + uid + "/" + id + "/system.slice/slurmstepd.scope/job_7/step_0": {
			Pod: uid, Container: id, Job: "7",
		},

		// Users cannot pass for what root runs.
		user + "system.slice/storage.service":       {Unit: "user@1000.service"},
		user + "slurmstepd.scope/job_7":             {Unit: "user@1000.service"},
		user + "kubepods/pod" + uid:                 {Unit: "user@1000.service"},
		"/system.slice/portal.service/" + sliced:    {Unit: "portal.service"},
		"/lxc.payload.ann/kubepods/pod" + uid:       {},
		"/docker/" + id + "/slurmstepd.scope/job_7": {Container: id},
		user + sliced + "/x.scope":                  {Unit: "user@1000.service"},
	} {
		if diff := cmp.Diff(want, InCgroups(event.Owner{}, strings.Fields(paths)...)); diff != "" {
			t.Errorf("%s: %s", paths, diff)
		}
	}
}

func TestTheKubeletsLogsNameAPod(t *testing.T) {
	logs := filetree.New(t, map[string]string{"ml_trainer-0_0a1b/main/0.log": "", "ml_trainer-1_ff0a1b/main/0.log": ""})
	owner := event.Owner{PID: 812, Pod: "0a1b", PodName: podName(logs, "0a1b")}
	if got, want := owner.Who(), "pod ml/trainer-0 (pid 812)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := podName(logs, "1b"); got != "" {
		t.Errorf("an unknown pod is named %q", got)
	}
}

func FuzzProcessText(f *testing.F) {
	f.Add("812 (a) S 1", "/system.slice/slurmstepd.scope/job_7")
	f.Add(")(", "/kubepods/pod/:")
	f.Fuzz(func(t *testing.T, stat, cgroup string) {
		if got, _ := parseStat(stat); !strings.Contains(stat, got.comm) {
			t.Errorf("the name is %q", got.comm)
		}
		got := InCgroups(event.Owner{}, "/user.slice/user@1.service/"+cgroup)
		if got.Unit != "user@1.service" || got.Job != "" || got.Pod != "" {
			t.Errorf("a user passes for %+v", got)
		}
	})
}
