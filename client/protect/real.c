// Finds the functions of the real libibverbs, and leads programs that load it themselves to
// this library's.
//
// This library's soname is libibverbs.so, so dlopen of that name returns it, and what it lacks
// is found in libibverbs.so.1, which it needs. It is linked with no symbol of that library, and
// so loads beside any version of it.
#include "protect.h"

#include <dlfcn.h>

struct real real;

// The functions that the library calls and does not replace.
static struct {
	struct ibv_pd *(*alloc_pd)(struct ibv_context *);
	int (*dealloc_pd)(struct ibv_pd *);
	struct ibv_mr *(*reg_mr)(struct ibv_pd *, void *, size_t, int);
	int (*dereg_mr)(struct ibv_mr *);
	int (*query_port)(struct ibv_context *, uint8_t, struct _compat_ibv_port_attr *);
	int (*query_pkey)(struct ibv_context *, uint8_t, int, __be16 *);
	int (*get_pkey_index)(struct ibv_context *, uint8_t, __be16);
	int (*query_gid_ex)(struct ibv_context *, uint32_t, uint32_t, struct ibv_gid_entry *, uint32_t, size_t);
	void (*ack_async_event)(struct ibv_async_event *);
} called;

typedef void (*function)(void);

static const struct symbol {
	const char *name, *version;
	void *slot;
	function replacement;
} symbols[] = {
#define REPLACED(name, version) {"ibv_" #name, "IBVERBS_" version, &real.name, (function)ibv_##name}
#define CALLED(name, version) {"ibv_" #name, "IBVERBS_" version, &called.name, NULL}
	REPLACED(open_device, "1.1"), REPLACED(close_device, "1.1"),
	REPLACED(create_cq, "1.1"), REPLACED(destroy_cq, "1.1"),
	REPLACED(create_srq, "1.1"), REPLACED(destroy_srq, "1.1"),
	REPLACED(create_qp, "1.1"), REPLACED(destroy_qp, "1.1"),
	REPLACED(modify_qp, "1.1"), REPLACED(query_qp, "1.1"),
	REPLACED(get_async_event, "1.1"), REPLACED(set_ece, "1.10"),
	CALLED(alloc_pd, "1.1"), CALLED(dealloc_pd, "1.1"),
	CALLED(reg_mr, "1.1"), CALLED(dereg_mr, "1.1"),
	CALLED(query_port, "1.1"), CALLED(query_pkey, "1.1"),
	CALLED(ack_async_event, "1.1"), CALLED(get_pkey_index, "1.5"),
	{"_ibv_query_gid_ex", "IBVERBS_1.11", &called.query_gid_ex, NULL},
	{0},
};

typedef void *lookup(void *handle, const char *name, const char *version);

static lookup *next_dlvsym(void)
{
	static _Atomic(lookup *) next;
	if (!acquire(next))
		release(next, __extension__(lookup *) dlsym(RTLD_NEXT, "dlvsym"));
	return acquire(next);
}

static void load(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	for (const struct symbol *s = symbols; s->name; s++) {
		void *found = next_dlvsym()(library, s->name, s->version);
		memcpy(s->slot, &found, sizeof(found));
	}
	dlerror(); // An old library lacks some.
}

void load_real(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static atomic_bool loaded; // It spares each verb a call into the C library.
	if (acquire(loaded))
		return;
	pthread_once(&once, load);
	release(loaded, true);
}

// Returns this library's function if the handle leads to the one that it replaces, and otherwise NULL.
__attribute__((noinline)) static void *replacement(void *handle, const char *name, const char *version)
{
	if (handle == RTLD_NEXT || handle == RTLD_DEFAULT || strncmp(name, "ibv_", 4))
		return NULL;
	load_real();
	for (const struct symbol *s = symbols; s->replacement; s++) {
		if (strcmp(name, s->name))
			continue;
		void *found = next_dlvsym()(handle, name, version);
		return found && !memcmp(s->slot, &found, sizeof(found)) ? __extension__(void *) s->replacement : NULL;
	}
	return NULL;
}

// The last call must be a jump, which it is from -O2 on: RTLD_NEXT is relative to the caller.
EXPORT void *dlvsym(void *handle, const char *name, const char *version)
{
	void *own = replacement(handle, name, version);
	if (own)
		return own;
	return next_dlvsym()(handle, name, version);
}

// These are hidden, and serve only this library.

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return called.alloc_pd(context);
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return called.dealloc_pd(pd);
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return called.reg_mr(pd, address, length, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	return called.dereg_mr(mr);
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	return called.query_port(context, port, attr);
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	return called.query_pkey(context, port, index, pkey);
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	return called.get_pkey_index ? called.get_pkey_index(context, port, pkey) : -1;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	return called.query_gid_ex ? called.query_gid_ex(context, port, index, entry, flags, size) : EOPNOTSUPP;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	called.ack_async_event(event);
}
