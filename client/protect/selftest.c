// Tries on each adapter what a recovery relies on and no standard promises: that a QP in
// ERR tells its live PSN, flushes what is posted to it, and works again after a reset.
#include "protect.h"

enum {
	TIMEOUT_MS = 2000,
	// A WRITE of SIZE bytes is PACKETS packets at the smallest MTU.
	SIZE = 600,
	PACKETS = 3,
};

struct trial {
	struct device *device;
	struct connection connection;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	char memory[2][SIZE];
};

static bool create(struct trial *t)
{
	struct ibv_context *context = t->device->context;
	t->pd = ibv_alloc_pd(context);
	t->cq = real.create_cq(context, 4, NULL, NULL, 0);
	if (!t->pd || !t->cq)
		return false;
	t->mr = (ibv_reg_mr)(t->pd, t->memory, sizeof(t->memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	t->qp = real.create_qp(t->pd, &(struct ibv_qp_init_attr){
		.send_cq = t->cq, .recv_cq = t->cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
	});
	return t->mr && t->qp;
}

static void destroy(struct trial *t)
{
	if (t->qp)
		real.destroy_qp(t->qp);
	if (t->mr)
		ibv_dereg_mr(t->mr);
	if (t->cq)
		real.destroy_cq(t->cq);
	if (t->pd)
		ibv_dealloc_pd(t->pd);
	free(t);
}

static bool aim_at_self(struct trial *t)
{
	struct ibv_qp_attr *attr = &t->connection.attr;
	struct ibv_port_attr port;
	if (ibv_query_port(t->device->context, attr->port_num, &port))
		return false;
	t->connection.has_ece = false;
	attr->ah_attr.dlid = port.lid;
	attr->ah_attr.grh.dgid = t->connection.gid.gid;
	attr->dest_qp_num = t->qp->qp_num;
	attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	attr->path_mtu = IBV_MTU_256;
	attr->timeout = 16;
	attr->retry_cnt = 6;
	attr->max_rd_atomic = 1;
	attr->max_dest_rd_atomic = 1;
	return true;
}

static bool move(struct trial *t, enum ibv_qp_state state)
{
	return !connection_move(&t->connection, t->qp, state);
}

static bool completes(struct trial *t, enum ibv_wc_status status)
{
	for (struct deadline d = deadline_in(TIMEOUT_MS); may_try(&d);) {
		struct ibv_wc wc;
		int polled = t->device->ops.poll_cq(t->cq, 1, &wc);
		if (polled)
			return polled > 0 && wc.status == status;
	}
	return false;
}

// Reports whether a QP that has only been in INIT flushes a receive, as wake.c needs.
static bool flushes_receive(struct trial *t)
{
	struct ibv_recv_wr *bad, wr = {0};
	return move(t, IBV_QPS_INIT) && !t->device->ops.post_recv(t->qp, &wr, &bad) && move(t, IBV_QPS_ERR) &&
	       completes(t, IBV_WC_WR_FLUSH_ERR);
}

static bool write_completes(struct trial *t, enum ibv_wc_status status)
{
	struct ibv_sge sge = {.addr = (uintptr_t)t->memory[0], .length = SIZE, .lkey = t->mr->lkey};
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1,
		.wr.rdma = {.remote_addr = (uintptr_t)t->memory[1], .rkey = t->mr->rkey},
	};
	return !t->device->ops.post_send(t->qp, &wr, &bad) && completes(t, status);
}

static bool carries_write(struct trial *t, uint32_t psn)
{
	t->connection.attr.rq_psn = psn;
	t->connection.attr.sq_psn = psn;
	return move(t, IBV_QPS_INIT) && move(t, IBV_QPS_RTR) && move(t, IBV_QPS_RTS) && write_completes(t, IBV_WC_SUCCESS);
}

static bool stops_at(struct trial *t, uint32_t psn)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	return move(t, IBV_QPS_ERR) && !real.query_qp(t->qp, &attr, IBV_QP_STATE | IBV_QP_RQ_PSN, &init) &&
	       attr.rq_psn == (psn & PSN_MASK);
}

static enum self_test run(struct trial *t)
{
	const uint32_t first = PSN_MASK - 1, second = 0x1234;
	if (!create(t) || !aim_at_self(t) || !carries_write(t, first))
		return NO_LOOPBACK;
	if (!stops_at(t, first + PACKETS))
		return NO_LIVE_PSN;
	bool flushes = write_completes(t, IBV_WC_WR_FLUSH_ERR) && move(t, IBV_QPS_RESET) && flushes_receive(t);
	if (!flushes || !move(t, IBV_QPS_RESET) || !carries_write(t, second))
		return NO_RESET;
	return stops_at(t, second + PACKETS) ? PASSED : NO_LIVE_PSN;
}

enum self_test self_test(struct device *device, const struct connection *c)
{
	struct trial *t = calloc(1, sizeof(*t));
	if (!t)
		return NO_LOOPBACK;
	t->device = device;
	t->connection = *c;
	enum self_test result = run(t);
	destroy(t);
	return result;
}
