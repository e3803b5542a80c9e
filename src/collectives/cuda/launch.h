/* What the CUDA engine asks of this layer: the kernel for a call, and the shape to launch it in. */
#ifndef WEFT_COLLECTIVES_CUDA_LAUNCH_H
#define WEFT_COLLECTIVES_CUDA_LAUNCH_H

#include "base/error.h"
#include "collectives/cuda/kernels.h"

struct weft_kernel_launch {
  const void *kernel;
  unsigned blocks, threads;
};

/* The kernel takes a struct weft_collective_args. */
weftResult_t weft_collective_launch(struct weft_kernel_launch *launch, const struct weft_call *call,
                                    int nranks, int nislands);

/* The kernel that follows it if the epilogue is WEFT_NORM_BY_ROWS. It takes a struct weft_norm_args. */
struct weft_kernel_launch weft_norm_launch(const struct weft_call *call, unsigned most_blocks);

/* The caller has set the view in `args`, and this fills in the rest. */
struct weft_kernel_launch weft_compound_launch(struct weft_compound_args *args, struct weft_tables tables);

/* The kernels that run a list of messages, one after the other. Each takes the same arguments. */
struct weft_message_launches {
  int count;
  struct weft_kernel_launch launches[2];
};

/* The caller has set the view, the table and the counts in `args`. This copies the messages in if there are
 * at most WEFT_INLINE_MESSAGES. A longer list the caller first loads into `args->table`, with the launch
 * below. */
struct weft_message_launches weft_message_launches(struct weft_message_args *args,
                                                   const struct weft_message *messages, int lanes,
                                                   bool has_network);

/* The kernel takes a struct weft_loader_args. */
struct weft_kernel_launch weft_loader_launch(void);

struct weft_extra_kernels {
  bool outboxes; /* masked packets and copied rounds */
  bool packed;
  bool across; /* there are several islands, or a network */
};

/* Calls `visit` with the usual kernels of this layer and with the `extra` ones, until it fails. */
weftResult_t weft_visit_kernels(weftResult_t (*visit)(const void *kernel), struct weft_extra_kernels extra);

#endif
