// A two-way workload that checks every byte and every completion. It uses only libibverbs,
// and runs on the model and between guests.
//
// Both ends derive each other's requests from one seed. They go in rounds, each of which ends
// with a fenced SEND. The receiver of a WRITE polls its memory and wipes what has arrived, so a
// packet that arrives twice shows. A wrong result aborts the process.
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(x) \
	do { \
		if (!(x)) { \
			fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #x); \
			abort(); \
		} \
	} while (0)

enum style {
	ATOMICS = 1,
	EXTENDED = 2,   // ibv_wr_* and extended CQs
	CHANNEL = 4,    // polls only after a completion event
	TWO_CQS = 8,    // one for sends, and one for receives
	SAME_IDS = 16,  // wr_ids repeat
	SHARED_RQ = 32, // a shared receive queue
	// More requests are fenced. Soft-RoCE hangs if it retransmits one while a later READ is outstanding.
	FENCES = 64,
	// A SEND is one packet. Soft-RoCE of Linux 6.12 loses the shared receive of a longer one that is cut.
	SHORT_SENDS = 128,
	// No WRITE or READ is empty. After one that is, Soft-RoCE answers a retransmitted READ with an access error.
	NEVER_EMPTY = 256,
};

// With SHARED_RQ, so many buffers are posted, and each is posted again as soon as it has been checked.
enum { SHARED_BUFFERS = 24 };

struct workload_address {
	union ibv_gid gid;
	uint64_t memory;
	uint32_t qpn, rkey, psn;
};

struct workload {
	struct workload_address own, peer;
	// round counts the rounds that this end has finished.
	unsigned round;
	// error is the status of the first error completion, and retry_errors counts those of exceeded retries.
	enum ibv_wc_status error;
	unsigned retry_errors;
	// unanswered counts the signalled sends and the receives that have had no completion.
	unsigned unanswered;
	struct ibv_qp *qp;
};

// side is 0 at one end and 1 at the other.
struct workload *workload_create(struct ibv_context *context, int gid_index, uint64_t seed, unsigned style, int side);
// Connects to w->peer.
void workload_connect(struct workload *w, int timeout, int retries);
// Does what can be done without waiting, and returns whether that was anything. It begins no round from last_round on.
bool workload_step(struct workload *w, unsigned last_round);
void workload_destroy(struct workload *w);

static inline uint64_t mix(uint64_t x)
{
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9 + 0x9e3779b97f4a7c15;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

#endif
