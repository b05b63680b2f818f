// Moves a QP between its states, and flushes it.
#include "protect.h"
#include "reconnect.h"

int connection_record(struct connection *c, struct ibv_context *context)
{
	const struct ibv_ah_attr *route = &c->attr.ah_attr;
	if (ibv_query_pkey(context, c->attr.port_num, c->attr.pkey_index, &c->pkey))
		return EINVAL;
	return route->is_global ? ibv_query_gid_ex(context, c->attr.port_num, route->grh.sgid_index, &c->gid, 0) : 0;
}

int connection_locate(struct connection *c, struct ibv_context *context)
{
	struct ibv_port_attr port;
	int error = ibv_query_port(context, c->attr.port_num, &port);
	if (!error && port.state != IBV_PORT_ACTIVE)
		error = ENETDOWN;
	if (!error && c->attr.ah_attr.is_global)
		error = rdmad_find_gid(context, &c->attr, &c->gid, port.gid_tbl_len);
	return error ? error : rdmad_find_pkey(context, &c->attr, c->pkey);
}

int connection_move(const struct connection *c, struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = c->attr;
	struct ibv_ece ece = c->ece;
	// The provider forgets the options at each move.
	int error = state == IBV_QPS_RTR && c->has_ece ? real.set_ece(qp, &ece) : 0;
	attr.qp_state = state;
	// The application may have changed the timer since the move to RTR.
	int mask = rdmad_move_mask(IBV_QPT_RC, state) | (state == IBV_QPS_RTS ? IBV_QP_MIN_RNR_TIMER : 0);
	return error ? error : real.modify_qp(qp, &attr, mask);
}

// Reports whether a move changes how the provider treats sends, so that none may be under way.
static bool affects_sends(const struct qp *q, enum ibv_qp_state state)
{
	return !q->unfit && (state == IBV_QPS_RESET || state == IBV_QPS_RTS);
}

static void begin_move(struct qp *q, enum ibv_qp_state state)
{
	if (affects_sends(q, state))
		lock(&q->send.lock);
}

static void end_move(struct qp *q, enum ibv_qp_state state, int error)
{
	if (!affects_sends(q, state))
		return;
	if (!error)
		release(q->takes_sends, state == IBV_QPS_RTS);
	if (q->builder)
		builder_reattach(q);
	unlock(&q->send.lock);
}

int adapter_modify(struct qp *q, struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state state = wanted_state(attr, mask);
	begin_move(q, state);
	int error = real.modify_qp(q->ibv, attr, mask);
	end_move(q, state, error);
	return error;
}

int adapter_move(struct qp *q, enum ibv_qp_state state)
{
	begin_move(q, state);
	int error = connection_move(&q->connection, q->ibv, state);
	end_move(q, state, error);
	q->ibv->state = q->recovery.state;
	return error;
}

int adapter_query(struct qp *q, struct ibv_qp_attr *attr)
{
	struct ibv_qp_init_attr init;
	int error = real.query_qp(q->ibv, attr, IBV_QP_STATE | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN, &init);
	if (acquire(q->mode) != IGNORING)
		q->ibv->state = q->recovery.state;
	return error;
}

// Reports whether a CQ can take a marker on top of the QP's requests that have yet to be flushed.
static bool has_room(const struct qp *q, const struct cq *cq)
{
	int64_t unflushed = 0;
	if (q->recovery.requests != IN_ADAPTER || acquire(q->mode) == IGNORING)
		return true;
	if (q->send.cq == cq)
		unflushed += (int64_t)(q->send.posted - relaxed(q->send.head)) - (int64_t)q->send.hidden.end;
	if (q->recv.cq == cq)
		unflushed += (int64_t)(q->recv.posted - relaxed(q->recv.head)) - (int64_t)q->recv.hidden.end;
	return unflushed < cq->ibv->cqe;
}

static bool post_marker(struct qp *q, const struct queue *queue)
{
	struct ibv_send_wr *bad_send, send = {.wr_id = SEND_MARKER, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
	struct ibv_recv_wr *bad_receive, receive = {.wr_id = RECV_MARKER};
	if (queue == &q->send)
		return !q->device->ops.post_send(q->ibv, &send, &bad_send);
	return !q->device->ops.post_recv(q->ibv, &receive, &bad_receive);
}

// A CQ may be shared, so an empty one proves nothing. A marker completes after all that was posted before it.
static int flush_queue(struct qp *q, struct queue *queue)
{
	if (!queue->max_wr)
		return 0;
	for (struct deadline d = deadline_in(FLUSH_MS); may_try(&d);) {
		drain_cqs(q);
		lock(&queue->cq->lock);
		enum marker marker = queue->marker;
		bool posts = marker == MARKER_NONE && has_room(q, queue->cq) && post_marker(q, queue);
		if (posts || marker == MARKER_SEEN)
			queue->marker = posts ? MARKER_POSTED : MARKER_NONE;
		unlock(&queue->cq->lock);
		if (marker == MARKER_SEEN)
			return 0;
		// A software device looks at its receive queue only when it enters ERR.
		if (posts && queue == &q->recv)
			adapter_move(q, IBV_QPS_ERR);
	}
	return ETIMEDOUT;
}

int adapter_flush(struct qp *q)
{
	int error = acquire(q->takes_sends) ? flush_queue(q, &q->send) : 0;
	return error ? error : flush_queue(q, &q->recv);
}

int adapter_reset(struct qp *q)
{
	// A provider may delete the QP's completions here.
	drain_cqs(q);
	int error = adapter_move(q, IBV_QPS_RESET);
	drain_cqs(q);
	lock_cqs(q);
	q->send.marker = MARKER_NONE;
	q->recv.marker = MARKER_NONE;
	unlock_cqs(q);
	return error;
}
