// stream writes to another node over an RC queue pair, at a gentle pace. It knows nothing of
// rdmad, and like NCCL it exchanges addresses by TCP and does not use rdma_cm.
//
//   stream DEVICE TCP_PORT                               is the target of the writes
//   stream DEVICE TCP_PORT HOST TIMEOUT RETRIES PAUSE_MS  writes, or stays idle for a pause of 0
//
// TIMEOUT and RETRIES are the QP's attributes. On Soft-RoCE, 7 retries mean for ever. The
// writer creates /run/stream.PID after its first writes, and exits at its first error.
#include "connect.h"
#include "meet.h"

enum { SIZE = 1024 };

struct end {
	union ibv_gid gid;
	uint64_t addr;
	uint32_t qpn, rkey;
};

// write_pair keeps a second write in flight. Soft-RoCE in Linux 6.1 restarts its timer only then, and
// otherwise retransmits whichever packet happens to be on its way when the timer runs out.
static void write_pair(struct ibv_qp *qp, struct ibv_mr *mr, const struct end *peer) {
	struct ibv_sge sge = {.addr = (uintptr_t)mr->addr, .length = SIZE, .lkey = mr->lkey};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED, .wr.rdma = {.remote_addr = peer->addr, .rkey = peer->rkey}};
	struct ibv_send_wr first = wr;
	first.send_flags = 0;
	first.next = &wr;
	MUST(!ibv_post_send(qp, &first, &bad));
	struct ibv_wc wc;
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		usleep(10000);
	if (wc.status) {
		printf("stream %d: %s\n", getpid(), ibv_wc_status_str(wc.status));
		exit(1);
	}
}

int main(int argc, char **argv) {
	static char buffer[SIZE];
	MUST(argc == 3 || argc == 7);
	int writer = argc == 7;
	struct ibv_context *ctx = open_device(argv[1]);
	struct ibv_pd *pd = ibv_alloc_pd(ctx);
	struct ibv_cq *cq = ibv_create_cq(ctx, 4, NULL, NULL, 0);
	MUST(pd && cq);
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq,
		.qp_type = IBV_QPT_RC, .cap = {.max_send_wr = 2, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}});
	MUST(mr && qp);

	struct end own = {.addr = (uintptr_t)buffer, .qpn = qp->qp_num, .rkey = mr->rkey};
	MUST(!ibv_query_gid(ctx, 1, GID_INDEX, &own.gid));
	int tcp = meet(writer ? argv[3] : NULL, atoi(argv[2]));
	struct end peer = own;
	exchange(tcp, &peer, sizeof peer);
	connect_qp(qp, peer.gid, peer.qpn, writer ? atoi(argv[4]) : 14, writer ? atoi(argv[5]) : 7, 1);
	wait_for_peer(tcp);

	if (writer) {
		char path[32];
		write_pair(qp, mr, &peer);
		snprintf(path, sizeof path, "/run/stream.%d", getpid());
		FILE *f = fopen(path, "w");
		MUST(f && fprintf(f, "%u\n", qp->qp_num) > 0 && !fclose(f));
		for (int pause_ms = atoi(argv[6]); pause_ms; usleep(pause_ms * 1000))
			write_pair(qp, mr, &peer);
	}
	pause();
}
