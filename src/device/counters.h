/* What the lanes count of their calls. C that cc and nvcc both compile.
 *
 * The counters lie beside the lanes' state, so a graph's replays count like any other call. Nothing orders
 * them: a reader may find a running call in one counter and not yet in another. */
#ifndef WEFT_DEVICE_COUNTERS_H
#define WEFT_DEVICE_COUNTERS_H

#include "device/signature.h"

/* The first class takes up to 256 bytes, each further one four times as many, and the last one any size. */
enum { WEFT_SIZE_CLASS_COUNT = 12, WEFT_SMALLEST_CLASS_BYTES = 256 };

enum { WEFT_CALL_RECORDS = 32 };

struct weft_call_total {
  uint64_t calls, bytes, ns;
};

#define WEFT_STILL_RUNNING UINT64_MAX

/* A collective, or a group of sends and receives. For a group, the signature is that of its first message,
 * with the peer's position for a root. */
struct __attribute__((aligned(32))) weft_call_record {
  struct weft_signature signature;
  uint64_t number; /* a collective's sequence number, or how many messages a group has */
  uint64_t ns;     /* 0 if it was not timed, or on a CPU WEFT_STILL_RUNNING */
};

struct weft_counters {
  struct weft_call_record records[WEFT_CALL_RECORDS]; /* a ring, by the lanes' count of launches */
  struct weft_call_total totals[WEFT_KINDS][WEFT_SIZE_CLASS_COUNT];
  uint64_t zero_copy_calls; /* collectives that ran on the callers' own buffers */
};

#ifndef __CUDACC__ /* a kernel is given its class */
WEFT_INLINE unsigned weft_size_class(uint64_t bytes) {
  uint64_t last_offset = weft_max(bytes, WEFT_SMALLEST_CLASS_BYTES) - 1;
  unsigned size_class = (57 - __builtin_clzll(last_offset)) / 2;
  return size_class < WEFT_SIZE_CLASS_COUNT ? size_class : WEFT_SIZE_CLASS_COUNT - 1;
}

/* The most bytes in a call of that class. */
WEFT_INLINE uint64_t weft_size_class_limit(int size_class) {
  return size_class == WEFT_SIZE_CLASS_COUNT - 1 ? WEFT_MAX_BYTES
                                                 : (uint64_t)WEFT_SMALLEST_CLASS_BYTES << 2 * size_class;
}

WEFT_INLINE struct weft_call_total *weft_total_of(struct weft_counters *counters, unsigned kind,
                                                  uint64_t bytes) {
  return &counters->totals[kind][weft_size_class(bytes)];
}
#endif

WEFT_INLINE struct weft_call_record *weft_record_of(struct weft_counters *counters, uint32_t launches) {
  return &counters->records[launches % WEFT_CALL_RECORDS];
}

#endif
