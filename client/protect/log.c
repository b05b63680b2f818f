// Starts a QP's log, holds it still for a recovery, and ends it. An error that is being held
// then goes to the application.
#include "protect.h"

const char own_fault[] = "it failed with an error that is not the path's";

static void set_limits(struct queue *queue, uint32_t max_wr, uint32_t max_sge, size_t max_inline)
{
	size_t data = MAX(max_sge * sizeof(struct ibv_sge), (max_inline + 7) / 8 * 8);
	queue->max_wr = max_wr;
	queue->max_sge = max_sge;
	queue->stride = (uint32_t)(sizeof(struct request) + data);
	// The ring is longer than the provider's queue, which therefore is the one to refuse a post.
	while (queue->mask < max_wr)
		queue->mask = 2 * queue->mask + 1;
}

void log_set_limits(struct qp *q, const struct ibv_qp_cap *cap)
{
	q->max_inline = cap->max_inline_data;
	set_limits(&q->send, cap->max_send_wr, cap->max_send_sge, cap->max_inline_data);
	if (!q->ibv->srq)
		set_limits(&q->recv, cap->max_recv_wr, cap->max_recv_sge, 0);
}

void log_free(struct qp *q)
{
	free(q->send.ring);
	free(q->recv.ring);
}

static void lock_queues(struct qp *q)
{
	lock(&q->send.lock);
	lock(&q->recv.lock);
}

static void unlock_queues(struct qp *q)
{
	unlock(&q->recv.lock);
	unlock(&q->send.lock);
}

static void clear(struct completions *list)
{
	free(list->items);
	*list = (struct completions){0};
}

static void start(struct queue *queue)
{
	release(queue->head, relaxed(queue->tail));
	queue->receives = 0;
	queue->marker = MARKER_NONE;
	queue->posting = LOGGING;
}

void log_start(struct qp *q)
{
	lock_queues(q);
	lock_cqs(q);
	start(&q->send);
	start(&q->recv);
	q->after_long_read = false;
	release(q->doubt, NULL);
	release(q->replay, NO_REPLAY);
	release(q->omitted, 0);
	release(q->mode, TRACKING);
	unlock_cqs(q);
	unlock_queues(q);
}

static void defer(struct queue *queue)
{
	if (queue->posting == LOGGING)
		queue->posted = relaxed(queue->tail);
	queue->posting = DEFERRING;
}

bool log_defer(struct qp *q)
{
	enum mode mode = GUARDING;
	if (!atomic_compare_exchange_strong(&q->mode, &mode, HIDING) && mode != HIDING)
		return false;
	lock_queues(q);
	defer(&q->send);
	defer(&q->recv);
	unlock_queues(q);
	return true;
}

static bool has_id(const struct completions *list, uint64_t wr_id)
{
	for (size_t i = list->first; i < list->end; i++)
		if (list->items[i].wr_id == wr_id)
			return true;
	return false;
}

// Keeps the weightiest of the errors as the one that the application would have got.
static void find_cause(struct ibv_wc *cause, const struct completions *hidden)
{
	for (size_t i = hidden->first; i < hidden->end; i++)
		if (hidden->items[i].status != IBV_WC_WR_FLUSH_ERR && may_be_transport(cause->status))
			*cause = hidden->items[i];
}

const char *log_diagnose(struct qp *q)
{
	lock_cqs(q);
	find_cause(&q->recovery.error, &q->send.hidden);
	find_cause(&q->recovery.error, &q->recv.hidden);
	unlock_cqs(q);
	return may_be_transport(q->recovery.error.status) ? NULL : own_fault;
}

bool log_fits_cqs(struct qp *q)
{
	lock_cqs(q);
	uint32_t sends = acquire(q->send.tail) - relaxed(q->send.head);
	uint32_t receives = acquire(q->recv.tail) - relaxed(q->recv.head);
	unlock_cqs(q);
	if (q->send.cq == q->recv.cq)
		sends += receives;
	return sends <= (uint32_t)q->send.cq->ibv->cqe && receives <= (uint32_t)q->recv.cq->ibv->cqe;
}

void log_mark_answered(struct qp *q)
{
	struct queue *send = &q->send;
	lock(&send->cq->lock);
	uint32_t end = relaxed(send->head);
	while (end != send->posted && !(request_at(send, end)->marks & (SIGNALLED | WATCHED)) &&
	       !has_id(&send->hidden, request_at(send, end)->wr_id))
		end++;
	// A flush that has left out a request proves nothing, and neither does one into a CQ that may have overflowed.
	uint32_t flushed = 0;
	for (uint32_t i = end; i != send->posted; i++)
		flushed += !(request_at(send, i)->marks & EXECUTED);
	if (q->recv.cq == send->cq)
		flushed += q->recv.posted - relaxed(q->recv.head);
	if (send->hidden.end >= flushed && send->cq->demand <= (size_t)send->cq->ibv->cqe)
		FOR_REQUESTS(i, send, end)
			request_at(send, i)->marks |= ANSWERED;
	unlock(&send->cq->lock);
}

bool log_ends_with_long_read(struct qp *q)
{
	lock(&q->send.cq->lock);
	bool found = q->after_long_read;
	FOR_REQUESTS(i, &q->send, q->send.posted)
		if ((request_at(&q->send, i)->marks & (ANSWERED | EXECUTED)) == ANSWERED)
			found = is_long_read(q, request_at(&q->send, i));
	unlock(&q->send.cq->lock);
	return found;
}

void log_forget_errors(struct qp *q)
{
	lock_cqs(q);
	clear(&q->send.hidden);
	clear(&q->recv.hidden);
	unlock_cqs(q);
}

// Hands over the errors that the adapter gave. If the library stopped the QP, its oldest send gets the status that
// it would have got from a peer that does not answer.
static void release_hidden(struct qp *q, struct queue *queue)
{
	struct ibv_wc *error = &q->recovery.error;
	for (size_t i = queue->hidden.first; i < queue->hidden.end; i++) {
		struct ibv_wc *wc = &queue->hidden.items[i];
		if (queue == &q->send && !error->qp_num && error->status != IBV_WC_WR_FLUSH_ERR) {
			FOR_REQUESTS(j, queue, queue->posted) {
				if (request_at(queue, j)->wr_id == wc->wr_id) {
					wc->status = error->status;
					error->status = IBV_WC_WR_FLUSH_ERR;
					break;
				}
			}
		}
		completions_add(&queue->cq->backlog, wc);
	}
	if (error->qp_num)
		error->status = IBV_WC_WR_FLUSH_ERR;
}

// Hands over the errors of receives that the QP had taken from its SRQ, since the log cannot make those up.
static void release_shared(struct qp *q)
{
	const struct completions *hidden = &q->recv.hidden;
	for (size_t i = hidden->first; i < hidden->end; i++) {
		srq_retire(q->srq, hidden->items[i].wr_id);
		completions_add(&q->recv.cq->backlog, &hidden->items[i]);
	}
}

// Makes up the errors of requests that the adapter does not have. The first of the owner's gets the original one.
static void fail_requests(struct qp *q, struct queue *queue, uint32_t first, const struct queue *owner)
{
	struct ibv_wc *error = &q->recovery.error;
	for (uint32_t i = first; i != relaxed(queue->tail); i++) {
		const struct request *r = request_at(queue, i);
		if (queue == &q->send && (r->marks & ANSWERED))
			continue;
		struct ibv_wc wc = {.wr_id = r->wr_id, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = q->ibv->qp_num};
		if (queue == owner && error->status != IBV_WC_WR_FLUSH_ERR) {
			wc.status = error->status;
			wc.vendor_err = error->vendor_err;
			error->status = IBV_WC_WR_FLUSH_ERR;
		}
		completions_add(&queue->cq->backlog, &wc);
	}
}

// Leaves the QP in ERR. It returns true if it has dropped the adapter's errors, so that all must be made up.
static bool enter_error(struct qp *q)
{
	struct recovery *r = &q->recovery;
	adapter_move(q, IBV_QPS_ERR);
	if (r->requests == IN_ADAPTER && !adapter_flush(q))
		log_mark_answered(q);
	log_diagnose(q);
	// The adapter's errors do not do if it lacks some requests, or if the application must see it enter ERR.
	bool made_up = r->requests != IN_ADAPTER || is_replaying(q) || q->srq;
	if (made_up) {
		adapter_reset(q);
		adapter_move(q, IBV_QPS_INIT);
		adapter_move(q, IBV_QPS_ERR);
	}
	return made_up;
}

// Moves a QP whose posts are deferred to ERR, and gives each of its requests an error, in order.
static void fail(struct qp *q)
{
	struct recovery *r = &q->recovery;
	bool made_up = enter_error(q);
	lock_queues(q);
	lock_cqs(q);
	bool of_receive = !may_be_transport(r->error.status) && relaxed(q->recv.head) != relaxed(q->recv.tail) &&
			  request_at(&q->recv, relaxed(q->recv.head))->wr_id == r->error.wr_id;
	if (!made_up) {
		release_hidden(q, &q->send);
		release_hidden(q, &q->recv);
	} else if (q->srq) {
		release_shared(q);
	}
	fail_requests(q, &q->send, made_up ? relaxed(q->send.head) : q->send.posted, of_receive ? &q->recv : &q->send);
	fail_requests(q, &q->recv, made_up ? relaxed(q->recv.head) : q->recv.posted, of_receive ? &q->recv : &q->send);
	release(q->mode, IGNORING);
	release(q->replay, NO_REPLAY);
	release(q->omitted, 0);
	release(q->send.head, relaxed(q->send.tail));
	unlock_cqs(q);
	q->send.posting = acquire(q->takes_sends) ? PASSING : FLUSHING;
	q->recv.posting = PASSING;
	unlock_queues(q);
	log_forget_errors(q);
	wake_soon(q->send.cq);
	wake_soon(q->recv.cq);
	q->ibv->state = IBV_QPS_ERR;
}

// Reports whether the adapter's completions differ from those that the application must get.
static bool has_residue(struct qp *q)
{
	return is_replaying(q) || acquire(q->omitted);
}

bool log_end(struct qp *q)
{
	if (q->unfit)
		return false;
	lock_queues(q);
	if (has_residue(q))
		drain_cqs(q);
	lock_cqs(q);
	enum mode mode = acquire(q->mode);
	bool fails = mode == HIDING || (mode != IGNORING && has_residue(q));
	release(q->mode, fails ? HIDING : IGNORING);
	unlock_cqs(q);
	if (fails) {
		defer(&q->send);
		defer(&q->recv);
	} else {
		q->send.posting = PASSING;
		q->recv.posting = PASSING;
	}
	unlock_queues(q);
	if (fails)
		fail(q);
	return fails;
}
