// The agent serves each connected QP when the data path, a notice or the clock asks for it.
#include "protect.h"

enum {
	// New connections are left alone until none has come for PAUSE_MS, so that a burst of them is not slowed.
	PAUSE_MS = 100,
	MAX_BURST_MS = 1000,
	// Times are rounded up to ticks, since finding the QPs that are due reads them all.
	TICK_MS = 25,
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
// cancel_state is the holder's, from before it took the mutex.
static int cancel_state;
static LIST_HEAD(, qp) connected;
static size_t connected_count;
// next_due is the earliest due of any QP, or 0.
static int64_t next_due;
// The connections that are yet to be announced. began is 0 if there are none.
static struct {
	int64_t began, latest;
} burst;

// has_inherited means that the lists are still those of the parent process.
static bool has_inherited;

static spinlock waiting_lock;
static LIST_HEAD(, qp) waiting;

static void disown_inherited(void);

static void lock_mutex(void)
{
	int state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_mutex_lock(&mutex);
	cancel_state = state;
}

void agent_lock(void)
{
	lock_mutex();
	if (has_inherited)
		disown_inherited();
}

void agent_unlock(void)
{
	int state = cancel_state;
	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(state, NULL);
}

void agent_disown_inherited(void)
{
	agent_lock();
	agent_unlock();
}

void agent_catch_up(struct qp *q)
{
	agent_lock();
	if (relaxed(q->postponed))
		recovery_serve_now(q);
	agent_unlock();
	system_wake();
}

void agent_end(struct qp *q, const char *reason)
{
	batches_exclude(q);
	agent_lock();
	recovery_end(q, reason);
	agent_unlock();
	batches_allow(q);
}

void agent_attend(struct qp *q)
{
	lock(&waiting_lock);
	bool first = LIST_EMPTY(&waiting);
	if (!q->is_waiting)
		LIST_INSERT_HEAD(&waiting, q, waiting);
	q->is_waiting = true;
	unlock(&waiting_lock);
	if (first)
		system_wake();
}

void agent_doubt(struct qp *q, const char *reason)
{
	const char *none = NULL;
	if (atomic_compare_exchange_strong(&q->doubt, &none, reason))
		agent_attend(q);
}

// Takes q off the waiting list, or the first QP if q is NULL, and returns it.
static struct qp *stop_waiting(struct qp *q)
{
	lock(&waiting_lock);
	q = q ? q : LIST_FIRST(&waiting);
	if (q && q->is_waiting) {
		LIST_REMOVE(q, waiting);
		q->is_waiting = false;
	}
	unlock(&waiting_lock);
	return q;
}

void agent_schedule(struct qp *q, int64_t due)
{
	due += TICK_MS - 1 - (due + TICK_MS - 1) % TICK_MS;
	q->due = earliest(q->due, due);
	next_due = earliest(next_due, due);
}

void agent_add(struct qp *q)
{
	LIST_INSERT_HEAD(&connected, q, connected);
	connected_count++;
	if (!system_start()) {
		recovery_end(q, "the library could not start its thread");
		return;
	}
	burst.latest = now_ms();
	if (!burst.began) {
		burst.began = burst.latest;
		system_wake();
	}
}

void agent_remove(struct qp *q)
{
	stop_waiting(q);
	q->due = 0;
	release(q->postponed, false);
	if (!q->connected.le_prev)
		return;
	LIST_REMOVE(q, connected);
	q->connected.le_prev = NULL;
	connected_count--;
}

size_t agent_count(void)
{
	return connected_count;
}

// Returns when the burst is over, or 0 if there is none.
static int64_t burst_end(void)
{
	return burst.began ? MIN(burst.latest + PAUSE_MS, burst.began + MAX_BURST_MS) : 0;
}

static void announce_burst(void)
{
	struct qp *q;
	burst.began = 0;
	LIST_FOREACH(q, &connected, connected)
		if (q->recovery.pairing == UNANNOUNCED)
			recovery_serve(q);
}

static void serve_due(int64_t now)
{
	struct qp *q;
	next_due = 0;
	LIST_FOREACH(q, &connected, connected) {
		if (q->due > now) {
			agent_schedule(q, q->due);
		} else if (q->due) {
			q->due = 0;
			recovery_serve(q);
		}
	}
}

int64_t agent_run(void)
{
	struct qp *q;
	while ((q = stop_waiting(NULL)))
		if (q->recovery.pairing != UNANNOUNCED)
			recovery_serve(q);
	int64_t now = now_ms();
	if (burst.began && now >= burst_end())
		announce_burst();
	if (next_due && now >= next_due)
		serve_due(now);
	int64_t next_wake = wake_run();
	return earliest(next_wake, earliest(next_due, burst_end()));
}

void agent_notice(const struct notice *notice)
{
	struct qp *q = notice->id ? table_find(&numbers, notice->id) : NULL;
	if (q)
		recovery_notice(q, notice);
}

void agent_connected(void)
{
	struct qp *q;
	LIST_FOREACH(q, &connected, connected) {
		struct recovery *r = &q->recovery;
		if (r->pairing == UNANNOUNCED)
			continue;
		// The peer of a protected QP that works needs to hear nothing.
		bool quiet = r->pairing >= PAIRED && (r->ended || r->own.step % PHASES == RUNNING);
		r->daemon_view = quiet ? STATUS_CHANGED : STATEMENT_CHANGED;
		recovery_serve(q);
	}
}

void agent_before_fork(void)
{
	lock_mutex();
}

void agent_after_fork_in_child(void)
{
	has_inherited = true;
	agent_unlock();
}

// The threads that held a device's locks do not exist in a child.
static void release_locks(struct device *device)
{
	struct cq *cq;
	struct srq *srq;
	struct qp *q;
	LIST_FOREACH(cq, &device->cqs, of_device)
		unlock(&cq->lock);
	LIST_FOREACH(srq, &device->srqs, of_device)
		unlock(&srq->lock);
	LIST_FOREACH(q, &device->qps, of_device) {
		q->batch = (struct batch){0};
		unlock(&q->send.lock);
		unlock(&q->recv.lock);
	}
}

// The parent goes on serving the QPs that a child has inherited.
static void disown_inherited(void)
{
	struct device *device;
	has_inherited = false;
	LIST_FOREACH(device, &open_devices, open)
		release_locks(device);
	unlock(&waiting_lock);
	wake_cancel_all();
	while (stop_waiting(NULL))
		continue;
	while (!LIST_EMPTY(&connected)) {
		struct qp *q = LIST_FIRST(&connected);
		agent_remove(q);
		q->recovery = (struct recovery){.ended = "it belongs to the parent process"};
		q->send.posting = PASSING;
		q->recv.posting = PASSING;
		release(q->mode, IGNORING);
	}
	next_due = 0;
	burst.began = 0;
}
