// Wakes a CQ's completion channel for completions that are only in the backlog.
//
// Only a real completion does that, and only a QP in ERR gives one with the link down. The application's
// QP will not do, since mlx5 takes no send between a reset and RTS. So a spare QP flushes a receive.
#include "protect.h"

static spinlock asleep_lock;
// asleep has the CQs that are to be woken, the oldest first.
static TAILQ_HEAD(, cq) asleep = TAILQ_HEAD_INITIALIZER(asleep);
static size_t asleep_count;
// A wake that finds traffic fills the backlog, so without a pause it could keep itself going. Traffic wakes the
// channel anyway. The agent's lock guards this.
static int64_t pause_ends;

void wake_soon(struct cq *cq)
{
	if (!cq->ibv->channel)
		return;
	lock(&asleep_lock);
	bool first = TAILQ_EMPTY(&asleep);
	if (!cq->is_asleep) {
		TAILQ_INSERT_TAIL(&asleep, cq, asleep);
		asleep_count++;
	}
	cq->is_asleep = true;
	unlock(&asleep_lock);
	if (first)
		system_wake();
}

void wake_cancel(struct cq *cq)
{
	lock(&asleep_lock);
	if (cq->is_asleep) {
		TAILQ_REMOVE(&asleep, cq, asleep);
		asleep_count--;
	}
	cq->is_asleep = false;
	unlock(&asleep_lock);
}

void wake_cancel_all(void)
{
	// The thread that held this does not exist in a child.
	unlock(&asleep_lock);
	while (!TAILQ_EMPTY(&asleep))
		wake_cancel(TAILQ_FIRST(&asleep));
}

static size_t count_asleep(void)
{
	lock(&asleep_lock);
	size_t count = asleep_count;
	unlock(&asleep_lock);
	return count;
}

static struct cq *take_oldest(void)
{
	lock(&asleep_lock);
	struct cq *cq = TAILQ_FIRST(&asleep);
	unlock(&asleep_lock);
	wake_cancel(cq);
	return cq;
}

// Returns whether the receive is on its way to the CQ.
static bool flush_receive(struct cq *cq, struct ibv_qp *spare)
{
	const struct connection any_port = {.attr.port_num = 1};
	struct ibv_recv_wr *bad, receive = {.wr_id = WAKE_MARKER};
	return !connection_move(&any_port, spare, IBV_QPS_INIT) && !cq->device->ops.post_recv(spare, &receive, &bad) &&
	       !connection_move(&any_port, spare, IBV_QPS_ERR);
}

static void pause_waking(void)
{
	pause_ends = now_ms() + RETRY_MS;
}

static bool await_marker(struct cq *cq)
{
	int drained = 0;
	for (struct deadline d = deadline_in(FLUSH_MS); may_try(&d);) {
		drained += drain_cq(cq);
		if (drained > 1)
			pause_waking();
		if (acquire(cq->woken))
			return true;
	}
	return false;
}

// Returns false if it must be tried again.
static bool wake(struct cq *cq)
{
	if (!has_backlog(cq))
		return true;
	// The marker needs room, and must not be mistaken for an earlier one that came late.
	if (drain_cq(cq))
		pause_waking();
	release(cq->woken, false);
	struct ibv_pd *pd = ibv_alloc_pd(cq->device->context);
	if (!pd)
		return false;
	struct ibv_qp *spare = real.create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq->ibv, .recv_cq = cq->ibv, .qp_type = IBV_QPT_RC,
		.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
	});
	bool woken = spare && flush_receive(cq, spare) && await_marker(cq);
	if (spare)
		real.destroy_qp(spare);
	ibv_dealloc_pd(pd);
	return woken;
}

int64_t wake_run(void)
{
	size_t count = count_asleep();
	if (!count)
		return 0;
	if (now_ms() < pause_ends)
		return pause_ends;
	for (; count; count--) {
		struct cq *cq = take_oldest();
		if (wake(cq))
			continue;
		wake_soon(cq);
		pause_waking();
	}
	return MAX(pause_ends, now_ms());
}

// mlx5 gives an event at once if the CQ holds completions, and the backlog is part of the CQ.
int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct device *device = record_of(ibv->context);
	struct cq *cq = record_of(ibv);
	int error = device->ops.req_notify_cq(ibv, solicited_only);
	if (!error && cq && has_backlog(cq))
		wake_soon(cq);
	return error;
}
