// Memory for the records. It is mapped some pages at a time, which spares a new QP a page fault.
// It also shares no page with memory that the application registers, which a child lacks after
// ibv_fork_init. It is reused, and never unmapped.
#include "protect.h"

#include <stdalign.h>
#include <stddef.h>
#include <sys/mman.h>

enum { CHUNK_SIZE = 32 << 10 };

// All pools take from what is left of the latest chunk.
static char *unused;
static size_t unused_size;

struct spare {
	struct spare *next;
};

static void *take_new(size_t size)
{
	size = roundup(size, alignof(max_align_t));
	if (size > unused_size) {
		void *chunk = mmap(NULL, CHUNK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
		if (chunk == MAP_FAILED)
			return NULL;
		unused = chunk;
		unused_size = CHUNK_SIZE;
	}
	void *record = unused;
	unused += size;
	unused_size -= size;
	return record;
}

void *pool_take(struct pool *pool)
{
	struct spare *spare = pool->spares;
	if (!spare)
		return take_new(pool->size);
	pool->spares = spare->next;
	return memset(spare, 0, pool->size);
}

void pool_return(struct pool *pool, void *record)
{
	struct spare *spare = record;
	spare->next = pool->spares;
	pool->spares = spare;
}
