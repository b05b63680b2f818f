// A model of two adapters and the wire between them, packet by packet, behind the functions of
// libibverbs. It is safe for concurrent use.
#ifndef ADAPTER_H
#define ADAPTER_H

#include "protect.h"
#include "workload.h"

enum quirk {
	DELETES_ON_RESET = 1, // as mlx5 does with a QP's completions
	FLUSHES_LATE = 2,     // as Soft-RoCE does: in a task, and receives only at a move to ERR
	STALE_PSN = 4,        // as irdma does: a query gives the PSN that software set
	STAYS_IN_ERROR = 8,   // a QP that has been in ERR cannot leave INIT
	// As Soft-RoCE does on Linux 6.1: a QP that is reset amid a READ's answer expects its rest. If a
	// NAK comes instead, the oldest send succeeds, whatever has arrived.
	STAYS_AMID_ANSWER = 16,
	// As Soft-RoCE does on Linux 6.12: a shared receive that a QP in ERR was filling is never completed.
	LOSES_SHARED_RECEIVE = 32,
	// As Soft-RoCE does on Linux 6.1: a send on a port that is down gets an error of its own, not a flush.
	NAMES_LINK_FAULT = 64,
};

struct adapter {
	struct ibv_device device;
	unsigned quirks;
	// deaf loses all packets to it.
	atomic_bool deaf;
	// losses is the number of packets to it that are yet to be lost.
	unsigned losses;
	// down fails sends at once, with a flush, and refuses the move to RTR.
	bool down;
	int gid_index;
	// max_payload, unless it is 0, loses longer packets from the other adapter.
	uint32_t max_payload;
	// psn_error is added to the PSN that a query gives.
	uint32_t psn_error;
};

extern struct adapter adapters[2];
// on_packet, if set, is called before each packet between the two is delivered or lost.
extern void (*on_packet)(void);
// lost_atomics counts the atomic operations that ran, and that were flushed without their answer.
extern unsigned lost_atomics;
// ece_moves counts the moves to RTR before which ECE options had been set.
extern unsigned ece_moves;

enum { BAD_KEY = 666 };

// Makes both adapters healthy.
void model_reset(unsigned quirks);
// Lets one unit of time pass, in which each QP sends at most one packet.
void model_step(void);
// Returns the number of receives in an SRQ.
unsigned model_shared_receives(struct ibv_srq *srq);
// Lets the oldest send succeed and fails the QP, as Soft-RoCE does if an answer is out of sequence.
void model_lose_sequence(struct ibv_qp *qp);
// Posts as a program does that bypasses libibverbs.
int model_post_directly(struct ibv_qp *qp, struct ibv_send_wr *wr);
// Polls one completion likewise.
int model_poll_directly(struct ibv_cq *cq, struct ibv_wc *wc);

#endif
