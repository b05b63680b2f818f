// What exact.c and pulse.c share. Both run as many rounds as the file /run/rounds.limit says.
// /run/rounds.TCP_PORT gets the number that all QPs have finished, and the first error.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <string.h>

#include "device.h"
#include "meet.h"

static unsigned read_limit(void)
{
	unsigned limit = 0;
	FILE *f = fopen("/run/rounds.limit", "r");
	if (f && fscanf(f, "%u", &limit) != 1)
		limit = 0;
	MUST(!f || !fclose(f));
	return limit;
}

static int open_progress(int port)
{
	char path[32];
	snprintf(path, sizeof path, "/run/rounds.%d", port);
	return open(path, O_WRONLY | O_CREAT, 0644);
}

static void tell(int progress, unsigned rounds, const char *error)
{
	char line[64];
	snprintf(line, sizeof line, "%-10u %-50s\n", rounds, error);
	MUST(pwrite(progress, line, strlen(line), 0) > 0);
}
