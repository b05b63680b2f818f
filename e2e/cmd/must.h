// MUST ends a test program unless its condition holds.
#pragma once
#include <stdio.h>
#include <stdlib.h>

#define MUST(x) \
	do { \
		if (!(x)) { \
			fprintf(stderr, "%s:%d: failed: %s (last error: %m)\n", __FILE__, __LINE__, #x); \
			exit(1); \
		} \
	} while (0)
