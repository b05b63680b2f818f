// The TCP connection over which the two ends of a test program exchange their addresses.
#include <arpa/inet.h>
#include <unistd.h>

#include "must.h"

// Connects to host, or waits for the other end if that is NULL.
static inline int meet(const char *host, int port)
{
	struct sockaddr_in a = {.sin_family = AF_INET, .sin_port = htons(port)};
	if (!host) {
		int listener = socket(AF_INET, SOCK_STREAM, 0);
		MUST(!bind(listener, (struct sockaddr *)&a, sizeof a) && !listen(listener, 1));
		return accept(listener, NULL, NULL);
	}
	MUST(inet_pton(AF_INET, host, &a.sin_addr) == 1);
	for (;; usleep(20000)) {
		int fd = socket(AF_INET, SOCK_STREAM, 0);
		if (!connect(fd, (struct sockaddr *)&a, sizeof a))
			return fd;
		close(fd);
	}
}

// Replaces data with the other end's.
static inline void exchange(int tcp, void *data, ssize_t size)
{
	MUST(write(tcp, data, size) == size && recv(tcp, data, size, MSG_WAITALL) == size);
}

// Returns once the other end has called it too.
static inline void wait_for_peer(int tcp)
{
	char byte = 0;
	exchange(tcp, &byte, 1);
}
