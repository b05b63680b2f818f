#include "adapter.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

enum { MAX_SGES = 4, MAX_INLINE = 512, GIDS = 4, RETRY_STEPS = 4 };

struct wqe {
	struct ibv_send_wr wr;
	struct ibv_sge sges[MAX_SGES];
	uint8_t data[MAX_INLINE];
	uint32_t length, psn, packets;
	// answered counts the packets of a READ's or an atomic's answer that have arrived.
	uint32_t answered;
	bool executed;
	uint64_t result;
};

struct ring {
	struct wqe *items;
	unsigned head, tail, size;
};

struct model_cq {
	struct ibv_cq_ex ex;
	struct ibv_wc *items;
	int count;
	bool armed;
	unsigned events;
	LIST_ENTRY(model_cq) link;
};

struct model_srq {
	struct ibv_srq srq;
	struct ring ring;
};

struct model_qp {
	struct ibv_qp_ex ex;
	struct ibv_qp_attr attr;
	enum ibv_qp_state state;
	bool all_signalled, has_ece, has_failed, flushes_receives, owes_last_wqe_event;
	struct ring sends, receives;
	// As on mlx5, sends are refused from a reset until the move to RTS, even in ERR.
	bool takes_sends;
	// The requester has sent up to send_psn, has been acknowledged up to acked_psn, and posts at post_psn.
	uint32_t acked_psn, send_psn, post_psn;
	unsigned idle_steps, retries;
	// expects_old_answer is the state of STAYS_AMID_ANSWER.
	bool amid_answer, expects_old_answer;
	// The responder is amid a message if in_message is set.
	uint32_t expected_psn;
	bool in_message, holds_shared_receive;
	struct wqe receive;
	// A provider's send queue is locked while building. built counts the requests since ibv_wr_start.
	bool building;
	unsigned built;
	TAILQ_ENTRY(model_qp) link;
};

struct adapter adapters[2];
void (*on_packet)(void);
unsigned lost_atomics, ece_moves;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, model_qp) qps = TAILQ_HEAD_INITIALIZER(qps);
static LIST_HEAD(, model_cq) cqs;
static struct model_qp *by_number[1 << 16];

static void unlock_model(int *unused)
{
	(void)unused;
	pthread_mutex_unlock(&mutex);
}

#define LOCKED __attribute__((cleanup(unlock_model))) int locked = pthread_mutex_lock(&mutex)
#define BASE(q) (&(q)->ex.qp_base)

static struct adapter *adapter_of(struct ibv_context *context)
{
	return (struct adapter *)context->device;
}

static int32_t psn_distance(uint32_t from, uint32_t to)
{
	return (int32_t)((to - from) << 8) / 256;
}

static struct wqe *wqe_at(const struct ring *ring, unsigned index)
{
	return &ring->items[index % ring->size];
}

// Completions

static void complete(struct ibv_cq *ibv, struct ibv_wc wc)
{
	struct model_cq *cq = (struct model_cq *)ibv;
	CHECK(cq->count < ibv->cqe);
	cq->items[cq->count++] = wc;
	cq->events += cq->armed;
	cq->armed = false;
}

static void complete_send(struct model_qp *q, enum ibv_wc_status status)
{
	static const enum ibv_wc_opcode opcodes[] = {
		IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND, IBV_WC_SEND, IBV_WC_RDMA_READ, IBV_WC_COMP_SWAP,
		IBV_WC_FETCH_ADD, IBV_WC_LOCAL_INV,
	};
	const struct wqe *w = wqe_at(&q->sends, q->sends.head++);
	struct ibv_wc wc = {.wr_id = w->wr.wr_id, .status = status, .qp_num = BASE(q)->qp_num, .opcode = IBV_WC_RECV};
	if (!status) {
		wc.opcode = opcodes[w->wr.opcode];
		wc.byte_len = w->length;
	}
	lost_atomics += status && w->executed && is_atomic(w->wr.opcode);
	if (status || q->all_signalled || (w->wr.send_flags & IBV_SEND_SIGNALED))
		complete(BASE(q)->send_cq, wc);
}

static void flush(struct model_qp *q)
{
	struct ibv_wc wc = {.status = IBV_WC_WR_FLUSH_ERR, .qp_num = BASE(q)->qp_num};
	while (q->sends.head != q->sends.tail)
		complete_send(q, IBV_WC_WR_FLUSH_ERR);
	while (q->flushes_receives && q->receives.head != q->receives.tail) {
		wc.wr_id = wqe_at(&q->receives, q->receives.head++)->wr.wr_id;
		complete(BASE(q)->recv_cq, wc);
	}
	if (q->holds_shared_receive && !(adapter_of(BASE(q)->context)->quirks & LOSES_SHARED_RECEIVE)) {
		wc.wr_id = q->receive.wr.wr_id;
		complete(BASE(q)->recv_cq, wc);
	}
	q->holds_shared_receive = false;
	q->flushes_receives = !(adapter_of(BASE(q)->context)->quirks & FLUSHES_LATE);
}

static void flush_if_prompt(struct model_qp *q)
{
	if (q->state == IBV_QPS_ERR && !(adapter_of(BASE(q)->context)->quirks & FLUSHES_LATE))
		flush(q);
}

static void enter_error(struct model_qp *q)
{
	q->owes_last_wqe_event |= BASE(q)->srq && q->state != IBV_QPS_ERR;
	q->state = IBV_QPS_ERR;
	q->has_failed = true;
	q->flushes_receives = true;
	flush_if_prompt(q);
}

static void fail_send(struct model_qp *q, enum ibv_wc_status status)
{
	complete_send(q, status);
	enter_error(q);
}

// The wire

static uint8_t *byte_at(struct wqe *w, uint32_t offset)
{
	if (w->wr.send_flags & IBV_SEND_INLINE)
		return &w->data[offset];
	const struct ibv_sge *sge = w->sges;
	for (; offset >= sge->length; sge++)
		offset -= sge->length;
	CHECK(sge < w->sges + w->wr.num_sge);
	return (uint8_t *)(uintptr_t)sge->addr + offset;
}

static bool has_address(struct model_qp *q)
{
	struct adapter *a = adapter_of(BASE(q)->context);
	return !a->down && q->attr.ah_attr.grh.sgid_index == a->gid_index;
}

static bool passes(struct model_qp *from, struct model_qp *to, uint32_t payload)
{
	if (!to || to->state < IBV_QPS_RTR || to->state == IBV_QPS_ERR)
		return false;
	struct adapter *a = adapter_of(BASE(to)->context);
	if (a == adapter_of(BASE(from)->context))
		return true;
	if (on_packet)
		on_packet();
	if (a->losses) {
		a->losses--;
		return false;
	}
	return has_address(from) && has_address(to) && !a->deaf && (!a->max_payload || payload <= a->max_payload);
}

static uint32_t mtu_of(const struct model_qp *q)
{
	return 128u << q->attr.path_mtu;
}

static uint32_t payload_of(const struct model_qp *q, const struct wqe *w, uint32_t packet)
{
	uint32_t rest = w->length - packet * mtu_of(q);
	return rest < mtu_of(q) ? rest : mtu_of(q);
}

static bool wants_answer(const struct wqe *w)
{
	return w->wr.opcode >= IBV_WR_RDMA_READ && w->wr.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
}

// Takes an acknowledgement of all before psn. It does not pass a request that lacks its answer.
static void acknowledge(struct model_qp *q, uint32_t psn)
{
	while (q->sends.head != q->sends.tail) {
		struct wqe *w = wqe_at(&q->sends, q->sends.head);
		uint32_t reached = wants_answer(w) ? w->psn + w->answered : psn;
		if (psn_distance(w->psn + w->packets, reached) > 0)
			reached = w->psn + w->packets;
		if (psn_distance(q->acked_psn, reached) > 0) {
			q->acked_psn = reached;
			q->idle_steps = 0;
			q->retries = 0;
		}
		if (psn_distance(q->acked_psn, w->psn + w->packets) > 0)
			break;
		complete_send(q, IBV_WC_SUCCESS);
	}
	if (psn_distance(q->send_psn, q->acked_psn) > 0)
		q->send_psn = q->acked_psn;
}

static void answer(struct model_qp *q, struct model_qp *peer, struct wqe *w, uint32_t packet)
{
	uint8_t *source = (uint8_t *)(uintptr_t)w->wr.wr.rdma.remote_addr;
	if (!w->executed && is_atomic(w->wr.opcode)) {
		uint64_t *target = (uint64_t *)source;
		w->result = *target;
		if (w->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			*target += w->wr.wr.atomic.compare_add;
		else if (*target == w->wr.wr.atomic.compare_add)
			*target = w->wr.wr.atomic.swap;
	}
	if (!w->executed)
		peer->expected_psn += w->packets;
	w->executed = true;
	source = is_atomic(w->wr.opcode) ? (uint8_t *)&w->result : source;
	for (; packet < w->packets; packet++) {
		if (!passes(peer, q, payload_of(q, w, packet)) || packet != w->answered)
			continue;
		acknowledge(q, w->psn);
		if (w != wqe_at(&q->sends, q->sends.head))
			continue;
		for (uint32_t i = packet * mtu_of(q), end = i + payload_of(q, w, packet); i < end; i++)
			*byte_at(w, i) = source[i];
		w->answered++;
		q->amid_answer = w->answered < w->packets;
		q->expects_old_answer = false;
		acknowledge(q, w->psn);
	}
}

// Places one packet of a SEND or a WRITE, and returns false if there is no receive for it.
static bool place(struct model_qp *peer, struct wqe *w, uint32_t packet)
{
	enum ibv_wr_opcode opcode = w->wr.opcode;
	bool sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM, last = packet == w->packets - 1;
	struct ring *ring = BASE(peer)->srq ? &((struct model_srq *)BASE(peer)->srq)->ring : &peer->receives;
	CHECK(peer->in_message == (packet > 0));
	if (sends ? packet == 0 : last && opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		if (ring->head == ring->tail)
			return false;
		peer->receive = *wqe_at(ring, ring->head);
		ring->head += ring != &peer->receives;
	}
	for (uint32_t i = packet * mtu_of(peer), end = i + payload_of(peer, w, packet); i < end; i++)
		*(sends ? byte_at(&peer->receive, i) : (uint8_t *)(uintptr_t)w->wr.wr.rdma.remote_addr + i) = *byte_at(w, i);
	peer->in_message = !last;
	peer->holds_shared_receive = sends && !last && BASE(peer)->srq;
	peer->expected_psn++;
	if (last && (sends || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)) {
		ring->head += ring == &peer->receives;
		complete(BASE(peer)->recv_cq, (struct ibv_wc){
			.wr_id = peer->receive.wr.wr_id, .qp_num = BASE(peer)->qp_num, .byte_len = w->length,
			.opcode = sends ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM, .imm_data = w->wr.imm_data,
			.wc_flags = opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM,
		});
	}
	return true;
}

static void transmit(struct model_qp *q, struct wqe *w)
{
	struct model_qp *peer = by_number[q->attr.dest_qp_num];
	uint32_t psn = q->send_psn, packet = (uint32_t)psn_distance(w->psn, psn);
	q->send_psn = wants_answer(w) ? w->psn + w->packets : psn + 1;
	if (!passes(q, peer, wants_answer(w) ? 0 : payload_of(q, w, packet)))
		return;
	if (psn_distance(peer->expected_psn, psn) > 0) {
		if (q->expects_old_answer && passes(peer, q, 0))
			fail_send(q, IBV_WC_SUCCESS);
	} else if (w->wr.opcode == IBV_WR_RDMA_WRITE && w->wr.wr.rdma.rkey == BAD_KEY) {
		enter_error(peer);
		fail_send(q, IBV_WC_REM_ACCESS_ERR);
	} else if (wants_answer(w)) {
		answer(q, peer, w, packet);
	} else {
		bool refused = psn_distance(peer->expected_psn, psn) == 0 && !place(peer, w, packet);
		// Not every packet is acknowledged, so that requests complete late.
		if ((!refused && psn % 3 && q->send_psn != q->post_psn) || !passes(peer, q, 0))
			return;
		q->retries = refused ? 0 : q->retries;
		acknowledge(q, peer->expected_psn);
	}
}

// Returns the request that is next to send, unless a fence holds it back.
static struct wqe *next_to_send(struct model_qp *q)
{
	bool awaits_answer = false;
	for (unsigned i = q->sends.head; i != q->sends.tail; i++) {
		struct wqe *w = wqe_at(&q->sends, i);
		if (psn_distance(q->send_psn, w->psn + w->packets) > 0)
			return awaits_answer && (w->wr.send_flags & IBV_SEND_FENCE) ? NULL : w;
		awaits_answer |= wants_answer(w);
	}
	return NULL;
}

static void step(struct model_qp *q)
{
	if (q->state == IBV_QPS_ERR)
		flush(q);
	if (q->state != IBV_QPS_RTS || q->sends.head == q->sends.tail)
		return;
	struct wqe *w = next_to_send(q);
	bool bad_key = w && w == wqe_at(&q->sends, q->sends.head) && w->wr.num_sge && w->sges[0].lkey == BAD_KEY;
	const struct adapter *a = adapter_of(BASE(q)->context);
	if (a->down && (a->quirks & NAMES_LINK_FAULT)) {
		fail_send(q, IBV_WC_LOC_QP_OP_ERR);
	} else if (a->down || bad_key) {
		enter_error(q);
	} else if (w) {
		transmit(q, w);
	} else if (++q->idle_steps >= RETRY_STEPS) {
		q->idle_steps = 0;
		q->send_psn = q->acked_psn;
		if (q->retries++ >= q->attr.retry_cnt)
			fail_send(q, IBV_WC_RETRY_EXC_ERR);
	}
}

void model_step(void)
{
	LOCKED;
	struct model_qp *q;
	TAILQ_FOREACH(q, &qps, link)
		step(q);
}

void model_reset(unsigned quirks)
{
	for (int i = 0; i < 2; i++) {
		adapters[i] = (struct adapter){.quirks = quirks, .gid_index = 1, .device.transport_type = IBV_TRANSPORT_IB};
		snprintf(adapters[i].device.name, sizeof(adapters[i].device.name), "model%d", i);
	}
	on_packet = NULL;
	lost_atomics = 0;
	ece_moves = 0;
}

// Posting and polling

static void set_sges(struct wqe *w, const struct ibv_sge *sges, size_t count)
{
	CHECK(count <= MAX_SGES);
	w->wr.num_sge = (int)count;
	w->length = 0;
	for (size_t i = 0; i < count; w->length += sges[i++].length) {
		w->sges[i] = sges[i];
		if (w->wr.send_flags & IBV_SEND_INLINE)
			memcpy(w->data + w->length, (void *)(uintptr_t)sges[i].addr, sges[i].length);
	}
}

static struct wqe *stage(struct ring *ring, unsigned ahead, struct ibv_send_wr wr)
{
	if (ring->tail + ahead - ring->head >= ring->size)
		return NULL;
	struct wqe *w = wqe_at(ring, ring->tail + ahead);
	*w = (struct wqe){.wr = wr};
	set_sges(w, wr.sg_list, (size_t)wr.num_sge);
	return w;
}

static void commit_send(struct model_qp *q)
{
	struct wqe *w = wqe_at(&q->sends, q->sends.tail++);
	w->packets = w->length ? (w->length - 1) / mtu_of(q) + 1 : 1;
	w->psn = q->post_psn;
	q->post_psn += w->packets;
	flush_if_prompt(q);
}

static int model_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)qp;
	CHECK(!q->building);
	for (*bad = wr; *bad; *bad = (*bad)->next) {
		if (!q->takes_sends || !stage(&q->sends, 0, **bad))
			return ENOMEM;
		commit_send(q);
	}
	return 0;
}

void model_lose_sequence(struct ibv_qp *qp)
{
	LOCKED;
	fail_send((struct model_qp *)qp, IBV_WC_SUCCESS);
}

int model_post_directly(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	return model_post_send(qp, wr, &wr);
}

static int post_receives(struct ring *ring, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (*bad = wr; (wr = *bad); *bad = wr->next, ring->tail++)
		if (!stage(ring, 0, (struct ibv_send_wr){.wr_id = wr->wr_id, .sg_list = wr->sg_list, .num_sge = wr->num_sge}))
			return ENOMEM;
	return 0;
}

static int model_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)qp;
	CHECK(q->state != IBV_QPS_RESET);
	int error = post_receives(&q->receives, wr, bad);
	flush_if_prompt(q);
	return error;
}

static int model_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	LOCKED;
	return post_receives(&((struct model_srq *)srq)->ring, wr, bad);
}

unsigned model_shared_receives(struct ibv_srq *srq)
{
	LOCKED;
	const struct ring *ring = &((struct model_srq *)srq)->ring;
	return ring->tail - ring->head;
}

static int model_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	LOCKED;
	struct model_cq *cq = (struct model_cq *)ibv;
	count = count < cq->count ? count : cq->count;
	cq->count -= count;
	memcpy(wc, cq->items, (size_t)count * sizeof(*wc));
	memmove(cq->items, cq->items + count, (size_t)cq->count * sizeof(*wc));
	return count;
}

int model_poll_directly(struct ibv_cq *cq, struct ibv_wc *wc)
{
	return model_poll_cq(cq, 1, wc);
}

static int model_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	LOCKED;
	((struct model_cq *)cq)->armed = true;
	return solicited_only;
}

// ibv_wr_*

static struct wqe *build(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey, uint64_t addr, __be32 imm)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)ex;
	CHECK(q->building);
	struct wqe *w = stage(&q->sends, q->built++, (struct ibv_send_wr){
		.wr_id = ex->wr_id, .opcode = opcode, .send_flags = ex->wr_flags, .imm_data = imm, .wr.rdma = {addr, rkey}});
	CHECK(w);
	return w;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	build(ex, IBV_WR_SEND, 0, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm)
{
	build(ex, IBV_WR_SEND_WITH_IMM, 0, 0, imm);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	build(ex, IBV_WR_RDMA_READ, rkey, addr, 0);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	build(ex, IBV_WR_RDMA_WRITE, rkey, addr, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, __be32 imm)
{
	build(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, addr, imm);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t add)
{
	build(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, addr, 0)->wr.wr.atomic.compare_add = add;
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap)
{
	struct wqe *w = build(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, addr, 0);
	w->wr.wr.atomic.compare_add = compare;
	w->wr.wr.atomic.swap = swap;
}

static struct wqe *last_built(struct ibv_qp_ex *ex)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)ex;
	CHECK(q->building);
	return wqe_at(&q->sends, q->sends.tail + q->built - 1);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	set_sges(last_built(ex), sges, count);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	wr_set_sge_list(ex, 1, &(struct ibv_sge){addr, length, lkey});
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *data, size_t length)
{
	last_built(ex)->wr.send_flags |= IBV_SEND_INLINE;
	wr_set_sge(ex, 0, (uintptr_t)data, (uint32_t)length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
	struct ibv_sge sges[MAX_SGES];
	for (size_t i = 0; i < count; i++)
		sges[i] = (struct ibv_sge){.addr = (uintptr_t)buffers[i].addr, .length = (uint32_t)buffers[i].length};
	last_built(ex)->wr.send_flags |= IBV_SEND_INLINE;
	wr_set_sge_list(ex, count, sges);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)ex;
	CHECK(!q->building);
	q->building = true;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)ex;
	CHECK(q->building);
	for (; q->built; q->built--)
		commit_send(q);
	q->building = false;
	return 0;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)ex;
	CHECK(q->building);
	q->built = 0;
	q->building = false;
}

static int wr_refuse(struct ibv_qp_ex *ex)
{
	wr_abort(ex);
	return EINVAL;
}

// mlx5 does so by writing over wr_complete.
static void allow_sends(struct model_qp *q, bool allowed)
{
	CHECK(!q->building);
	q->takes_sends = allowed;
	q->ex.wr_complete = allowed ? wr_complete : wr_refuse;
}

// Objects

static void *allocate(size_t size)
{
	void *memory = calloc(1, size + 1);
	CHECK(memory);
	return memory;
}

static struct ring make_ring(unsigned size)
{
	return (struct ring){.items = malloc(size * sizeof(struct wqe) + 1), .size = size};
}

static struct ibv_cq *create_cq(struct ibv_context *context, int cqe, void *arg, struct ibv_comp_channel *channel, int vector)
{
	LOCKED;
	struct model_cq *cq = allocate(sizeof(*cq));
	cq->ex = (struct ibv_cq_ex){.context = context, .cqe = cqe + vector, .cq_context = arg, .channel = channel};
	cq->items = allocate((size_t)cqe * sizeof(*cq->items));
	LIST_INSERT_HEAD(&cqs, cq, link);
	return ibv_cq_ex_to_cq(&cq->ex);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	return (struct ibv_cq_ex *)create_cq(context, (int)attr->cqe, NULL, attr->channel, 0);
}

static int destroy_cq(struct ibv_cq *ibv)
{
	LOCKED;
	struct model_cq *cq = (struct model_cq *)ibv;
	LIST_REMOVE(cq, link);
	free(cq->items);
	free(cq);
	return 0;
}

static struct ibv_srq *create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct model_srq *srq = allocate(sizeof(*srq));
	srq->srq.context = pd->context;
	srq->ring = make_ring(attr->attr.max_wr);
	return &srq->srq;
}

static int destroy_srq(struct ibv_srq *srq)
{
	free(((struct model_srq *)srq)->ring.items);
	free(srq);
	return 0;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	static uint16_t number;
	LOCKED;
	struct model_qp *q = allocate(sizeof(*q));
	while (!++number || by_number[number])
		continue;
	q->ex = (struct ibv_qp_ex){
		.qp_base = {
			.context = pd->context, .pd = pd, .send_cq = attr->send_cq, .recv_cq = attr->recv_cq, .srq = attr->srq,
			.qp_num = number, .qp_type = attr->qp_type,
		},
		.wr_send = wr_send, .wr_send_imm = wr_send_imm, .wr_rdma_read = wr_rdma_read, .wr_rdma_write = wr_rdma_write,
		.wr_rdma_write_imm = wr_rdma_write_imm, .wr_atomic_fetch_add = wr_atomic_fetch_add,
		.wr_set_sge = wr_set_sge, .wr_set_sge_list = wr_set_sge_list, .wr_set_inline_data = wr_set_inline_data,
		.wr_atomic_cmp_swp = wr_atomic_cmp_swp, .wr_set_inline_data_list = wr_set_inline_data_list,
		.wr_start = wr_start, .wr_complete = wr_refuse, .wr_abort = wr_abort,
	};
	q->all_signalled = attr->sq_sig_all;
	q->sends = make_ring(attr->cap.max_send_wr);
	q->receives = make_ring(attr->cap.max_recv_wr);
	by_number[number] = q;
	TAILQ_INSERT_TAIL(&qps, q, link);
	return BASE(q);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	CHECK(context == attr->pd->context);
	return create_qp(attr->pd, (struct ibv_qp_init_attr *)attr);
}

static int destroy_qp(struct ibv_qp *qp)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)qp;
	by_number[qp->qp_num] = NULL;
	TAILQ_REMOVE(&qps, q, link);
	free(q->sends.items);
	free(q->receives.items);
	free(q);
	return 0;
}

static void delete_completions(struct ibv_cq *ibv, uint32_t qpn)
{
	struct model_cq *cq = (struct model_cq *)ibv;
	int kept = 0;
	for (int i = 0; i < cq->count; i++)
		if (cq->items[i].qp_num != qpn)
			cq->items[kept++] = cq->items[i];
	cq->count = kept;
}

static void reset(struct model_qp *q)
{
	q->sends.head = q->sends.tail;
	q->receives.head = q->receives.tail;
	q->in_message = false;
	q->holds_shared_receive = false;
	q->expects_old_answer = q->amid_answer && (adapter_of(BASE(q)->context)->quirks & STAYS_AMID_ANSWER);
	q->retries = 0;
	q->idle_steps = 0;
	if (adapter_of(BASE(q)->context)->quirks & DELETES_ON_RESET) {
		delete_completions(BASE(q)->send_cq, BASE(q)->qp_num);
		delete_completions(BASE(q)->recv_cq, BASE(q)->qp_num);
	}
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)qp;
	struct adapter *a = adapter_of(qp->context);
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : q->state;
	if (state == IBV_QPS_ERR && (mask & ~IBV_QP_STATE))
		return EINVAL;
	if (state == IBV_QPS_RESET) {
		reset(q);
	} else if (state == IBV_QPS_ERR && q->state != IBV_QPS_RESET) {
		enter_error(q);
	} else if (state == IBV_QPS_RTS && q->state == IBV_QPS_SQD) {
		// It goes on where it paused.
	} else if (state != q->state + 1 && state != q->state) {
		return EINVAL;
	} else if (state == q->state) {
		// Only the attributes change.
	} else if (state == IBV_QPS_RTR) {
		if (a->down || attr->ah_attr.grh.sgid_index != a->gid_index || (q->has_failed && (a->quirks & STAYS_IN_ERROR)))
			return ETIMEDOUT;
		q->attr = *attr;
		q->expected_psn = attr->rq_psn;
		ece_moves += q->has_ece;
	} else if (state == IBV_QPS_RTS) {
		q->attr.retry_cnt = attr->retry_cnt;
		q->acked_psn = attr->sq_psn;
		q->send_psn = attr->sq_psn;
		q->post_psn = attr->sq_psn;
	}
	if (mask & IBV_QP_MIN_RNR_TIMER)
		q->attr.min_rnr_timer = attr->min_rnr_timer;
	if ((mask & IBV_QP_STATE) && (state == IBV_QPS_RESET || state == IBV_QPS_RTS))
		allow_sends(q, state == IBV_QPS_RTS);
	q->has_ece = false;
	q->state = state;
	qp->state = state;
	return 0;
}

static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	LOCKED;
	struct model_qp *q = (struct model_qp *)qp;
	struct adapter *a = adapter_of(qp->context);
	*init = (struct ibv_qp_init_attr){0};
	*attr = q->attr;
	attr->qp_state = q->state;
	attr->sq_psn = q->send_psn & PSN_MASK;
	if (!(a->quirks & STALE_PSN))
		attr->rq_psn = (q->expected_psn + a->psn_error) & PSN_MASK;
	if (mask & IBV_QP_STATE)
		qp->state = q->state;
	return 0;
}

static int set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	LOCKED;
	((struct model_qp *)qp)->has_ece = ece->options;
	return 0;
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	LOCKED;
	struct model_qp *q;
	TAILQ_FOREACH(q, &qps, link) {
		if (BASE(q)->context == context && q->owes_last_wqe_event) {
			q->owes_last_wqe_event = false;
			*event = (struct ibv_async_event){.element.qp = BASE(q), .event_type = IBV_EVENT_QP_LAST_WQE_REACHED};
			return 0;
		}
	}
	return -1;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	static struct ibv_td td;
	CHECK(!attr->comp_mask);
	td.context = context;
	return &td;
}

static struct ibv_context *open_device(struct ibv_device *device)
{
	struct verbs_context *v = allocate(sizeof(*v));
	*v = (struct verbs_context){.sz = sizeof(*v), .create_cq_ex = create_cq_ex, .create_qp_ex = create_qp_ex, .alloc_td = alloc_td};
	v->context = (struct ibv_context){
		.device = device, .abi_compat = __VERBS_ABI_IS_EXTENDED, .async_fd = open("/dev/null", O_RDONLY | O_NONBLOCK),
		.ops = {
			.post_send = model_post_send, .post_recv = model_post_recv, .post_srq_recv = model_post_srq_recv,
			.poll_cq = model_poll_cq, .req_notify_cq = model_req_notify_cq,
		},
	};
	return &v->context;
}

static int close_device(struct ibv_context *context)
{
	close(context->async_fd);
	free(verbs_get_ctx(context));
	return 0;
}

struct real real = {
	open_device, close_device, create_cq, destroy_cq, create_srq, destroy_srq,
	create_qp, modify_qp, query_qp, destroy_qp, set_ece, get_async_event,
};

// The functions that the library does not replace

#pragma GCC diagnostic ignored "-Wunused-parameter"

void load_real(void) {}
void ibv_ack_async_event(struct ibv_async_event *event) {}
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}

static int discard(void *object)
{
	free(object);
	return 0;
}

#define COPY(...) memcpy(allocate(sizeof(__VA_ARGS__)), &(__VA_ARGS__), sizeof(__VA_ARGS__))

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return COPY((struct ibv_pd){.context = context}); }
int ibv_dealloc_pd(struct ibv_pd *pd) { return discard(pd); }
struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access) { return COPY((struct ibv_mr){0}); }
int ibv_dereg_mr(struct ibv_mr *mr) { return discard(mr); }
struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *c) { return COPY((struct ibv_comp_channel){c, -1, 0}); }
int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return discard(channel); }
struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }
int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey) { return 0; }
int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey) { return *pkey = 0; }

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **found, void **context)
{
	LOCKED;
	struct model_cq *cq;
	LIST_FOREACH(cq, &cqs, link) {
		if (cq->ex.channel == channel && cq->events) {
			cq->events--;
			*found = ibv_cq_ex_to_cq(&cq->ex);
			return 0;
		}
	}
	return -1;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	((struct ibv_port_attr *)attr)->state = adapter_of(context)->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	((struct ibv_port_attr *)attr)->gid_tbl_len = GIDS;
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct adapter *a = adapter_of(context);
	*gid = (union ibv_gid){.raw = {0xfd, (uint8_t)(a - adapters), index == a->gid_index}};
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	*entry = (struct ibv_gid_entry){.gid_type = IBV_GID_TYPE_ROCE_V2};
	return ibv_query_gid(context, 1, (int)index, &entry->gid);
}
