// Measures what the library adds to a post and its completion, and to connecting, on a provider that does nothing.
#include "protect.h"

#include <stdio.h>
#include <time.h>

enum { REPEATS = 15, REQUESTS = 2000000, DEPTH = 128, CONNECTIONS = 1000 };

static uint64_t completed_id;
static uint32_t completed_qpn;

static int null_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	(void)qp, (void)bad;
	completed_id = wr->wr_id;
	return 0;
}

static int null_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	(void)cq;
	*wc = (struct ibv_wc){.wr_id = completed_id, .qp_num = completed_qpn, .opcode = IBV_WC_RDMA_WRITE};
	return count;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *c, struct ibv_qp_init_attr_ex *attr);

static struct ibv_device device = {.transport_type = IBV_TRANSPORT_IB};
static struct verbs_context context = {.sz = sizeof(context), .create_qp_ex = create_qp_ex, .context = {
	.device = &device, .abi_compat = __VERBS_ABI_IS_EXTENDED, .ops = {.post_send = null_post_send, .poll_cq = null_poll_cq},
}};
static struct ibv_pd pd = {.context = &context.context};
static struct ibv_cq cq = {.context = &context.context, .cqe = DEPTH};
static struct ibv_qp_ex qps[3 + CONNECTIONS];
static uint32_t qp_count;

#pragma GCC diagnostic ignored "-Wunused-parameter"
static struct ibv_context *open_device(struct ibv_device *d) { return &context.context; }
static struct ibv_cq *create_cq(struct ibv_context *c, int n, void *a, struct ibv_comp_channel *ch, int v) { return &cq; }
static int modify_qp(struct ibv_qp *q, struct ibv_qp_attr *attr, int mask) { return 0; }
static void null_wr_start(struct ibv_qp_ex *ex) {}
static void null_wr_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t addr) { completed_id = ex->wr_id; }
static void null_wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length) {}
static int null_wr_complete(struct ibv_qp_ex *ex) { return 0; }
void load_real(void) {}

static struct ibv_qp *create_qp(struct ibv_pd *p, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_ex *ex = &qps[qp_count];
	*ex = (struct ibv_qp_ex){
		.qp_base = {.context = p->context, .send_cq = &cq, .recv_cq = &cq, .qp_num = qp_count++, .qp_type = IBV_QPT_RC},
		.wr_start = null_wr_start, .wr_rdma_write = null_wr_write, .wr_set_sge = null_wr_set_sge,
		.wr_complete = null_wr_complete,
	};
	return &ex->qp_base;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *c, struct ibv_qp_init_attr_ex *attr)
{
	return create_qp(attr->pd, NULL);
}

struct real real = {.open_device = open_device, .create_cq = create_cq, .create_qp = create_qp, .modify_qp = modify_qp};

static double thread_ns(void)
{
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return (double)t.tv_sec * 1e9 + (double)t.tv_nsec;
}

typedef int poster(struct ibv_qp *qp, struct ibv_send_wr *wr);

static int post_list(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	return ibv_post_send(qp, wr, &bad);
}

static int post_batch(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *ex = (struct ibv_qp_ex *)qp;
	ibv_wr_start(ex);
	ex->wr_id = wr->wr_id;
	ex->wr_flags = wr->send_flags;
	ibv_wr_rdma_write(ex, 0, 0);
	ibv_wr_set_sge(ex, 0, 0, wr->sg_list->length);
	return ibv_wr_complete(ex);
}

// Returns the nanoseconds of a post and a poll, in the quickest of several runs.
static double measure_posts(struct ibv_qp *qp, poster *post)
{
	struct ibv_sge sge = {.length = 4096};
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .sg_list = &sge, .num_sge = 1};
	double best = 1e9;
	completed_qpn = qp->qp_num;
	for (int repeat = 0; repeat < REPEATS; repeat++) {
		double start = thread_ns();
		for (wr.wr_id = 0; wr.wr_id < REQUESTS; wr.wr_id++) {
			struct ibv_wc wc;
			if (post(qp, &wr) || ibv_poll_cq(&cq, 1, &wc) != 1 || wc.wr_id != wr.wr_id)
				abort();
		}
		double ns = (thread_ns() - start) / REQUESTS;
		best = ns < best ? ns : best;
	}
	return best;
}

static void compare_posts(const char *name, poster *post, double bare)
{
	struct qp *q = record_of(ibv_create_qp_ex(pd.context, &(struct ibv_qp_init_attr_ex){
		.cap = {.max_send_wr = DEPTH, .max_send_sge = 1}, .pd = &pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (post == post_batch ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0)}));
	double logged = measure_posts(q->ibv, post);
	if (q->doubt || q->send.head != REPEATS * REQUESTS)
		abort();
	printf("%s\t%.1f ns bare\t%.1f ns protected\t%.1f ns added\n", name, bare, logged, logged - bare);
}

// Returns the microseconds of making and connecting a QP. The first one starts the agent's thread.
static double measure_connections(void)
{
	double start = thread_ns();
	for (int i = 0; i < CONNECTIONS; i++) {
		struct ibv_qp *qp = ibv_create_qp(&pd, &(struct ibv_qp_init_attr){.cap = {DEPTH, DEPTH, 1, 1, 0}});
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
			ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
	}
	double spent = thread_ns() - start;
	// This keeps the agent from announcing them, which the provider could not answer.
	agent_lock();
	if (agent_count() != CONNECTIONS)
		abort();
	return spent / 1000 / CONNECTIONS;
}

int main(void)
{
	struct ibv_qp *bare = create_qp(&pd, NULL);
	double bare_list = measure_posts(bare, post_list);
	double bare_batch = measure_posts(bare, post_batch);
	ibv_create_cq(ibv_open_device(&device), DEPTH, NULL, NULL, 0);
	compare_posts("BenchmarkProtectedPost", post_list, bare_list);
	compare_posts("BenchmarkProtectedBatch", post_batch, bare_batch);
	printf("BenchmarkProtectedConnection\t%.1f µs added\n", measure_connections());
}
