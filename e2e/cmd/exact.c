// exact runs the self-checking workload of client/protect/test between two nodes. It knows
// nothing of rdmad.
//
//   exact DEVICE TCP_PORT QPS [HOST]
//
// It connects, and then runs rounds as rounds.h describes. The QPs differ in their style. It
// exits after an error, and a wrong result aborts it.
#include <limits.h>
#include <signal.h>
#include <sys/utsname.h>

#include "../../client/protect/test/workload.c"
#include "rounds.h"

// A QP fails after 0.27 s, with no retries, so each lost packet takes a recovery. Soft-RoCE's own retransmissions
// break this workload when packets are lost, with or without the library. The model has retransmissions.
enum { TIMEOUT = 16, RETRIES = 0 };

static int progress;

static void tell_of_abort(int signal)
{
	(void)signal;
	tell(progress, 0, "a wrong result");
}

static void run(struct workload **ends, int count)
{
	signal(SIGABRT, tell_of_abort);
	tell(progress, 0, "");
	for (unsigned finished = 0, limit = 0;;) {
		bool busy = false;
		unsigned least = UINT_MAX;
		for (int i = 0; i < count; i++) {
			// No QP runs far ahead, so that one that has stopped shows.
			busy |= workload_step(ends[i], limit < finished + 2 ? limit : finished + 2);
			least = ends[i]->round < least ? ends[i]->round : least;
			if (ends[i]->error) {
				tell(progress, finished, ibv_wc_status_str(ends[i]->error));
				return;
			}
		}
		if (least != finished)
			tell(progress, finished = least, "");
		if (finished >= limit)
			limit = read_limit();
		if (!busy)
			usleep(finished >= limit ? 100000 : 5000);
	}
}

static bool is_linux_6_1(void)
{
	struct utsname system;
	CHECK(!uname(&system));
	return !strncmp(system.release, "6.1.", 4);
}

static unsigned style_of(int qp)
{
	static const unsigned styles[] = {0, EXTENDED | CHANNEL | TWO_CQS | SAME_IDS, SHARED_RQ | CHANNEL};
	unsigned style = styles[qp % 3] | NEVER_EMPTY;
	// On Linux 6.12, Soft-RoCE does not flush a shared receive that it was filling.
	return (style & SHARED_RQ) && !is_linux_6_1() ? style | SHORT_SENDS : style;
}

int main(int argc, char **argv)
{
	CHECK(argc == 4 || argc == 5);
	int port = atoi(argv[2]), count = atoi(argv[3]), tcp = meet(argv[4], port);
	struct ibv_context *context = open_device(argv[1]);
	struct workload **ends = calloc(count, sizeof *ends);
	struct workload_address *addresses = calloc(count, sizeof *addresses);
	CHECK(ends && addresses);
	for (int i = 0; i < count; i++) {
		ends[i] = workload_create(context, GID_INDEX, i, style_of(i), argc == 5);
		addresses[i] = ends[i]->own;
	}
	exchange(tcp, addresses, count * sizeof *addresses);
	for (int i = 0; i < count; i++) {
		ends[i]->peer = addresses[i];
		workload_connect(ends[i], TIMEOUT, RETRIES);
	}
	wait_for_peer(tcp);
	progress = open_progress(port);
	run(ends, count);
	return 1;
}
