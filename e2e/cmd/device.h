// How a test program opens its RDMA device.
#pragma once
#include <infiniband/verbs.h>
#include <string.h>

#include "must.h"

// On Soft-RoCE, this entry of the GID table has the IPv4 address.
enum { GID_INDEX = 1 };

static inline struct ibv_context *open_device(const char *name)
{
	struct ibv_device **d = ibv_get_device_list(NULL);
	while (d && *d && strcmp(ibv_get_device_name(*d), name))
		d++;
	MUST(d && *d);
	struct ibv_context *context = ibv_open_device(*d);
	MUST(context);
	return context;
}
