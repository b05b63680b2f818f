// Logs the work requests that ibv_wr_* build. Each call goes on to the provider, unless a
// recovery is under way.
#include "protect.h"

static bool forwards(const struct qp *q)
{
	return q->batch.state == FORWARDED;
}

// Returns the request that is being built, or NULL if it is not logged.
static struct request *latest(struct qp *q)
{
	if (!q->batch.size || q->batch.error)
		return NULL;
	return request_at(&q->send, relaxed(q->send.tail) + q->batch.size - 1);
}

static inline struct qp *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey, uint64_t addr, __be32 imm_data)
{
	struct qp *q = record_of(ex);
	if (q->batch.error || q->send.posting == PASSING)
		return q;
	struct request *r = claim_request(&q->send, relaxed(q->send.tail) + q->batch.size);
	if (unlikely(!r)) {
		q->batch.error = ENOMEM;
		return q;
	}
	*r = (struct request){
		.wr_id = ex->wr_id, .opcode = (uint8_t)opcode, .rkey = rkey, .remote_addr = addr, .imm_data = imm_data,
		.send_flags = ex->wr_flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED),
		.marks = ex->wr_flags & IBV_SEND_SIGNALED ? SIGNALLED : q->all_signalled,
	};
	q->batch.size++;
	return q;
}

static void note_operands(struct qp *q, uint64_t compare_add, uint64_t swap)
{
	struct request *r = latest(q);
	if (!r)
		return;
	r->compare_add = compare_add;
	r->swap = swap;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	struct qp *q = begin(ex, IBV_WR_SEND, 0, 0, 0);
	if (forwards(q))
		q->builder->wr_send(ex);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm_data)
{
	struct qp *q = begin(ex, IBV_WR_SEND_WITH_IMM, 0, 0, imm_data);
	if (forwards(q))
		q->builder->wr_send_imm(ex, imm_data);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	struct qp *q = begin(ex, IBV_WR_RDMA_READ, rkey, addr, 0);
	if (forwards(q))
		q->builder->wr_rdma_read(ex, rkey, addr);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr)
{
	struct qp *q = begin(ex, IBV_WR_RDMA_WRITE, rkey, addr, 0);
	if (forwards(q))
		q->builder->wr_rdma_write(ex, rkey, addr);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, __be32 imm_data)
{
	struct qp *q = begin(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, addr, imm_data);
	if (forwards(q))
		q->builder->wr_rdma_write_imm(ex, rkey, addr, imm_data);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap)
{
	struct qp *q = begin(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, addr, 0);
	note_operands(q, compare, swap);
	if (forwards(q))
		q->builder->wr_atomic_cmp_swp(ex, rkey, addr, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr, uint64_t add)
{
	struct qp *q = begin(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, addr, 0);
	note_operands(q, add, 0);
	if (forwards(q))
		q->builder->wr_atomic_fetch_add(ex, rkey, addr, add);
}

static inline void note_sges(struct qp *q, const struct ibv_sge *sges, size_t count)
{
	struct request *r = latest(q);
	if (r)
		q->batch.error = log_sges(&q->send, r, sges, count);
}

static void note_inline(struct qp *q, const void *data, size_t length)
{
	struct request *r = latest(q);
	if (!r)
		return;
	r->send_flags |= IBV_SEND_INLINE;
	q->batch.error = log_inline(q, r, data, length);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	struct qp *q = record_of(ex);
	note_sges(q, &(struct ibv_sge){.addr = addr, .length = length, .lkey = lkey}, 1);
	if (forwards(q))
		q->builder->wr_set_sge(ex, lkey, addr, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct qp *q = record_of(ex);
	note_sges(q, sges, count);
	if (forwards(q))
		q->builder->wr_set_sge_list(ex, count, sges);
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *data, size_t length)
{
	struct qp *q = record_of(ex);
	note_inline(q, data, length);
	if (forwards(q))
		q->builder->wr_set_inline_data(ex, data, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
	struct qp *q = record_of(ex);
	for (size_t i = 0; i < count; i++)
		note_inline(q, buffers[i].addr, buffers[i].length);
	if (forwards(q))
		q->builder->wr_set_inline_data_list(ex, count, buffers);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct qp *q = record_of(ex);
	batch_open(q);
	if (forwards(q))
		q->builder->wr_start(ex);
}

static int flush_batch(struct qp *q)
{
	for (uint32_t i = 0; i < q->batch.size && !q->batch.error; i++)
		flush_send(q, request_at(&q->send, relaxed(q->send.tail) + i)->wr_id);
	return q->batch.error;
}

// A batch is posted whole or not at all.
static int post_batch(struct qp *q, struct ibv_qp_ex *ex)
{
	uint32_t start = relaxed(q->send.tail);
	int error = q->batch.error;
	if (unlikely(error && !q->send.ring)) {
		if (forwards(q))
			q->builder->wr_abort(ex);
		return error;
	}
	if (!error)
		release(q->send.tail, start + q->batch.size);
	if (forwards(q))
		error = q->builder->wr_complete(ex);
	if (error)
		release(q->send.tail, start);
	else if (q->batch.error)
		agent_doubt(q, "it posted a batch of requests that cannot be logged");
	return error;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct qp *q = record_of(ex);
	int error;
	if (unlikely(q->batch.state == CANCELLED))
		error = q->batch.error;
	else if (unlikely(q->send.posting == FLUSHING))
		error = flush_batch(q);
	else
		error = post_batch(q, ex);
	batch_close(q);
	return error;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct qp *q = record_of(ex);
	if (forwards(q))
		q->builder->wr_abort(ex);
	batch_close(q);
}

bool builder_attach(struct qp *q, struct ibv_qp_ex *ex)
{
	q->builder = malloc(sizeof(*ex));
	if (!q->builder)
		return false;
	// An older provider's struct ends with wr_abort.
	memcpy(q->builder, ex, offsetof(struct ibv_qp_ex, wr_abort) + sizeof(ex->wr_abort));
#define REPLACE(name) ex->name = ex->name ? name : NULL
	REPLACE(wr_send);
	REPLACE(wr_send_imm);
	REPLACE(wr_rdma_read);
	REPLACE(wr_rdma_write);
	REPLACE(wr_rdma_write_imm);
	REPLACE(wr_atomic_cmp_swp);
	REPLACE(wr_atomic_fetch_add);
	REPLACE(wr_set_sge);
	REPLACE(wr_set_sge_list);
	REPLACE(wr_set_inline_data);
	REPLACE(wr_set_inline_data_list);
	REPLACE(wr_start);
	REPLACE(wr_complete);
	REPLACE(wr_abort);
	return true;
}

// mlx5 refuses batches outside RTS by writing another function over wr_complete.
void builder_reattach(struct qp *q)
{
	struct ibv_qp_ex *ex = (struct ibv_qp_ex *)q->ibv;
	if (ex->wr_complete == wr_complete)
		return;
	q->builder->wr_complete = ex->wr_complete;
	ex->wr_complete = wr_complete;
}
