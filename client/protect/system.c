// The agent's thread, its connection to the daemon, and the clock.
#include "protect.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum {
	DEFAULT_HOLD_MS = 120000,
	RECONNECT_MS = 250,
	NOTICES_PER_TURN = 64,
	// A daemon that leaves this many updates unread gets a new connection, which starts afresh.
	MAX_QUEUED = 1 << 18,
};

// The agent's lock guards all but wake_fd.
static atomic_int wake_fd = -1;
static int daemon_fd = -1;
// reconnect_at is 0 until the library has something to say.
static int64_t reconnect_at;
static struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "/run/rdmad/protect.sock"};
static int64_t hold = DEFAULT_HOLD_MS;
static struct {
	struct update *items;
	size_t first, end, capacity;
} queued;

int64_t now_ms(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return (int64_t)t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

int64_t hold_ms(void)
{
	return hold;
}

uint64_t random_bits(void)
{
	uint64_t bits;
	for (unsigned waits = 0; getrandom(&bits, sizeof(bits), 0) != sizeof(bits);)
		back_off(&waits);
	return bits;
}

// This and system_wake are called with locks held, where the C library's wrappers would let a thread be cancelled.
void back_off(unsigned *waits)
{
	enum { SPINS = 16, YIELDS = 16 };
	int saved = errno;
	// Yielding does not help a holder of lower priority, or one whose processor is not running.
	if (*waits >= SPINS + YIELDS)
		syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 50000}, NULL);
	else if (++*waits > SPINS)
		sched_yield();
	errno = saved;
}

void system_wake(void)
{
	int fd = acquire(wake_fd);
	if (fd >= 0)
		syscall(SYS_write, fd, &(eventfd_t){1}, sizeof(eventfd_t));
}

static void disconnect(void)
{
	if (daemon_fd >= 0)
		close(daemon_fd);
	daemon_fd = -1;
	free(queued.items);
	memset(&queued, 0, sizeof(queued));
}

// Sends what the socket takes. The thread finds a broken connection by reading it.
static void send_queued(void)
{
	while (queued.first != queued.end && send(daemon_fd, &queued.items[queued.first], sizeof(struct update),
						  MSG_NOSIGNAL) > 0)
		queued.first++;
	if (queued.first == queued.end) {
		queued.first = 0;
		queued.end = 0;
	}
}

void system_send(const struct update *update)
{
	if (!reconnect_at)
		reconnect_at = now_ms();
	if (daemon_fd < 0)
		return;
	if (queued.end == queued.capacity) {
		size_t capacity = 2 * queued.capacity + 16;
		struct update *items = capacity < MAX_QUEUED ? realloc(queued.items, capacity * sizeof(*items)) : NULL;
		if (!items) {
			shutdown(daemon_fd, SHUT_RDWR);
			return;
		}
		queued.items = items;
		queued.capacity = capacity;
	}
	queued.items[queued.end++] = *update;
	if (queued.end > 1)
		return;
	send_queued();
	if (queued.end)
		system_wake();
}

static void reconnect(void)
{
	reconnect_at = now_ms() + RECONNECT_MS;
	daemon_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (daemon_fd < 0 || connect(daemon_fd, (struct sockaddr *)&address, sizeof(address)))
		disconnect();
	else
		agent_connected();
}

static void receive(void)
{
	for (int i = 0; i < NOTICES_PER_TURN && daemon_fd >= 0; i++) {
		struct notice notice;
		ssize_t size = recv(daemon_fd, &notice, sizeof(notice), 0);
		if (size == sizeof(notice))
			agent_notice(&notice);
		else if (size < 0 && errno == EAGAIN)
			return;
		else
			disconnect();
	}
}

static void *serve(void *unused)
{
	pthread_setname_np(pthread_self(), "rdmad-protect");
	for (;;) {
		agent_lock();
		receive();
		if (daemon_fd < 0 && reconnect_at && now_ms() >= reconnect_at)
			reconnect();
		int64_t due = agent_run();
		send_queued();
		if (daemon_fd < 0)
			due = earliest(due, reconnect_at);
		struct pollfd fds[] = {
			{.fd = acquire(wake_fd), .events = POLLIN},
			{.fd = daemon_fd, .events = queued.end ? POLLIN | POLLOUT : POLLIN},
		};
		agent_unlock();

		int64_t wait = due - now_ms();
		eventfd_t wakes;
		poll(fds, 2, !due ? -1 : wait > 0 ? (int)wait : 0);
		if (fds[0].revents)
			eventfd_read(fds[0].fd, &wakes);
	}
	return unused;
}

bool system_start(void)
{
	if (acquire(wake_fd) >= 0)
		return true;
	int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (fd < 0)
		return false;
	// The application's signals are not for this thread.
	sigset_t all, old;
	pthread_t thread;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	int error = pthread_create(&thread, NULL, serve, NULL);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (error) {
		close(fd);
		return false;
	}
	pthread_detach(thread);
	release(wake_fd, fd);
	return true;
}

// A child has no thread, and must not keep the parent's connection open.
static void after_fork(void)
{
	if (acquire(wake_fd) >= 0)
		close(acquire(wake_fd));
	release(wake_fd, -1);
	queued.items = NULL; // The child may lack that page.
	disconnect();
	agent_after_fork_in_child();
}

// Reads the environment before the application can change it.
__attribute__((constructor)) static void configure(void)
{
	const char *path = getenv("RDMAD_PROTECT_SOCKET"), *text = getenv("RDMAD_PROTECT_HOLD_MS");
	if (path)
		snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (text && atoi(text) > 0)
		hold = atoi(text);
	pthread_atfork(agent_before_fork, agent_unlock, after_fork);
}
