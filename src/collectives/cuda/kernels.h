/* The algorithms, instantiated for the GPU. Each kernel's handle is for cudaLaunchKernelExC, with one of the
 * argument structs below. */
#ifndef WEFT_COLLECTIVES_CUDA_KERNELS_H
#define WEFT_COLLECTIVES_CUDA_KERNELS_H

#include "collectives/epilogues/attach.h"
#include "collectives/kernel_choice.h"

#ifdef __cplusplus
extern "C" {
#endif

struct weft_collective_args {
  struct weft_view view;
  struct weft_call call;
  struct weft_call_total *total; /* where it is counted */
  uint32_t round;                /* of a call in copied rounds */
};

const void *weft_collective_kernel(struct weft_kernel_key key);

/* A kernel that is not wide takes only the start of the table, as far as WEFT_SHORT_TABLE_BYTES. */
struct weft_compound_args {
  struct weft_view view;
  struct weft_compound compound;
  uint32_t quick_workers_per_peer;                           /* as in struct weft_compound_key */
  __attribute__((aligned(16))) char table[WEFT_TABLE_BYTES]; /* the slices, and then the members */
};

/* NULL for a kernel that weft_choose_compound_kernel never names. */
const void *weft_compound_kernel(enum weft_math math, enum weft_tiling tiling, bool all_links);

/* The norm by rows, on the `sums` that the stream's previous kernel, an allreduce, has left. */
struct weft_norm_args {
  const struct weft_state *state;
  char *sums;
  struct weft_norm norm;
};

enum { WEFT_NORM_THREADS = 512 };

const void *weft_norm_kernel(struct weft_norm_key key);
const void *weft_norm_kernel_at(int index); /* counts through them all, some more than once; then NULL */

/* A short list of messages rides in the arguments. A longer one is first copied to a table on the device, by
 * kernels that each carry a part, so that it too needs no allocation and can be captured. */
enum { WEFT_INLINE_MESSAGES = 16, WEFT_LOADER_MESSAGES = 96 };

struct weft_message_args {
  struct weft_view view;
  const struct weft_message *table; /* NULL for a short list */
  int nmessages, nflows;
  unsigned message_lanes;
  unsigned counting_lane;      /* WEFT_MAX_LANES for none */
  struct weft_signature first; /* from weft_sign_group */
  bool splits_receive;         /* some receive is shared among lanes */
  struct weft_message messages[WEFT_INLINE_MESSAGES];
};

struct weft_loader_args {
  const struct weft_state *state;
  struct weft_message *table;
  int nmessages;
  struct weft_message messages[WEFT_LOADER_MESSAGES];
};

const void *weft_message_kernel(void);
const void *weft_network_message_kernel(void);      /* in its place, in a communicator with a network */
const void *weft_quick_message_kernel(bool masked); /* for a list from weft_sort_quick_group */
const void *weft_loader_kernel(void);
const void *weft_arrival_kernel(void); /* one warp, which waits until a list of receives has data */

/* Sets `count` words to `value`. */
struct weft_fill_args {
  uint64_t *words;
  uint64_t count, value;
};
const void *weft_fill_kernel(void);

#ifdef __cplusplus
}
#endif

#endif
