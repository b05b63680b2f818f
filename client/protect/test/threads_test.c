// Runs the library with its real thread and socket, under the thread sanitizer. Several threads
// post to QPs that share one CQ on each adapter, while others poll, the path breaks, the daemon
// restarts and the process forks.
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "adapter.h"
#include "reconnect.h"

enum { PAIRS = 4, DEPTH = 16, OUTAGES = 12 };

static struct pair {
	struct ibv_qp *qps[2];
	atomic_uint posted, completed, received;
} pairs[PAIRS];
static struct ibv_cq *cqs[2];
static atomic_bool stops_posting, stops, restarts;
// The daemon keeps these two, a bit to each QP.
static atomic_uint protected, recovering;

static void relay(int fd)
{
	enum { QPNS = 2 * PAIRS + 1 };
	struct update latest[QPNS] = {0}, u;
	bool pending[QPNS] = {0};
	while (!stops && !atomic_exchange(&restarts, false)) {
		while (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 1) > 0) {
			CHECK(recv(fd, &u, sizeof(u), 0) == sizeof(u) && u.qpn < QPNS);
			latest[u.qpn] = u;
			pending[u.qpn] |= u.flags & UPDATE_SEND;
			protected = (protected & ~(1u << u.qpn)) | (unsigned)(u.status == STATUS_PROTECTED) << u.qpn;
			recovering = (recovering & ~(1u << u.qpn)) | (unsigned)(u.status == STATUS_RECOVERING) << u.qpn;
		}
		for (int qpn = 1; qpn < QPNS; qpn++) {
			struct notice n = {latest[latest[qpn].peer_qpn].id, NOTICE_STATEMENT, {0}, latest[qpn].statement};
			if (pending[qpn] && n.id && !adapters[0].deaf && !adapters[1].deaf)
				pending[qpn] = send(fd, &n, sizeof(n), 0) < 0;
		}
	}
	close(fd);
}

static void *run_daemon(void *listener)
{
	while (!stops)
		relay(accept(*(int *)listener, NULL, NULL));
	return NULL;
}

static void *run_wire(void *unused)
{
	for (; !stops; usleep(200))
		model_step();
	return unused;
}

static void post_receive(struct pair *p)
{
	struct ibv_recv_wr *bad, wr = {.wr_id = (uint64_t)(p - pairs)};
	CHECK(!ibv_post_recv(p->qps[1], &wr, &bad));
}

static void expect_rts(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) && attr.qp_state == IBV_QPS_RTS);
}

// Every other pair sends most requests through ibv_wr_*.
static bool builds(const struct pair *p)
{
	return (p - pairs) % 2;
}

// The query takes the agent's lock amid the batch.
static void build_send(struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *ex = (struct ibv_qp_ex *)qp;
	ibv_wr_start(ex);
	ex->wr_id = wr->wr_id;
	ex->wr_flags = wr->send_flags;
	ibv_wr_send_imm(ex, wr->imm_data);
	expect_rts(qp);
	ibv_wr_set_sge_list(ex, 0, NULL);
	CHECK(!ibv_wr_complete(ex));
}

static void send_next(struct pair *p)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = (uint64_t)p->posted << 32 | (uint64_t)(p - pairs), .opcode = IBV_WR_SEND_WITH_IMM,
		.imm_data = p->posted, .send_flags = IBV_SEND_SIGNALED,
	};
	p->posted++;
	if (builds(p) && p->posted % 4)
		build_send(p->qps[0], &wr);
	else
		CHECK(!ibv_post_send(p->qps[0], &wr, &bad));
}

static void *run_poster(void *pair)
{
	for (struct pair *p = pair; !stops_posting;) {
		if (p->posted - p->completed < DEPTH) {
			send_next(p);
		} else {
			expect_rts(p->qps[0]);
			usleep(2000);
		}
	}
	return NULL;
}

static void *run_poller(void *cq)
{
	while (!stops) {
		struct ibv_wc wc;
		if (!ibv_poll_cq(cq, 1, &wc)) {
			usleep(200);
			continue;
		}
		struct pair *p = &pairs[(uint32_t)wc.wr_id];
		CHECK(wc.status == IBV_WC_SUCCESS);
		if (wc.opcode == IBV_WC_SEND) {
			CHECK(wc.wr_id >> 32 == p->completed++);
		} else {
			post_receive(p);
			CHECK(wc.imm_data == p->received++);
		}
	}
	return NULL;
}

static void connect_pair(struct pair *p, struct ibv_pd **pds)
{
	for (int side = 0; side < 2; side++)
		p->qps[side] = ibv_create_qp_ex(pds[side]->context, &(struct ibv_qp_init_attr_ex){
			.qp_type = IBV_QPT_RC, .send_cq = cqs[side], .recv_cq = cqs[side], .cap = {DEPTH, DEPTH, 1, 1, 0},
			.comp_mask = IBV_QP_INIT_ATTR_PD | (builds(p) ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
			.pd = pds[side], .send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM});
	for (int side = 0; side < 2; side++) {
		struct ibv_qp_attr attr = {
			.port_num = 1, .path_mtu = IBV_MTU_256, .dest_qp_num = p->qps[!side]->qp_num, .retry_cnt = 1,
			.ah_attr = {.is_global = 1, .grh.sgid_index = 1},
		};
		for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
			CHECK(!ibv_modify_qp(p->qps[side], &attr, rdmad_move_mask(IBV_QPT_RC, attr.qp_state)));
	}
	for (int i = 0; i < DEPTH; i++)
		post_receive(p);
}

#define AWAIT(condition) \
	for (int64_t deadline = now_ms() + 60000; !(condition); usleep(1000)) \
		CHECK(now_ms() < deadline)

// The model's own lock may be held in a child.
static int destroy_nothing(struct ibv_qp *qp)
{
	return !qp;
}

static int modify_nothing(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return !qp || !attr || !mask;
}

// A child that disconnects and destroys what it has inherited must neither hang nor speak for its parent.
static void fork_child(struct ibv_qp *inherited)
{
	int status;
	pid_t child = fork();
	if (!child) {
		real.destroy_qp = destroy_nothing;
		real.modify_qp = modify_nothing;
		alarm(60);
		int error = ibv_modify_qp(inherited, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
		_exit(error || ibv_destroy_qp(inherited));
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void *begin_batch(void *qp)
{
	ibv_wr_start(qp);
	return NULL;
}

// At the fork, a poller holds the CQ's lock, and another thread has begun a batch.
static void test_fork_with_an_unconnected_qp(struct ibv_pd *pd)
{
	pthread_t builder;
	struct ibv_cq *cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);
	struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS});
	CHECK(!pthread_create(&builder, NULL, begin_batch, qp) && !pthread_join(builder, NULL));
	struct cq *record = record_of(cq);
	lock(&record->lock);
	fork_child(qp);
	unlock(&record->lock);
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
}

static void break_and_mend(int outage)
{
	unsigned before[PAIRS];
	adapters[outage % 2].deaf = true;
	AWAIT(recovering);
	restarts = outage % 4 == 3;
	fork_child(pairs[outage % PAIRS].qps[0]);
	adapters[outage % 2].deaf = false;
	for (int i = 0; i < PAIRS; i++)
		before[i] = pairs[i].posted;
	for (int i = 0; i < PAIRS; i++)
		AWAIT(pairs[i].completed > before[i] + DEPTH);
	AWAIT(!recovering);
}

// The records fill several chunks. Each is filled once it is checked, so an overlap shows.
static void test_pool(void)
{
	enum { SIZE = 1000, COUNT = 200 };
	static const char zeros[SIZE];
	struct pool pool = {.size = SIZE};
	void *records[COUNT];
	agent_lock();
	for (int i = 0; i < COUNT; i++) {
		records[i] = pool_take(&pool);
		CHECK(records[i] && !memcmp(records[i], zeros, SIZE));
		memset(records[i], 1, SIZE);
	}
	for (int i = 0; i < COUNT; i++)
		pool_return(&pool, records[i]);
	for (int i = COUNT - 1; i >= 0; i--)
		CHECK(pool_take(&pool) == records[i] && !memcmp(records[i], zeros, SIZE));
	agent_unlock();
}

// The folder has one link for each thread, and two more.
static nlink_t count_threads(void)
{
	struct stat tasks;
	CHECK(!stat("/proc/self/task", &tasks));
	return tasks.st_nlink - 2;
}

static void test_thread_starts_with_the_first_cq(void)
{
	nlink_t before = count_threads();
	struct ibv_context *context = ibv_open_device(&adapters[0].device);
	CHECK(count_threads() == before);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	CHECK(count_threads() == before + 1);
	CHECK(!ibv_destroy_cq(cq) && !ibv_close_device(context));
}

int main(void)
{
	test_pool();

	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", getenv("RDMAD_PROTECT_SOCKET"));
	unlink(address.sun_path);
	CHECK(!bind(listener, (struct sockaddr *)&address, sizeof(address)) && !listen(listener, 1));

	struct ibv_pd *pds[2];
	pthread_t threads[4 + PAIRS];
	model_reset(FLUSHES_LATE);
	pthread_create(&threads[0], NULL, run_daemon, &listener);
	pthread_create(&threads[1], NULL, run_wire, NULL);
	test_thread_starts_with_the_first_cq();
	for (int side = 0; side < 2; side++) {
		pds[side] = ibv_alloc_pd(ibv_open_device(&adapters[side].device));
		cqs[side] = ibv_create_cq(pds[side]->context, 4 * PAIRS * DEPTH, NULL, NULL, 0);
	}
	// The pairs' QPs must have the lowest numbers, which the self-test's would take.
	agent_lock();
	((struct device *)record_of(pds[0]->context))->self_test = PASSED;
	((struct device *)record_of(pds[1]->context))->self_test = PASSED;
	agent_unlock();
	for (int i = 0; i < PAIRS; i++)
		connect_pair(&pairs[i], pds);
	AWAIT(__builtin_popcount(protected) == 2 * PAIRS);
	for (int side = 0; side < 2; side++)
		pthread_create(&threads[2 + side], NULL, run_poller, cqs[side]);
	for (int i = 0; i < PAIRS; i++)
		pthread_create(&threads[4 + i], NULL, run_poster, &pairs[i]);

	for (int outage = 0; outage < OUTAGES; outage++)
		break_and_mend(outage);
	stops_posting = true;
	for (int i = 0; i < PAIRS; i++) {
		pthread_join(threads[4 + i], NULL);
		AWAIT(pairs[i].completed == pairs[i].posted && pairs[i].received == pairs[i].posted);
		CHECK(!ibv_destroy_qp(pairs[i].qps[0]) && !ibv_destroy_qp(pairs[i].qps[1]));
	}
	AWAIT(!protected);
	test_fork_with_an_unconnected_qp(pds[0]);
	stops = true;
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
	unlink(address.sun_path);
}
