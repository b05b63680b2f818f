// Posts again what remains in the log of a QP that has been reset.
#include "protect.h"

const char *log_return_shared(struct qp *q)
{
	struct completions *flushed = &q->recv.hidden;
	if (!q->srq)
		return NULL;
	lock(&q->recv.cq->lock);
	// Not every adapter flushes the receive that it was filling.
	if (flushed->end)
		q->recovery.own.flags &= (uint8_t)~STATEMENT_LOSES_RECEIVE;
	else
		q->recovery.own.flags |= STATEMENT_LOSES_RECEIVE;
	while (flushed->first != flushed->end && srq_post_again(q->srq, flushed->items[flushed->first].wr_id))
		flushed->first++;
	bool returned = flushed->first == flushed->end;
	unlock(&q->recv.cq->lock);
	return returned ? NULL : "a SEND into its shared receive queue was cut, and that buffer cannot be posted again";
}

int log_replay_receives(struct qp *q)
{
	int error = 0;
	lock(&q->recv.lock);
	for (q->recv.posted = relaxed(q->recv.head); q->recv.posted != relaxed(q->recv.tail); q->recv.posted++) {
		struct request *r = request_at(&q->recv, q->recv.posted);
		struct ibv_recv_wr *bad, wr = {.wr_id = r->wr_id, .sg_list = r->sges, .num_sge = r->num_sge};
		error = q->device->ops.post_recv(q->ibv, &wr, &bad);
		if (error)
			break;
	}
	// The QP stays out of RESET from here on, so receives need not wait.
	if (!error)
		q->recv.posting = LOGGING;
	unlock(&q->recv.lock);
	return error;
}

// Fills sges with the data of a request from its offset on, and returns their number.
static int remaining_data(const struct request *r, struct ibv_sge *sges)
{
	uint32_t skip = r->offset;
	int count = 0;
	if (r->send_flags & IBV_SEND_INLINE) {
		sges[0] = (struct ibv_sge){.addr = (uintptr_t)r->sges + skip, .length = r->length - skip};
		return sges[0].length > 0;
	}
	for (int i = 0; i < r->num_sge; i++) {
		struct ibv_sge sge = r->sges[i];
		if (skip && skip >= sge.length) {
			skip -= sge.length;
			continue;
		}
		sge.addr += skip;
		sge.length -= skip;
		skip = 0;
		sges[count++] = sge;
	}
	return count;
}

static int post_again(struct qp *q, const struct request *r)
{
	struct ibv_sge sges[q->send.max_sge + 1];
	struct ibv_send_wr *bad, wr = {
		.wr_id = r->wr_id, .opcode = r->opcode, .imm_data = r->imm_data,
		.send_flags = r->send_flags | (r->marks & WATCHED ? IBV_SEND_SIGNALED : 0),
		.sg_list = sges, .num_sge = remaining_data(r, sges),
		.wr.rdma = {.remote_addr = r->remote_addr + r->offset, .rkey = r->rkey},
	};
	if (is_atomic(r->opcode)) {
		wr.wr.atomic.compare_add = r->compare_add;
		wr.wr.atomic.swap = r->swap;
		wr.wr.atomic.rkey = r->rkey;
	}
	return q->device->ops.post_send(q->ibv, &wr, &bad);
}

// Watches the first request, whose completion proves that the path works, and each that EXECUTED ones wait for.
static void watch(struct qp *q, uint32_t tail)
{
	struct request *previous = NULL;
	q->replay_start = relaxed(q->send.head);
	FOR_REQUESTS(i, &q->send, tail) {
		struct request *r = request_at(&q->send, i);
		r->marks &= (uint8_t)~(WATCHED | ANSWERED);
		if (!(r->marks & EXECUTED))
			previous = r;
		if (previous && (i == q->replay_start || (r->marks & EXECUTED))) {
			previous->marks |= WATCHED;
			q->replay_end = i + 1;
		}
	}
}

// Returns how a replay of the sends up to tail begins.
static enum replay first_step(const struct qp *q, uint32_t tail)
{
	if (q->replay_start == tail)
		return NO_REPLAY;
	return request_at(&q->send, q->replay_start)->opcode == IBV_WR_RDMA_READ ? READ_ALONE : ALL_POSTED;
}

// Posts the next deferred send. The EXECUTED ones behind it are retired with it, so they count as posted.
static int post_next(struct qp *q)
{
	struct queue *send = &q->send;
	int error = post_again(q, request_at(send, send->posted));
	if (error)
		return error;
	do
		send->posted++;
	while (send->posted != relaxed(send->tail) && (request_at(send, send->posted)->marks & EXECUTED));
	return 0;
}

static int post_all(struct qp *q)
{
	while (q->send.posted != relaxed(q->send.tail)) {
		int error = post_next(q);
		if (error)
			return error;
	}
	q->send.posting = LOGGING;
	return 0;
}

int log_replay_sends(struct qp *q)
{
	lock(&q->send.lock);
	uint32_t tail = relaxed(q->send.tail);
	lock_cqs(q);
	watch(q, tail);
	enum replay replay = first_step(q, tail);
	release(q->replay, replay);
	q->recovery.requests = IN_ADAPTER;
	// An error since the reset needs another recovery.
	bool missed_rts = q->recovery.state == IBV_QPS_RTS && !acquire(q->takes_sends);
	if (!missed_rts && !q->send.hidden.end && !q->recv.hidden.end)
		release(q->mode, GUARDING);
	unlock_cqs(q);
	int error = 0;
	if (!missed_rts)
		error = replay == READ_ALONE ? post_next(q) : post_all(q);
	unlock(&q->send.lock);
	return error;
}

int log_replay_rest(struct qp *q)
{
	// The application may be waiting for something else than a completion.
	drain_cqs(q);
	if (acquire(q->send.head) == q->replay_start || acquire(q->mode) == HIDING)
		return 0;
	lock(&q->send.lock);
	lock(&q->send.cq->lock);
	release(q->replay, ALL_POSTED);
	end_replay_if_done(q);
	unlock(&q->send.cq->lock);
	int error = post_all(q);
	unlock(&q->send.lock);
	return error;
}
