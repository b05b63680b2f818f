// Logs work requests on their way to the provider.
#include "protect.h"

#include <limits.h>

// UNREPEATABLE stands in for an errno value, and means that a request is of a kind that cannot be sent again.
enum { UNREPEATABLE = INT_MIN };

static const char unlogged[] = "it posted a request of a kind, or in a number, that cannot be logged";

int log_inline(const struct qp *q, struct request *r, const void *data, size_t length)
{
	if (unlikely(length > q->max_inline - r->length))
		return EINVAL;
	if (length)
		memcpy((char *)r->sges + r->length, data, length);
	r->length += (uint32_t)length;
	return 0;
}

// Returns 0, EINVAL or UNREPEATABLE.
static inline int log_send(struct qp *q, struct request *r, const struct ibv_send_wr *wr)
{
	const unsigned known_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
	if (unlikely(wr->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD || (wr->send_flags & ~known_flags)))
		return UNREPEATABLE;
	r->wr_id = wr->wr_id;
	r->opcode = (uint8_t)wr->opcode;
	r->send_flags = (uint8_t)wr->send_flags;
	r->marks = wr->send_flags & IBV_SEND_SIGNALED ? SIGNALLED : q->all_signalled;
	r->imm_data = wr->imm_data;
	r->offset = 0;
	r->remote_addr = wr->wr.rdma.remote_addr;
	r->rkey = wr->wr.rdma.rkey;
	if (unlikely(is_atomic(wr->opcode))) {
		r->compare_add = wr->wr.atomic.compare_add;
		r->swap = wr->wr.atomic.swap;
		r->rkey = wr->wr.atomic.rkey;
	}
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return log_sges(&q->send, r, wr->sg_list, (size_t)wr->num_sge);

	int error = wr->opcode < IBV_WR_RDMA_READ ? 0 : UNREPEATABLE;
	r->length = 0;
	for (int i = 0; i < wr->num_sge && !error; i++)
		error = log_inline(q, r, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
	return error;
}

// Logs requests up to the first that cannot be, and leaves *wr at that one.
__attribute__((always_inline)) static inline int log_sends(struct qp *q, struct ibv_send_wr **wr)
{
	uint32_t tail = relaxed(q->send.tail);
	int error = 0;
	for (; *wr; *wr = (*wr)->next, tail++) {
		struct request *r = claim_request(&q->send, tail);
		error = r ? log_send(q, r, *wr) : ENOMEM;
		if (unlikely(error))
			break;
	}
	release(q->send.tail, tail);
	return error;
}

static inline int log_receives(struct queue *queue, struct ibv_recv_wr **wr)
{
	uint32_t tail = relaxed(queue->tail);
	int error = 0;
	for (; *wr; *wr = (*wr)->next, tail++) {
		struct request *r = claim_request(queue, tail);
		error = r ? log_sges(queue, r, (*wr)->sg_list, (size_t)(*wr)->num_sge) : ENOMEM;
		if (unlikely(error))
			break;
		r->wr_id = (*wr)->wr_id;
	}
	release(queue->tail, tail);
	return error;
}

// Makes the log end where the provider stopped, given that it took more or less than was logged.
static void reconcile(struct qp *q, struct queue *queue, uint32_t start, uint32_t accepted)
{
	if (accepted <= relaxed(queue->tail) - start)
		release(queue->tail, start + accepted);
	else
		agent_doubt(q, unlogged);
}

static inline int log_and_post_send(struct qp *q, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (unlikely(!ensure_ring(&q->send))) {
		if (bad)
			*bad = wr;
		return ENOMEM;
	}
	uint32_t start = relaxed(q->send.tail);
	struct ibv_send_wr *rest = wr;
	if (unlikely(log_sends(q, &rest) == UNREPEATABLE)) {
		release(q->send.tail, start);
		return UNREPEATABLE;
	}
	int error = q->device->ops.post_send(q->ibv, wr, bad);
	if (unlikely(error || rest)) {
		const struct ibv_send_wr *refused = error && bad ? *bad : NULL;
		uint32_t accepted = 0;
		for (; wr && wr != refused; wr = wr->next)
			accepted++;
		if (error && !wr)
			agent_doubt(q, "the provider refused a post without saying which request");
		reconcile(q, &q->send, start, accepted);
	}
	return error;
}

static inline int log_and_post_recv(struct qp *q, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (unlikely(!ensure_ring(&q->recv))) {
		if (bad)
			*bad = wr;
		return ENOMEM;
	}
	uint32_t start = relaxed(q->recv.tail);
	struct ibv_recv_wr *rest = wr;
	log_receives(&q->recv, &rest);
	int error = q->device->ops.post_recv(q->ibv, wr, bad);
	if (unlikely(error || rest)) {
		const struct ibv_recv_wr *refused = error && bad ? *bad : NULL;
		uint32_t accepted = 0;
		for (; wr && wr != refused; wr = wr->next)
			accepted++;
		if (error && !wr)
			agent_doubt(q, "the provider refused a post without saying which request");
		reconcile(q, &q->recv, start, accepted);
	}
	return error;
}

// Logs sends during a recovery, and leaves *wr at the first that it has not taken.
static int defer_sends(struct qp *q, struct ibv_send_wr **wr, struct ibv_send_wr **bad)
{
	int error = log_sends(q, wr);
	if (error && error != UNREPEATABLE && bad)
		*bad = *wr;
	return error;
}

void flush_send(struct qp *q, uint64_t wr_id)
{
	struct cq *cq = q->send.cq;
	lock(&cq->lock);
	completions_add(&cq->backlog, &(struct ibv_wc){.wr_id = wr_id, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = q->ibv->qp_num});
	unlock(&cq->lock);
	wake_soon(cq);
}

static int post_unlogged(struct qp *q, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (q->send.posting == PASSING)
		return q->device->ops.post_send(q->ibv, wr, bad);
	for (; wr; wr = wr->next)
		flush_send(q, wr->wr_id);
	return 0;
}

// The protection ends first, since a recovery could not make up the completion of a request that the log lacks.
static int end_and_post(struct qp *q, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	agent_end(q, unlogged);
	return post_send(q->ibv, wr, bad);
}

// On a QP with ibv_wr_*, a list of requests takes its turn as a batch does.
static inline void lock_sends(struct qp *q)
{
	if (q->builder)
		batch_open(q);
	else
		lock(&q->send.lock);
}

static inline void unlock_sends(struct qp *q)
{
	if (q->builder)
		batch_close(q);
	else
		unlock(&q->send.lock);
}

int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *q = record_of(qp);
	if (unlikely(!q))
		return ((struct device *)record_of(qp->context))->ops.post_send(qp, wr, bad);
	int error;
	lock_sends(q);
	if (q->send.posting == LOGGING)
		error = log_and_post_send(q, wr, bad);
	else if (q->send.posting == DEFERRING)
		error = defer_sends(q, &wr, bad);
	else
		error = post_unlogged(q, wr, bad);
	unlock_sends(q);
	return unlikely(error == UNREPEATABLE) ? end_and_post(q, wr, bad) : error;
}

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *q = record_of(qp);
	if (unlikely(!q || qp->srq))
		return ((struct device *)record_of(qp->context))->ops.post_recv(qp, wr, bad);
	int error;
	lock(&q->recv.lock);
	if (q->recv.posting == LOGGING) {
		error = log_and_post_recv(q, wr, bad);
	} else if (q->recv.posting == PASSING) {
		error = q->device->ops.post_recv(qp, wr, bad);
	} else {
		error = log_receives(&q->recv, &wr);
		if (error && bad)
			*bad = wr;
	}
	unlock(&q->recv.lock);
	return error;
}
