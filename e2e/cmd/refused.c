// refused makes calls that the kernel refuses, as an application would.
//
//   refused DEVICE register KIB   registers that much memory, a thousand times over
//   refused DEVICE unmapped 0     registers an address with no ordinary memory, as a GPU's is
//   refused DEVICE connect IPV4   moves a QP to RTR, with that peer
//
// It prints the last call's result, and exits.
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "device.h"

static int register_memory(struct ibv_pd *pd, size_t size, int protection, int times) {
	void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(memory != MAP_FAILED);
	while (times--)
		if (ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE))
			return 0;
	return errno;
}

static int connect_to(struct ibv_pd *pd, const char *peer) {
	struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
	MUST(cq);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq,
		.qp_type = IBV_QPT_UC, .cap = {.max_send_wr = 1, .max_recv_wr = 1}});
	MUST(qp);
	struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = 77,
		.ah_attr = {.is_global = 1, .port_num = 1,
			.grh = {.sgid_index = GID_INDEX, .hop_limit = 1, .dgid.raw = {[10] = 0xff, 0xff}}}};
	MUST(inet_pton(AF_INET, peer, a.ah_attr.grh.dgid.raw + 12) == 1);
	MUST(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	a.qp_state = IBV_QPS_RTR;
	return ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN);
}

int main(int argc, char **argv) {
	if (argc != 4) {
		fputs("usage: refused DEVICE register|unmapped|connect ARGUMENT\n", stderr);
		return 2;
	}
	struct ibv_pd *pd = ibv_alloc_pd(open_device(argv[1]));
	MUST(pd);

	int err;
	if (!strcmp(argv[2], "register"))
		err = register_memory(pd, atol(argv[3]) << 10, PROT_READ | PROT_WRITE, 1000);
	else if (!strcmp(argv[2], "unmapped"))
		err = register_memory(pd, 4096, PROT_NONE, 1);
	else
		err = connect_to(pd, argv[3]);
	printf("result %s\n", strerror(err));
	return 0;
}
