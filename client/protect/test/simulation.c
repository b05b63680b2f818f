#include "simulation.h"

enum { MAX_QPS = 1 << 16 };

void (*on_statement)(void);
unsigned statements, dropped_statement;

static int64_t now = 1, daemons_back_at;
static uint64_t random_state;
// The model's QP numbers are unique over both adapters. known lists those in use.
static struct registration registrations[MAX_QPS];
static uint32_t known[MAX_QPS], known_count;

int64_t now_ms(void)
{
	return now;
}

int64_t hold_ms(void)
{
	return HOLD_MS;
}

uint64_t random_bits(void)
{
	return mix(++random_state);
}

void back_off(unsigned *waits)
{
	CHECK(++*waits < 10000); // With one thread, a lock that is taken is never released.
	now += *waits > 16;
	model_step();
}

// The address sanitizer can follow these.
void *pool_take(struct pool *pool)
{
	return calloc(1, pool->size);
}

void pool_return(struct pool *pool, void *record)
{
	(void)pool;
	free(record);
}

bool system_start(void)
{
	return true;
}

void system_wake(void) {}

void system_send(const struct update *update)
{
	struct registration *r = &registrations[update->qpn];
	if (daemons_back_at)
		return;
	if (!r->latest.id)
		known[known_count++] = update->qpn;
	r->latest = *update;
	r->recoveries += !!(update->flags & UPDATE_RECOVERED);
	r->pending |= update->flags & UPDATE_SEND;
}

const struct registration *registration_of(const struct ibv_qp *qp)
{
	return &registrations[qp->qp_num];
}

static void notify(uint64_t id, enum notice_kind kind, const struct statement *statement)
{
	agent_lock();
	agent_notice(&(struct notice){.id = id, .kind = kind, .statement = *statement});
	agent_unlock();
}

void simulation_notify(struct ibv_qp *qp, enum notice_kind kind, const struct statement *statement)
{
	notify(registration_of(qp)->latest.id, kind, statement);
}

// A statement arrives even if its answer is lost, and is then sent again.
static void deliver(struct registration *r)
{
	const struct adapter *from = &adapters[r->latest.gid[1]], *to = &adapters[r->latest.peer_gid[1]];
	const struct update *peer = &registrations[r->latest.peer_qpn].latest;
	struct statement statement = r->latest.statement;
	if (from->down || to->down || to->deaf)
		return;
	if (on_statement)
		on_statement();
	if (daemons_back_at || from->down || to->down || to->deaf)
		return;
	statements++;
	r->pending = from->deaf;
	if (statements == dropped_statement)
		return;
	if (peer->status != STATUS_CLOSED && peer->peer_qpn == r->latest.qpn)
		notify(peer->id, NOTICE_STATEMENT, &statement);
	else if (!from->deaf)
		notify(r->latest.id, NOTICE_ABSENT, &statement);
}

void simulation_step(void)
{
	now++;
	model_step();
	agent_lock();
	if (daemons_back_at && now >= daemons_back_at) {
		daemons_back_at = 0;
		agent_connected();
	}
	agent_run();
	agent_unlock();
	for (uint32_t i = 0; i < known_count; i++)
		if (registrations[known[i]].pending && random_bits() % 2)
			deliver(&registrations[known[i]]);
}

void simulation_skip(int64_t ms)
{
	now += ms;
}

void simulation_restart_daemons(int64_t away_ms)
{
	for (uint32_t i = 0; i < known_count; i++) {
		registrations[known[i]].latest.status = STATUS_CLOSED;
		registrations[known[i]].pending = false;
	}
	daemons_back_at = now + away_ms;
}

void simulation_reset(uint64_t seed, unsigned quirks)
{
	model_reset(quirks);
	while (known_count)
		registrations[known[--known_count]] = (struct registration){0};
	random_state = mix(seed);
	daemons_back_at = 0;
	on_statement = NULL;
	statements = 0;
	dropped_statement = 0;
	now += 1000 - now % 1000;
}
