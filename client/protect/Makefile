# Builds librdmad-protect.so. Needs libibverbs' headers (libibverbs-dev, rdma-core-devel).
CFLAGS ?= -g -Wall -Wextra
OUT ?= build
flags := -std=gnu11 -D_GNU_SOURCE -pthread -I. -I../c
strict := $(flags) -g -Wall -Wextra -Wpedantic -Wshadow -Werror

headers := $(wildcard *.h test/*.h) ../c/reconnect.h
sources := $(wildcard *.c)
# The tests bring their own libibverbs, and all but one their own clock, daemon and memory.
core := $(filter-out real.c system.c pool.c,$(sources))
model := test/adapter.c test/workload.c

# The empty library stands in for the real one, which only has to be named.
$(OUT)/librdmad-protect.so: $(sources) $(headers) exports.map | $(OUT)
	$(CC) -shared -nostdlib -Wl,-soname,libibverbs.so.1 -o $(OUT)/empty.so -x c /dev/null
	$(CC) $(flags) $(CFLAGS) -O2 -fPIC -fvisibility=hidden -shared -o $@ $(sources) $(LDFLAGS) \
		-Wl,-soname,libibverbs.so,--version-script,exports.map,-z,nodelete,-z,now,-Bsymbolic \
		-Wl,--no-as-needed $(OUT)/empty.so -ldl
	rm $(OUT)/empty.so

# Needs no adapter. SEEDS is the number of workloads that are broken at every packet and step.
SEEDS ?= 4
test: $(OUT)/librdmad-protect.so $(OUT)/model-test $(OUT)/threads-test $(OUT)/load-test
	$(OUT)/model-test $(SEEDS)
	RDMAD_PROTECT_SOCKET=$(OUT)/test.sock $(OUT)/threads-test
	LD_PRELOAD=$(abspath $<) $(OUT)/load-test

$(OUT)/model-test: $(core) $(model) test/simulation.c test/model_test.c $(headers) | $(OUT)
	$(CC) $(strict) -O1 -fsanitize=address,undefined -fno-sanitize-recover -Wl,--wrap=malloc -o $@ $(filter %.c,$^)

$(OUT)/threads-test: $(core) system.c pool.c $(model) test/threads_test.c $(headers) | $(OUT)
	$(CC) $(strict) -O1 -fsanitize=thread -o $@ $(filter %.c,$^)

$(OUT)/load-test: test/load_test.c | $(OUT)
	$(CC) $(strict) -o $@ $< -libverbs -ldl

bench: $(core) system.c pool.c test/bench.c | $(OUT)
	$(CC) $(strict) -O2 -fPIC -fvisibility=hidden -o $(OUT)/bench $^ -libverbs
	$(OUT)/bench

$(OUT):
	mkdir -p $@

.PHONY: test bench
