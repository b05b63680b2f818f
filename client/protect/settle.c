// Lays the peer's account of what arrived beside the log, and completes what it has executed.
#include "protect.h"

// Half of the PSNs. With more outstanding, one PSN could stand for two packets.
enum { MAX_PACKETS = 1 << 23 };

static uint64_t packets_until(const struct qp *q, uint32_t end)
{
	uint64_t packets = 0;
	FOR_REQUESTS(i, &q->send, end)
		packets += packets_of(q, request_at(&q->send, i));
	return packets;
}

bool log_covers(struct qp *q, uint32_t psn)
{
	lock(&q->send.lock);
	lock(&q->send.cq->lock);
	// Sends may have completed since the PSN was read, so only one that is too far ahead counts.
	uint32_t ahead = (psn - q->head_psn - (uint32_t)packets_until(q, relaxed(q->send.tail))) & PSN_MASK;
	unlock(&q->send.cq->lock);
	unlock(&q->send.lock);
	return ahead == 0 || ahead >= MAX_PACKETS;
}

// How far the peer's responder got in the log.
struct progress {
	// end is the first request that it has not executed whole, and packets the part of that which it has.
	uint32_t end, packets;
	// fence is the last fenced request that it began. Every READ before that had its answer.
	uint32_t fence;
	uint32_t receives;
};

static struct progress measure(const struct qp *q, uint32_t packets)
{
	uint32_t head = relaxed(q->send.head);
	struct progress p = {.end = head, .packets = packets, .fence = head, .receives = q->send.receives};
	for (; p.end != q->send.posted; p.end++) {
		const struct request *r = request_at(&q->send, p.end);
		if (p.packets && (r->send_flags & IBV_SEND_FENCE) && !(r->marks & EXECUTED))
			p.fence = p.end;
		if (p.packets < packets_of(q, r))
			break;
		p.packets -= packets_of(q, r);
		p.receives += uses_receive(r);
	}
	// An earlier recovery may have left executed requests behind a READ.
	for (uint32_t i = p.end; i != acquire(q->send.tail); i++)
		p.receives += (request_at(&q->send, i)->marks & EXECUTED) && uses_receive(request_at(&q->send, i));
	return p;
}

// Marks the executed requests that need not be posted again, which is all but the READs without an answer.
static const char *mark_executed(struct qp *q, const struct progress *p)
{
	FOR_REQUESTS(i, &q->send, p->end) {
		struct request *r = request_at(&q->send, i);
		bool answered = (r->marks & (ANSWERED | EXECUTED)) || (int32_t)(p->fence - i) > 0;
		if (is_atomic(r->opcode) && !answered)
			return "the answer to an atomic operation was lost";
		if (r->opcode != IBV_WR_RDMA_READ || answered)
			r->marks |= EXECUTED;
	}
	return NULL;
}

// Shortens the request that was cut, if it is a WRITE: its receiver may have used and wiped what has arrived.
static const char *shorten_cut(struct qp *q, const struct progress *p)
{
	if (p->end == q->send.posted)
		return NULL;
	struct request *r = request_at(&q->send, p->end);
	if (r->opcode == IBV_WR_RDMA_WRITE || r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		r->offset += p->packets << q->mtu_shift;
	else if (p->packets && uses_receive(r) && (q->recovery.peer.flags & STATEMENT_LOSES_RECEIVE))
		return "a SEND into a shared receive queue was cut, and its buffer was lost";
	return NULL;
}

// Returns the offset of the next WRITE with immediate data, which may be from an earlier recovery.
static uint32_t omitted_bytes(const struct qp *q)
{
	FOR_REQUESTS(i, &q->send, acquire(q->send.tail)) {
		const struct request *r = request_at(&q->send, i);
		if (r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && !(r->marks & EXECUTED))
			return r->offset;
	}
	return 0;
}

static const char *settle(struct qp *q)
{
	const struct statement *peer = &q->recovery.peer;
	uint64_t outstanding = packets_until(q, q->send.posted);
	// Before RTS a QP has no PSN to send from, and has sent nothing.
	uint32_t arrived = q->recovery.state == IBV_QPS_RTS ? (peer->expected_psn - q->head_psn) & PSN_MASK : 0;
	if (outstanding >= MAX_PACKETS)
		return "too many packets were outstanding";
	struct progress p = measure(q, arrived);
	if (arrived > outstanding || p.receives != peer->receives)
		return "the peer's account of what arrived contradicts the log";
	const char *problem = mark_executed(q, &p);
	retire_executed(q);
	if (problem)
		return problem;
	return shorten_cut(q, &p);
}

const char *log_settle(struct qp *q)
{
	lock(&q->send.cq->lock);
	const char *problem = settle(q);
	if (!problem) {
		q->recovery.own.omitted = omitted_bytes(q);
		q->head_psn = q->recovery.peer.fresh_psn;
		q->after_long_read = false;
		q->send.posted = relaxed(q->send.head);
		release(q->replay, NO_REPLAY);
	}
	unlock(&q->send.cq->lock);
	return problem;
}
