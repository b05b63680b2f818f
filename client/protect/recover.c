// The protocol between the two ends of a connection.
//
// The ends first pair: each sends a random token, and believes only statements that bring
// it back. From then on errors are held. After one, both go through the phases in step.
// The daemons deliver a statement as soon as the path allows. An end that waits repeats
// its own, and one that is ahead answers, so a daemon may forget anything at any time.
#include "protect.h"

#include <endian.h>
#include <stdio.h>

enum {
	REPEAT_MS = 1000, // doubles with each call to a peer that has never answered
	MAX_DOUBLINGS = 6,
	// The QPs of a process share one channel, which their repeats must not fill.
	REPEAT_MS_PER_QP = 10,
	// A recovery is reported once the QP has stayed up for REPORT_MS.
	REPORT_MS = 200,
	// Soft-RoCE fails a bad key as it does a link that is down. The key fails each time.
	MAX_STRIKES = 3,
};

static const char peer_deserted[] = "the peer's queue pair is closed, or is no longer protected";
static const char send_refused[] = "the provider refused a send that had been deferred";
static const char too_early[] = "it failed before its peer had answered";

static enum phase phase_of(const struct qp *q)
{
	return q->recovery.own.step % PHASES;
}

// Converts in either direction.
static struct statement network_order(struct statement s)
{
	s.token = htobe64(s.token);
	s.peer_token = htobe64(s.peer_token);
	s.step = htobe32(s.step);
	s.expected_psn = htobe32(s.expected_psn);
	s.receives = htobe32(s.receives);
	s.fresh_psn = htobe32(s.fresh_psn);
	s.omitted = htobe32(s.omitted);
	return s;
}

// Telling the daemon

static void changed(struct qp *q, unsigned what)
{
	if (q->recovery.daemon_view < what)
		q->recovery.daemon_view = what;
}

// Returns why the QP is not protected, or NULL if it is.
static const char *reason_of(const struct recovery *r)
{
	static const char *const reasons[] = {
		[CALLING] = "the peer has not answered",
		[UNANSWERED] = "the peer's queue pair is not protected",
		[DESERTED] = peer_deserted,
	};
	return r->ended ? r->ended : reasons[r->pairing];
}

static struct update describe(const struct qp *q)
{
	const struct recovery *r = &q->recovery;
	const struct ibv_qp_attr *attr = &q->connection.attr;
	struct update u = {
		.version = WIRE_VERSION, .id = q->id, .qpn = q->ibv->qp_num,
		.port = attr->port_num, .peer_qpn = attr->dest_qp_num, .peer_lid = attr->ah_attr.dlid,
		.pkey_index = attr->pkey_index, .service_level = attr->ah_attr.sl,
		.statement = network_order(r->own),
	};
	if (attr->ah_attr.is_global) {
		u.flags = UPDATE_GLOBAL | (q->connection.gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? UPDATE_ROUTED : 0);
		u.traffic_class = attr->ah_attr.grh.traffic_class;
		memcpy(u.gid, q->connection.gid.gid.raw, sizeof(u.gid));
		memcpy(u.peer_gid, attr->ah_attr.grh.dgid.raw, sizeof(u.peer_gid));
	}
	snprintf(u.device, sizeof(u.device), "%s", q->ibv->context->device->name);
	if (reason_of(r)) {
		u.status = r->failed ? STATUS_FAILED : STATUS_UNPROTECTED;
		snprintf(u.reason, sizeof(u.reason), "%s", reason_of(r));
	} else {
		u.status = phase_of(q) == RUNNING ? STATUS_PROTECTED : STATUS_RECOVERING;
		u.flags |= phase_of(q) == RUNNING ? 0 : r->failure;
	}
	return u;
}

static int64_t repeat_interval(const struct recovery *r)
{
	int64_t own = REPEAT_MS << (r->pairing == CALLING ? r->calls : 0);
	int64_t shared = MIN((int64_t)agent_count() * REPEAT_MS_PER_QP, hold_ms() / 4);
	return MAX(own, shared);
}

static void publish(struct qp *q)
{
	struct recovery *r = &q->recovery;
	if (r->daemon_view == CURRENT || r->pairing == UNANNOUNCED)
		return;
	struct update u = describe(q);
	// An end that has ended speaks only to a peer that has spoken.
	if (r->daemon_view == STATEMENT_CHANGED && (!r->ended || r->own.peer_token)) {
		u.flags |= UPDATE_SEND;
		r->repeat_at = now_ms() + repeat_interval(r);
	}
	r->daemon_view = CURRENT;
	system_send(&u);
}

static void report_recovery(struct qp *q)
{
	struct recovery *r = &q->recovery;
	struct update u = describe(q);
	u.flags |= UPDATE_RECOVERED;
	u.stall_ms = (uint32_t)(r->resumed_at - r->stalled_at);
	r->stalled_at = 0;
	system_send(&u);
}

// Reports whether a recovery has finished, has not been reported, and has not been followed by an error.
static bool owes_report(const struct qp *q)
{
	const struct recovery *r = &q->recovery;
	enum mode mode = acquire(q->mode);
	return r->stalled_at && phase_of(q) == RUNNING && (mode == GUARDING || mode == TRACKING);
}

// Ending

static void end(struct qp *q, const char *reason)
{
	struct recovery *r = &q->recovery;
	if (r->ended)
		return;
	r->ended = reason;
	if (!r->error.status)
		r->error.status = IBV_WC_WR_FLUSH_ERR;
	r->failed = log_end(q);
	r->own.flags |= STATEMENT_ENDED;
	changed(q, STATEMENT_CHANGED);
}

static void end_for_owner(struct qp *q, const char *reason)
{
	if (owes_report(q))
		report_recovery(q);
	// The application has asked for this, so it gets flushes and no cause.
	if (!q->recovery.error.qp_num)
		q->recovery.error.status = IBV_WC_WR_FLUSH_ERR;
	end(q, reason);
}

void recovery_end(struct qp *q, const char *reason)
{
	end_for_owner(q, reason);
	publish(q);
}

void recovery_close(struct qp *q)
{
	end_for_owner(q, "its owner closed it");
	if (q->recovery.pairing == UNANNOUNCED)
		return;
	q->recovery.pairing = UNANNOUNCED;
	struct update u = describe(q);
	u.status = STATUS_CLOSED;
	system_send(&u);
}

// Takes note that the peer will not recover. A QP that works is left alone.
static void desert(struct qp *q)
{
	enum mode mode = GUARDING;
	q->recovery.pairing = DESERTED;
	atomic_compare_exchange_strong(&q->mode, &mode, TRACKING);
	changed(q, STATUS_CHANGED);
}

// Pairing

static const char *find_obstacle(struct qp *q)
{
	static const char *const problems[] = {
		[NO_LIVE_PSN] = "the adapter does not tell a failed queue pair's packet sequence number",
		[NO_RESET] = "the adapter cannot bring a failed queue pair back",
		[NO_LOOPBACK] = "the adapter could not be tested on a loopback connection",
	};
	struct device *device = q->device;
	// Even an unfit QP needs its address, to answer its peer.
	int error = connection_record(&q->connection, device->context);
	if (q->unfit || q->recovery.ended)
		return q->unfit;
	if (error)
		return "its address could not be read, which takes rdma-core 32 or later";
	// A test that could not run says nothing about the next QP's port.
	if (device->self_test == UNTESTED || (device->self_test == NO_LOOPBACK && now_ms() > device->retest_at)) {
		device->self_test = self_test(device, &q->connection);
		device->retest_at = now_ms() + (REPEAT_MS << MAX_DOUBLINGS);
	}
	return problems[device->self_test];
}

static void announce(struct qp *q)
{
	struct recovery *r = &q->recovery;
	const char *problem = find_obstacle(q);
	r->pairing = CALLING;
	r->own.version = WIRE_VERSION;
	r->own.token = random_bits() | 1;
	changed(q, STATEMENT_CHANGED);
	if (problem)
		end(q, problem);
}

static void pair(struct qp *q)
{
	enum mode mode = TRACKING;
	q->recovery.pairing = PAIRED;
	q->recovery.own.flags |= STATEMENT_PAIRED;
	atomic_compare_exchange_strong(&q->mode, &mode, GUARDING);
	changed(q, STATUS_CHANGED);
}

static void take_statement(struct qp *q, const struct statement *s)
{
	struct recovery *r = &q->recovery;
	bool proven = s->peer_token == r->own.token;
	if (s->version != WIRE_VERSION || (r->pairing >= PAIRED && s->token != r->own.peer_token))
		return;
	r->own.peer_token = s->token;
	if (proven && r->pairing < PAIRED)
		pair(q);
	else if (r->pairing == UNANSWERED)
		r->pairing = CALLING; // The peer is there after all, and its next statement may be lost.
	if (proven && s->step >= r->peer.step)
		r->peer = *s;
	bool behind = !(s->flags & STATEMENT_PAIRED) || s->step < r->own.step || r->ended;
	if (behind && !(s->flags & STATEMENT_ENDED))
		changed(q, STATEMENT_CHANGED);
}

// The phases. Each function returns whether the QP has entered the next one.

static bool refuse(struct qp *q, const char *problem)
{
	if (problem)
		end(q, problem);
	return problem;
}

// Starts the clocks of an outage, unless the last recovery got nothing through.
static void note_outage(struct qp *q)
{
	struct recovery *r = &q->recovery;
	if (!r->stalled_at)
		r->stalled_at = now_ms();
	if (!is_replaying(q) || acquire(q->send.head) != q->replay_start) {
		r->held_since = now_ms();
		r->strikes = 0;
	}
}

static bool stop(struct qp *q)
{
	struct recovery *r = &q->recovery;
	struct ibv_qp_attr attr;
	if (adapter_query(q, &attr))
		return !refuse(q, "the adapter does not answer");
	bool working = attr.qp_state != IBV_QPS_ERR && acquire(q->mode) != HIDING;
	// Whoever posts past the library may poll past it too, so the CQs must not be touched.
	if (working && r->state == IBV_QPS_RTS && !log_covers(q, attr.sq_psn))
		return !refuse(q, "it sends through another interface than libibverbs");
	drain_cqs(q);
	if (!log_fits_cqs(q))
		return !refuse(q, "its completion queue is too small for a flush of its requests");
	if (!log_defer(q))
		return !refuse(q, own_fault);
	r->error = (struct ibv_wc){.status = working ? IBV_WC_RETRY_EXC_ERR : IBV_WC_WR_FLUSH_ERR};
	if (refuse(q, log_diagnose(q)))
		return false;
	adapter_move(q, IBV_QPS_ERR);
	r->failure = working ? 0 : UPDATE_FAILED | (r->error.status == IBV_WC_RETRY_EXC_ERR ? UPDATE_TIMED_OUT : 0);
	note_outage(q);
	if (r->error.status != IBV_WC_RETRY_EXC_ERR && !connection_locate(&q->connection, q->device->context))
		r->strikes++;
	return !refuse(q, r->strikes >= MAX_STRIKES ? own_fault : NULL);
}

static bool count(struct qp *q)
{
	struct recovery *r = &q->recovery;
	struct ibv_qp_attr before, after;
	if (adapter_flush(q) || adapter_query(q, &before) || refuse(q, log_diagnose(q)))
		return false;
	log_mark_answered(q);
	// If Soft-RoCE gets a READ's answer out of sequence, it lets the READ succeed without its data and fails
	// the QP. The flushes are then the application's only warning.
	if (r->error.status == IBV_WC_WR_FLUSH_ERR && log_ends_with_long_read(q))
		return !refuse(q, "it failed for no known reason after a READ, whose data is in doubt");
	r->requests = IN_LOG_ONLY;
	if (adapter_reset(q))
		return !refuse(q, "the adapter could not reset it");
	// With no receive queue to flush, a software device may have been amid a packet. A reset waits for that.
	if (!q->recv.max_wr && !adapter_query(q, &after) && ((after.rq_psn - before.rq_psn - 1) & PSN_MASK) < 64)
		return !refuse(q, "a packet arrived after it had stopped");
	if (refuse(q, log_diagnose(q)) || refuse(q, log_return_shared(q)))
		return false;
	log_forget_errors(q);
	r->own.expected_psn = before.rq_psn;
	r->own.receives = q->recv.receives;
	// Packets of the old connection may still be on their way, and must not fit the new one.
	r->own.fresh_psn = (before.rq_psn + (1 << 22) + (uint32_t)random_bits() % (1 << 20)) & PSN_MASK;
	return true;
}

static bool get_ready(struct qp *q)
{
	struct recovery *r = &q->recovery;
	if (r->requests == IN_LOG_ONLY) {
		if (refuse(q, log_settle(q)))
			return false;
		q->connection.attr.rq_psn = r->own.fresh_psn;
		q->connection.attr.sq_psn = r->peer.fresh_psn;
		r->renumbered = true;
		r->requests = SETTLED;
		wake_soon(q->send.cq);
	}
	if (connection_locate(&q->connection, q->device->context))
		return false;
	if (adapter_move(q, IBV_QPS_INIT) || adapter_move(q, IBV_QPS_RTR)) {
		adapter_reset(q);
		return false;
	}
	return !refuse(q, log_replay_receives(q) ? "the provider refused a receive that had been deferred" : NULL);
}

static bool agree(struct qp *q)
{
	release(q->omitted, q->recovery.peer.omitted);
	return true;
}

static bool is_in_error(struct qp *q)
{
	struct ibv_qp_attr attr;
	return !adapter_query(q, &attr) && attr.qp_state == IBV_QPS_ERR;
}

static bool resume(struct qp *q)
{
	struct recovery *r = &q->recovery;
	// A QP that has failed again in RTR goes straight into the next recovery.
	if (r->state == IBV_QPS_RTS && adapter_move(q, IBV_QPS_RTS) && !is_in_error(q))
		return false;
	r->resumed_at = now_ms();
	r->error = (struct ibv_wc){.status = IBV_WC_RETRY_EXC_ERR};
	return !refuse(q, log_replay_sends(q) ? send_refused : NULL);
}

static bool awaits_read(struct qp *q)
{
	return phase_of(q) == RUNNING && acquire(q->replay) == READ_ALONE;
}

static bool may_advance(const struct qp *q)
{
	const struct recovery *r = &q->recovery;
	if (r->ended || r->pairing != PAIRED)
		return false;
	// A peer that has ended gets no further, but one that got to RUNNING has let this end do so.
	if (r->peer.flags & STATEMENT_ENDED)
		return phase_of(q) == AGREED && r->peer.step > r->own.step;
	if (phase_of(q) == RUNNING)
		return r->peer.step > r->own.step || acquire(q->mode) == HIDING;
	return r->peer.step >= r->own.step;
}

static void advance(struct qp *q)
{
	static bool (*const leave[PHASES])(struct qp *) = {stop, count, get_ready, agree, resume};
	while (may_advance(q) && !refuse(q, acquire(q->doubt)) && leave[phase_of(q)](q)) {
		q->recovery.own.step++;
		changed(q, STATEMENT_CHANGED);
	}
}

// Serving

// Finds a failure that the application has not polled, and returns whether there is one.
static bool detect_failure(struct qp *q)
{
	enum mode mode = GUARDING;
	if (acquire(q->mode) != GUARDING || !is_in_error(q))
		return false;
	// A path cannot fail a QP that has no requests. Its owner may post and poll past the library, and has the error.
	if (was_used(q))
		atomic_compare_exchange_strong(&q->mode, &mode, HIDING);
	else
		agent_doubt(q, "it failed, and no request had passed through the library");
	return true;
}

static const char *reason_to_end(struct qp *q)
{
	const struct recovery *r = &q->recovery;
	enum mode mode = acquire(q->mode);
	if (acquire(q->doubt))
		return acquire(q->doubt);
	if (mode == IGNORING)
		return r->pairing == PAIRED ? own_fault : r->pairing == CALLING ? too_early : reason_of(r);
	if (mode == HIDING && r->pairing != PAIRED)
		return peer_deserted;
	if (phase_of(q) != RUNNING && now_ms() - r->held_since >= hold_ms())
		return "the connection did not work again within the time of --hold";
	return NULL;
}

static void run_timers(struct qp *q)
{
	struct recovery *r = &q->recovery;
	if (r->pairing != CALLING && phase_of(q) == RUNNING) {
		if (owes_report(q))
			agent_schedule(q, r->resumed_at + REPORT_MS);
		if (awaits_read(q))
			agent_schedule(q, now_ms() + RETRY_MS);
		return;
	}
	if (now_ms() >= r->repeat_at && r->daemon_view != STATEMENT_CHANGED) {
		r->calls += r->calls < MAX_DOUBLINGS;
		changed(q, STATEMENT_CHANGED);
	}
	publish(q);
	agent_schedule(q, may_advance(q) ? now_ms() + RETRY_MS : r->repeat_at);
	if (phase_of(q) != RUNNING)
		agent_schedule(q, r->held_since + hold_ms());
}

void recovery_serve_now(struct qp *q)
{
	struct recovery *r = &q->recovery;
	release(q->postponed, false);
	if (r->pairing == UNANNOUNCED)
		announce(q);
	if (awaits_read(q) && log_replay_rest(q))
		end(q, send_refused);
	if (!r->ended && owes_report(q) && now_ms() >= r->resumed_at + REPORT_MS) {
		bool failed = detect_failure(q);
		if (!failed && owes_report(q))
			report_recovery(q);
	}
	advance(q);
	if (r->pairing == PAIRED && (r->peer.flags & STATEMENT_ENDED))
		desert(q);
	if (!r->ended && !refuse(q, reason_to_end(q)))
		run_timers(q);
	publish(q);
}

void recovery_serve(struct qp *q)
{
	if (!batches_try_exclude(q)) {
		release(q->postponed, true);
		// The batch may be ending just now, and miss that.
		agent_schedule(q, now_ms() + RETRY_MS);
		return;
	}
	recovery_serve_now(q);
	batches_allow(q);
}

void recovery_notice(struct qp *q, const struct notice *notice)
{
	struct recovery *r = &q->recovery;
	struct statement s = network_order(notice->statement);
	if (r->pairing == UNANNOUNCED)
		return;
	// An answer to a call may be overtaken by the peer's own call.
	bool answers_latest = s.token == r->own.token && !((s.flags ^ r->own.flags) & STATEMENT_PAIRED);
	switch (notice->kind) {
	case NOTICE_STATEMENT:
		take_statement(q, &s);
		break;
	case NOTICE_ABSENT:
		if (answers_latest && r->pairing == PAIRED) {
			desert(q);
		} else if (answers_latest && r->pairing == CALLING) {
			r->pairing = UNANSWERED;
			changed(q, STATUS_CHANGED);
		}
		break;
	case NOTICE_REFUSED:
		if (s.token == r->own.token)
			agent_doubt(q, "rdmad cannot confirm that this process owns it");
		break;
	case NOTICE_FAILED:
		detect_failure(q);
		break;
	}
	recovery_serve(q);
}

bool recovery_conceals(struct qp *q)
{
	bool failed = detect_failure(q);
	if (failed || acquire(q->mode) == HIDING)
		recovery_serve(q);
	if (q->due)
		system_wake();
	return acquire(q->mode) >= GUARDING;
}
