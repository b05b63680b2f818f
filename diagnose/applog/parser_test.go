package applog

import (
	"bytes"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/event"
)

const (
	nccl     = "n1:70:71 [0] transport/net_ib.cc:100 NCCL WARN "
	ncclInfo = "n1:70:71 [0] NCCL INFO "
	ucx      = "[1709645415.250000] [n1:70   :0]       ib_md.c:100  UCX  "
	mooncake = "E0305 14:30:15.250000    70 rdma_context.cpp:100] "
	nvshmem  = "src/modules/transport/ibrc/ibrc.cpp:100: non-zero status: 7 "
	spdk     = "[2024-03-05 14:30:15.250000] rdma.c:100:nvmf_rdma_poller_poll: *ERROR*: "
	retries  = "IBV_WC_RETRY_EXC_ERR"
	flushed  = "IBV_WC_WR_FLUSH_ERR"
)

// faults are made from the libraries' format strings.
var faults = []struct{ line, code string }{
	{nccl + "NET/IB : Got completion with error 12, opcode 1, len 0, vendor err 129", retries},
	{nccl + "NET/IB : Got completion from peer 192.0.2.2<4000> with error 4, opcode 0, len 0, vendor err 81 (Send)", "IBV_WC_LOC_PROT_ERR"},
	{nccl + "NET/IB: Got completion from peer n2<4000> with status=5 opcode=0 len=0 vendor err 249 (Recv)", flushed},
	{nccl + "NET/IB: Got completion from peer n2<4000> with status=IBV_WC_REM_ACCESS_ERR(10) opcode=IBV_WC_SEND(0) vendor_err=136  hca mlx5_0", "IBV_WC_REM_ACCESS_ERR"},
	{ncclInfo + "Channel 00 : 0 -> 1n2:8:9 [1] ib_plugin.c:1 NCCL WARN NET/IB : Got completion with error 12, opcode 0", retries},
	{nccl + "NET/IB: Got CQE with error (devIndex=0, req=0x1, comm=0x2 (send), wr_id=1, qp_num=9)", "error_completion"},
	{nccl + "communicator encountered a fatal error (detected in ncclIbTest)", "error_completion"},
	{nccl + "NET/IB : mlx5_0:1 Got non-fatal async event: port error(10)", "IBV_EVENT_PORT_ERR"},
	{nccl + "NET/IB : mlx5_0:1 async fatal event: local catastrophic error", "IBV_EVENT_DEVICE_FATAL"},
	{nccl + "NET/IB : mlx5_0:1 async fatal event on QP (0x1): local access violation work queue error", "IBV_EVENT_QP_ACCESS_ERR"},
	{nccl + "NET/IB : mlx5_0:1 async fatal event on CQ (0x1): CQ error", "IBV_EVENT_CQ_ERR"},
	{nccl + "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", "memlock"},
	{nccl + "Call to ibv_reg_mr failed with error Bad address", "gpu_memory"},
	{nccl + "Call to ibv_reg_mr failed", "registration"},
	{nccl + "Call to ibv_modify_qp failed with 101 Network is unreachable, on dev mlx5_0:1, curr state INIT, next state RTR", "no_route"},
	{nccl + "Call to ibv_modify_qp failed with error No data available errno 61", "gid"},
	{nccl + "Call to ibv_create_cq failed with error Cannot allocate memory", "create"},
	{nccl + "Call to ibv_open_device failed", "open"},
	{nccl + "Call to ibv_modify_qp failed with 22 Invalid argument, on dev mlx5_0:1, curr state RESET, next state INIT", failedCall.Code},
	{spdk + "Error 111 on rdma_accept", noConnection.Code},
	{"CREATE_SQ (DevX) failed: Invalid argument", "create"},
	{nccl + "NET/IB : Unable to open device mlx5_0", "open"},
	{nccl + "NET/IB : Attempted to merge incompatible devices: [0]mlx5_0:1/IB and [1]mlx5_1:1/RoCE.", "link_layer"},
	{nccl + "NET/IB: read failed in ncclIbRoceGetVersionNum: Invalid argument", "gid"},
	{nccl + "Error: network IB not found.", "no_device"},
	{nccl + "NET/OFI Request 0x1 completed with error. RC: 103. Flags: 2. Error: 4126 (Unresponsive receiver (reachable by EFA device but handshake failed))", "efa_unreachable"},
	{nccl + "NET/OFI Request 0x1 completed with error. RC: 5. Flags: 2. Error: 13 (Unresponsive remote (was previously responsive))", "unresponsive"},
	{nccl + "NET/OFI Request 0x1 completed with error. RC: 5. Flags: 2. Error: 4096 (Unknown error)", "error_completion"},
	{nccl + "NET/OFI Unable to register memory (type = 2) for device 0. RC: -14, Error: Bad address", "gpu_memory"},
	{nccl + "NET/OFI Couldn't register memory region with regattr. RC: -22, ERROR: Invalid argument", "registration"},
	{"Call to ibv_modify_qp failed with error Connection timed out errno 110", "no_route"},

	{ucx + "DIAG  Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)", retries},
	{ucx + "ERROR Receive-no-ready retry count exceeded on mlx5_0:1/IB (synd 0x16 vend 0x87 hw_synd 0/0)", "IBV_WC_RNR_RETRY_EXC_ERR"},
	{ucx + "ERROR send completion with error: remote invalid request error [qpn 0x1 wrid 0x2 vendor_err 0x8a]", "IBV_WC_REM_INV_REQ_ERR"},
	{ucx + "ERROR ibv_reg_mr(address=0x1, length=9, access=0xf) failed: Cannot allocate memory : Please set max locked memory (ulimit -l) to 'unlimited' (current: 64 kbytes)", "memlock"},
	{ucx + "ERROR failed to register address 0x1 (cuda) length 9 on md[4]=mlx5_0: Input/output error", "gpu_memory"},
	{ucx + "ERROR ibv_create_ah(dlid=0 sl=0 port=1 dgid=::ffff:192.0.2.2 sgid_index=3) for UD mlx5 connect on mlx5_0 failed: Connection timed out", "no_route"},
	{ucx + "ERROR error modifying QP to RTR: Invalid argument", "gid"},
	{ucx + "ERROR mlx5dv_devx_obj_create(QP) failed on mlx5_0, syndrome 0x1: Remote I/O error", "create"},
	{ucx + "ERROR mlx5_0: iface 0x1 failed to create UD QP TX wr:256 sge:6 inl:64 resp:0 RX wr:4096 sge:1 resp:0 failed", "create"},
	{ucx + "WARN  network device 'mlx5_9:1' is not available, please use one or more of: 'lo'(tcp)", "no_device"},
	{ucx + "WARN  transports 'rc','ud' are not available, please use one or more of: tcp", "no_device"},
	{ucx + "ERROR no active messages transport to <no debug data>: self/memory - Destination is unreachable", "no_transport"},
	{ucx + "WARN  IB Async event on mlx5_0: port error on port 1", "IBV_EVENT_PORT_ERR"},
	{"[n1:70:0:70] ud_ep.c:100  Fatal: UD endpoint 0x1 to <no debug data>: unhandled timeout error", "unresponsive"},

	{"[[1,1],0][btl_openib_component.c:100:handle_wc] from n1 to: n2 error polling LP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 1", retries},
	{"The InfiniBand retry count between two MPI processes has been", retries},
	{`The OpenFabrics "receiver not ready" retry count on a per-peer`, "IBV_WC_RNR_RETRY_EXC_ERR"},
	{"allocate some locked memory.  This typically can indicate that the", "memlock"},
	{"but there are no active ports detected (or Open MPI was unable to use", "no_device"},
	{"MPIDI_OFI_handle_cq_error(100): OFI poll failed (ofi_events.c:100:Input/output error)", "error_completion"},
	{"libfabric:70:1709645415::efa:mr:efa_mr_reg_impl():100<warn> Unable to register MR of 9 bytes: Cannot allocate memory", "memlock"},
	{"Remote memory registration is invalid, has insufficient access flags or does not match IOVA", "IBV_WC_REM_ACCESS_ERR"},
	{"Bad queue pair (QP) number (QP does not exist or is in error state)", "IBV_WC_REM_INV_RD_REQ_ERR"},
	{"Connection was reset by remote peer My EFA addr: fi_addr_efa://[fe80::1]:0:1", "IBV_WC_REM_ABORT_ERR"},
	{"Remote scatter-gather list too short", "IBV_WC_REM_INV_REQ_ERR"},

	{mooncake + "Worker: Process failed for slice (opcode: 1, local_nic: mlx5_0, peer_nic: 192.0.2.2:15000@mlx5_1, retry_cnt: 0): transport retry counter exceeded", retries},
	{mooncake + "Worker: Process failed for slice (opcode: 1, retry_cnt: 0): Work Request Flushed Error", flushed},
	{mooncake + "Failed to register memory 0x1: Bad address [14]", "gpu_memory"},
	{mooncake + "[Handshake] Failed to modify QP to RTR, check mtu, gid, peer lid, peer qp num: Invalid argument [22]", "gid"},
	{mooncake + "GID is NULL, please check your GID index by specifying MC_GID_INDEX", "gid"},
	{mooncake + "Failed to create QP: Cannot allocate memory [12]", "create"},
	{mooncake + "Failed to open device mlx5_0 on port 1 with GID 3", "open"},
	{mooncake + "RdmaTransport: No available RNIC", "no_device"},
	{mooncake + "Worker: Cannot make connection for endpoint: 192.0.2.2:15000@mlx5_1", "connect"},
	{"nixl._bindings.nixlRemoteDisconnectError: NIXL_ERR_REMOTE_DISCONNECT", "disconnected"},
	{"E0305 14:30:15.250000 70 ucx_utils.cpp:100] VRAM memory is detected as host by UCX.", "gpu_memory"},
	{nvshmem + "ibv_poll_cq failed, status: 12", retries},
	{nvshmem + "ibv_post_send failed", "error_completion"},
	{nvshmem + "mem registration failed", "registration"},
	{nvshmem + "Error in mlx5dv_devx_obj_modify for INIT2RTR_QP with syndrome 1ffea3", "gid"},
	{"src/host/topo/topo.cpp:100: [GPU 0] Peer GPU 1 is not accessible, exiting ... ", "no_transport"},
	{"[enforce fail at gloo/transport/ibverbs/pair.cc:100] wc->status == IBV_WC_SUCCESS. 12 vs 0. Send for slot 0: transport retry counter exceeded", retries},
	{"[enforce fail at buffer.cc:100] mr_ != nullptr. ibv_reg_mr: Cannot allocate memory (did you run into the locked memory limit?)", "memlock"},
	{spdk + "Error on CQ 0x1, (qp state 2, in_error 0) request 0x9, type DATA, status: (12): transport retry counter exceeded", retries},
	{spdk + "Expected RDMA_CM_EVENT_ESTABLISHED but received RDMA_CM_EVENT_REJECTED (8) from CM event channel (status = 8)", "connect"},
	{spdk + "Fatal event received for rqpair 0x1", "IBV_EVENT_QP_FATAL"},
	{spdk + "Device Fatal event[local catastrophic error] received on mlx5_0. device: 0x1", "IBV_EVENT_DEVICE_FATAL"},

	{" Failed status 12: wr_id 0 syndrom 0x81", retries},
	{"Failed status transport retry counter exceeded (12) for wr_id 2", retries},
	{"Failed to modify QP 100 to RTR", "gid"},
	{"Couldn't allocate MR with error=14", "gpu_memory"},
	{"IB device mlx5_9 not found", "no_device"},
	{"cma event RDMA_CM_EVENT_ADDR_ERROR, error -110", "no_route"},
	{"rdma_resolve_addr: No such device", "no_route"},
	{"rdma_connect: Connection refused", "connect"},
	{"libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes.", "memlock"},
	{"libibverbs: Warning: no userspace device-specific driver found for /sys/class/infiniband_verbs/uverbs0", "library"},
	{"ImportError: /lib/libmlx5.so.1: version `IBVERBS_PRIVATE_34' not found", "library"},
	{"a.out: symbol lookup error: a.so: undefined symbol: ibv_reg_dmabuf_mr", "library"},
	{"a.out: error while loading shared libraries: libibverbs.so.1: cannot open shared object file", "library"},
	{"libibverbs: Warning: couldn't load driver 'libmlx5-rdmav34.so': cannot open shared object file", "library"},
	{nccl + "Call to ibv_set_ece failed with error Invalid argument", "call"},
	{"[n1:70] pml_ucx.c:100  Error: ucp_ep_create(proc=3) failed: Destination is unreachable", "no_transport"},
	{"my server: poll gave IBV_WC_RNR_RETRY_EXC_ERR", "IBV_WC_RNR_RETRY_EXC_ERR"},
	{"write to replica 3: remote access error", "IBV_WC_REM_ACCESS_ERR"},
	{"bad wc: general error", "IBV_WC_GENERAL_ERR"},
	{"bad completion, status: 0xd, vendor syndrome: 0x87", "IBV_WC_RNR_RETRY_EXC_ERR"},
	{"poll: status=10 vendor_err=136", "IBV_WC_REM_ACCESS_ERR"},
	{"wc->status == IBV_WC_SUCCESS. 4 vs 0", "IBV_WC_LOC_PROT_ERR"},
	{"Recv for slot 3: Work Request Flushed Error", flushed},
	{"libfabric:70:1709645415::efa:cq:efa_rdm_rxe_handle_error():100<warn> err: 22, message: Unknown error (4100)", "error_completion"},
	{spdk + "Failed to post a recv for the poller 0x1 with errno 12", "error_completion"},
	{ucx + "ERROR mlx5dv_devx_obj_create(CQ) failed on mlx5_0, syndrome 0x0: Connection timed out", "command_timeout"},
	{"query_smp.c:100; umad (DR path slid 0; dlid 0; 0,1 Attr 0x15:1) bad status 110; Connection timed out", "no_mad_reply"},
	{nccl + "Call to ibv_create_qp failed with error Connection timed out", "command_timeout"},
	{"WARN: IB: open failed in ib_roce_get_version_num: No such file or directory", "gid"},
	{"modprobe: ERROR: could not insert 'mlx5_ib': Unknown symbol in module, or unknown parameter (see dmesg)", "module"},
	{"ibwarn: [70] mad_rpc: _do_madrpc failed; dport (Lid 9)", "no_mad_reply"},

	{nccl + "NET/IB: Could not find a functional device to post the probe for request 0x1", "library_error"},
	{nccl + "NET/OFI Couldn't bind EP-CQ. RC: -22, ERROR: Invalid argument", "library_error"},
	{ucx + "ERROR unable to find specified pkey 0x1 on mlx5_0:1", "library_error"},
	{"[n1:70:0:70] rc_verbs_iface.c:100  Fatal: failed to poll receive CQ -1", "error_completion"},
	{spdk + "RDMA CQ resize failed: errno 22: Invalid argument", "create"},
	{mooncake + "No matched device found: mlx5_9", "library_error"},
	{nvshmem + "ep_create failed", "library_error"},
	{"[enforce fail at gloo/transport/ibverbs/device.cc:100] pd_. ", "library_error"},
	{"[n1][[1,1],0][btl_openib_endpoint.c:100:endpoint_connected] error posting receive errno says Success", "library_error"},
	{"store: RDMA write failed for key 7", "library_error"},
	{"WARN: Function: f Line: 100: NET/OFI Couldn't enable endpoint. RC: -22, ERROR: Invalid argument", "library_error"},
	{"[1709645415.250000] [n1:70   :0]  ib_verbs.h:100  UCX  ERROR ibv_query_device_ex(mlx5_0) returned 22: Invalid argument", "call"},
	{"[1709645415.250000] [n1:70   :0]  wireup.c:100  UCX  ERROR no usable lane for mlx5_0:1", "library_error"},

	{"WARN: GPU cannot map UAR of device mlx5_0. Skipping...", "gpu_memory"},
	{"transport.cpp:nvshmemi_transport_init:100: init failed for transport: IBGDA", "no_device"},
	{"bad completion, status: 0x5, vendor syndrome: 0xf9", flushed},

	{ucx + "DIAG  failed to register address 0x1 (cuda) length 9 on md[4]=mlx5_0: Input/output error", "gpu_memory"},
	{"Open MPI failed to create a completion queue (CQ):", "create"},
	{"Open MPI tried to use a GID index that was too large for an", "gid"},
	{"Fatal error:  device '*': sys files not found (/sys/class/infiniband/*/ports)", "no_device"},
	{"Loading HCA driver and Access Layer:      [FAILED]", "module"},
	{"n1.70hfi_userinit: assign_context command failed: Invalid argument", "open"},
	{"n1.70Assertion failure at ips_proto.c:100: flow", "library_error"},
	{"Unable to write to EQ: err: Input/output error (5) prov_errno: 1", "library_error"},
	{"libfabric:70:1709645415::efa:av:efa_ah_alloc():100<warn> Unable to insert the address", "library_error"},
	{"DeepEP dispatch RDMA sender timeout, channel: 1", "unresponsive"},
	{"Mar 05 14:30:15 250000 [70] 0x01 -> f: ERR 3113: MAD completed in error (IB_TIMEOUT)", "no_mad_reply"},
	{"Mar 05 14:30:15 250000 [70] 0x01 -> f: ERR 0F07: Unknown node type", "library_error"},
	{"Unable to perform rdma_client function", "connect"},

	// Programs that no rule knows.
	{"client: wr id 5 status 1 vend_err d7", "IBV_WC_LOC_LEN_ERR"},
	{"[0] wc[0] status 12 opcode 0", retries},
	{"completion with status 0xc was found", retries},
	{"ibv_get_async_event() = -1, errno 9", "library_error"},
	{`Cannot find device "rxe0"`, "library_error"},
	{"[error] RegisterRdmaBufferMemory failed! errno:22", "registration"},
	{"failed to register RDMA buffer", "registration"},
	{"setupQp() failed", "library_error"},
	{"ibv_exp_query_device: invalid comp_mask", "library"},
	{"Memory registration failed", "library_error"},
	{"Failed to get the cm event, errno: 4", "library_error"},
	{"post send error 12", "library_error"},
	{"CQ handler failed", "library_error"},
	{"handshake on mlx5_2 was rejected by the server", "library_error"},
	{"stat /dev/infiniband/uverbs3: no such file or directory", "library_error"},
	{"/src/rdma_client.c : 100 : ERROR : Failed to resolve address", "library_error"},
	{"work completion failed with status 12", retries},
	{"store: could not register the memory region: Cannot allocate memory", "memlock"},
	{"reg mr failed", "registration"},
	{"ValueError: Changing queue pair to RTR failed with errno 22", "gid"},
	{"failed to create extended queue pair (QP): Operation not supported", "create"},
	{"W0305 14:30:15.250000 70 endpoint.cpp:100] Fail to create a send CQ", "create"},
	{"rdma migration: polling error! 1", "library_error"},
	{"perfquery: iberror: failed: Failed to open 'mlx5_0' port '1'", "library_error"},
	{"[IBSocket.cc:100 CRITICAL] accept timeout", "library_error"},
	{"  what():  /build/src/rdma_van.h:100: Check failed: mr", "library_error"},
	{"work request returned error for buffer(0x1) status(13:RNR_RETRY_EXC_ERR)", "IBV_WC_RNR_RETRY_EXC_ERR"},
	{"Work completion (WC) has error status: -12 at index 0", retries},
	{"Device mlx5_3 port not active", "no_device"},
	{"Error from osm_opensm_bind (0x2A)", "open"},
	{ucx + "ERROR no usable transports/devices (asked rc on all devices)", "no_device"},
	{"Failed to complete run_iter_bw function successfully", "library_error"},
	{"[0] Abort: Got FATAL event 3", "library_error"},
	{"QP creation failed", "create"},
	{"Failed to allocate PD", "create"},
	{"poll CQ failed", "error_completion"},
	{"rdma_get_cm_event: Invalid argument", "call"},
	{"error in ibv_req_notify_cq", "call"},
	{"umad_open_port() failed", "call"},
	{"fi_enable(): shared.c:100, ret=-22 (Invalid argument)", "call"},
	{"na_ofi_getinfo(): fi_getinfo failed, rc: -61(No data available)", "no_device"},
	{"RuntimeError: No RDMA devices found", "no_device"},
	{"  what():  could not find any active InfiniBand port", "no_device"},
	{"[error] [store.cpp:100] Failed to open RDMA device", "open"},
	{"n1.70PSM2 can't open hfi unit: -1 (err=23)", "open"},
	{"ERROR : Error 7 listening on the 'rdma' transport.", "library_error"},
	{"pyverbs.pyverbs_error.PyverbsRDMAError: Failed to bind. Errno: 19", "library_error"},
	{"[error] [rdma.cpp:100] GID is all zero", "library_error"},
	{"a.out: prov/verbs/src/verbs_cq.c:100: poll: Assertion `wre' failed.", "library_error"},
}

// harmless lines are those of healthy jobs, and of failures that are not RDMA's.
var harmless = []string{
	ncclInfo + "NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:192.0.2.1<0>",
	ncclInfo + "NET/IB : No device found.",
	ncclInfo + "Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/34 after 100 msec of sleep",
	ncclInfo + "Call to ibv_query_ece failed with error Operation not supported errno 95",
	ncclInfo + "dlvsym failed on mlx5dv_reg_dmabuf_mr - libmlx5.so: undefined symbol: mlx5dv_reg_dmabuf_mr, version MLX5_1.25",
	ncclInfo + "NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object file",
	"n1:70:71 [0] 1.5 f:1 NCCL TRACE Got completion from peer n2<4000> with status=0 opcode=0 len=8",
	nccl + "NET/IB : mlx5_0:1 Got non-fatal async event: client reregistration(17)",
	nccl + "NET/IB : Got async event : port active",
	nccl + "NET/IB : Got async event : GID table change",
	nccl + "NET/OFI aws-ofi-nccl initialization failed",
	nccl + "socketProgress: Connection closed by remote peer n2<4000>",
	nccl + "Cuda failure 2 'out of memory'",
	ucx + "DEBUG ibv_reg_mr(address=0x1, length=9, access=0xf) failed: Bad address",
	ucx + "DIAG  failed to register address 0x1 (host) length 9 on md[6]=knem: Input/output error",
	ucx + "DIAG  ibv_open_device(mlx5_1) failed: No such file or directory",
	ucx + "WARN  transport 'cuda_copy' is not available, please use one or more of: rc, tcp",
	"libfabric:70:1709645415::core:core:fi_getinfo_():100<info> ibv_create_qp failed",
	"libibverbs: Warning: couldn't load driver 'libvmw_pvrdma-rdmav34.so': cannot open shared object file",
	"WARNING: There was an error initializing an OpenFabrics device.",
	"No OpenFabrics connection schemes reported that they were able to be",
	"ibgda_alloc_and_map_qp_uar with GPU as handler failed. We may need to enter the CPU fallback path.",
	"WARN: ibv_reg_dmabuf_mr failed, falling back to ibv_reg_mr",
	"W0305 14:30:15.250000 70 topology.cpp:100] No RDMA devices found, check your device installation",
	spdk + "Error on CQ 0x1, (qp state 2, in_error 1) request 0x9, type RECV, status: (5): Work Request Flushed Error",
	"cq completion failed status 5",
	"poll: status: 0x5, vendor syndrome: 0xf9",
	"poll: status=0 vendor_err=0",
	"modprobe: ERROR: could not insert 'nvidia': No such device",
	"modprobe: ERROR: could not insert 'ib_umad': Operation not permitted",
	"src/host/init/init.cu:100: non-zero status: 7 building transport map failed",
	"src/modules/transport/ibrc/ibrc.cpp:100: NULL value get_device_list failed",
	nvshmem + "cudaMalloc failed",
	nccl + "NET/OFI Failed to initialize sendrecv protocol",
	nccl + "NET/OFI Unable to find a protocol that worked.  Failing initialization.",
	nccl + "NET/OFI Unable to configure tuner: 1",
	nccl + "NET/IB : mlx5_0:1 unknown event type (99)",
	mooncake + "Failed to destroy completion queue: Device or resource busy",
	"I0305 14:30:15.250000 70 rdma_context.cpp:100] RDMA device: mlx5_0, LID: 1",
	"[1709645415.250000] [n1:70   :0]      tcp_ep.c:100  UCX  ERROR recv(9) failed: Connection reset by peer",
	"[2024-03-05 14:30:15.250000] tcp.c:100:nvmf_tcp_listen: *ERROR*: spdk_sock_listen() failed",
	"libfabric:70:1709645415::efa:cq:efa_rdm_rxe_handle_error():100<warn> err: 125, message: Operation canceled",
	"ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.",
	"checking for ibv_create_qp... yes",
	"checking whether IBV_EVENT_GID_CHANGE is declared... yes",
	"checking whether IBV_WC_TM_ERR is declared... yes",
	"a.c:1:10: fatal error: infiniband/verbs.h: No such file or directory",
	"rdma.c:1:10: fatal error: rdma/rdma_cma.h: No such file or directory",
	"if (wc.status == IBV_WC_RETRY_EXC_ERR) {",
	`if (!mr) perror("ibv_reg_mr failed");`,
	"grpc: transport error in the rdma exporter",
	"serial port error",
	"sqlite: General error: 5 database is locked",
	"Job 7 completed with errors",

	"WARN: device erdma_0 is not enumerated as an mlx5 device. Skipping...",
	"libfabric:70:core:core:fi_getinfo_():100<warn> fi_getinfo: provider efa returned -61 (No data available)",
	"[n1:70] mtl_ofi_component.c:100: EFA specific fi_getinfo(): No data available",
	"librdmacm: Fatal: unable to get RDMA device list",
	"[2024-03-05 14:30:15] W [rdma.c:100:init] 0-rdma.management: Failed to initialize IB Device",
	"RDMA setup failed, falling back to TCP",
	"INFO could not find an RDMA device",
	"RDMA write test: 0 errors, 0 failed",
	"rdma-worker-0: failed to download the model",
	"FileNotFoundError: [Errno 2] No such file or directory: '/home/u/rdma/config.json'",
	`    raise RuntimeError("Failed to open RDMA device")`,
	"systemd[1]: Failed to start RDMA Node Description Daemon.",
	"rdma.c:10:3: error: too few arguments to function 'ibv_get_cq_event'",
	"ERROR: failed to create PD client",
	"W0305 14:30:15.250000 70 topology.cpp:100] Device mlx5_3 port not active",
	"DeepEP dispatch NVL receiver timeout, channel: 3, RDMA: 1",
	"RDMA not available, using TCP",
	"[n1:70] openib BTL: rdmacm CPC unavailable for use on mlx5_0:1; skipped",
	"[n1:70] openib BTL: rdmacm IP address not found on port",
	"[n1:70] verbs interface mlx5_1:1: not ACTIVE",
	"cannot use mlx5_2, trying the next",
	"rdma1: error: no space left",
	ucx + "ERROR rdma_create_event_channel failed: No such device",
	"InfiniBand support: not found",
	"-- Could NOT find IBVERBS",
	"[n1:70] mca: base: components_open: component rdma open function failed",
	"ena 0000:00:05.0: Failed to create IO CQ error: -22",
	"Args(ib_device='mlx5_0', watchdog_timeout=300, crash_on_error=False)",
	"$ ib_write_bw -d mlx5_0 || echo failed",
	"Why does RDMA give an error here?",
	"completion: wr_id 5 status 0",
	"wc status 5",
	"libfabric:70:1709645415::verbs:fabric:vrb_get_device_attrs():100<warn> device mlx5_1: there are no active ports",
	"QP solver failed to converge",
	"failed to set gid 100: Operation not permitted",
	"cannot allocate memory region of 9 bytes",
}

func TestLibrariesWordsBecomeProblems(t *testing.T) {
	p := NewParser()
	for _, c := range faults {
		// The index must find a keyword at any position.
		for _, margin := range []string{"", " ", "  ", "   ", "[rank3]: "} {
			p.EndFile() // Each line stands alone.
			e := p.Parse([]byte(margin + c.line))
			if e == nil || e.Code != c.code || e.Severity == event.Info || ProblemOf(e) == nil {
				t.Errorf("%s\n got %+v\nwant %s", margin+c.line, ProblemOf(orZero(e)), c.code)
				break
			}
		}
	}
}

func orZero(e *event.Event) *event.Event {
	if e == nil {
		return &event.Event{}
	}
	return e
}

func TestHealthyJobsRaiseNoAlarm(t *testing.T) {
	p := NewParser()
	for _, line := range harmless {
		if e := p.Parse([]byte(line)); e != nil && e.Severity != event.Info {
			t.Errorf("%s\ngave %s", line, e.Code)
		}
	}
}

func TestRulesAndProblemsAreWellFormed(t *testing.T) {
	for _, r := range rules {
		expr := regexp.MustCompile(r.expr)
		regexp.MustCompile(r.also + r.except)
		for _, reason := range r.reasons {
			regexp.MustCompile(reason.expr)
		}
		if hasNumber := expr.SubexpIndex("status") > 0 || expr.SubexpIndex("syndrome") > 0; hasNumber == (r.problem != nil) {
			t.Errorf("the rule for %q needs either a problem or a number", r.keywords)
		}
		if slices.ContainsFunc(r.keywords, func(word string) bool { return len(word) < minKeyword }) {
			t.Errorf("one of %q is too short", r.keywords)
		}
	}
	for _, words := range markers {
		if slices.ContainsFunc(words, func(word string) bool { return len(word) < minKeyword }) {
			t.Errorf("one of %q is too short", words)
		}
	}
	for code, p := range problems {
		if !p.Kind.Known() || p.Title == "" || p.Meaning == "" || (p.Advice == "" && p.Severity != event.Info) {
			t.Errorf("%s is incomplete: %+v", code, p)
		}
	}
}

func TestLineGivesHostPeerDeviceAndTime(t *testing.T) {
	local, unix := time.Date(2024, 3, 5, 14, 30, 15, 0, time.Local), time.Unix(1709645415, 250_000_000)
	for _, tt := range []struct {
		line, want string
		time       time.Time
	}{
		{"[2024-03-05 14:30:15] " + nccl + "NET/IB: Got completion from peer fe80::2%ib0<4000> with status=12 hca rail0", "n1 fe80::2 rail0", local},
		{nccl + "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_1:1, remote GID ::ffff:192.0.2.2", "n1 192.0.2.2 mlx5_1", time.Time{}},
		{ucx + "ERROR Local length error on rail0:1/RoCE (synd 0x1 vend 0x68 hw_synd 0/0)", "n1  rail0", unix},
		{"E20240305 14:30:15.000000 7 w.cpp:1] Process failed for slice (local_nic: a, peer_nic: n2:15000@b): local length error", " n2 a", local},
		{nccl + "NET/IB: Got completion from peer [192.0.2.2](http://192.0.2.2/)<4000> with status=12", "n1 192.0.2.2 ", time.Time{}},
		{"[[1,1],0][c.c:1:handle_wc] from n1 to: n2 error polling LP CQ with status X status number 12", "n1 n2 ", time.Time{}},
	} {
		e := orZero(NewParser().Parse([]byte(tt.line)))
		if got := e.Host + " " + e.Peer + " " + e.Device; got != tt.want || !e.Time.Equal(tt.time) {
			t.Errorf("%s\ngot %q at %v, want %q at %v", tt.line, got, e.Time, tt.want, tt.time)
		}
	}
}

func TestCompletionDumpIsDecoded(t *testing.T) {
	const zeros, last = "00000000 00000000 00000000 00000000", "00000000 00008813 08000123 000001d2"
	p := NewParser()
	if e := p.Parse([]byte(last)); e != nil {
		t.Errorf("a row alone gave %s", e.Code)
	}
	var e *event.Event
	for _, line := range []string{"mlx5: n1: got completion with error:", zeros, "step 7", zeros, zeros, last} {
		e = p.Parse([]byte(line))
	}
	if e == nil || e.Code != "IBV_WC_REM_ACCESS_ERR" || e.QPN != 0x123 || e.Host != "n1" {
		t.Errorf("got %+v", e)
	}
}

func TestFindingNoDeviceIsAFaultIfTheJobNamedSome(t *testing.T) {
	p := NewParser()
	p.Parse([]byte(ncclInfo + "NCCL_IB_HCA set to mlx5_9"))
	if e := orZero(p.Parse([]byte(ncclInfo + "NET/IB : No device found."))); e.Code != "no_device" {
		t.Errorf("got %+v", e)
	}
}

func TestVagueWordsCountAfterAnRDMATool(t *testing.T) {
	p, line := NewParser(), []byte("Failed to open device")
	if e := p.Parse(line); e != nil {
		t.Errorf("alone, got %s", e.Code)
	}
	p.Parse([]byte("$ ibv_devinfo"))
	if e := orZero(p.Parse(line)); e.Code != "open" {
		t.Errorf("after the tool, got %+v", e)
	}
}

func TestAFailureThatIsPassedOnIsOneFault(t *testing.T) {
	const unregistered, unconnected = "Couldn't allocate MR with error=14\n", " Unable to perform rdma_client function"
	for log, want := range map[string]string{
		unregistered + "failed to create mr\nFailed to create MR\n Couldn't create IB resources":          "gpu_memory",
		unregistered + " Unable to create the resources needed by comm struct\n" + unconnected:            "gpu_memory",
		unregistered + "ERRNO: Bad address.\nFailed to handle RDMA CM event.\nERRNO:\n" + unconnected:     "gpu_memory",
		"Port number 1 state is Down\n Couldn't set the link layer\n Couldn't get context for the device": "no_device",
		// Another run, a fault that is no echo, and an error that says less than its echo.
		unregistered + "$ ib_write_bw -R n2\n---\n---\n" + unconnected: "gpu_memory connect",
		unregistered + "RDMA_CM_EVENT_REJECTED":                        "gpu_memory connect",
		"Received 10 times ADDR_ERROR\n" + unconnected:                 "library_error connect",
	} {
		p := NewParser()
		var codes []string
		for line := range strings.SplitSeq(log, "\n") {
			if e := p.Parse([]byte(line)); e != nil {
				codes = append(codes, e.Code)
			}
		}
		if got := strings.Join(codes, " "); got != want {
			t.Errorf("%q gave %q, want %q", log, got, want)
		}
	}

	p := NewParser()
	p.Parse([]byte(unregistered))
	p.EndFile()
	if e := orZero(p.Parse([]byte(unconnected))); e.Code != "connect" {
		t.Errorf("the next file's first line gave %q", e.Code)
	}
}

func TestUCXNamesThePeerOnItsNextLine(t *testing.T) {
	const (
		first   = "[n1:70:0:70] ib_mlx5_log.c:100  "
		sibling = "[n1:71:0:71] ib_mlx5_log.c:100  "
		second  = "[n2:70:0:70] ib_mlx5_log.c:100  "
		timeout = "Transport retry count exceeded on mlx5_0:1/RoCE (synd 0x15 vend 0x81 hw_synd 0/0)\n"
		ownKey  = "Local protection error on mlx5_0:1/RoCE (synd 0x4 vend 0x51 hw_synd 0/2)\n"
		request = "RC QP 0x10 wqe[3]: SEND s-e [inl len 18] [rqpn 0x20 "
		routed  = request + "dlid=0 sl=0 port=1 src_path_bits=0 dgid=::ffff:192.0.2.9 sgid_index=3 traffic_class=0]\n"
	)
	for log, want := range map[string][]Suspect{
		first + timeout + first + routed + second + timeout + second + routed:                  {{"192.0.2.9", []string{"n1", "n2"}}},
		first + timeout + first + request + "rmac 02:00:00:00:00:01 sgix 0 dgid fe80::1 tc 0]": {{"fe80::1", []string{"n1"}}},
		first + timeout + first + request + "dlid=703 sl=0 port=1 src_path_bits=0]":            {{"LID 703", []string{"n1"}}},
		first + timeout + first + request + "rlid 703]":                                        {{"LID 703", []string{"n1"}}},
		first + timeout + second + timeout + first + request + "rlid 7]\n" + second + request + "rlid 8]": {
			{"LID 7", []string{"n1"}}, {"LID 8", []string{"n2"}},
		},
		first + timeout + first + routed + first + request + "rlid 7]": {{"192.0.2.9", []string{"n1"}}},
		// A process's own fault accuses nobody, even amid another's timeout.
		first + ownKey + first + routed:                     nil,
		first + ownKey + sibling + timeout + first + routed: nil,
	} {
		p := NewParser()
		job := NewJob(p)
		for line := range strings.SplitSeq(log, "\n") {
			if e := p.Parse([]byte(line)); e != nil {
				job.Add("", e)
			}
		}
		if got, _ := job.Suspects(); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %v, want %v", log, got, want)
		}
	}
}

func TestListOfPortsIsAFaultOnlyIfNoneIsActive(t *testing.T) {
	for list, want := range map[string]bool{
		"State: Down\nPhysical state: Polling":                                        true,
		"State: Initializing\nPhysical state: LinkUp":                                 true,
		"state:\t\tPORT_DOWN (1)":                                                     true,
		"state:   1: DOWN":                                                            true,
		"link mlx5_0/1 state DOWN physical_state DISABLED":                            true,
		"State: Down\nPhysical state: Polling\nState: Active\nPhysical state: LinkUp": false,
		"state: PORT_ACTIVE (4)\nstate: PORT_DOWN (1)":                                false,
		"State: Down\nSession: 7":                                                     false,
	} {
		p := NewParser()
		for line := range strings.SplitSeq(list, "\n") {
			p.Parse([]byte(line))
		}
		if got := p.EndFile() != nil; got != want {
			t.Errorf("%q: a fault is %v, want %v", list, got, want)
		}
		if p.EndFile() != nil {
			t.Errorf("%q counts for the next file too", list)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range faults {
		f.Add(c.line + "\n" + harmless[0])
	}
	f.Fuzz(func(t *testing.T, log string) {
		p := NewParser()
		p.compiled = sharedExpressions
		job := NewJob(p)
		for line := range strings.Lines(log) {
			if e := p.Parse([]byte(line)); e != nil {
				job.Add("", e)
			}
			for id, r := range rules {
				has := func(word string) bool { return bytes.Contains([]byte(line), []byte(word)) }
				if slices.ContainsFunc(r.keywords, has) && !p.has(id) {
					t.Errorf("the index missed one of %q in %q", r.keywords, line)
				}
			}
		}
		job.Findings()
		job.Suspects()
	})
}

// sharedExpressions spares the fuzzer from compiling them for each input.
var sharedExpressions = map[string]*regexp.Regexp{}
