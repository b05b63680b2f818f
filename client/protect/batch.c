// A batch has its QP's send queue to itself from ibv_wr_start to its end. It needs no lock but its own,
// since all other code keeps batches out before it uses the send queue.
//
// The application runs meanwhile, and may call a verb that takes the agent's lock. So the agent cannot wait
// for a batch, and leaves the QP to the batch's end.
#include "protect.h"

static bool try_hold(struct batch *batch)
{
	pthread_t nobody = 0;
	return atomic_compare_exchange_strong_explicit(&batch->holder, &nobody, pthread_self(), memory_order_acquire,
						       memory_order_relaxed);
}

static void hold(struct batch *batch)
{
	for (unsigned waits = 0; unlikely(!try_hold(batch));)
		back_off(&waits);
}

void batch_open(struct qp *q)
{
	hold(&q->batch);
	q->batch.state = q->send.posting == PASSING || q->send.posting == LOGGING ? FORWARDED : WITHHELD;
	q->batch.size = 0;
	q->batch.error = 0;
}

void batch_close(struct qp *q)
{
	q->batch.state = NO_BATCH;
	if (unlikely(relaxed(q->postponed)))
		agent_catch_up(q);
	release(q->batch.holder, 0);
}

void batch_cancel(struct qp *q)
{
	if (q->batch.state == NO_BATCH)
		return;
	if (q->batch.state == FORWARDED)
		q->builder->wr_abort((struct ibv_qp_ex *)q->ibv);
	q->batch.state = CANCELLED;
	q->batch.error = ECANCELED;
}

void batches_exclude(struct qp *q)
{
	if (!q->builder)
		return;
	agent_disown_inherited();
	if (pthread_equal(relaxed(q->batch.holder), pthread_self()))
		batch_cancel(q);
	else
		hold(&q->batch);
}

bool batches_try_exclude(struct qp *q)
{
	return !q->builder || try_hold(&q->batch);
}

void batches_allow(struct qp *q)
{
	// A cancelled batch keeps the lock until its end.
	if (q->builder && q->batch.state == NO_BATCH)
		release(q->batch.holder, 0);
}
