package storage

import (
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"rdmad/internal/kernel/sysfs"
)

// A protocol is one of the kernel's storage clients.
type protocol struct {
	// module owns its queue pairs.
	module string
	// server is what it calls the other end.
	server string
}

var (
	nvme = protocol{"nvme_rdma", "NVMe over RDMA target"}
	nfs  = protocol{"rpcrdma", "NFS over RDMA server"}
	iser = protocol{"ib_iser", "iSCSI over RDMA (iSER) target"}
	srp  = protocol{"ib_srp", "SCSI RDMA Protocol (SRP) target"}
)

// readConnections reads all connections. One that is being made or deleted is left
// out, and so is one whose files vanish meanwhile.
func readConnections(sys sysfs.Dir) []connection {
	return slices.Concat(readNVMe(sys), readNFS(sys), readISER(sys), readSRP(sys))
}

func limits(sys sysfs.Dir) []string {
	if sys.Join("module/rpcrdma").Exists() && !sys.Join("kernel/sunrpc").Exists() {
		return []string{"NFS is not watched: that needs Linux 5.14"}
	}
	return nil
}

const nvmeDiscovery = "nqn.2014-08.org.nvmexpress.discovery"

func readNVMe(sys sysfs.Dir) []connection {
	var connections []connection
	for _, dir := range sys.Glob("class/nvme/nvme*") {
		if dir.Value("transport") != "rdma" {
			continue
		}
		c := connection{protocol: nvme, kernelName: filepath.Base(string(dir))}
		switch dir.Value("state") {
		case "live":
			c.state = up
		case "resetting", "connecting":
			c.state = down
			c.lossTimeout = seconds(dir, "ctrl_loss_tmo")
		default:
			continue
		}
		// The name is "(efault)" until the controller has connected once.
		name := dir.Value("subsysnqn")
		address := fields(dir.Value("address"), ",")
		isDiscovery := name == nvmeDiscovery || dir.Value("cntrltype") == "discovery"
		if name == "" || name == "(efault)" || address["traddr"] == "" || isDiscovery {
			continue
		}
		c.server = address["traddr"]
		c.target = name + " at " + hostPort(c.server, address["trsvcid"])
		if source := address["host_traddr"]; source != "" {
			c.target += " from " + source
		}
		connections = append(connections, c)
	}
	return connections
}

// readNFS gives one connection for each server of each group of transports. A client
// closes a transport that it has not used for five minutes, so a closed one is down
// only while requests wait, and no other transport to that server can take them.
func readNFS(sys sysfs.Dir) []connection {
	var connections []connection
	for _, group := range sys.Glob("kernel/sunrpc/xprt-switches/switch-*") {
		connected := map[string]bool{}
		for _, dir := range group.Glob("xprt-*-rdma") {
			server := dir.Value("dstaddr")
			flags := strings.Fields(strings.TrimPrefix(dir.Value("xprt_state"), "state="))
			if server == "" || server == "<closed>" || slices.Contains(flags, "OFFLINE") {
				continue
			}
			connected[server] = connected[server] || slices.Contains(flags, "CONNECTED")
		}
		for server, isConnected := range connected {
			c := connection{protocol: nfs, target: server, server: server}
			switch {
			case isConnected:
				c.state = up
			case requestsWait(group):
				c.state = down
			}
			connections = append(connections, c)
		}
	}
	return connections
}

func requestsWait(group sysfs.Dir) bool {
	waiting, _ := strconv.Atoi(fields(group.Value("xprt_switch_info"), "\n")["queue_len"])
	return waiting > 0
}

func readISER(sys sysfs.Dir) []connection {
	var connections []connection
	for _, dir := range sys.Glob("class/iscsi_session/session*") {
		// The session's device lies in its SCSI host's folder.
		path, _ := filepath.EvalSymlinks(string(dir.Join("device")))
		host := sys.Join("class/scsi_host", filepath.Base(filepath.Dir(path)))
		if host.Value("proc_name") != "iscsi_iser" {
			continue
		}
		c := connection{protocol: iser, kernelName: filepath.Base(string(dir))}
		switch dir.Value("state") {
		case "LOGGED_IN":
			c.state = up
		case "FAILED", "FREE": // A failed session is free once its requests have timed out.
			c.state = down
		default:
			continue
		}
		link := sys.Join("class/iscsi_connection", "connection"+strings.TrimPrefix(c.kernelName, "session")+":0")
		name := dir.Value("targetname")
		c.server = link.Value("persistent_address")
		if name == "" || c.server == "" || c.server == "(null)" {
			continue
		}
		c.target = name + " at " + hostPort(c.server, link.Value("persistent_port"))
		connections = append(connections, c)
	}
	return connections
}

func readSRP(sys sysfs.Dir) []connection {
	var connections []connection
	for _, dir := range sys.Glob("class/srp_remote_ports/port-*") {
		number, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(string(dir)), "port-"), ":")
		c := connection{protocol: srp, kernelName: "host" + number}
		host := sys.Join("class/scsi_host", c.kernelName)
		c.local.Device = host.Value("local_ib_device")
		c.local.Port, _ = strconv.Atoi(host.Value("local_ib_port"))
		controller := host.Value("ioc_guid")
		if c.local.Device == "" || controller == "" {
			continue
		}
		switch dir.Value("state") {
		case "running":
			c.state = up
		case "blocked", "fail-fast", "lost":
			c.state = down
			c.lossTimeout = seconds(dir, "dev_loss_tmo")
		default:
			continue
		}
		c.target = controller
		if gid := host.Value("orig_dgid"); gid != "" { // A connection by IP address has none.
			c.target += " at " + gid
		}
		c.target += " from " + c.local.Where()
		connections = append(connections, c)
	}
	return connections
}

func hostPort(host, port string) string {
	if port == "" {
		return host
	}
	return net.JoinHostPort(host, port)
}
