// The functions that take the place of libibverbs's. They keep the records of contexts, CQs,
// SRQs and QPs. An object with no record is passed through.
#include "protect.h"

#include <fcntl.h>

struct device_list open_devices;

static struct pool devices = {.size = sizeof(struct device)};
static struct pool cqs = {.size = sizeof(struct cq)};
static struct pool qps = {.size = sizeof(struct qp)};

// Contexts

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct device *device = record_of(qp->context);
	struct qp *q = record_of(qp);
	if (q)
		agent_end(q, "it binds memory windows");
	return device->ops.bind_mw(qp, mw, bind);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct device *device = record_of(context);
	release(device->lockless, true);
	return device->alloc_td(context, attr);
}

static bool is_single_threaded(void)
{
	const char *setting = getenv("MLX5_SINGLE_THREADED");
	return setting && !strcmp(setting, "1");
}

// The inline functions of verbs.h call through the context, so its entries are replaced.
static void adopt_context(struct ibv_context *context, struct verbs_context *extended)
{
	static uint32_t serial;
	struct device *device = pool_take(&devices);
	if (!device)
		return;
	*device = (struct device){
		.context = context, .serial = ++serial, .ops = context->ops, .lockless = is_single_threaded(),
		.create_cq_ex = extended->create_cq_ex, .create_qp_ex = extended->create_qp_ex, .alloc_td = extended->alloc_td,
	};
	if (!table_put(&objects, object_key(context), device)) {
		pool_return(&devices, device);
		return;
	}
	LIST_INSERT_HEAD(&open_devices, device, open);
	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	context->ops.post_srq_recv = context->ops.post_srq_recv ? post_srq_recv : NULL;
	context->ops.poll_cq = poll_cq;
	context->ops.req_notify_cq = context->ops.req_notify_cq ? req_notify_cq : NULL;
	context->ops.bind_mw = context->ops.bind_mw ? bind_mw : NULL;
	extended->create_cq_ex = extended->create_cq_ex ? create_cq_ex : NULL;
	extended->create_qp_ex = extended->create_qp_ex ? create_qp_ex : NULL;
	extended->alloc_td = extended->alloc_td ? alloc_td : NULL;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	load_real();
	struct ibv_context *context = real.open_device(device);
	if (context && verbs_get_ctx(context)) {
		agent_lock();
		adopt_context(context, verbs_get_ctx(context));
		agent_unlock();
	}
	return context;
}

static void forget_qp(struct qp *q);
static void forget_srq(struct srq *srq);
static void forget_cq(struct cq *cq);

EXPORT int ibv_close_device(struct ibv_context *context)
{
	load_real();
	struct device *device = record_of(context);
	if (device) {
		// Closing a context destroys all that is left in it.
		agent_lock();
		while (!LIST_EMPTY(&device->qps))
			forget_qp(LIST_FIRST(&device->qps));
		while (!LIST_EMPTY(&device->srqs))
			forget_srq(LIST_FIRST(&device->srqs));
		while (!LIST_EMPTY(&device->cqs))
			forget_cq(LIST_FIRST(&device->cqs));
		table_remove(&objects, object_key(context), device);
		LIST_REMOVE(device, open);
		pool_return(&devices, device);
		agent_unlock();
	}
	return real.close_device(context);
}

// CQs

static bool add_cq(struct device *device, struct ibv_cq *ibv)
{
	struct cq *cq = pool_take(&cqs);
	if (!cq)
		return false;
	cq->ibv = ibv;
	cq->device = device;
	LIST_INSERT_HEAD(&device->cqs, cq, of_device);
	if (table_put(&objects, object_key(ibv), cq))
		return true;
	forget_cq(cq);
	return false;
}

static bool adopt_cq(struct ibv_cq *ibv)
{
	struct device *device = record_of(ibv->context);
	if (!device || ibv->context->device->transport_type != IBV_TRANSPORT_IB)
		return false;
	agent_lock();
	bool adopted = add_cq(device, ibv);
	// The first connection would otherwise wait for the thread. It starts no earlier, since a program that only
	// looks at a device may count on having none.
	system_start();
	agent_unlock();
	return adopted;
}

static void forget_cq(struct cq *cq)
{
	table_remove(&objects, object_key(cq->ibv), cq);
	wake_cancel(cq);
	LIST_REMOVE(cq, of_device);
	free(cq->backlog.items);
	pool_return(&cqs, cq);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	load_real();
	struct ibv_cq *cq = real.create_cq(context, cqe, cq_context, channel, comp_vector);
	if (cq)
		adopt_cq(cq);
	return cq;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct device *device = record_of(context);
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	// A struct ibv_wc has no place for the other fields, such as timestamps.
	if ((flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) || (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS))
		return device->create_cq_ex(context, attr);
	// The agent's thread uses the CQ too. The caller's struct may be of another size, so it is not copied.
	if (flags)
		attr->flags &= ~(uint32_t)IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	struct ibv_cq_ex *ex = device->create_cq_ex(context, attr);
	if (flags)
		attr->flags = flags;
	if (ex && adopt_cq(ibv_cq_ex_to_cq(ex)))
		poll_attach(ex);
	return ex;
}

EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
	load_real();
	agent_lock();
	struct cq *cq = record_of(ibv);
	// The record goes first, since another thread may be given the same address at once.
	bool leaves = cq && !cq->users;
	if (leaves) {
		table_remove(&objects, object_key(ibv), cq);
		wake_cancel(cq);
	}
	agent_unlock();
	int error = real.destroy_cq(ibv);
	if (leaves) {
		agent_lock();
		if (error)
			table_put(&objects, object_key(ibv), cq);
		else
			forget_cq(cq);
		agent_unlock();
	}
	return error;
}

// SRQs

static void forget_srq(struct srq *srq)
{
	table_remove(&objects, object_key(srq->ibv), srq);
	LIST_REMOVE(srq, of_device);
	srq_free(srq);
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	load_real();
	struct ibv_srq *ibv = real.create_srq(pd, attr);
	struct device *device = record_of(pd->context);
	if (!ibv || !device)
		return ibv;
	agent_lock();
	struct srq *srq = srq_create(device, ibv, &attr->attr);
	if (srq) {
		LIST_INSERT_HEAD(&device->srqs, srq, of_device);
		if (!table_put(&objects, object_key(ibv), srq))
			forget_srq(srq);
	}
	agent_unlock();
	return ibv;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *ibv)
{
	load_real();
	struct srq *srq = record_of(ibv);
	if (!srq)
		return real.destroy_srq(ibv);
	agent_lock();
	table_remove(&objects, object_key(ibv), srq);
	agent_unlock();
	int error = real.destroy_srq(ibv);
	agent_lock();
	if (error) {
		// An SRQ that is still in use may have been posted to meanwhile.
		srq_distrust(srq);
		table_put(&objects, object_key(ibv), srq);
	} else {
		forget_srq(srq);
	}
	agent_unlock();
	return error;
}

// QPs

// Returns why a QP cannot be logged, or NULL. attr is NULL if the library did not see it being made.
static const char *unfit(struct device *device, struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	const uint32_t known_fields = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	const uint64_t known_operations = 2 * IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD - 1;
	if (qp->context->device->transport_type != IBV_TRANSPORT_IB)
		return "only InfiniBand and RoCE adapters can be protected";
	if (qp->qp_type != IBV_QPT_RC)
		return "only reliable connections (RC) can be protected";
	if (acquire(device->lockless))
		return "a thread domain or MLX5_SINGLE_THREADED has turned the provider's locks off";
	if (!attr)
		return "it was made through a vendor's interface";
	if ((attr->comp_mask & ~known_fields) || ((attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr->create_flags))
		return "it was made with options that cannot be protected";
	if ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && (attr->send_ops_flags & ~known_operations))
		return "it was made for operations that cannot be sent again";
	if (!record_of(qp->send_cq) || !record_of(qp->recv_cq))
		return "its completion queue has extra fields, or was made through a vendor's interface";
	if (qp->srq && !record_of(qp->srq))
		return "its shared receive queue was made with options that cannot be protected";
	return NULL;
}

// Receives from a shared queue are not counted, so they stand for more than any CQ holds.
static size_t receive_demand(const struct qp *q)
{
	return q->srq ? INT32_MAX : q->recv.max_wr;
}

// Even an unfit QP's completions can be in a backlog. If only one of its CQs has a record, that stands for both.
static void join_cqs(struct qp *q)
{
	struct cq *send = q->ibv->send_cq ? record_of(q->ibv->send_cq) : NULL;
	struct cq *recv = q->ibv->recv_cq ? record_of(q->ibv->recv_cq) : NULL;
	if (!send && !recv)
		return;
	q->send.cq = send ? send : recv;
	q->recv.cq = recv ? recv : send;
	q->send.cq->users++;
	q->recv.cq->users++;
}

static const char *start_logging(struct qp *q, const struct ibv_qp_init_attr_ex *attr)
{
	bool builds = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	if (builds && !builder_attach(q, (struct ibv_qp_ex *)q->ibv))
		return "there was no memory for its log";
	log_set_limits(q, &attr->cap);
	q->all_signalled = attr->sq_sig_all ? SIGNALLED : 0;
	q->srq = q->ibv->srq ? record_of(q->ibv->srq) : NULL;
	q->send.cq->demand += q->send.max_wr;
	q->recv.cq->demand += receive_demand(q);
	log_start(q);
	return NULL;
}

static struct qp *add_qp(struct device *device, struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct qp *q = pool_take(&qps);
	if (!q)
		return NULL;
	q->ibv = qp;
	q->device = device;
	LIST_INSERT_HEAD(&device->qps, q, of_device);
	q->unfit = unfit(device, qp, attr);
	if (!table_put(&objects, object_key(qp), q)) {
		forget_qp(q);
		return NULL;
	}
	join_cqs(q);
	if (!q->unfit)
		q->unfit = start_logging(q, attr);
	q->id = qp_id(device, qp->qp_num) | (q->unfit ? UNFIT_ID : 0);
	// Without this entry no notice reaches the QP, so it never pairs.
	table_put(&numbers, q->id, q);
	return q;
}

static struct qp *adopt_qp(struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct device *device = record_of(qp->context);
	if (!device)
		return NULL;
	agent_lock();
	struct qp *q = add_qp(device, qp, attr);
	agent_unlock();
	return q;
}

// Ends a QP's connection, if it has one.
static void disconnect_qp(struct qp *q)
{
	recovery_close(q);
	agent_remove(q);
}

// Takes a QP out of the tables, and returns once no poller can be looking at it.
static void unlist_qp(struct qp *q)
{
	table_remove(&objects, object_key(q->ibv), q);
	table_remove(&numbers, q->id, q);
	if (q->send.cq) {
		lock_cqs(q);
		unlock_cqs(q);
	}
	agent_remove(q);
}

// Frees a record, without reading the QP, which may be gone.
static void free_qp(struct qp *q)
{
	if (q->send.cq) {
		purge_cqs(q);
		q->send.cq->users--;
		q->recv.cq->users--;
	}
	if (!q->unfit && q->send.cq) {
		q->send.cq->demand -= q->send.max_wr;
		q->recv.cq->demand -= receive_demand(q);
	}
	LIST_REMOVE(q, of_device);
	log_free(q);
	free(q->builder);
	pool_return(&qps, q);
}

static void forget_qp(struct qp *q)
{
	batch_cancel(q);
	if (q->connected.le_prev)
		disconnect_qp(q);
	unlist_qp(q);
	free_qp(q);
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	load_real();
	struct ibv_qp *qp = real.create_qp(pd, attr);
	if (qp)
		adopt_qp(qp, &(struct ibv_qp_init_attr_ex){.cap = attr->cap, .sq_sig_all = attr->sq_sig_all});
	return qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct device *device = record_of(context);
	struct ibv_qp *qp = device->create_qp_ex(context, attr);
	if (qp)
		adopt_qp(qp, attr);
	return qp;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	load_real();
	struct qp *q = record_of(qp);
	if (!q)
		return real.destroy_qp(qp);
	agent_lock();
	batch_cancel(q);
	disconnect_qp(q);
	unlist_qp(q);
	agent_unlock();
	int error = real.destroy_qp(qp);
	agent_lock();
	if (error)
		table_put(&objects, object_key(qp), q);
	else
		free_qp(q);
	agent_unlock();
	return error;
}

static void keep_attributes(struct ibv_qp_attr *kept, const struct ibv_qp_attr *attr, int mask)
{
#define KEEP(bit, field) kept->field = mask & (bit) ? attr->field : kept->field
	KEEP(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	KEEP(IBV_QP_PKEY_INDEX, pkey_index);
	KEEP(IBV_QP_PORT, port_num);
	KEEP(IBV_QP_AV, ah_attr);
	KEEP(IBV_QP_PATH_MTU, path_mtu);
	KEEP(IBV_QP_DEST_QPN, dest_qp_num);
	KEEP(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	KEEP(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	KEEP(IBV_QP_TIMEOUT, timeout);
	KEEP(IBV_QP_RETRY_CNT, retry_cnt);
	KEEP(IBV_QP_RNR_RETRY, rnr_retry);
	KEEP(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
}

// Makes a QP that its owner has reset like a new one.
static void renew(struct qp *q)
{
	agent_remove(q);
	q->recovery = (struct recovery){0};
	q->connection.has_ece = false;
	purge_cqs(q);
	if (q->unfit)
		return;
	// What a provider has left in the CQs is not in the new log.
	if (was_used(q))
		drain_cqs(q);
	log_start(q);
}

static int reset_qp(struct qp *q, struct ibv_qp_attr *attr, int mask)
{
	agent_lock();
	disconnect_qp(q);
	agent_unlock();
	int error = adapter_modify(q, attr, mask);
	agent_lock();
	if (!error)
		renew(q);
	agent_unlock();
	return error;
}

// The move to RTS may come during or after a recovery, which has PSNs of its own.
static int start_sending(struct qp *q, const struct ibv_qp_attr *wanted, int mask)
{
	struct recovery *r = &q->recovery;
	struct ibv_qp_attr attr = *wanted;
	if (r->renumbered)
		attr.sq_psn = q->connection.attr.sq_psn;
	int error = acquire(q->mode) == HIDING ? 0 : adapter_modify(q, &attr, mask);
	if (error)
		return error;
	keep_attributes(&q->connection.attr, &attr, mask);
	r->state = IBV_QPS_RTS;
	q->ibv->state = IBV_QPS_RTS;
	if (!q->unfit) {
		lock_cqs(q);
		q->head_psn = attr.sq_psn;
		unlock_cqs(q);
	}
	return 0;
}

static bool changes_only_rnr_timer(const struct qp *q, enum ibv_qp_state state, int mask)
{
	bool stays = state == IBV_QPS_RTS || state == IBV_QPS_UNKNOWN;
	return q->recovery.state == IBV_QPS_RTS && stays && (mask & ~IBV_QP_STATE) == IBV_QP_MIN_RNR_TIMER;
}

// During a recovery, the timer waits for the move to RTS. The change names no state, and so disturbs no batch.
static int change_rnr_timer(struct qp *q, struct ibv_qp_attr *attr)
{
	agent_lock();
	bool deferred = recovery_conceals(q) && acquire(q->mode) == HIDING;
	int error = deferred ? 0 : real.modify_qp(q->ibv, attr, IBV_QP_MIN_RNR_TIMER);
	if (!error)
		q->connection.attr.min_rnr_timer = attr->min_rnr_timer;
	agent_unlock();
	return error;
}

// Follows a QP to INIT or RTR. The agent does not know it yet, so the move needs no lock, and may be slow.
static int connect_qp(struct qp *q, struct ibv_qp_attr *attr, int mask)
{
	int error = adapter_modify(q, attr, mask);
	if (error)
		return error;
	keep_attributes(&q->connection.attr, attr, mask);
	if (wanted_state(attr, mask) != IBV_QPS_RTR)
		return 0;
	agent_lock();
	if (mask & IBV_QP_ALT_PATH) // No earlier move may set one.
		recovery_end(q, "it has an alternate path");
	q->mtu_shift = (uint8_t)(7 + q->connection.attr.path_mtu);
	q->recovery.state = IBV_QPS_RTR;
	agent_add(q);
	agent_unlock();
	return 0;
}

// Ends the protection of a QP whose change no recovery could repeat.
static int release_qp(struct qp *q, const struct ibv_qp_attr *wanted, int mask)
{
	enum ibv_qp_state state = wanted_state(wanted, mask);
	struct ibv_qp_attr attr = *wanted;
	agent_lock();
	recovery_end(q, state == IBV_QPS_ERR ? "its owner disconnected it" : "its owner changed it after connecting");
	if (q->recovery.renumbered)
		attr.sq_psn = q->connection.attr.sq_psn;
	agent_unlock();
	int error = adapter_modify(q, &attr, mask);
	if (error || state == IBV_QPS_UNKNOWN)
		return error;
	agent_lock();
	q->recovery.state = state;
	agent_unlock();
	return 0;
}

// The caller has excluded batches.
static int change_qp(struct qp *q, struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state state = wanted_state(attr, mask);
	// Only the application's own moves change this.
	enum ibv_qp_state old = q->recovery.state;
	if (state == IBV_QPS_RESET)
		return reset_qp(q, attr, mask);
	if (old < IBV_QPS_RTR && state != IBV_QPS_ERR)
		return connect_qp(q, attr, mask);
	if (old != IBV_QPS_RTR || state != IBV_QPS_RTS || (mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)))
		return release_qp(q, attr, mask);
	agent_lock();
	int error = start_sending(q, attr, mask);
	agent_unlock();
	return error;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	load_real();
	struct qp *q = record_of(qp);
	enum ibv_qp_state state = wanted_state(attr, mask);
	if (!q && state == IBV_QPS_INIT)
		q = adopt_qp(qp, NULL);
	if (!q)
		return real.modify_qp(qp, attr, mask);
	if (changes_only_rnr_timer(q, state, mask))
		return change_rnr_timer(q, attr);
	batches_exclude(q);
	int error = change_qp(q, attr, mask);
	batches_allow(q);
	return error;
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	load_real();
	struct qp *q = record_of(qp);
	if (!q || acquire(q->mode) < GUARDING)
		return real.query_qp(qp, attr, mask, init);
	agent_lock();
	bool conceals = recovery_conceals(q);
	int error = real.query_qp(qp, attr, mask, init);
	if (!error && conceals) {
		keep_attributes(attr, &q->connection.attr, attr->qp_state == q->recovery.state ? 0 : mask);
		attr->qp_state = q->recovery.state;
		attr->cur_qp_state = q->recovery.state;
		qp->state = q->recovery.state;
	}
	agent_unlock();
	return error;
}

EXPORT int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	load_real();
	struct qp *q = record_of(qp);
	int error = real.set_ece ? real.set_ece(qp, ece) : EOPNOTSUPP;
	if (!error && q) {
		agent_lock();
		q->connection.has_ece = true;
		q->connection.ece = *ece;
		agent_unlock();
	}
	return error;
}

// Reports whether an event says only that a protected QP has entered ERR. To the application it would mean a teardown.
static bool is_of_recovery(const struct ibv_async_event *event)
{
	if (event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED)
		return false;
	agent_lock();
	struct qp *q = record_of(event->element.qp);
	// An event from an earlier recovery can be read after the protection has ended.
	struct ibv_qp_attr attr;
	bool hidden = q && (recovery_conceals(q) || (q->recovery.renumbered && !adapter_query(q, &attr) &&
						     attr.qp_state != IBV_QPS_ERR));
	agent_unlock();
	return hidden;
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	load_real();
	for (;;) {
		int error = real.get_async_event(context, event);
		if (error || !is_of_recovery(event))
			return error;
		// The caller may have been told by poll(2) that this would not block, so it gets a harmless event.
		if (!(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK)) {
			event->event_type = IBV_EVENT_COMM_EST;
			return 0;
		}
		ibv_ack_async_event(event);
	}
}
