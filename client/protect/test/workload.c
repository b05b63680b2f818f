#include "workload.h"

#include <fcntl.h>
#include <stddef.h>
#include <string.h>

enum { OPERATIONS = 12, MTU = 256, MAX_SIZE = 4 * MTU, MAX_INLINE = 300, MAX_SGES = 3 };

struct operation {
	enum ibv_wr_opcode opcode;
	unsigned flags;
	uint32_t size;
	int sges;
	// chained means that it is posted together with the next one.
	bool chained;
	// key seeds its data, and is its immediate data.
	uint32_t key;
	uint64_t wr_id;
};

// Even and odd rounds have slots of their own. An end begins a round only after the other has finished the
// one before the last.
struct memory {
	uint64_t counter;
	uint8_t local[OPERATIONS][MAX_SIZE];
	uint8_t remote[2][OPERATIONS][MAX_SIZE];
	uint8_t shared[SHARED_BUFFERS][MAX_SIZE];
};

struct end {
	struct workload public;
	uint64_t seed;
	unsigned style;
	int side, gid_index;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cqs[2];
	struct ibv_srq *srq;

	// Of this round's operations, so many are posted and completed, and so many of the peer's are wiped.
	int posted, completed, wiped;
	uint32_t wiped_bytes;
	// received counts the peer's operations, of all rounds, up to the latest that used a receive.
	unsigned received;
	uint64_t additions;
	struct memory memory;
};

static struct operation operation(const struct end *e, int side, unsigned round, int index)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	static const uint32_t sizes[] = {0, 1, MTU, MTU + 1, 2 * MTU, MAX_SIZE};
	uint64_t bits = mix(mix(e->seed) + (round * OPERATIONS + (unsigned)index) * 2 + (unsigned)side), more = mix(bits);
	struct operation o = {
		.opcode = opcodes[more % (e->style & ATOMICS ? 9 : 8)],
		.flags = (bits & 1 ? IBV_SEND_SIGNALED : 0) | ((e->style & FENCES) && !(bits & 14) ? IBV_SEND_FENCE : 0),
		.size = bits & 16 ? sizes[(more >> 8) % 6] : (more >> 8) % MAX_SIZE,
		.sges = 1 + (int)((more >> 32) % MAX_SGES),
		.chained = bits & 32,
		.key = (uint32_t)(bits >> 32),
		.wr_id = e->style & SAME_IDS ? (unsigned)index % 2 : (round * OPERATIONS + (unsigned)index) * 2 + (unsigned)side,
	};
	if (index == OPERATIONS - 1) {
		o.opcode = IBV_WR_SEND;
		o.flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
		o.chained = false;
	}
	if ((e->style & SHORT_SENDS) && (o.opcode == IBV_WR_SEND || o.opcode == IBV_WR_SEND_WITH_IMM))
		o.size %= MTU;
	if ((e->style & NEVER_EMPTY) && !o.size && o.opcode != IBV_WR_SEND && o.opcode != IBV_WR_SEND_WITH_IMM)
		o.size = 1;
	if (o.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		o.size = 8;
		o.sges = 1;
	}
	// Soft-RoCE's ibv_wr_set_sge_list takes all entries to be as long as the first.
	if (o.size < MAX_SGES || ((e->style & EXTENDED) && o.size % (uint32_t)o.sges))
		o.sges = o.size > 0;
	if (o.opcode < IBV_WR_RDMA_READ && o.size && o.size <= MAX_INLINE && (bits & 64))
		o.flags |= IBV_SEND_INLINE;
	return o;
}

// No byte of data is 0.
static uint8_t data_byte(const struct operation *o, uint32_t offset)
{
	return (uint8_t)(1 + (o->key % 65521 + offset * 7 + offset / MTU) % 255);
}

static void fill(uint8_t *data, const struct operation *o)
{
	for (uint32_t i = 0; i < o->size; i++)
		data[i] = data_byte(o, i);
}

static void check_and_wipe(uint8_t *data, const struct operation *o, uint32_t from, uint32_t to)
{
	for (uint32_t i = from; i < to; i++) {
		if (data[i] == data_byte(o, i))
			continue;
		fprintf(stderr, "request %llu (opcode %d, flags %#x, %u bytes in %d parts): byte %u is %u, not %u\n",
			(unsigned long long)o->wr_id, o->opcode, o->flags, o->size, o->sges, i, data[i], data_byte(o, i));
		abort();
	}
	memset(data + from, 0, to - from);
}

static bool is_write(const struct operation *o)
{
	return o->opcode == IBV_WR_RDMA_WRITE || o->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool takes_receive(const struct operation *o)
{
	return o->opcode != IBV_WR_RDMA_WRITE && o->opcode < IBV_WR_RDMA_READ;
}

// The wr_id of a shared receive is its buffer's address.
static void post_receive(struct end *e, uint64_t wr_id, uint8_t *buffer)
{
	struct ibv_sge sges[] = {
		{(uintptr_t)buffer, 100, e->mr->lkey},
		{(uintptr_t)buffer + 100, MAX_SIZE - 100, e->mr->lkey},
	};
	struct ibv_recv_wr *bad, wr = {.wr_id = wr_id, .sg_list = sges, .num_sge = 2};
	CHECK(!(e->srq ? ibv_post_srq_recv(e->srq, &wr, &bad) : ibv_post_recv(e->public.qp, &wr, &bad)));
}

static bool is_shared_buffer(const struct end *e, uint64_t wr_id)
{
	return wr_id - (uintptr_t)e->memory.shared < sizeof(e->memory.shared);
}

static void post_shared(struct end *e, uint8_t *buffer)
{
	memset(buffer, 0, MAX_SIZE);
	post_receive(e, (uintptr_t)buffer, buffer);
}

// Gets the slots and the receives ready for one of the peer's rounds.
static void prepare(struct end *e, unsigned round)
{
	static const uint8_t zeros[MAX_SIZE];
	for (int i = 0; i < OPERATIONS; i++) {
		struct operation o = operation(e, !e->side, round, i);
		uint8_t *slot = e->memory.remote[round % 2][i];
		CHECK(!memcmp(slot, zeros, MAX_SIZE));
		if (o.opcode == IBV_WR_RDMA_READ)
			fill(slot, &o);
		if (takes_receive(&o) && !e->srq) {
			post_receive(e, o.wr_id, slot);
			e->public.unanswered++;
		}
	}
}

static void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
		break;
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	default:
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add);
	}
	const struct ibv_sge *first = wr->sg_list;
	size_t size = 0;
	for (int i = 0; i < wr->num_sge; i++)
		size += first[i].length;
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(qp, (void *)(uintptr_t)first->addr, size);
	else if (wr->num_sge == 1)
		ibv_wr_set_sge(qp, first->lkey, first->addr, first->length);
	else
		ibv_wr_set_sge_list(qp, (size_t)wr->num_sge, first);
}

static struct ibv_send_wr make_request(struct end *e, int index, const struct operation *o, struct ibv_sge *sges)
{
	const struct workload_address *peer = &e->public.peer;
	uint8_t *data = e->memory.local[index];
	memset(data, 0, MAX_SIZE);
	if (o->opcode < IBV_WR_RDMA_READ)
		fill(data, o);
	for (uint32_t i = 0, n = (uint32_t)o->sges; i < n; i++) {
		uint32_t from = o->size * i / n, to = o->size * (i + 1) / n;
		sges[i] = (struct ibv_sge){(uintptr_t)data + from, to - from, e->mr->lkey};
	}
	size_t slot = offsetof(struct memory, remote) + (e->public.round % 2 * OPERATIONS + (size_t)index) * MAX_SIZE;
	struct ibv_send_wr wr = {
		.wr_id = o->wr_id, .opcode = o->opcode, .send_flags = o->flags, .sg_list = sges, .num_sge = o->sges,
		.imm_data = o->key, .wr.rdma = {.remote_addr = peer->memory + slot, .rkey = peer->rkey},
	};
	if (o->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = peer->memory;
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = peer->rkey;
	}
	return wr;
}

static void post_chain(struct end *e)
{
	struct ibv_send_wr *bad, wrs[OPERATIONS];
	struct ibv_sge sges[OPERATIONS][MAX_SGES];
	int first = e->posted;
	for (bool chained = true; chained; e->posted++) {
		int i = e->posted;
		struct operation o = operation(e, e->side, e->public.round, i);
		wrs[i] = make_request(e, i, &o, sges[i]);
		chained = o.chained;
		wrs[i].next = chained ? &wrs[i + 1] : NULL;
		e->public.unanswered += !!(o.flags & IBV_SEND_SIGNALED);
	}
	if (e->style & EXTENDED) {
		struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(e->public.qp);
		ibv_wr_start(qp);
		for (int i = first; i < e->posted; i++)
			build(qp, &wrs[i]);
		CHECK(!ibv_wr_complete(qp));
	} else {
		CHECK(!ibv_post_send(e->public.qp, &wrs[first], &bad));
	}
	for (int i = first; i < e->posted; i++)
		if (wrs[i].send_flags & IBV_SEND_INLINE)
			memset(e->memory.local[i], 0, MAX_SIZE);
}

static void take_send(struct end *e, const struct ibv_wc *wc)
{
	static const enum ibv_wc_opcode opcodes[] = {
		IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND, IBV_WC_SEND, IBV_WC_RDMA_READ, IBV_WC_COMP_SWAP,
		IBV_WC_FETCH_ADD,
	};
	struct operation o;
	do {
		CHECK(e->completed < e->posted);
		uint8_t *data = e->memory.local[e->completed];
		o = operation(e, e->side, e->public.round, e->completed++);
		if (o.opcode == IBV_WR_RDMA_READ)
			check_and_wipe(data, &o, 0, o.size);
		if (o.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
			CHECK(!memcmp(data, &e->additions, 8));
			e->additions++;
		}
	} while (!(o.flags & IBV_SEND_SIGNALED));
	CHECK(wc->wr_id == o.wr_id && wc->opcode == opcodes[o.opcode]);
	CHECK(o.opcode != IBV_WR_RDMA_READ || wc->byte_len == o.size);
	e->public.unanswered--;
}

static void take_receive(struct end *e, const struct ibv_wc *wc)
{
	struct operation o;
	unsigned round, index;
	do {
		round = e->received / OPERATIONS;
		index = e->received++ % OPERATIONS;
		o = operation(e, !e->side, round, (int)index);
	} while (!takes_receive(&o));
	if (round > e->public.round + 1 || wc->byte_len != o.size) {
		fprintf(stderr, "round %u, style %#x: a receive (opcode %d) of %u bytes stands for request %llu (opcode %d, flags %#x, %u bytes)\n",
			e->public.round, e->style, wc->opcode, wc->byte_len, (unsigned long long)o.wr_id, o.opcode, o.flags, o.size);
		abort();
	}
	CHECK(e->srq ? is_shared_buffer(e, wc->wr_id) : wc->wr_id == o.wr_id);
	CHECK(wc->opcode == (is_write(&o) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
	CHECK(o.opcode == IBV_WR_SEND ? !(wc->wc_flags & IBV_WC_WITH_IMM) : wc->imm_data == o.key);
	uint8_t *buffer = e->srq ? (uint8_t *)(uintptr_t)wc->wr_id : e->memory.remote[round % 2][index];
	if (!is_write(&o))
		check_and_wipe(buffer, &o, 0, o.size);
	if (e->srq)
		post_shared(e, buffer);
	else
		e->public.unanswered--;
}

static void take(struct end *e, const struct ibv_wc *wc)
{
	struct workload *w = &e->public;
	CHECK(wc->qp_num == w->qp->qp_num);
	if (wc->status == IBV_WC_SUCCESS) {
		(wc->opcode & IBV_WC_RECV ? take_receive : take_send)(e, wc);
		return;
	}
	w->error = w->error ? w->error : wc->status;
	w->retry_errors += wc->status == IBV_WC_RETRY_EXC_ERR;
	if (is_shared_buffer(e, wc->wr_id))
		post_shared(e, (uint8_t *)(uintptr_t)wc->wr_id);
	else
		w->unanswered -= w->unanswered > 0;
}

static int poll_extended(struct end *e, struct ibv_cq_ex *cq)
{
	int count = 0;
	if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}))
		return 0;
	do {
		take(e, &(struct ibv_wc){
			.wr_id = cq->wr_id, .status = cq->status, .opcode = ibv_wc_read_opcode(cq),
			.byte_len = ibv_wc_read_byte_len(cq), .imm_data = ibv_wc_read_imm_data(cq),
			.qp_num = ibv_wc_read_qp_num(cq), .wc_flags = ibv_wc_read_wc_flags(cq),
		});
		count++;
	} while (!ibv_next_poll(cq));
	ibv_end_poll(cq);
	return count;
}

static int poll_all(struct end *e, struct ibv_cq *cq)
{
	enum { BATCH = 3 };
	struct ibv_wc wc[BATCH];
	int count = 0;
	if (e->style & EXTENDED)
		return poll_extended(e, (struct ibv_cq_ex *)cq);
	for (int polled = BATCH; polled == BATCH; count += polled) {
		polled = ibv_poll_cq(cq, BATCH, wc);
		CHECK(polled >= 0);
		for (int i = 0; i < polled; i++)
			take(e, &wc[i]);
	}
	return count;
}

static int poll_cqs(struct end *e)
{
	struct ibv_cq *cq;
	void *context;
	if (!e->channel)
		return poll_all(e, e->cqs[0]) + (e->style & TWO_CQS ? poll_all(e, e->cqs[1]) : 0);
	if (ibv_get_cq_event(e->channel, &cq, &context))
		return 0;
	ibv_ack_cq_events(cq, 1);
	CHECK(!ibv_req_notify_cq(cq, 0));
	return 1 + poll_all(e, cq);
}

// Reports whether a packet has begun to arrive after the one at e->wiped_bytes. That one is then at rest.
static bool later_packet_arrived(struct end *e)
{
	uint32_t offset = e->wiped_bytes + MTU;
	for (int i = e->wiped; i < OPERATIONS; i++, offset = 0) {
		struct operation o = operation(e, !e->side, e->public.round, i);
		if (is_write(&o) && offset < o.size)
			return *(volatile uint8_t *)&e->memory.remote[e->public.round % 2][i][offset];
	}
	return false;
}

static void wipe_writes(struct end *e)
{
	unsigned round = e->public.round;
	for (; e->wiped < OPERATIONS; e->wiped++, e->wiped_bytes = 0) {
		struct operation o = operation(e, !e->side, round, e->wiped);
		while (is_write(&o) && e->wiped_bytes < o.size) {
			if (e->received <= round * OPERATIONS + (unsigned)e->wiped && !later_packet_arrived(e))
				return;
			uint32_t end = e->wiped_bytes + MTU < o.size ? e->wiped_bytes + MTU : o.size;
			check_and_wipe(e->memory.remote[round % 2][e->wiped], &o, e->wiped_bytes, end);
			e->wiped_bytes = end;
		}
	}
}

// The peer's fenced SEND says that its READs are over, so their slots are wiped at once.
static void wipe_reads(struct end *e)
{
	for (int i = 0; i < OPERATIONS; i++)
		if (operation(e, !e->side, e->public.round, i).opcode == IBV_WR_RDMA_READ)
			memset(e->memory.remote[e->public.round % 2][i], 0, MAX_SIZE);
}

bool workload_step(struct workload *w, unsigned last_round)
{
	struct end *e = (struct end *)w;
	bool busy = poll_cqs(e);
	wipe_writes(e);
	if (w->error || w->round >= last_round)
		return busy;
	if (e->posted < OPERATIONS) {
		post_chain(e);
		return true;
	}
	if (e->received < (w->round + 1) * OPERATIONS)
		return busy;
	wipe_reads(e);
	if (e->completed < OPERATIONS)
		return busy;
	prepare(e, w->round++ + 2);
	e->posted = 0;
	e->completed = 0;
	e->wiped = 0;
	return true;
}

static struct ibv_cq *create_cq(struct end *e, struct ibv_context *context)
{
	enum { DEPTH = 8 * OPERATIONS };
	struct ibv_cq_init_attr_ex attr = {
		.cqe = DEPTH, .channel = e->channel,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM,
	};
	struct ibv_cq *cq = e->style & EXTENDED ? ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attr)) :
						  ibv_create_cq(context, DEPTH, NULL, e->channel, 0);
	CHECK(cq && (!e->channel || !ibv_req_notify_cq(cq, 0)));
	return cq;
}

struct workload *workload_create(struct ibv_context *context, int gid_index, uint64_t seed, unsigned style, int side)
{
	const int access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	struct end *e = calloc(1, sizeof(*e));
	CHECK(e);
	struct workload *w = &e->public;
	e->seed = seed;
	e->style = style;
	e->side = side;
	e->gid_index = gid_index;
	CHECK((e->pd = ibv_alloc_pd(context)));
	CHECK((e->mr = (ibv_reg_mr)(e->pd, &e->memory, sizeof(e->memory), IBV_ACCESS_LOCAL_WRITE | access)));
	if (style & CHANNEL) {
		CHECK((e->channel = ibv_create_comp_channel(context)));
		fcntl(e->channel->fd, F_SETFL, O_NONBLOCK);
	}
	e->cqs[0] = create_cq(e, context);
	e->cqs[1] = style & TWO_CQS ? create_cq(e, context) : e->cqs[0];
	if (style & SHARED_RQ)
		CHECK((e->srq = ibv_create_srq(e->pd, &(struct ibv_srq_init_attr){.attr = {SHARED_BUFFERS, 2, 0}})));
	for (int i = 0; e->srq && i < SHARED_BUFFERS; i++)
		post_shared(e, e->memory.shared[i]);
	CHECK((w->qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RC, .pd = e->pd, .send_cq = e->cqs[0], .recv_cq = e->cqs[1], .srq = e->srq,
		.cap = {OPERATIONS, e->srq ? 0 : 2 * OPERATIONS, MAX_SGES, e->srq ? 0 : 2, MAX_INLINE},
		.comp_mask = IBV_QP_INIT_ATTR_PD | (style & EXTENDED ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = 2 * IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD - 1,
	})));
	CHECK(!ibv_modify_qp(w->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = access},
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	prepare(e, 0);
	prepare(e, 1);

	// The PSNs wrap in the first round.
	w->own = (struct workload_address){
		.memory = (uintptr_t)&e->memory, .qpn = w->qp->qp_num, .rkey = e->mr->rkey, .psn = 0xffffff - seed % 16,
	};
	CHECK(!ibv_query_gid(context, 1, gid_index, &w->own.gid));
	return w;
}

void workload_connect(struct workload *w, int timeout, int retries)
{
	struct end *e = (struct end *)w;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_256, .dest_qp_num = w->peer.qpn,
		.rq_psn = w->peer.psn, .sq_psn = w->own.psn, .max_dest_rd_atomic = 16, .max_rd_atomic = 16,
		.min_rnr_timer = 12, .timeout = (uint8_t)timeout, .retry_cnt = (uint8_t)retries, .rnr_retry = 7,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = w->peer.gid, .hop_limit = 1}},
	};
	attr.ah_attr.grh.sgid_index = (uint8_t)e->gid_index;
	CHECK(!ibv_modify_qp(w->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
						   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(w->qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						   IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

void workload_destroy(struct workload *w)
{
	struct end *e = (struct end *)w;
	CHECK(!ibv_destroy_qp(w->qp) && (!e->srq || !ibv_destroy_srq(e->srq)));
	CHECK(!ibv_destroy_cq(e->cqs[0]) && (!(e->style & TWO_CQS) || !ibv_destroy_cq(e->cqs[1])));
	CHECK(!e->channel || !ibv_destroy_comp_channel(e->channel));
	CHECK(!ibv_dereg_mr(e->mr) && !ibv_dealloc_pd(e->pd));
	free(e);
}
