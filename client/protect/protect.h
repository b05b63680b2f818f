// The library that `rdmad protect` preloads. It logs each work request, keeps transport
// errors from the application, and agrees with the other end on what must be sent again.
//
//   verbs.c     the functions that take the place of libibverbs's
//   post.c      logs work requests; builder.c does so for ibv_wr_*, and srq.c for shared queues
//   poll.c      retires them, and hides errors; poll_ex.c does so for extended CQs
//   batch.c     locks a QP from ibv_wr_start to ibv_wr_complete
//   wake.c      wakes a completion channel for completions that the adapter does not have
//   recover.c   the protocol between the two ends
//   log.c       starts and ends the log; settle.c completes what ran, and replay.c posts the rest
//   adapter.c   what a recovery does with the QP; selftest.c tries that on each adapter
//   agent.c     runs recover.c for each QP that needs it
//   system.c    the agent's thread, socket and clock; real.c finds libibverbs
//   table.c     finds the record of an object; pool.c has the records' memory
//
// Locks are taken in this order: a QP's batch, the agent's, the QP's send queue, its receive queue,
// CQs by address, an SRQ. The data path takes the agent's only to end a QP's protection, or to serve
// a QP whose batch has kept the agent out.
#ifndef PROTECT_H
#define PROTECT_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "wire.h"

#define EXPORT __attribute__((visibility("default")))
#define unlikely(x) __builtin_expect(!!(x), 0)
#define relaxed(object) atomic_load_explicit(&(object), memory_order_relaxed)
#define acquire(object) atomic_load_explicit(&(object), memory_order_acquire)
#define release(object, value) atomic_store_explicit(&(object), value, memory_order_release)

// A marker is a request of the library's own, which is posted to a QP in ERR to be flushed.
#define SEND_MARKER UINT64_C(0x72646d61646d6b00)
#define RECV_MARKER (SEND_MARKER + 1)
#define WAKE_MARKER (SEND_MARKER + 2)

enum {
	PSN_MASK = 0xffffff,
	UNFIT_ID = 1 << 30,
	// The agent serves nothing else while it waits so long for a marker.
	FLUSH_MS = 200,
	// A step that the adapter has refused is tried again after RETRY_MS.
	RETRY_MS = 50,
};

// system.c

int64_t now_ms(void);
uint64_t random_bits(void);
// Gives the processor away, for longer as *waits grows.
void back_off(unsigned *waits);
// Starts the agent's thread unless it runs, and returns whether it does.
bool system_start(void);
// Makes the agent's thread call agent_run.
void system_wake(void);
// Queues an update. One that is lost with the connection is followed by agent_connected.
void system_send(const struct update *update);
int64_t hold_ms(void);

// Returns the earlier of two times, of which 0 means never.
static inline int64_t earliest(int64_t a, int64_t b)
{
	return a && b ? MIN(a, b) : MAX(a, b);
}

// A deadline bounds a loop that polls: for (struct deadline d = deadline_in(ms); may_try(&d);)
struct deadline {
	int64_t at;
	unsigned waits;
	enum { FIRST_TRY, LATER_TRY, NO_TRY } next;
};

static inline struct deadline deadline_in(int64_t ms)
{
	return (struct deadline){.at = now_ms() + ms};
}

// Backs off between tries. The last one begins after the deadline, so a thread that was held up misses nothing.
static inline bool may_try(struct deadline *d)
{
	if (d->next == NO_TRY)
		return false;
	if (d->next == LATER_TRY)
		back_off(&d->waits);
	d->next = now_ms() > d->at ? NO_TRY : LATER_TRY;
	return true;
}

// A mutex would cost the data path twice as much.
typedef atomic_bool spinlock;

static inline void lock(spinlock *l)
{
	for (unsigned waits = 0; unlikely(atomic_exchange_explicit(l, true, memory_order_acquire));)
		back_off(&waits);
}

static inline void unlock(spinlock *l)
{
	release(*l, false);
}

// real.c

// The functions of libibverbs that this library replaces. Those of ECE may be NULL.
extern struct real {
	struct ibv_context *(*open_device)(struct ibv_device *);
	int (*close_device)(struct ibv_context *);
	struct ibv_cq *(*create_cq)(struct ibv_context *, int, void *, struct ibv_comp_channel *, int);
	int (*destroy_cq)(struct ibv_cq *);
	struct ibv_srq *(*create_srq)(struct ibv_pd *, struct ibv_srq_init_attr *);
	int (*destroy_srq)(struct ibv_srq *);
	struct ibv_qp *(*create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);
	int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
	int (*query_qp)(struct ibv_qp *, struct ibv_qp_attr *, int, struct ibv_qp_init_attr *);
	int (*destroy_qp)(struct ibv_qp *);
	int (*set_ece)(struct ibv_qp *, struct ibv_ece *);
	int (*get_async_event)(struct ibv_context *, struct ibv_async_event *);
} real;

// Fills real, once.
void load_real(void);

// pool.c. The caller holds the agent's lock.

// A pool hands out records of one size, which is at least a pointer's and at most a page's.
struct pool {
	size_t size;
	struct spare *spares;
};

// Returns a record of zeros, or NULL if there is no memory.
void *pool_take(struct pool *pool);
void pool_return(struct pool *pool, void *record);

// table.c

// A table maps keys other than 0 to records. Readers take no lock, so nodes are reused and
// never freed. Writers hold the agent's lock.
//
// A prime number of buckets spreads keys of any stride, and keeps close keys close. So a process
// with few QPs touches few of a table's pages.
enum { TABLE_BUCKETS = 16381 };

struct table {
	_Atomic(struct node *) buckets[TABLE_BUCKETS];
};

struct node {
	_Atomic uint64_t key;
	_Atomic(void *) value;
	struct node *next;
};

// objects has the records of contexts, CQs, SRQs and QPs by object_key, and numbers has QPs by qp_id.
extern struct table objects, numbers;

static inline uint64_t object_key(const void *object)
{
	enum { LEAST_SIZE = 64 };
	_Static_assert(sizeof(struct ibv_srq) >= LEAST_SIZE, "the smallest objects must not share a key");
	return (uintptr_t)object / LEAST_SIZE;
}

static inline _Atomic(struct node *) *table_bucket(struct table *t, uint64_t key)
{
	return &t->buckets[key % TABLE_BUCKETS];
}

static inline void *table_find(struct table *t, uint64_t key)
{
	for (struct node *n = acquire(*table_bucket(t, key)); n; n = n->next)
		if (acquire(n->key) == key)
			return relaxed(n->value);
	return NULL;
}

static inline void *record_of(const void *object)
{
	return table_find(&objects, object_key(object));
}

// Returns false if there is no memory.
bool table_put(struct table *t, uint64_t key, void *value);
// Removes the key, unless it has passed to another value.
void table_remove(struct table *t, uint64_t key, const void *value);

// The records

enum self_test { UNTESTED, PASSED, NO_LIVE_PSN, NO_RESET, NO_LOOPBACK };

struct device {
	struct ibv_context *context;
	uint32_t serial;
	enum self_test self_test;
	int64_t retest_at;
	// lockless means that the application has promised the provider that no other thread uses its queues.
	atomic_bool lockless;
	LIST_ENTRY(device) open;
	LIST_HEAD(, cq) cqs;
	LIST_HEAD(, srq) srqs;
	LIST_HEAD(, qp) qps;
	// The provider's own functions.
	struct ibv_context_ops ops;
	struct ibv_cq_ex *(*create_cq_ex)(struct ibv_context *, struct ibv_cq_init_attr_ex *);
	struct ibv_qp *(*create_qp_ex)(struct ibv_context *, struct ibv_qp_init_attr_ex *);
	struct ibv_td *(*alloc_td)(struct ibv_context *, struct ibv_td_init_attr *);
};

// The agent's lock guards this list.
extern LIST_HEAD(device_list, device) open_devices;

// A queue of completions. Those from first to end are in use.
struct completions {
	struct ibv_wc *items;
	size_t first, end, capacity;
};

struct cq {
	spinlock lock;
	struct ibv_cq *ibv;
	struct device *device;
	// backlog comes before whatever the provider's CQ holds.
	struct completions backlog;
	LIST_ENTRY(cq) of_device;
	// users counts the queues whose records point to it.
	unsigned users;
	// demand is the room that its QPs would need if all their queues were flushed.
	size_t demand;
	// session is held from ibv_start_poll to ibv_end_poll, and guards current.
	spinlock session;
	struct ibv_wc current;
	// woken is set when a WAKE_MARKER is polled.
	atomic_bool woken;
	// wake.c's spinlock guards these two.
	TAILQ_ENTRY(cq) asleep;
	bool is_asleep;
};

// The log of a shared receive queue: a hash table of its receives, with as many entries as buckets.
struct srq {
	spinlock lock;
	// incomplete means that a receive was not logged, so that no entry can be trusted any more.
	bool incomplete;
	struct ibv_srq *ibv;
	struct device *device;
	LIST_ENTRY(srq) of_device;
	uint32_t max_sge;
	unsigned bucket_bits;
	struct shared_receive **buckets;
	// The first touched entries are in the table or on the list of spares.
	char *entries;
	size_t stride, touched;
	struct shared_receive *spare;
};

enum mark {
	SIGNALLED = 1, // the application wants its completion
	WATCHED = 2,   // it was posted again, and the library wants its completion
	EXECUTED = 4,  // it was not posted again, and completes after the READ before it
	ANSWERED = 8,  // it is unsignalled, and had completed when the QP stopped
};

// A logged work request. A receive uses only wr_id, num_sge and sges.
struct request {
	uint64_t wr_id;
	uint64_t remote_addr;
	uint64_t compare_add, swap;
	uint32_t rkey;
	__be32 imm_data;
	uint32_t length;
	// offset counts the bytes of a WRITE that arrived before a recovery.
	uint32_t offset;
	uint16_t num_sge;
	uint8_t opcode;
	uint8_t send_flags;
	uint8_t marks;
	// sges holds the data itself if that is inline.
	struct ibv_sge sges[];
};

enum posting {
	PASSING,   // requests go to the provider
	LOGGING,   // they go to the log too
	DEFERRING, // they go only to the log
	FLUSHING,  // the library makes up their flush, since the provider would refuse them
};

enum marker { MARKER_NONE, MARKER_POSTED, MARKER_SEEN };

// The log of a send or receive queue: a ring of requests, from head to tail.
struct queue {
	// lock guards posting, posted and tail. An open batch stands for it.
	spinlock lock;
	enum posting posting;
	_Atomic uint32_t tail;
	// posted is where the deferred requests begin.
	uint32_t posted;
	// ring is NULL until the first post, since many queues never get one. With no memory for it, that is refused.
	char *ring;
	uint32_t mask, stride;
	uint32_t max_wr, max_sge;

	// cq's lock guards the rest.
	struct cq *cq;
	_Atomic uint32_t head;
	// receives counts the retired requests that were, or used up, a receive.
	uint32_t receives;
	enum marker marker;
	// hidden has the QP's errors from cq. An error does not say which queue it is from, so if the two
	// share their CQ the send queue has all, except those whose wr_id only the SRQ has.
	struct completions hidden;
};

// What polling does with a QP's completions.
enum mode {
	IGNORING, // nothing
	TRACKING, // retires requests, and passes errors on
	GUARDING, // retires requests, and hides the first transport error
	HIDING,   // retires requests, and hides all errors
};

// How far the sends that remained after a recovery have got.
enum replay {
	NO_REPLAY,
	// The first is a READ, and the others are deferred until it completes. Soft-RoCE of Linux 6.1 may still
	// expect the answer that the outage cut. If a later request draws a NAK, the READ succeeds without its data.
	READ_ALONE,
	ALL_POSTED,
};

// Each end enters the next phase only when the other has reached its present one.
enum phase {
	RUNNING,
	STOPPED, // the QP is in ERR
	COUNTED, // it is in RESET, and the statement says what had arrived
	READY,   // it is in RTR, and what had arrived at the peer is completed
	AGREED,  // it knows what the peer will send again
	PHASES,
};

// All that the moves to INIT, RTR and RTS take.
struct connection {
	struct ibv_qp_attr attr;
	// Indexes into the port's tables can move, so these are kept by value.
	struct ibv_gid_entry gid;
	__be16 pkey;
	bool has_ece;
	struct ibv_ece ece;
};

// The state of recover.c, which starts from zeros with each connection.
struct recovery {
	// state is the QP's as the application has set it.
	enum ibv_qp_state state;
	enum { UNANNOUNCED, CALLING, UNANSWERED, PAIRED, DESERTED } pairing;
	// ended says why there will be no recovery, or is NULL.
	const char *ended;
	// failed means that the application got an error that had been held.
	bool failed;
	// own and peer are in host byte order.
	struct statement own, peer;
	enum { CURRENT, STATUS_CHANGED, STATEMENT_CHANGED } daemon_view;
	// repeat_at is when the statement is sent again, and calls counts the unanswered ones.
	int64_t repeat_at;
	unsigned calls;

	// stalled_at is when the outage began, and stays set until it has been reported.
	int64_t stalled_at;
	int64_t resumed_at;
	// held_since is when the oldest request's error was first held.
	int64_t held_since;
	// strikes counts that request's failures that no outage explains.
	unsigned strikes;
	// error is what the application gets if the recovery fails. Its qp_num is 0 unless the adapter gave it.
	struct ibv_wc error;
	// failure has UPDATE_FAILED and UPDATE_TIMED_OUT, as far as they hold for this recovery.
	uint8_t failure;
	// renumbered means that the PSNs are no longer those that the application chose.
	bool renumbered;
	// What has become of the requests that were posted before the QP stopped.
	enum {
		IN_ADAPTER,
		IN_LOG_ONLY, // the QP has been reset
		SETTLED,     // those that the peer has executed are completed
	} requests;
};

enum batch_state {
	NO_BATCH,
	FORWARDED, // the provider builds it too
	WITHHELD,  // only the log has it
	CANCELLED, // it goes nowhere
};

// A batch is what has been built since ibv_wr_start.
struct batch {
	// holder is the thread that has this lock, or 0. The lock guards the rest.
	_Atomic pthread_t holder;
	enum batch_state state;
	uint32_t size;
	// error is an errno value once a request could not be logged.
	int error;
};

struct qp {
	struct ibv_qp *ibv;
	struct device *device;
	// id is its key in numbers. That of an unfit QP has UNFIT_ID set, so that pollers never find it.
	uint64_t id;
	_Atomic enum mode mode;
	// doubt is set by the data path when the log can no longer be trusted, and says why.
	_Atomic(const char *) doubt;
	struct queue send, recv;
	// srq is NULL unless the QP is logged and has one. recv then logs nothing.
	struct srq *srq;
	// takes_sends means that it has been in RTS since its last reset. mlx5 refuses sends otherwise, even in ERR.
	atomic_bool takes_sends;
	uint32_t max_inline;
	uint8_t mtu_shift;
	// all_signalled is SIGNALLED if the QP was made with sq_sig_all.
	uint8_t all_signalled;

	// The send CQ's lock guards these. head_psn is the first PSN of the oldest request.
	uint32_t head_psn;
	// after_long_read means that the last send that the adapter completed was a READ of several packets.
	bool after_long_read;
	// During a replay, requests before replay_end may be WATCHED or EXECUTED.
	_Atomic enum replay replay;
	uint32_t replay_start, replay_end;
	// omitted is added to the length of the next WRITE with immediate data that arrives.
	_Atomic uint32_t omitted;

	// builder has the provider's ibv_wr_* functions, if the QP has them.
	struct ibv_qp_ex *builder;
	struct batch batch;
	// postponed means that a batch has kept the agent from serving the QP.
	atomic_bool postponed;

	// The agent's lock guards the rest, except the connection before RTR.
	// unfit says why the QP is never logged, or is NULL.
	const char *unfit;
	struct connection connection;
	struct recovery recovery;
	// due is when the agent next serves the QP, or 0.
	int64_t due;
	LIST_ENTRY(qp) of_device;
	LIST_ENTRY(qp) connected;
	// agent.c's spinlock guards these two.
	LIST_ENTRY(qp) waiting;
	bool is_waiting;
};

static inline uint64_t qp_id(const struct device *device, uint32_t qpn)
{
	return (uint64_t)device->serial << 32 | qpn;
}

static inline struct request *request_at(const struct queue *queue, uint32_t index)
{
	return (struct request *)(queue->ring + (size_t)(index & queue->mask) * queue->stride);
}

#define FOR_REQUESTS(i, queue, end) for (uint32_t i = relaxed((queue)->head); i != (end); i++)

// Makes the ring unless it is there, and returns whether it is. The caller holds the queue's lock.
static inline bool ensure_ring(struct queue *queue)
{
	if (unlikely(!queue->ring))
		queue->ring = malloc(((size_t)queue->mask + 1) * queue->stride);
	return queue->ring;
}

// Returns the place for a new request, or NULL if there is no room. The caller holds the queue's lock.
static inline struct request *claim_request(struct queue *queue, uint32_t index)
{
	// Deferred requests must fit the provider's queue later.
	uint32_t room = queue->posting == DEFERRING ? queue->max_wr : queue->mask + 1;
	if (unlikely(index - acquire(queue->head) >= room || !ensure_ring(queue)))
		return NULL;
	return request_at(queue, index);
}

// Fills in a request's data, and returns 0 or EINVAL.
static inline int log_sges(const struct queue *queue, struct request *r, const struct ibv_sge *sges, size_t count)
{
	uint64_t length = 0;
	if (unlikely(count > queue->max_sge))
		return EINVAL;
	for (size_t i = 0; i < count; i++) {
		r->sges[i] = sges[i];
		length += sges[i].length;
	}
	r->num_sge = (uint16_t)count;
	r->length = (uint32_t)length;
	return 0;
}

static inline bool is_replaying(struct qp *q)
{
	return acquire(q->replay) != NO_REPLAY;
}

// Reports whether any request has passed through the library.
static inline bool was_used(struct qp *q)
{
	return acquire(q->send.tail) || acquire(q->recv.tail);
}

static inline bool uses_receive(const struct request *r)
{
	return r->opcode == IBV_WR_SEND || r->opcode == IBV_WR_SEND_WITH_IMM || r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

// Returns the number of PSNs that a request takes on the present connection.
static inline uint32_t packets_of(const struct qp *q, const struct request *r)
{
	uint32_t bytes = r->length - r->offset;
	if (unlikely(r->marks & EXECUTED))
		return 0;
	return bytes && !is_atomic(r->opcode) ? ((bytes - 1) >> q->mtu_shift) + 1 : 1;
}

static inline bool is_long_read(const struct qp *q, const struct request *r)
{
	return r->opcode == IBV_WR_RDMA_READ && packets_of(q, r) > 1;
}

// post.c and builder.c

int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
// Adds inline data to a request, and returns 0 or EINVAL.
int log_inline(const struct qp *q, struct request *r, const void *data, size_t length);
// Takes over the QP's ibv_wr_* functions, and returns false if there is no memory.
bool builder_attach(struct qp *q, struct ibv_qp_ex *ex);
// Takes them over again after a move to RESET or RTS. The caller has kept batches out since before the move.
void builder_reattach(struct qp *q);
// Makes up the flush of a send that is posted while FLUSHING.
void flush_send(struct qp *q, uint64_t wr_id);

// batch.c

void batch_open(struct qp *q);
void batch_close(struct qp *q);
// Drops an open batch, whose ibv_wr_complete then fails. No other thread may be building it.
void batch_cancel(struct qp *q);
// Waits for another thread's batch, or cancels the caller's own, and keeps new ones out until batches_allow.
void batches_exclude(struct qp *q);
// Does so under the agent's lock, unless it would have to wait or to cancel. It returns whether it has.
bool batches_try_exclude(struct qp *q);
void batches_allow(struct qp *q);

// srq.c

// The caller of these two holds the agent's lock. srq_create returns NULL if there is no memory.
struct srq *srq_create(struct device *device, struct ibv_srq *ibv, const struct ibv_srq_attr *attr);
void srq_free(struct srq *srq);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
void srq_retire(struct srq *srq, uint64_t wr_id);
bool srq_has(struct srq *srq, uint64_t wr_id);
// Notes that a receive may have been posted past the log.
void srq_distrust(struct srq *srq);
// Posts a receive that was flushed. It returns false if the log cannot tell its buffer, or the provider refuses.
bool srq_post_again(struct srq *srq, uint64_t wr_id);

// poll.c and poll_ex.c

int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
void poll_attach(struct ibv_cq_ex *ex);
void lock_cqs(struct qp *q);
void unlock_cqs(struct qp *q);
bool has_backlog(struct cq *cq);
// These move all completions of a CQ, or of the QP's CQs, to the backlog. drain_cq returns their number.
int drain_cq(struct cq *cq);
void drain_cqs(struct qp *q);
// Drops the QP's completions from the backlogs, as an adapter does from its CQs.
void purge_cqs(struct qp *q);
void completions_add(struct completions *list, const struct ibv_wc *wc);
// Ends a replay whose marked requests have all been retired. The caller holds the send CQ's lock.
void end_replay_if_done(struct qp *q);
// Retires the EXECUTED sends that wait for nothing, and makes up their completions.
void retire_executed(struct qp *q);
// Reports whether an error can be the path's fault.
bool may_be_transport(enum ibv_wc_status status);

// wake.c

int req_notify_cq(struct ibv_cq *cq, int solicited_only);
// Has the agent give an armed CQ its event, if it still has a backlog then. The data path may call it.
void wake_soon(struct cq *cq);
// The caller of the rest holds the agent's lock. wake_run returns when it is next due, or 0.
void wake_cancel(struct cq *cq);
void wake_cancel_all(void);
int64_t wake_run(void);

// log.c, settle.c and replay.c. Functions that return a string return NULL, or why a recovery cannot be exact.

extern const char own_fault[];

void log_set_limits(struct qp *q, const struct ibv_qp_cap *cap);
void log_free(struct qp *q);
// Empties the logs, and starts logging.
void log_start(struct qp *q);
// Makes posts go only to the log, and hides all errors. It returns false if an error has passed.
bool log_defer(struct qp *q);
// Reports whether a PSN lies within the logged sends.
bool log_covers(struct qp *q, uint32_t psn);
// Reports whether the CQs have room for a flush of all logged requests.
bool log_fits_cqs(struct qp *q);
// Finds the error that the application would have got.
const char *log_diagnose(struct qp *q);
// Marks the unsignalled sends that a complete flush has left out.
void log_mark_answered(struct qp *q);
// Returns after_long_read, with the sends that log_mark_answered has found.
bool log_ends_with_long_read(struct qp *q);
// Returns the receives that the QP has flushed to its SRQ, and tells the peer whether there was one.
const char *log_return_shared(struct qp *q);
// Drops the hidden errors once the QP has been reset.
void log_forget_errors(struct qp *q);
// Completes the sends that the peer has executed.
const char *log_settle(struct qp *q);
// These post what remains, and return 0 or an errno value.
int log_replay_receives(struct qp *q);
int log_replay_sends(struct qp *q);
// Posts the sends behind a READ that went alone, if it has completed.
int log_replay_rest(struct qp *q);
// Stops logging. It returns true if it had to fail the QP's requests.
bool log_end(struct qp *q);

// adapter.c. Functions that return int return 0 or an errno value.

// Returns IBV_QPS_UNKNOWN if a change names no state.
static inline enum ibv_qp_state wanted_state(const struct ibv_qp_attr *attr, int mask)
{
	return mask & IBV_QP_STATE ? attr->qp_state : IBV_QPS_UNKNOWN;
}

// Notes the values behind the connection's indexes.
int connection_record(struct connection *c, struct ibv_context *context);
// Finds those values' present indexes. It fails while the port is down.
int connection_locate(struct connection *c, struct ibv_context *context);
int connection_move(const struct connection *c, struct ibv_qp *qp, enum ibv_qp_state state);
// Makes a change that the application asks for.
int adapter_modify(struct qp *q, struct ibv_qp_attr *attr, int mask);
int adapter_move(struct qp *q, enum ibv_qp_state state);
int adapter_query(struct qp *q, struct ibv_qp_attr *attr);
// Waits until a QP in ERR has flushed both queues.
int adapter_flush(struct qp *q);
int adapter_reset(struct qp *q);

// selftest.c

// Tries a recovery on a QP that is connected to itself, on the port and the GID of c.
enum self_test self_test(struct device *device, const struct connection *c);

// recover.c. The caller holds the agent's lock.

// Takes the QP as far as it can go now, or postpones that to the end of its open batch.
void recovery_serve(struct qp *q);
// Does so for a caller that keeps batches out.
void recovery_serve_now(struct qp *q);
void recovery_notice(struct qp *q, const struct notice *notice);
// Reports whether the application must not see that the QP is in another state than it set.
bool recovery_conceals(struct qp *q);
// Ends the QP's protection. An error that is being held goes to the application. The caller has excluded batches.
void recovery_end(struct qp *q, const char *reason);
// Does so for a QP that is reset or destroyed, which the daemon then forgets.
void recovery_close(struct qp *q);

// agent.c

void agent_lock(void);
void agent_unlock(void);
// The next three take the agent's lock themselves. agent_end calls recovery_end.
void agent_end(struct qp *q, const char *reason);
// Serves a QP that was postponed. The caller keeps batches out.
void agent_catch_up(struct qp *q);
// In a child of fork, releases the locks that the parent's threads held.
void agent_disown_inherited(void);
// These two are for the data path, and take no lock that it may hold.
void agent_attend(struct qp *q);
void agent_doubt(struct qp *q, const char *reason);
// The caller of the next four holds the agent's lock.
void agent_add(struct qp *q);
void agent_remove(struct qp *q);
size_t agent_count(void);
void agent_schedule(struct qp *q, int64_t due);
// system.c calls the rest, with the lock. agent_run returns when it is next due, or 0.
int64_t agent_run(void);
void agent_notice(const struct notice *notice);
void agent_connected(void);
// These go around fork. They leave the records to the child's first use, since most children only exec.
void agent_before_fork(void);
void agent_after_fork_in_child(void);

#endif
