// Retires logged requests as their completions are polled, and hides errors. Requests keep
// their wr_id, so a QP whose protection ends needs nothing more from the library.
#include "protect.h"

enum { DRAIN_BATCH = 32 };

void completions_add(struct completions *list, const struct ibv_wc *wc)
{
	if (list->end == list->capacity && list->first > list->end / 2) {
		list->end -= list->first;
		memmove(list->items, list->items + list->first, list->end * sizeof(*wc));
		list->first = 0;
	}
	// A completion must not be lost, so this waits for memory.
	for (unsigned waits = 0; list->end == list->capacity;) {
		size_t capacity = 2 * list->capacity + DRAIN_BATCH;
		struct ibv_wc *items = realloc(list->items, capacity * sizeof(*wc));
		if (items) {
			list->items = items;
			list->capacity = capacity;
		} else {
			back_off(&waits);
		}
	}
	list->items[list->end++] = *wc;
}

bool may_be_transport(enum ibv_wc_status status)
{
	// A flush can be polled before its cause. Soft-RoCE reports a link that is down as either of the last two.
	return status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_LOC_QP_OP_ERR;
}

static void mismatch(struct qp *q)
{
	agent_doubt(q, "a completion did not match the log");
}

static inline void retire_oldest(struct qp *q)
{
	uint32_t head = relaxed(q->send.head);
	const struct request *r = request_at(&q->send, head);
	q->head_psn += packets_of(q, r);
	q->send.receives += uses_receive(r);
	if (!unlikely(r->marks & EXECUTED))
		q->after_long_read = is_long_read(q, r);
	release(q->send.head, head + 1);
}

// Retires sends up to the one that has completed, and returns that one's marks.
static inline unsigned retire_sends(struct qp *q, struct ibv_wc *wc)
{
	for (uint32_t tail = acquire(q->send.tail); relaxed(q->send.head) != tail;) {
		// A retired request's place may be filled at once, so it is read first.
		const struct request *r = request_at(&q->send, relaxed(q->send.head));
		unsigned marks = r->marks;
		if (marks & (SIGNALLED | WATCHED)) {
			if (unlikely(r->wr_id != wc->wr_id))
				break;
			if (unlikely(r->offset) && wc->byte_len == r->length - r->offset)
				wc->byte_len = r->length;
		}
		retire_oldest(q);
		if (marks & (SIGNALLED | WATCHED))
			return marks;
	}
	mismatch(q);
	return SIGNALLED;
}

static inline void retire_receive(struct qp *q, struct ibv_wc *wc)
{
	uint32_t head = relaxed(q->recv.head);
	q->recv.receives++;
	if (unlikely(relaxed(q->omitted)) && wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		wc->byte_len += atomic_exchange(&q->omitted, 0);
	if (q->srq)
		return;
	if (unlikely(head == acquire(q->recv.tail) || request_at(&q->recv, head)->wr_id != wc->wr_id))
		mismatch(q);
	else
		release(q->recv.head, head + 1);
}

void retire_executed(struct qp *q)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE, [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND, [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND, [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP, [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	};
	while (relaxed(q->send.head) != acquire(q->send.tail)) {
		const struct request *r = request_at(&q->send, relaxed(q->send.head));
		if (!(r->marks & EXECUTED))
			return;
		bool immediate = r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM || r->opcode == IBV_WR_SEND_WITH_IMM;
		if (r->marks & SIGNALLED)
			completions_add(&q->send.cq->backlog, &(struct ibv_wc){
				.wr_id = r->wr_id, .opcode = opcodes[r->opcode], .byte_len = r->length,
				.qp_num = q->ibv->qp_num, .wc_flags = immediate ? IBV_WC_WITH_IMM : 0,
			});
		retire_oldest(q);
	}
}

void end_replay_if_done(struct qp *q)
{
	if ((int32_t)(relaxed(q->send.head) - q->replay_end) >= 0)
		release(q->replay, NO_REPLAY);
}

static void take_replayed(struct qp *q, struct ibv_wc *wc)
{
	if (retire_sends(q, wc) & SIGNALLED)
		completions_add(&q->send.cq->backlog, wc);
	retire_executed(q);
	if (relaxed(q->replay) == READ_ALONE)
		agent_attend(q);
	else
		end_replay_if_done(q);
}

// Decides whether an error is hidden. Another CQ's poller may be deciding the same.
static bool hides(struct qp *q, enum ibv_wc_status status)
{
	enum mode mode = acquire(q->mode);
	while (mode == TRACKING || mode == GUARDING) {
		// After a recovery the adapter lacks some requests, and only the agent can fail those.
		bool hide = (mode == GUARDING && may_be_transport(status)) || is_replaying(q);
		if (atomic_compare_exchange_weak(&q->mode, &mode, hide ? HIDING : IGNORING)) {
			agent_attend(q);
			return hide;
		}
	}
	return mode == HIDING;
}

static bool is_logged_send(const struct qp *q, uint64_t wr_id)
{
	FOR_REQUESTS(i, &q->send, acquire(q->send.tail))
		if (request_at(&q->send, i)->wr_id == wr_id)
			return true;
	return false;
}

// Returns the queue that keeps an error from cq.
static struct queue *keeper_of(struct qp *q, const struct cq *cq, uint64_t wr_id)
{
	if (q->send.cq != cq)
		return &q->recv;
	bool shared = q->srq && q->recv.cq == cq && srq_has(q->srq, wr_id) && !is_logged_send(q, wr_id);
	return shared ? &q->recv : &q->send;
}

static void take_error(struct cq *cq, struct qp *q, const struct ibv_wc *wc)
{
	if (wc->wr_id == WAKE_MARKER) {
		release(cq->woken, true);
	} else if (wc->wr_id == SEND_MARKER || wc->wr_id == RECV_MARKER) {
		if (q)
			(wc->wr_id == SEND_MARKER ? &q->send : &q->recv)->marker = MARKER_SEEN;
	} else if (q && hides(q, wc->status)) {
		completions_add(&keeper_of(q, cq, wc->wr_id)->hidden, wc);
	} else {
		completions_add(&cq->backlog, wc);
	}
}

// Returns the QP of a completion, if it is logged. One of a destroyed QP may bear a number that is in use again.
static inline struct qp *qp_of(const struct cq *cq, const struct ibv_wc *wc)
{
	struct qp *q = table_find(&numbers, qp_id(cq->device, wc->qp_num));
	if (!q || unlikely(wc->status != IBV_WC_SUCCESS))
		return q && (q->send.cq == cq || q->recv.cq == cq) ? q : NULL;
	return (wc->opcode & IBV_WC_RECV ? q->recv.cq : q->send.cq) == cq ? q : NULL;
}

// Retires what a completion ends, unless the application may get more or less than that one completion.
static inline bool take_plain(struct qp *q, struct ibv_wc *wc)
{
	if (unlikely(wc->status != IBV_WC_SUCCESS))
		return false;
	if (!q)
		return true;
	// The SRQ's other QPs may still be protected.
	if ((wc->opcode & IBV_WC_RECV) && q->srq)
		srq_retire(q->srq, wc->wr_id);
	if (acquire(q->mode) == IGNORING)
		return true;
	if (wc->opcode & IBV_WC_RECV)
		retire_receive(q, wc);
	else if (unlikely(is_replaying(q)))
		return false;
	else
		retire_sends(q, wc);
	return true;
}

static void take_into_backlog(struct cq *cq, struct ibv_wc *wc, int count)
{
	for (int i = 0; i < count; i++) {
		struct qp *q = qp_of(cq, &wc[i]);
		if (take_plain(q, &wc[i]))
			completions_add(&cq->backlog, &wc[i]);
		else if (wc[i].status == IBV_WC_SUCCESS)
			take_replayed(q, &wc[i]);
		else
			take_error(cq, q, &wc[i]);
	}
}

// Fills wc from the backlog, and then from the provider. It returns less than count only if both are empty.
static int poll_through_backlog(struct cq *cq, int count, struct ibv_wc *wc, int filled)
{
	for (;;) {
		while (filled < count && cq->backlog.first != cq->backlog.end)
			wc[filled++] = cq->backlog.items[cq->backlog.first++];
		if (filled >= count)
			return filled;
		int polled = cq->device->ops.poll_cq(cq->ibv, count - filled, wc + filled);
		if (polled <= 0)
			return filled ? filled : polled;
		take_into_backlog(cq, wc + filled, polled);
	}
}

static inline int poll_locked(struct cq *cq, int count, struct ibv_wc *wc)
{
	if (unlikely(cq->backlog.first != cq->backlog.end))
		return poll_through_backlog(cq, count, wc, 0);
	int polled = cq->device->ops.poll_cq(cq->ibv, count, wc);
	for (int i = 0; i < polled; i++) {
		if (unlikely(!take_plain(qp_of(cq, &wc[i]), &wc[i]))) {
			take_into_backlog(cq, wc + i, polled - i);
			return poll_through_backlog(cq, count, wc, i);
		}
	}
	return polled;
}

int poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct cq *cq = record_of(ibv);
	if (unlikely(!cq))
		return ((struct device *)record_of(ibv->context))->ops.poll_cq(ibv, count, wc);
	lock(&cq->lock);
	int polled = poll_locked(cq, count, wc);
	unlock(&cq->lock);
	return polled;
}

void lock_cqs(struct qp *q)
{
	bool send_first = (uintptr_t)q->send.cq < (uintptr_t)q->recv.cq;
	lock(send_first ? &q->send.cq->lock : &q->recv.cq->lock);
	if (q->send.cq != q->recv.cq)
		lock(send_first ? &q->recv.cq->lock : &q->send.cq->lock);
}

void unlock_cqs(struct qp *q)
{
	unlock(&q->send.cq->lock);
	if (q->send.cq != q->recv.cq)
		unlock(&q->recv.cq->lock);
}

bool has_backlog(struct cq *cq)
{
	lock(&cq->lock);
	bool any = cq->backlog.first != cq->backlog.end;
	unlock(&cq->lock);
	return any;
}

// Other QPs may keep filling a shared CQ, so this takes no more than the CQ can have held.
int drain_cq(struct cq *cq)
{
	struct ibv_wc wc[DRAIN_BATCH];
	int taken = 0;
	lock(&cq->lock);
	for (int polled = DRAIN_BATCH; polled == DRAIN_BATCH && taken <= cq->ibv->cqe; taken += polled) {
		polled = cq->device->ops.poll_cq(cq->ibv, DRAIN_BATCH, wc);
		take_into_backlog(cq, wc, polled);
	}
	unlock(&cq->lock);
	return taken;
}

void drain_cqs(struct qp *q)
{
	drain_cq(q->send.cq);
	if (q->send.cq != q->recv.cq)
		drain_cq(q->recv.cq);
}

static void purge(struct completions *list, uint32_t qpn)
{
	size_t kept = list->first;
	for (size_t i = list->first; i < list->end; i++)
		if (list->items[i].qp_num != qpn)
			list->items[kept++] = list->items[i];
	list->end = kept;
}

void purge_cqs(struct qp *q)
{
	if (!q->send.cq)
		return;
	uint32_t qpn = (uint32_t)q->id & ~(uint32_t)UNFIT_ID;
	lock_cqs(q);
	purge(&q->send.cq->backlog, qpn);
	purge(&q->recv.cq->backlog, qpn);
	unlock_cqs(q);
}
