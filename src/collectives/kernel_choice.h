/* Which of its algorithm's kernels a call takes on a GPU. It needs no CUDA, so that tests
 * can check it on any machine. */
#ifndef WEFT_COLLECTIVES_KERNEL_CHOICE_H
#define WEFT_COLLECTIVES_KERNEL_CHOICE_H

#include "collectives/compound.h"
#include "device/shape.h"

/* Names one kernel. */
struct weft_kernel_key {
  int algorithm;
  int row; /* in the algorithm's list */
  enum weft_tiling tiling;
  enum weft_math math;
};

/* False if the algorithm lists no kernel that fits. */
bool weft_choose_kernel(struct weft_kernel_key *key, const struct weft_call *call, int nranks, int nislands);

/* Within one island. */
bool weft_takes_quick_kernel(const struct weft_call *call, int nranks);

/* Names one of the kernels for compound calls, and the workers to launch it with. */
struct weft_compound_key {
  enum weft_tiling tiling;
  enum weft_math math;
  int workers;
  bool all_links;             /* the wide kernel that also serves outboxes and several islands */
  int quick_workers_per_peer; /* on the path of cuda/quick/blocks.cuh; 0 if the call cannot take that */
};

struct weft_compound_key weft_choose_compound_kernel(struct weft_tables tables, int nranks);

#endif
