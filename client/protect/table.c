// The writers' side of a table.
#include "protect.h"

struct table objects, numbers;
static struct pool nodes = {.size = sizeof(struct node)};

static struct node *find_node(struct node *n, uint64_t key)
{
	while (n && relaxed(n->key) != key)
		n = n->next;
	return n;
}

bool table_put(struct table *t, uint64_t key, void *value)
{
	_Atomic(struct node *) *bucket = table_bucket(t, key);
	struct node *n = find_node(relaxed(*bucket), key);
	if (!n)
		n = find_node(relaxed(*bucket), 0);
	if (!n) {
		n = pool_take(&nodes);
		if (!n)
			return false;
		n->next = relaxed(*bucket);
		release(*bucket, n);
	}
	release(n->value, value);
	release(n->key, key);
	return true;
}

void table_remove(struct table *t, uint64_t key, const void *value)
{
	struct node *n = find_node(relaxed(*table_bucket(t, key)), key);
	if (n && relaxed(n->value) == value)
		release(n->key, 0);
}
