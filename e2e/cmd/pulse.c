// pulse is the lightest load on many QPs, for the benchmarks of rdmad protect.
//
//   pulse DEPTH DEVICE TCP_PORT QPS [HOST]
//
// Each queue holds DEPTH requests. In each round (see rounds.h), the end that names a host sends
// one empty WRITE on every QP.
// /run/pulse.TCP_PORT gets the seconds that making and connecting the QPs took: first by the
// clock, and then of the thread's own time.
#include <time.h>

#include "connect.h"
#include "rounds.h"

// The retries last 1.3 s, since a round on 1,000 QPs loses packets.
enum { TIMEOUT = 16, RETRIES = 4 };

struct times {
	double wall, thread;
};

static double seconds(clockid_t clock)
{
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

// Subtracts the present times for a sign of -1, and adds them for 1.
static void stamp(struct times *spent, int sign)
{
	spent->wall += sign * seconds(CLOCK_MONOTONIC);
	spent->thread += sign * seconds(CLOCK_THREAD_CPUTIME_ID);
}

static struct times connect_all(struct ibv_cq *cq, int tcp, struct ibv_qp **qps, int count, uint32_t depth)
{
	struct times spent = {0};
	struct ibv_pd *pd = ibv_alloc_pd(cq->context);
	uint32_t numbers[count];
	union ibv_gid gid;
	MUST(pd && !ibv_query_gid(cq->context, 1, GID_INDEX, &gid));
	exchange(tcp, &gid, sizeof gid);

	stamp(&spent, -1);
	for (int i = 0; i < count; i++) {
		MUST(qps[i] = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
			.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = {depth, depth, 1, 1}}));
		numbers[i] = qps[i]->qp_num;
	}
	stamp(&spent, 1);
	exchange(tcp, numbers, sizeof numbers);
	stamp(&spent, -1);
	for (int i = 0; i < count; i++)
		connect_qp(qps[i], gid, numbers[i], TIMEOUT, RETRIES, 0);
	stamp(&spent, 1);
	wait_for_peer(tcp);
	return spent;
}

// Returns the first error's status, or success.
static enum ibv_wc_status run_round(struct ibv_cq *cq, struct ibv_qp **qps, int count)
{
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE};
	struct ibv_wc wc = {0};
	for (int i = 0; i < count; i++)
		MUST(!ibv_post_send(qps[i], &wr, &bad));
	for (int i = 0; i < count && !wc.status; i++)
		while (!ibv_poll_cq(cq, 1, &wc))
			usleep(5000);
	return wc.status;
}

int main(int argc, char **argv)
{
	MUST(argc == 5 || argc == 6);
	const char *host = argv[5];
	int port = atoi(argv[3]), count = atoi(argv[4]), tcp = meet(host, port);
	struct ibv_cq *cq = ibv_create_cq(open_device(argv[2]), 4 * count, NULL, NULL, 0);
	struct ibv_qp *qps[count];
	MUST(cq);
	struct times spent = connect_all(cq, tcp, qps, count, atoi(argv[1]));
	char path[32];
	snprintf(path, sizeof path, "/run/pulse.%d", port);
	FILE *f = fopen(path, "w");
	MUST(f && fprintf(f, "%f %f\n", spent.wall, spent.thread) > 0 && !fclose(f));

	int progress = open_progress(port);
	tell(progress, 0, "");
	if (!host)
		pause();
	for (unsigned finished = 0;; tell(progress, ++finished, "")) {
		while (finished >= read_limit())
			usleep(100000);
		enum ibv_wc_status status = run_round(cq, qps, count);
		if (status) {
			tell(progress, finished, ibv_wc_status_str(status));
			return 1;
		}
	}
}
