/* Which allocations hold a caller's buffer, and whether they are still the same ones. `device` is current
 * during every call, and is -1 for a host rank. Nothing here waits for a GPU or disturbs a capture. */
#ifndef WEFT_MEMORY_SPAN_H
#define WEFT_MEMORY_SPAN_H

#include <stdbool.h>

#include "memory/ipc_types.h"

/* One allocation, or with VMM several that lie side by side. Freed with free. */
struct weft_span {
  char *base;
  size_t bytes;
  int count;
  struct weft_piece pieces[];
};

/* NULL, and the reason in `*why`, if the memory is of no kind that can be shared. */
struct weft_span *weft_span_find(int device, const void *buffer, size_t bytes, const char **why);

/* Whether those of its pieces that hold the `bytes` at `buffer` have not been freed or replaced. */
bool weft_span_is_current(const struct weft_span *span, int device, const void *buffer, size_t bytes);

#endif
