// Logs the receives of shared receive queues (SRQs), so that one whose SEND was cut can be posted again.
//
// They complete in any order, so the log finds them by wr_id. It may keep a receive that has
// completed unseen, but never lacks one that is posted.
#include "protect.h"

// The receives that are posted under one wr_id.
struct shared_receive {
	struct shared_receive *next;
	uint64_t wr_id;
	uint32_t count;
	// num_sge is AMBIGUOUS if their buffers differ.
	int num_sge;
	struct ibv_sge sges[];
};

enum { AMBIGUOUS = -1 };

static struct pool srqs = {.size = sizeof(struct srq)};

static size_t hash(uint64_t key, unsigned bits)
{
	return (size_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits));
}

// Returns the link that points to the entry of wr_id, or else the NULL that ends its chain.
static struct shared_receive **find(struct srq *srq, uint64_t wr_id)
{
	struct shared_receive **link = &srq->buckets[hash(wr_id, srq->bucket_bits)];
	while (*link && (*link)->wr_id != wr_id)
		link = &(*link)->next;
	return link;
}

// Returns NULL if all entries are in use.
static struct shared_receive *take_entry(struct srq *srq)
{
	struct shared_receive *entry = srq->spare;
	if (entry)
		srq->spare = entry->next;
	else if (srq->touched < (size_t)1 << srq->bucket_bits)
		entry = (struct shared_receive *)(srq->entries + srq->touched++ * srq->stride);
	return entry;
}

// Returns false if the receive does not fit the log.
static bool add(struct srq *srq, const struct ibv_recv_wr *wr)
{
	if ((uint32_t)wr->num_sge > srq->max_sge)
		return false;
	struct shared_receive **link = find(srq, wr->wr_id), *entry = *link;
	if (entry) {
		entry->count++;
		if (entry->num_sge != wr->num_sge ||
		    (wr->num_sge && memcmp(entry->sges, wr->sg_list, (size_t)wr->num_sge * sizeof(*wr->sg_list))))
			entry->num_sge = AMBIGUOUS;
		return true;
	}
	entry = take_entry(srq);
	if (!entry)
		return false;
	entry->next = NULL;
	entry->wr_id = wr->wr_id;
	entry->count = 1;
	entry->num_sge = wr->num_sge;
	for (int i = 0; i < wr->num_sge; i++)
		entry->sges[i] = wr->sg_list[i];
	*link = entry;
	return true;
}

int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct srq *srq = record_of(ibv);
	if (unlikely(!srq))
		return ((struct device *)record_of(ibv->context))->ops.post_srq_recv(ibv, wr, bad);
	// A receive may complete at once, but its poller waits for the lock.
	lock(&srq->lock);
	int error = srq->device->ops.post_srq_recv(ibv, wr, bad);
	const struct ibv_recv_wr *refused = error && bad ? *bad : NULL;
	for (; wr && wr != refused && !srq->incomplete; wr = wr->next)
		srq->incomplete = !add(srq, wr);
	unlock(&srq->lock);
	return error;
}

void srq_retire(struct srq *srq, uint64_t wr_id)
{
	lock(&srq->lock);
	struct shared_receive **link = find(srq, wr_id), *entry = *link;
	if (entry && --entry->count == 0) {
		*link = entry->next;
		entry->next = srq->spare;
		srq->spare = entry;
	}
	unlock(&srq->lock);
}

bool srq_has(struct srq *srq, uint64_t wr_id)
{
	lock(&srq->lock);
	bool found = *find(srq, wr_id);
	unlock(&srq->lock);
	return found;
}

bool srq_post_again(struct srq *srq, uint64_t wr_id)
{
	bool posted = false;
	lock(&srq->lock);
	struct shared_receive *entry = *find(srq, wr_id);
	if (entry && entry->num_sge != AMBIGUOUS && !srq->incomplete) {
		struct ibv_recv_wr *bad, wr = {.wr_id = wr_id, .sg_list = entry->sges, .num_sge = entry->num_sge};
		posted = !srq->device->ops.post_srq_recv(srq->ibv, &wr, &bad);
	}
	unlock(&srq->lock);
	return posted;
}

void srq_distrust(struct srq *srq)
{
	lock(&srq->lock);
	srq->incomplete = true;
	unlock(&srq->lock);
}

struct srq *srq_create(struct device *device, struct ibv_srq *ibv, const struct ibv_srq_attr *attr)
{
	struct srq *srq = pool_take(&srqs);
	if (!srq)
		return NULL;
	srq->ibv = ibv;
	srq->device = device;
	srq->max_sge = attr->max_sge;
	srq->stride = sizeof(struct shared_receive) + attr->max_sge * sizeof(struct ibv_sge);
	// A provider may give a receive's place to another before its completion has been polled.
	size_t capacity = 2;
	for (srq->bucket_bits = 1; capacity < 2 * (size_t)attr->max_wr; srq->bucket_bits++)
		capacity *= 2;
	srq->buckets = calloc(capacity, sizeof(*srq->buckets));
	srq->entries = malloc(capacity * srq->stride);
	if (srq->buckets && srq->entries)
		return srq;
	srq_free(srq);
	return NULL;
}

void srq_free(struct srq *srq)
{
	free(srq->buckets);
	free(srq->entries);
	pool_return(&srqs, srq);
}
