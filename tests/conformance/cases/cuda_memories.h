/* The kinds of GPU memory that a program may give to a captured call. Opening and closing are collective. */
#ifndef CASES_CUDA_MEMORIES_H
#define CASES_CUDA_MEMORIES_H

#include "cases/cases.h"

/* The two kinds of VMM memory are many small allocations side by side, like PyTorch's expandable segments. */
enum memory_kind { MALLOC, EXPORTABLE_VMM, PRIVATE_VMM, STREAM_ORDERED, MANAGED };

struct memory {
  enum memory_kind kind;
  struct arena *arena, original;
};

/* Puts new memory in the place of the empty arena's own. */
struct memory memory_open(struct rank *self, enum memory_kind kind, size_t bytes);
void memory_close(struct rank *self, const struct memory *memory);

/* For VMM memory, as an engine's sleep mode does: frees it but keeps the addresses, and puts new memory
 * there. */
void memory_unmap(const struct memory *memory);
void memory_map(const struct memory *memory);

#endif
