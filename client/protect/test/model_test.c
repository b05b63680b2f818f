// Tests the library on the model. Its argument is the number of seeds for test_every_break.
#include <signal.h>

#include "simulation.h"

enum { ROUNDS = 2, OUTAGE_MS = 90 };

static struct ibv_context *contexts[2];
static struct workload *ends[2];
// scene names the run for a failure's message.
static char scene[128];

static void print_scene(int signal)
{
	fprintf(stderr, "signal %d in %s\n", signal, scene);
}

static void step_for(int ms)
{
	for (int64_t end = now_ms() + ms; now_ms() < end;)
		simulation_step();
}

static void let_pair(void)
{
	simulation_skip(200);
	step_for(40);
}

static void create_ends(uint64_t seed, unsigned style, unsigned quirks)
{
	simulation_reset(seed, quirks);
	for (int side = 0; side < 2; side++) {
		contexts[side] = ibv_open_device(&adapters[side].device);
		ends[side] = workload_create(contexts[side], 1, seed, style, side);
	}
	ends[0]->peer = ends[1]->own;
	ends[1]->peer = ends[0]->own;
}

static void connect_ends(void)
{
	for (int side = 0; side < 2; side++)
		workload_connect(ends[side], 14, 1);
	let_pair();
}

static void begin(uint64_t seed, unsigned style, unsigned quirks)
{
	create_ends(seed, style, quirks);
	connect_ends();
}

static void finish(void)
{
	for (int side = 0; side < 2; side++) {
		if (ends[side])
			workload_destroy(ends[side]);
		CHECK(!ibv_close_device(contexts[side]));
	}
}

static enum status status_of(int side)
{
	return registration_of(ends[side]->qp)->latest.status;
}

static bool reason_has(int side, const char *words)
{
	return strstr(registration_of(ends[side]->qp)->latest.reason, words);
}

// Outages

// Those from OUTAGES on fail no QP, and only disturb a recovery.
enum outage { CUT, DEAF_0, DEAF_1, DOWN_0, GID_MOVES_1, OUTAGES, DAEMONS_RESTART = OUTAGES, ONE_LOSS, DISTURBANCES };

static int64_t heals_at;

static void start_outage(enum outage outage)
{
	if (outage == DAEMONS_RESTART) {
		simulation_restart_daemons(20);
		return;
	}
	if (outage == ONE_LOSS) {
		adapters[0].losses = 1;
		adapters[1].losses = 1;
		return;
	}
	adapters[0].deaf = outage == CUT || outage == DEAF_0;
	adapters[1].deaf = outage == CUT || outage == DEAF_1;
	adapters[0].down = outage == DOWN_0;
	adapters[1].down = outage == GID_MOVES_1;
	if (outage == GID_MOVES_1)
		adapters[1].gid_index = adapters[1].gid_index % 3 + 1;
	heals_at = now_ms() + OUTAGE_MS;
}

static void heal(void)
{
	for (int side = 0; side < 2; side++) {
		adapters[side].deaf = false;
		adapters[side].down = false;
	}
	heals_at = 0;
}

// Runs the workload until it is done, or both ends have had all their errors. It returns whether it is done.
static bool run_for(int ms)
{
	for (int64_t end = now_ms() + ms; now_ms() < end;) {
		if (heals_at && now_ms() >= heals_at)
			heal();
		simulation_step();
		int done = 0, failed = 0;
		for (int side = 0; side < 2; side++) {
			struct workload *w = ends[side];
			if (w && random_bits() % 4)
				workload_step(w, ROUNDS);
			done += w && w->round == ROUNDS;
			failed += !w || (w->error && !w->unanswered);
		}
		if (done == 2 || failed == 2)
			return done == 2;
	}
	return false;
}

// Breaking at every packet and step

static struct plan {
	// The first outage begins at this packet.
	int packet;
	enum outage first;
	// The second begins at this statement or packet after the first has ended, or never if that is negative.
	int step;
	enum outage second;
} plan;

static void count_step(void)
{
	if (plan.packet < 0 && !heals_at && plan.step-- == 0)
		start_outage(plan.second);
}

static void count_packet(void)
{
	count_step();
	if (plan.packet-- == 0)
		start_outage(plan.first);
}

static struct {
	unsigned runs, recovered, lost_atomics;
} totals;

// Returns false if the workload ended before the planned packet.
static bool run_plan(uint64_t seed, unsigned style, struct plan p)
{
	snprintf(scene, sizeof(scene), "seed %d, packet %d (%d), step %d (%d)", (int)seed, p.packet, p.first, p.step, p.second);
	begin(seed, style, NAMES_LINK_FAULT | (seed & 1 ? DELETES_ON_RESET : FLUSHES_LATE | STAYS_AMID_ANSWER));
	CHECK(status_of(0) == STATUS_PROTECTED && status_of(1) == STATUS_PROTECTED);
	plan = p;
	heals_at = 0;
	on_packet = count_packet;
	on_statement = count_step;
	if (run_for(HOLD_MS - 100)) {
		CHECK(!ends[0]->error && !ends[1]->error);
		totals.recovered += registration_of(ends[0]->qp)->latest.statement.step != 0;
	} else {
		step_for(30); // The daemons may be away.
		// Where wr_ids repeat, or the CQ could overflow, an unsignalled atomic's answer cannot be told from its loss.
		CHECK((style & ATOMICS) && (lost_atomics || (style & (SAME_IDS | SHARED_RQ))));
		CHECK(reason_has(0, "atomic") || reason_has(1, "atomic"));
		for (int side = 0; side < 2; side++) {
			CHECK(status_of(side) == STATUS_FAILED && ends[side]->retry_errors <= 1);
			CHECK(!ends[side]->unanswered);
		}
		totals.lost_atomics++;
	}
	for (int side = 0; side < 2 && (style & SHARED_RQ); side++)
		CHECK(model_shared_receives(ends[side]->qp->srq) == SHARED_BUFFERS);
	totals.runs++;
	finish();
	return plan.packet < 0;
}

static void test_every_break(uint64_t seed)
{
	// The first seeds have every style between them.
	static const unsigned styles[] = {
		FENCES, CHANNEL | TWO_CQS | ATOMICS, EXTENDED | SAME_IDS | CHANNEL | FENCES, SHARED_RQ | EXTENDED,
	};
	enum { STEPS = 16 }; // A recovery takes 6 statements or more, and the rest are packets that are sent again.
	unsigned style = seed < 4 ? styles[seed] : mix(seed) % SHORT_SENDS;
	for (int packet = 0;; packet++) {
		for (enum outage outage = 0; outage < OUTAGES; outage++)
			if (!run_plan(seed, style, (struct plan){packet, outage, -1, 0}))
				return;
		for (int step = 0; step < STEPS; step++) {
			uint64_t bits = mix(mix(seed) + (uint64_t)(packet * STEPS + step));
			run_plan(seed, style, (struct plan){packet, bits % OUTAGES, step, (bits >> 32) % DISTURBANCES});
		}
	}
}

// Single cases

static void post(int side, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;
	CHECK(!ibv_post_send(ends[side]->qp, &wr, &bad));
}

static struct ibv_send_wr empty_write(uint64_t wr_id)
{
	return (struct ibv_send_wr){.wr_id = wr_id, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
}

// Polls only that side's sends, and returns the first completion's status, or -1 if none comes in time.
static int await_send(int side, uint64_t wr_id, int ms)
{
	struct ibv_wc wc;
	for (int64_t end = now_ms() + ms; now_ms() < end; simulation_step()) {
		if (ibv_poll_cq(ends[side]->qp->send_cq, 1, &wc)) {
			CHECK(wc.wr_id == wr_id);
			return (int)wc.status;
		}
	}
	return -1;
}

static enum ibv_qp_state state_of(int side)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	CHECK(!ibv_query_qp(ends[side]->qp, &attr, IBV_QP_STATE, &init) && ends[side]->qp->state == attr.qp_state);
	return attr.qp_state;
}

static void move_to(int side, enum ibv_qp_state state)
{
	CHECK(!ibv_modify_qp(ends[side]->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

// Leaves side 0 with a held error on request 1, and the path cut.
static void stall(void)
{
	start_outage(CUT);
	post(0, empty_write(1));
	CHECK(await_send(0, 1, 100) == -1 && status_of(0) == STATUS_RECOVERING);
}

static void test_idle_peer_and_report(void)
{
	create_ends(1, TWO_CQS, DELETES_ON_RESET);
	CHECK(!ibv_set_ece(ends[0]->qp, &(struct ibv_ece){.options = 1}));
	connect_ends();
	stall();
	CHECK(state_of(0) == IBV_QPS_RTS);
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS && ece_moves == 2);
	step_for(300);
	CHECK(registration_of(ends[0]->qp)->recoveries == 1 && registration_of(ends[0]->qp)->latest.stall_ms >= 80);
	unsigned before = statements;
	step_for(5000);
	CHECK(statements == before && run_for(1000));
}

static void test_failure_that_nobody_polls(void)
{
	begin(1, TWO_CQS, 0);
	start_outage(CUT);
	post(0, empty_write(1));
	step_for(100);
	heal();
	simulation_notify(ends[0]->qp, NOTICE_FAILED, &(struct statement){0});
	step_for(400);
	CHECK(registration_of(ends[0]->qp)->recoveries == 1 && await_send(0, 1, 1) == IBV_WC_SUCCESS);
}

static void test_hold_ends(void)
{
	begin(1, TWO_CQS, FLUSHES_LATE);
	stall();
	post(0, empty_write(2));
	CHECK(await_send(0, 1, HOLD_MS - 200) == -1 && await_send(0, 1, 200) == IBV_WC_RETRY_EXC_ERR);
	post(0, empty_write(3));
	CHECK(await_send(0, 2, 1) == IBV_WC_WR_FLUSH_ERR && await_send(0, 3, 5) == IBV_WC_WR_FLUSH_ERR);
	CHECK(await_send(0, 0, 50) == -1 && state_of(0) == IBV_QPS_ERR && reason_has(0, "--hold"));
	heal();
	step_for(50);
	CHECK(status_of(1) == STATUS_UNPROTECTED && state_of(1) == IBV_QPS_RTS);
}

static void test_hold_wakes_a_channel(void)
{
	begin(1, CHANNEL | TWO_CQS, FLUSHES_LATE);
	start_outage(CUT);
	heals_at = 0;
	CHECK(!run_for(HOLD_MS + 200));
	for (int side = 0; side < 2; side++)
		CHECK(ends[side]->retry_errors == 1 && !ends[side]->unanswered);
}

static void test_path_that_passes_only_statements(void)
{
	begin(1, 0, 0);
	adapters[1].max_payload = 1;
	CHECK(!run_for(HOLD_MS + 500) && ends[0]->retry_errors == 1 && (reason_has(0, "--hold") || reason_has(1, "--hold")));
}

static void test_own_faults(void)
{
	begin(1, TWO_CQS, 0);
	struct ibv_send_wr wr = empty_write(1);
	wr.wr.rdma.rkey = BAD_KEY;
	post(0, wr);
	CHECK(await_send(0, 1, 2) == IBV_WC_REM_ACCESS_ERR);
	CHECK(!run_for(50) && ends[1]->error == IBV_WC_WR_FLUSH_ERR && !ends[1]->unanswered);
}

static void test_own_fault_that_looks_like_a_link(void)
{
	begin(1, TWO_CQS, FLUSHES_LATE);
	struct ibv_send_wr wr = empty_write(1);
	wr.sg_list = &(struct ibv_sge){.lkey = BAD_KEY};
	wr.num_sge = 1;
	post(0, wr);
	CHECK(await_send(0, 1, 100) == IBV_WC_WR_FLUSH_ERR);
	step_for(500);
	CHECK(!registration_of(ends[0]->qp)->recoveries);
}

static void test_peer_that_has_gone(void)
{
	begin(1, TWO_CQS, 0);
	workload_destroy(ends[1]);
	ends[1] = NULL;
	post(0, empty_write(1));
	CHECK(await_send(0, 1, 40) == IBV_WC_RETRY_EXC_ERR && reason_has(0, "closed"));
}

static void test_disconnect(void)
{
	begin(1, TWO_CQS, FLUSHES_LATE);
	move_to(1, IBV_QPS_ERR);
	step_for(20);
	CHECK(state_of(0) == IBV_QPS_RTS && state_of(1) == IBV_QPS_ERR);
	start_outage(CUT);
	post(0, empty_write(1));
	CHECK(await_send(0, 1, 20) == IBV_WC_RETRY_EXC_ERR);
}

static void test_disconnect_while_held(void)
{
	begin(1, TWO_CQS, FLUSHES_LATE);
	stall();
	post(0, empty_write(2));
	move_to(0, IBV_QPS_ERR);
	CHECK(await_send(0, 1, 1) == IBV_WC_RETRY_EXC_ERR && await_send(0, 2, 1) == IBV_WC_WR_FLUSH_ERR);
}

static void test_owner_resets_and_reconnects(void)
{
	begin(1, TWO_CQS, FLUSHES_LATE);
	stall();
	heal();
	for (int side = 0; side < 2; side++) {
		move_to(side, IBV_QPS_RESET);
		move_to(side, IBV_QPS_INIT);
	}
	connect_ends();
	stall();
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS);
}

static void expect_unprotected(const char *words)
{
	step_for(20);
	CHECK(status_of(0) == STATUS_UNPROTECTED && status_of(1) == STATUS_UNPROTECTED && reason_has(0, words));
	start_outage(CUT);
	post(1, empty_write(1));
	CHECK(await_send(1, 1, 20) == IBV_WC_RETRY_EXC_ERR);
}

static void test_adapter_with_stale_psn(void)
{
	begin(1, TWO_CQS, STALE_PSN);
	CHECK(run_for(1000));
	expect_unprotected("sequence number");
}

static void test_adapter_that_stays_in_error(void)
{
	create_ends(1, TWO_CQS, 0);
	adapters[0].quirks = STAYS_IN_ERROR;
	connect_ends();
	expect_unprotected("bring a failed");
}

static void test_unknown_operation(void)
{
	begin(1, TWO_CQS, 0);
	post(0, (struct ibv_send_wr){.wr_id = 1, .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED});
	CHECK(await_send(0, 1, 5) == IBV_WC_SUCCESS && run_for(1000));
	expect_unprotected("cannot be logged");
}

static void test_unknown_operation_while_held(void)
{
	begin(1, TWO_CQS, 0);
	stall();
	struct ibv_send_wr *bad = NULL, wr = {.wr_id = 2, .opcode = IBV_WR_LOCAL_INV};
	CHECK(!ibv_post_send(ends[0]->qp, &wr, &bad) && !bad);
	CHECK(await_send(0, 1, 1) == IBV_WC_RETRY_EXC_ERR && await_send(0, 2, 1) == IBV_WC_WR_FLUSH_ERR);
}

static void test_refusal(void)
{
	begin(1, TWO_CQS, 0);
	simulation_notify(ends[0]->qp, NOTICE_REFUSED, &registration_of(ends[0]->qp)->latest.statement);
	expect_unprotected("owns");
}

static void test_peer_that_bypasses_the_library(void)
{
	begin(1, TWO_CQS, 0);
	CHECK(!model_post_directly(ends[1]->qp, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE}));
	step_for(5);
	stall();
	heal();
	CHECK(await_send(0, 1, 50) == IBV_WC_RETRY_EXC_ERR && reason_has(1, "interface") && state_of(1) == IBV_QPS_RTS);
}

static void test_failure_of_a_qp_that_bypasses_the_library(void)
{
	struct ibv_send_wr wr = empty_write(1);
	struct ibv_wc wc;
	begin(1, TWO_CQS | SHARED_RQ, 0);
	start_outage(CUT);
	CHECK(!model_post_directly(ends[0]->qp, &wr));
	step_for(50);
	simulation_notify(ends[0]->qp, NOTICE_FAILED, &(struct statement){0});
	CHECK(state_of(0) == IBV_QPS_ERR && status_of(0) == STATUS_UNPROTECTED);
	CHECK(model_poll_directly(ends[0]->qp->send_cq, &wc) == 1 && wc.status == IBV_WC_RETRY_EXC_ERR);
}

// libfabric does so to each connection.
static void test_timer_that_is_set_after_connecting(void)
{
	struct ibv_qp_attr attr = {.min_rnr_timer = 5};
	begin(1, TWO_CQS, 0);
	CHECK(!ibv_modify_qp(ends[0]->qp, &attr, IBV_QP_MIN_RNR_TIMER));
	stall();
	attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .min_rnr_timer = 6};
	CHECK(!ibv_modify_qp(ends[0]->qp, &attr, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER));
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS);
	CHECK(!ibv_query_qp(ends[0]->qp, &attr, IBV_QP_MIN_RNR_TIMER, &(struct ibv_qp_init_attr){0}) && attr.min_rnr_timer == 6);
}

static void test_late_peer_whose_last_word_is_lost(void)
{
	create_ends(1, TWO_CQS, 0);
	workload_connect(ends[0], 14, 1);
	let_pair();
	CHECK(reason_has(0, "not protected"));
	workload_connect(ends[1], 14, 1);
	// The peer calls, this end answers, and the third statement would complete the pairing.
	dropped_statement = statements + 3;
	let_pair();
	CHECK(status_of(0) == STATUS_UNPROTECTED && status_of(1) == STATUS_PROTECTED);
	step_for(3000);
	CHECK(status_of(0) == STATUS_PROTECTED);
}

static void test_connections_that_never_pause(void)
{
	enum { COUNT = 22 };
	struct workload *others[COUNT];
	create_ends(1, TWO_CQS, 0);
	for (int side = 0; side < 2; side++)
		workload_connect(ends[side], 14, 1);
	for (int i = 0; i < COUNT; i++) {
		CHECK(i != COUNT / 2 || !statements);
		others[i] = workload_create(contexts[0], 1, 1, 0, 0);
		others[i]->peer = others[i]->own;
		workload_connect(others[i], 14, 1);
		step_for(50);
	}
	CHECK(status_of(0) == STATUS_PROTECTED && status_of(1) == STATUS_PROTECTED);
	for (int i = 0; i < COUNT; i++)
		workload_destroy(others[i]);
}

static void test_peer_with_a_small_cq(void)
{
	begin(1, TWO_CQS, 0);
	ends[1]->qp->recv_cq->cqe = 2;
	stall();
	heal();
	CHECK(await_send(0, 1, 50) == IBV_WC_RETRY_EXC_ERR && reason_has(1, "too small") && state_of(1) == IBV_QPS_RTS);
}

static void test_qp_of_a_vendor(void)
{
	create_ends(1, TWO_CQS, 0);
	struct ibv_qp *old = ends[0]->qp;
	ends[0]->qp = real.create_qp(old->pd, &(struct ibv_qp_init_attr){
		.qp_type = IBV_QPT_RC, .send_cq = old->send_cq, .recv_cq = old->recv_cq, .cap = {1, 1, 1, 1, 0}});
	ends[1]->peer.qpn = ends[0]->qp->qp_num;
	CHECK(!ibv_destroy_qp(old));
	move_to(0, IBV_QPS_INIT);
	connect_ends();
	post(0, empty_write(1));
	CHECK(await_send(0, 1, 5) == IBV_WC_SUCCESS && reason_has(1, "protected"));
	expect_unprotected("vendor");
}

static void test_full_queue(void)
{
	struct ibv_send_wr *bad, wrs[40];
	begin(1, TWO_CQS, 0);
	for (unsigned i = 0; i < 40; i++) {
		wrs[i] = empty_write(i + 1);
		wrs[i].next = i < 39 ? &wrs[i + 1] : NULL;
	}
	start_outage(CUT);
	CHECK(ibv_post_send(ends[0]->qp, wrs, &bad) == ENOMEM && await_send(0, 0, 100) == -1);
	uint64_t accepted = bad->wr_id - 1;
	CHECK(ibv_post_send(ends[0]->qp, bad, &bad) == ENOMEM && bad->wr_id - 1 == accepted);
	heal();
	for (uint64_t id = 1; id <= accepted; id++)
		CHECK(await_send(0, id, 100) == IBV_WC_SUCCESS);
}

static void test_wrong_psn(void)
{
	static const uint32_t errors[] = {1, 2, PSN_MASK};
	for (size_t i = 0; i < 3; i++) {
		if (i)
			finish();
		begin(1, TWO_CQS, 0);
		adapters[1].psn_error = errors[i];
		start_outage(CUT);
		post(0, (struct ibv_send_wr){.wr_id = 1, .opcode = IBV_WR_SEND});
		CHECK(await_send(0, 1, 100) == -1);
		heal();
		CHECK(await_send(0, 1, 100) == IBV_WC_RETRY_EXC_ERR && reason_has(0, "contradicts"));
	}
}

static void test_too_many_packets(void)
{
	begin(1, TWO_CQS, 0);
	start_outage(DOWN_0);
	struct ibv_send_wr wr = empty_write(1);
	wr.sg_list = &(struct ibv_sge){.length = 1u << 31};
	wr.num_sge = 1;
	post(0, wr);
	CHECK(await_send(0, 1, 100) == -1);
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_WR_FLUSH_ERR && reason_has(0, "too many"));
}

static void test_statement_without_the_token(void)
{
	begin(1, TWO_CQS, 0);
	struct statement forged = registration_of(ends[1]->qp)->latest.statement;
	forged.peer_token ^= 2;
	forged.step = htobe32(STOPPED);
	forged.flags |= STATEMENT_ENDED;
	simulation_notify(ends[0]->qp, NOTICE_STATEMENT, &forged);
	CHECK(status_of(0) == STATUS_PROTECTED && run_for(1000) && !registration_of(ends[0]->qp)->latest.statement.step);
}

// Connects side 0, and moves side 1 only to RTR.
static void begin_with_peer_in_rtr(void)
{
	create_ends(1, TWO_CQS, 0);
	workload_connect(ends[0], 14, 1);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_256, .dest_qp_num = ends[0]->own.qpn, .rq_psn = ends[0]->own.psn,
		.ah_attr = {.is_global = 1, .grh = {.dgid = ends[0]->own.gid, .sgid_index = 1}},
	};
	CHECK(!ibv_modify_qp(ends[1]->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN));
	let_pair();
}

static void move_peer_to_rts(void)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .sq_psn = ends[1]->own.psn, .retry_cnt = 1};
	CHECK(!ibv_modify_qp(ends[1]->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RETRY_CNT));
}

static void test_peer_that_stays_in_rtr(void)
{
	begin_with_peer_in_rtr();
	stall();
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS && state_of(1) == IBV_QPS_RTR);
	move_peer_to_rts();
	CHECK(run_for(1000));
}

static void test_sending_begins_amid_a_recovery(void)
{
	begin_with_peer_in_rtr();
	stall();
	heal();
	// With no GID, side 1 settles its log and then cannot connect.
	adapters[1].gid_index = -1;
	step_for(100);
	move_peer_to_rts();
	adapters[1].gid_index = 1;
	CHECK(await_send(0, 1, 200) == IBV_WC_SUCCESS);
	stall();
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS);
}

static void test_last_wqe_event(void)
{
	struct ibv_async_event event;
	begin(1, TWO_CQS | SHARED_RQ, 0);
	stall();
	CHECK(ibv_get_async_event(contexts[0], &event));
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS && ibv_get_async_event(contexts[1], &event));
	stall();
	CHECK(ibv_get_async_event(contexts[0], &event));
	move_to(0, IBV_QPS_ERR);
	CHECK(!ibv_get_async_event(contexts[0], &event) && event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void cut_at_third_packet(void)
{
	if (plan.packet++ == 2)
		start_outage(CUT);
}

// Leaves side 0 recovered from a cut amid the answer to request 1, a READ. Its next packet is lost.
static void cut_read(uint8_t *to, const uint8_t *from, uint32_t size)
{
	struct ibv_send_wr read = empty_write(1);
	read.opcode = IBV_WR_RDMA_READ;
	read.sg_list = &(struct ibv_sge){.addr = (uintptr_t)to, .length = size};
	read.num_sge = 1;
	read.wr.rdma.remote_addr = (uintptr_t)from;
	plan.packet = 0;
	on_packet = cut_at_third_packet;
	post(0, read);
	post(0, empty_write(2));
	CHECK(await_send(0, 1, 100) == -1 && to[0] && !to[size - 1]);
	heal();
	adapters[1].losses = 1;
}

static void test_read_that_was_cut_amid_its_answer(void)
{
	uint8_t from[1024], to[1024] = {0};
	memset(from, 1, sizeof(from));
	begin(1, TWO_CQS, STAYS_AMID_ANSWER);
	cut_read(to, from, sizeof(to));
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS && !memcmp(to, from, sizeof(to)));
	CHECK(await_send(0, 2, 5) == IBV_WC_SUCCESS);
}

static void test_requests_behind_a_read_that_nobody_polls(void)
{
	uint8_t from[1024], to[1024] = {0}, flag = 0;
	memset(from, 1, sizeof(from));
	begin(1, TWO_CQS, STAYS_AMID_ANSWER);
	cut_read(to, from, sizeof(to));
	struct ibv_send_wr write = empty_write(3);
	write.sg_list = &(struct ibv_sge){.addr = (uintptr_t)from, .length = 1};
	write.num_sge = 1;
	write.wr.rdma.remote_addr = (uintptr_t)&flag;
	post(0, write);
	step_for(200);
	CHECK(flag);
}

static void test_disconnect_behind_a_read(void)
{
	uint8_t from[1024], to[1024] = {0};
	memset(from, 1, sizeof(from));
	begin(1, TWO_CQS, STAYS_AMID_ANSWER);
	cut_read(to, from, sizeof(to));
	while (!to[sizeof(to) - 1])
		simulation_step();
	move_to(0, IBV_QPS_ERR);
	CHECK(await_send(0, 1, 1) == IBV_WC_SUCCESS && await_send(0, 2, 1) == IBV_WC_WR_FLUSH_ERR);
}

// The recovery's sends are still under way, so the library has to make up every error.
static void test_unknown_operation_amid_a_replay(void)
{
	begin(1, TWO_CQS, 0);
	stall();
	heal();
	while (!is_replaying(record_of(ends[0]->qp)))
		simulation_step();
	start_outage(CUT);
	post(0, (struct ibv_send_wr){.wr_id = 2, .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED});
	CHECK(await_send(0, 1, 5) > IBV_WC_SUCCESS);
	CHECK(await_send(0, 2, 5) == IBV_WC_WR_FLUSH_ERR);
}

static void post_long_read(unsigned flags)
{
	static uint8_t from[1024], to[1024];
	struct ibv_sge sge = {.addr = (uintptr_t)to, .length = sizeof(to)};
	post(0, (struct ibv_send_wr){
		.wr_id = 1, .opcode = IBV_WR_RDMA_READ, .send_flags = flags, .sg_list = &sge, .num_sge = 1,
		.wr.rdma.remote_addr = (uintptr_t)from,
	});
}

static void test_read_that_succeeds_as_its_qp_fails(void)
{
	for (unsigned i = 0; i < 4; i++) {
		if (i)
			finish();
		bool signalled = i & 1;
		begin(1, TWO_CQS, FLUSHES_LATE);
		post_long_read(signalled ? IBV_SEND_SIGNALED : 0);
		post(0, empty_write(2));
		model_lose_sequence(ends[0]->qp);
		adapters[0].down = i & 2;
		CHECK(!signalled || await_send(0, 1, 1) == IBV_WC_SUCCESS);
		CHECK(await_send(0, 2, 50) == (adapters[0].down ? -1 : IBV_WC_WR_FLUSH_ERR));
		heal();
		CHECK(await_send(0, 2, 100) != IBV_WC_SUCCESS && reason_has(0, "in doubt"));
	}
}

// Steps until a side is in that phase of its first recovery, or for RUNNING past it.
static void reach_phase(int side, enum phase phase)
{
	const struct qp *q = record_of(ends[side]->qp);
	for (int ms = 0; q->recovery.own.step < (phase == RUNNING ? PHASES : phase); ms++) {
		CHECK(ms < 500);
		simulation_step();
	}
}

static void test_repeated_read_that_succeeds_as_its_qp_fails(void)
{
	begin(1, TWO_CQS, FLUSHES_LATE);
	start_outage(DEAF_0);
	post_long_read(IBV_SEND_SIGNALED);
	post(0, empty_write(2));
	CHECK(await_send(0, 0, 100) == -1);
	post(0, empty_write(3));
	heal();
	reach_phase(0, RUNNING);
	model_lose_sequence(ends[0]->qp);
	CHECK(await_send(0, 1, 1) == IBV_WC_SUCCESS && await_send(0, 2, 1) == IBV_WC_SUCCESS);
	CHECK(await_send(0, 3, 200) == IBV_WC_WR_FLUSH_ERR && reason_has(0, "in doubt"));
}

static void test_failure_between_rtr_and_rts(void)
{
	begin(1, TWO_CQS, DELETES_ON_RESET);
	stall();
	heal();
	reach_phase(0, READY);
	CHECK(!real.modify_qp(ends[0]->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	reach_phase(0, RUNNING);
	post(0, empty_write(2));
	CHECK(await_send(0, 1, 300) == IBV_WC_SUCCESS && await_send(0, 2, 5) == IBV_WC_SUCCESS && run_for(1000));
}

static void test_backlog_of_an_unfit_qp_that_is_destroyed(void)
{
	begin(1, TWO_CQS, DELETES_ON_RESET);
	struct ibv_cq *cq = ends[1]->qp->send_cq;
	struct ibv_qp *unfit = ibv_create_qp(ends[1]->qp->pd, &(struct ibv_qp_init_attr){
		.qp_type = IBV_QPT_UC, .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}});
	struct ibv_recv_wr *bad, receive = {.wr_id = 7};
	CHECK(!ibv_modify_qp(unfit, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, IBV_QP_STATE));
	CHECK(!ibv_post_recv(unfit, &receive, &bad));
	CHECK(!ibv_modify_qp(unfit, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	stall();
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS && has_backlog(record_of(cq)));
	CHECK(!ibv_destroy_qp(unfit) && await_send(1, 0, 5) == -1);
}

// Cuts a SEND of request 1 amid its packets, lets the path return, and returns its status.
static int cut_send(void)
{
	static uint8_t data[1024];
	struct ibv_send_wr send = empty_write(1);
	send.opcode = IBV_WR_SEND;
	send.sg_list = &(struct ibv_sge){.addr = (uintptr_t)data, .length = sizeof(data)};
	send.num_sge = 1;
	plan.packet = 0;
	on_packet = cut_at_third_packet;
	post(0, send);
	CHECK(await_send(0, 1, 100) == -1);
	heal();
	return await_send(0, 1, 100);
}

static void test_adapter_that_loses_a_shared_receive(void)
{
	begin(1, TWO_CQS | SHARED_RQ, LOSES_SHARED_RECEIVE);
	CHECK(cut_send() == IBV_WC_RETRY_EXC_ERR && reason_has(0, "buffer was lost"));
}

// Posts a receive to side 1's SRQ, after a first one has been used up to make room.
static void post_shared_receive(uint64_t wr_id, void *buffer)
{
	struct ibv_wc wc;
	struct ibv_send_wr send = empty_write(9);
	send.opcode = IBV_WR_SEND;
	post(0, send);
	CHECK(await_send(0, 9, 10) == IBV_WC_SUCCESS && ibv_poll_cq(ends[1]->qp->recv_cq, 1, &wc) == 1);
	struct ibv_sge sge = {.addr = (uintptr_t)buffer, .length = 1024};
	struct ibv_recv_wr *bad, wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
	CHECK(!ibv_post_srq_recv(ends[1]->qp->srq, &wr, &bad));
}

static void expect_receive(uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc wc[2];
	CHECK(ibv_poll_cq(ends[1]->qp->recv_cq, 2, wc) == 1 && wc[0].wr_id == wr_id && wc[0].status == status);
}

static void test_shared_receives_that_are_all_alike(void)
{
	static uint8_t buffer[1024];
	begin(1, TWO_CQS | SHARED_RQ, 0);
	for (int i = 0; i < SHARED_BUFFERS; i++)
		post_shared_receive(7, buffer);
	CHECK(cut_send() == IBV_WC_SUCCESS && model_shared_receives(ends[1]->qp->srq) == SHARED_BUFFERS - 1);
	expect_receive(7, IBV_WC_SUCCESS);
}

// Their owner can only tell them apart by their order, which a receive that is posted again would change.
static void test_shared_receives_with_one_id_and_many_buffers(void)
{
	static uint8_t buffers[SHARED_BUFFERS][1024];
	begin(1, TWO_CQS | SHARED_RQ, 0);
	for (int i = 0; i < SHARED_BUFFERS; i++)
		post_shared_receive(7, buffers[i]);
	CHECK(cut_send() == IBV_WC_RETRY_EXC_ERR && reason_has(1, "cannot be posted again"));
	expect_receive(7, IBV_WC_WR_FLUSH_ERR);
}

static void test_shared_receives_whose_ids_never_repeat(void)
{
	enum { POSTS = 10 * SHARED_BUFFERS };
	static uint8_t buffers[SHARED_BUFFERS][1024];
	begin(1, TWO_CQS | SHARED_RQ, 0);
	for (unsigned i = 0; i < POSTS; i++)
		post_shared_receive(i, buffers[i % SHARED_BUFFERS]);
	CHECK(cut_send() == IBV_WC_SUCCESS);
	expect_receive(POSTS - SHARED_BUFFERS + 1, IBV_WC_SUCCESS);
}

// mlx5 gives an event at once for a CQ that is armed while it holds completions, and programs rely on that.
static void test_one_completion_for_each_event(void)
{
	enum { COUNT = 10 };
	begin(1, CHANNEL | TWO_CQS, DELETES_ON_RESET);
	struct ibv_cq *cq = ends[0]->qp->send_cq, *woken;
	start_outage(DEAF_0);
	for (unsigned i = 0; i < COUNT; i++)
		post(0, empty_write(i));
	unsigned taken = 0;
	for (int ms = 0; ms < 250; ms++) {
		struct ibv_wc wc;
		if (ms == 100)
			heal();
		simulation_step();
		if (ibv_get_cq_event(cq->channel, &woken, NULL))
			continue;
		if (ibv_poll_cq(cq, 1, &wc))
			CHECK(wc.wr_id == taken++ && wc.status == IBV_WC_SUCCESS);
		CHECK(!ibv_req_notify_cq(cq, 0));
	}
	CHECK(taken == COUNT);
}

// Leaves side 0 amid a batch that has one request.
static struct ibv_qp_ex *open_batch(uint64_t wr_id)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(ends[0]->qp);
	ibv_wr_start(ex);
	ex->wr_id = wr_id;
	ex->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(ex, 0, 0);
	ibv_wr_set_sge_list(ex, 0, NULL);
	return ex;
}

static void build_write(uint64_t wr_id)
{
	CHECK(!ibv_wr_complete(open_batch(wr_id)));
}

static void test_posts_after_a_recovery_that_failed_midway(void)
{
	begin(1, CHANNEL | TWO_CQS | EXTENDED, 0);
	struct ibv_cq *cq = ends[0]->qp->send_cq, *woken;
	stall();
	heal();
	adapters[0].gid_index = -1;
	CHECK(await_send(0, 1, HOLD_MS) == IBV_WC_RETRY_EXC_ERR);
	while (!ibv_get_cq_event(cq->channel, &woken, NULL))
		continue;
	CHECK(!ibv_req_notify_cq(cq, 0));
	post(0, empty_write(2));
	build_write(3);
	step_for(RETRY_MS + 1);
	CHECK(!ibv_get_cq_event(cq->channel, &woken, NULL));
	CHECK(await_send(0, 2, 1) == IBV_WC_WR_FLUSH_ERR && await_send(0, 3, 1) == IBV_WC_WR_FLUSH_ERR);
	CHECK(await_send(0, 0, 10) == -1);
}

// The linker sends malloc here.
static bool lacks_memory;

void *__real_malloc(size_t size);

void *__wrap_malloc(size_t size)
{
	return lacks_memory ? NULL : __real_malloc(size);
}

static void test_no_memory_for_the_log(void)
{
	begin(1, TWO_CQS | EXTENDED, 0);
	struct ibv_send_wr *bad = NULL, wr = empty_write(1);
	lacks_memory = true;
	int posted = ibv_post_send(ends[0]->qp, &wr, &bad);
	int built = ibv_wr_complete(open_batch(2));
	lacks_memory = false;
	CHECK(posted == ENOMEM && bad == &wr && built == ENOMEM);

	start_outage(CUT);
	post(0, empty_write(3));
	CHECK(await_send(0, 0, 100) == -1);
	heal();
	CHECK(await_send(0, 3, 100) == IBV_WC_SUCCESS);
}

static void test_rarer_builders(void)
{
	uint64_t target = 5, result = 0;
	char text[5] = {0};
	begin(1, TWO_CQS | EXTENDED, 0);
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(ends[0]->qp);
	start_outage(CUT);
	ibv_wr_start(ex);
	ex->wr_flags = 0;
	ibv_wr_atomic_fetch_add(ex, 0, (uintptr_t)&target, 1);
	ibv_wr_set_sge(ex, 0, (uintptr_t)&result, sizeof(result));
	ibv_wr_abort(ex);

	ibv_wr_start(ex);
	ex->wr_id = 1;
	ibv_wr_rdma_write(ex, 0, (uintptr_t)text);
	ibv_wr_set_inline_data_list(ex, 2, (struct ibv_data_buf[]){{"ab", 2}, {"cd", 2}});
	ex->wr_id = 2;
	ex->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_cmp_swp(ex, 0, (uintptr_t)&target, 5, 9);
	ibv_wr_set_sge(ex, 0, (uintptr_t)&result, sizeof(result));
	CHECK(!ibv_wr_complete(ex) && await_send(0, 0, 100) == -1);
	heal();
	CHECK(await_send(0, 2, 100) == IBV_WC_SUCCESS && target == 9 && result == 5 && !strcmp(text, "abcd"));
}

static void test_outage_amid_a_batch(void)
{
	begin(1, TWO_CQS | EXTENDED, 0);
	start_outage(CUT);
	post(0, empty_write(1));
	struct ibv_qp_ex *ex = open_batch(2);
	CHECK(await_send(0, 0, 100) == -1 && state_of(0) == IBV_QPS_RTS);
	heal();
	CHECK(await_send(0, 0, 100) == -1 && !ibv_wr_complete(ex));
	CHECK(await_send(0, 1, 200) == IBV_WC_SUCCESS && await_send(0, 2, 10) == IBV_WC_SUCCESS && run_for(1000));
}

static void test_batch_that_begins_amid_a_recovery(void)
{
	begin(1, TWO_CQS | EXTENDED, 0);
	stall();
	struct ibv_qp_ex *ex = open_batch(2);
	heal();
	CHECK(await_send(0, 0, 100) == -1 && state_of(0) == IBV_QPS_RTS && !ibv_wr_complete(ex));
	CHECK(await_send(0, 1, 200) == IBV_WC_SUCCESS && await_send(0, 2, 10) == IBV_WC_SUCCESS);
}

static void test_timer_that_is_set_amid_a_batch(void)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .min_rnr_timer = 5};
	begin(1, TWO_CQS | EXTENDED, 0);
	struct ibv_qp_ex *ex = open_batch(1);
	CHECK(!ibv_modify_qp(ends[0]->qp, &attr, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER) && !ibv_wr_complete(ex));
	CHECK(await_send(0, 1, 10) == IBV_WC_SUCCESS && status_of(0) == STATUS_PROTECTED);
}

static void test_timer_that_is_set_amid_a_batch_and_an_outage(void)
{
	begin(1, TWO_CQS | EXTENDED, 0);
	start_outage(CUT);
	post(0, empty_write(1));
	struct ibv_qp_ex *ex = open_batch(2);
	step_for(100);
	CHECK(!ibv_modify_qp(ends[0]->qp, &(struct ibv_qp_attr){.min_rnr_timer = 5}, IBV_QP_MIN_RNR_TIMER));
	heal();
	CHECK(!ibv_wr_complete(ex) && await_send(0, 1, 200) == IBV_WC_SUCCESS);
}

static void test_timer_that_is_set_as_a_pause_ends(void)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .min_rnr_timer = 5};
	begin(1, TWO_CQS, 0);
	move_to(0, IBV_QPS_SQD);
	CHECK(!ibv_modify_qp(ends[0]->qp, &attr, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER) && state_of(0) == IBV_QPS_RTS);
}

// The agent runs only while a batch is open.
static void test_batches_that_leave_no_gap(void)
{
	begin(1, TWO_CQS | EXTENDED, 0);
	stall();
	heal();
	struct ibv_wc wc = {0};
	for (int i = 0; i < 500 && !ibv_poll_cq(ends[0]->qp->send_cq, 1, &wc); i++) {
		struct ibv_qp_ex *ex = open_batch(2);
		simulation_step();
		ibv_wr_abort(ex);
	}
	CHECK(wc.wr_id == 1 && wc.status == IBV_WC_SUCCESS);
}

static void test_disconnect_amid_a_batch(void)
{
	begin(1, TWO_CQS | EXTENDED, 0);
	struct ibv_qp_ex *ex = open_batch(1);
	move_to(0, IBV_QPS_ERR);
	ibv_wr_rdma_write(ex, 0, 0);
	ibv_wr_set_sge_list(ex, 0, NULL);
	CHECK(ibv_wr_complete(ex) == ECANCELED && await_send(0, 0, 10) == -1);
	build_write(2);
	CHECK(await_send(0, 2, 10) == IBV_WC_WR_FLUSH_ERR);
}

static void test_destruction_amid_a_batch(void)
{
	begin(1, TWO_CQS | EXTENDED, 0);
	struct ibv_qp destroyed = *ends[0]->qp;
	open_batch(1);
	workload_destroy(ends[0]);
	ends[0] = NULL;
	CHECK(registration_of(&destroyed)->latest.status == STATUS_CLOSED);
}

// NCCL has such a QP, to flush what has arrived in a GPU's memory.
static void test_qp_that_is_connected_to_itself(void)
{
	create_ends(1, TWO_CQS, DELETES_ON_RESET);
	ends[0]->peer = ends[0]->own;
	workload_connect(ends[0], 14, 1);
	let_pair();
	CHECK(status_of(0) == STATUS_PROTECTED);
	start_outage(DOWN_0);
	post(0, empty_write(1));
	CHECK(await_send(0, 1, 100) == -1);
	heal();
	CHECK(await_send(0, 1, 100) == IBV_WC_SUCCESS);
}

static void test_thread_domain(void)
{
	create_ends(1, TWO_CQS, 0);
	CHECK(ibv_alloc_td(contexts[0], &(struct ibv_td_init_attr){0}));
	workload_destroy(ends[0]);
	ends[0] = workload_create(contexts[0], 1, 1, TWO_CQS, 0);
	ends[0]->peer = ends[1]->own;
	ends[1]->peer = ends[0]->own;
	connect_ends();
	expect_unprotected("locks");
}

// The owner's next connection must not inherit the bytes that the rest of a WRITE was to make up for.
static void test_reset_before_the_rest_of_a_write(void)
{
	static uint8_t from[1024], to[1024];
	struct ibv_wc wc;
	struct ibv_send_wr write = empty_write(1);
	write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
	write.sg_list = &(struct ibv_sge){.addr = (uintptr_t)from, .length = sizeof(from)};
	write.num_sge = 1;
	write.wr.rdma.remote_addr = (uintptr_t)to;
	begin(1, TWO_CQS, DELETES_ON_RESET);
	plan.packet = 0;
	on_packet = cut_at_third_packet;
	post(0, write);
	CHECK(await_send(0, 1, 100) == -1);
	heal();
	adapters[1].max_payload = 1;
	while (status_of(1) != STATUS_PROTECTED || !registration_of(ends[1]->qp)->latest.statement.step)
		simulation_step();
	struct ibv_send_wr bad = empty_write(2);
	bad.wr.rdma.rkey = BAD_KEY;
	post(1, bad);
	CHECK(await_send(1, 2, 5) == IBV_WC_REM_ACCESS_ERR);

	adapters[1].max_payload = 0;
	for (int side = 0; side < 2; side++) {
		move_to(side, IBV_QPS_RESET);
		move_to(side, IBV_QPS_INIT);
	}
	connect_ends();
	struct ibv_recv_wr *refused, receive = {.wr_id = 3};
	CHECK(!ibv_post_recv(ends[1]->qp, &receive, &refused));
	post(0, write);
	CHECK(await_send(0, 1, 20) == IBV_WC_SUCCESS);
	CHECK(ibv_poll_cq(ends[1]->qp->recv_cq, 1, &wc) == 1 && wc.byte_len == sizeof(from));
}

// Returns the milliseconds that so many connections take to recover at once.
static int64_t recover_many(int count)
{
	struct workload *(*pairs)[2] = calloc((size_t)count, sizeof(*pairs)), *first = ends[0];
	for (int i = 0; i < count; i++) {
		for (int side = 0; side < 2; side++)
			pairs[i][side] = workload_create(contexts[side], 1, 1, TWO_CQS, side);
		for (int side = 0; side < 2; side++) {
			pairs[i][side]->peer = pairs[i][!side]->own;
			workload_connect(pairs[i][side], 14, 1);
		}
	}
	let_pair();
	start_outage(CUT);
	for (int i = 0; i < count; i++) {
		ends[0] = pairs[i][0];
		post(0, empty_write(1));
	}
	step_for(20);
	for (int i = 0; i < count; i++)
		CHECK(!workload_step(pairs[i][0], 0));
	heal();
	int64_t start = now_ms();
	for (int i = 0; i < count; i++) {
		ends[0] = pairs[i][0];
		CHECK(await_send(0, 1, 1000) == IBV_WC_SUCCESS);
	}
	for (int i = 0; i < 2 * count; i++)
		workload_destroy(pairs[i / 2][i % 2]);
	free(pairs);
	ends[0] = first;
	return now_ms() - start;
}

static void test_many_connections(void)
{
	enum { COUNT = 1000 };
	begin(1, 0, DELETES_ON_RESET);
	CHECK(recover_many(COUNT) < 100);
	// Pairing takes up to 4 statements, and a recovery up to 10.
	CHECK(statements <= 14 * (COUNT + 1));
}

#define RUN(test) \
	do { \
		snprintf(scene, sizeof(scene), #test); \
		heals_at = 0; \
		test(); \
		finish(); \
	} while (0)

int main(int argc, char **argv)
{
	signal(SIGABRT, print_scene);
	RUN(test_idle_peer_and_report);
	RUN(test_failure_that_nobody_polls);
	RUN(test_hold_ends);
	RUN(test_hold_wakes_a_channel);
	RUN(test_path_that_passes_only_statements);
	RUN(test_own_faults);
	RUN(test_own_fault_that_looks_like_a_link);
	RUN(test_peer_that_has_gone);
	RUN(test_disconnect);
	RUN(test_disconnect_while_held);
	RUN(test_owner_resets_and_reconnects);
	RUN(test_adapter_with_stale_psn);
	RUN(test_adapter_that_stays_in_error);
	RUN(test_unknown_operation);
	RUN(test_unknown_operation_while_held);
	RUN(test_unknown_operation_amid_a_replay);
	RUN(test_refusal);
	RUN(test_peer_that_bypasses_the_library);
	RUN(test_failure_of_a_qp_that_bypasses_the_library);
	RUN(test_timer_that_is_set_after_connecting);
	RUN(test_late_peer_whose_last_word_is_lost);
	RUN(test_sending_begins_amid_a_recovery);
	RUN(test_connections_that_never_pause);
	RUN(test_peer_with_a_small_cq);
	RUN(test_qp_of_a_vendor);
	RUN(test_full_queue);
	RUN(test_wrong_psn);
	RUN(test_too_many_packets);
	RUN(test_statement_without_the_token);
	RUN(test_peer_that_stays_in_rtr);
	RUN(test_last_wqe_event);
	RUN(test_many_connections);
	RUN(test_read_that_was_cut_amid_its_answer);
	RUN(test_requests_behind_a_read_that_nobody_polls);
	RUN(test_disconnect_behind_a_read);
	RUN(test_read_that_succeeds_as_its_qp_fails);
	RUN(test_repeated_read_that_succeeds_as_its_qp_fails);
	RUN(test_failure_between_rtr_and_rts);
	RUN(test_backlog_of_an_unfit_qp_that_is_destroyed);
	RUN(test_adapter_that_loses_a_shared_receive);
	RUN(test_shared_receives_that_are_all_alike);
	RUN(test_shared_receives_with_one_id_and_many_buffers);
	RUN(test_shared_receives_whose_ids_never_repeat);
	RUN(test_one_completion_for_each_event);
	RUN(test_posts_after_a_recovery_that_failed_midway);
	RUN(test_no_memory_for_the_log);
	RUN(test_rarer_builders);
	RUN(test_outage_amid_a_batch);
	RUN(test_batch_that_begins_amid_a_recovery);
	RUN(test_timer_that_is_set_amid_a_batch);
	RUN(test_timer_that_is_set_amid_a_batch_and_an_outage);
	RUN(test_timer_that_is_set_as_a_pause_ends);
	RUN(test_batches_that_leave_no_gap);
	RUN(test_disconnect_amid_a_batch);
	RUN(test_destruction_amid_a_batch);
	RUN(test_qp_that_is_connected_to_itself);
	RUN(test_thread_domain);
	RUN(test_reset_before_the_rest_of_a_write);
	for (int seed = 0; seed < (argc > 1 ? atoi(argv[1]) : 1); seed++)
		test_every_break((uint64_t)seed);
	printf("%u runs: %u exact after a recovery, %u ended by an atomic's lost answer\n", totals.runs, totals.recovered,
	       totals.lost_atomics);
	CHECK(totals.recovered > totals.runs / 2);
}
