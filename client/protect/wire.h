// What the library and its daemon send each other, one struct to a packet of a
// SOCK_SEQPACKET socket. remedy/protect/wire.go has the same layouts.
#ifndef WIRE_H
#define WIRE_H

#include <stdint.h>

enum { WIRE_VERSION = 1 };

// A statement is all that one end of a connection has to say to the other. It replaces
// the earlier ones, so any may be lost or repeated. The daemons carry it unread, and its
// numbers are in network byte order.
struct statement {
	// token is random, and known only to those who have received a statement of this QP.
	uint64_t token;
	// peer_token proves that the sender has.
	uint64_t peer_token;
	// step is PHASES times the number of finished recoveries, plus the phase.
	uint32_t step;
	// From COUNTED on: the next PSN that the responder expected, the number of receives that
	// it has completed, and the first PSN that it will expect after the recovery.
	uint32_t expected_psn;
	uint32_t receives;
	uint32_t fresh_psn;
	// From READY on: the bytes that the sender will leave out of its next WRITE with
	// immediate data, because they have arrived.
	uint32_t omitted;
	uint8_t version;
	uint8_t flags;
	uint8_t unused[2];
};

enum statement_flag {
	STATEMENT_PAIRED = 1, // the sender has seen its own token come back
	STATEMENT_ENDED = 2,  // the sender will take part in no recovery
	// From COUNTED on: if a SEND to the sender was cut, its shared receive queue has lost that receive.
	STATEMENT_LOSES_RECEIVE = 4,
};

enum status {
	STATUS_CLOSED,
	STATUS_UNPROTECTED,
	STATUS_PROTECTED,
	STATUS_RECOVERING,
	STATUS_FAILED, // the application got an error that had been held
};

enum update_flag {
	UPDATE_SEND = 1,      // the statement is for the peer
	UPDATE_GLOBAL = 2,    // the route has GIDs
	UPDATE_ROUTED = 4,    // they are RoCE v2's
	UPDATE_RECOVERED = 8, // a recovery has succeeded, after stall_ms
	UPDATE_FAILED = 16,   // the QP is being recovered because it failed, and not for its peer
	UPDATE_TIMED_OUT = 32, // it ran out of retries
};

// An update tells the daemon all about one QP, so that the daemon needs to store nothing.
struct update {
	uint8_t version;
	uint8_t status;
	uint8_t flags;
	uint8_t port;
	uint32_t stall_ms;
	// id comes back in notices.
	uint64_t id;
	uint32_t qpn;
	uint32_t peer_qpn;
	uint16_t peer_lid;
	uint16_t pkey_index;
	uint8_t traffic_class;
	uint8_t service_level;
	uint8_t unused[2];
	uint8_t gid[16];
	uint8_t peer_gid[16];
	struct statement statement;
	char device[64];
	// reason says why the status is STATUS_UNPROTECTED or STATUS_FAILED.
	char reason[88];
};

enum notice_kind {
	NOTICE_STATEMENT = 1, // the peer's statement
	NOTICE_ABSENT,        // the peer's daemon knows no such QP; the statement is this end's
	NOTICE_REFUSED,       // the daemon cannot confirm that this process owns the QP
	NOTICE_FAILED,        // the daemon has seen the QP in error
};

struct notice {
	uint64_t id;
	uint8_t kind;
	uint8_t unused[7];
	struct statement statement;
};

_Static_assert(sizeof(struct statement) == 40, "a statement has padding");
_Static_assert(sizeof(struct update) == 256, "an update has padding");
_Static_assert(sizeof(struct notice) == 56, "a notice has padding");

#endif
