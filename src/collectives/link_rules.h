/* Selection rows for GPUs that reach each other's memory, derived from the link between them and from what a
 * lane can do. docs/model.md explains the formulas. None of this has run on such a link. */
#ifndef WEFT_COLLECTIVES_LINK_RULES_H
#define WEFT_COLLECTIVES_LINK_RULES_H

#include "collectives/plan.h"

/* Rates are in GB/s, which is bytes a nanosecond. The costs are for one H100: docs/performance.md has the
 * lanes' rates, and the times come from bare kernels. After a change, run `scripts/model --write`. */
enum {
  /* What one lane sends to its peers in an allreduce. */
  WEFT_PACKET_LANE_RATE = 14,
  WEFT_STAGED_LANE_RATE = 20, /* between the rates at 2 and at 8 ranks */
  WEFT_ZERO_COPY_LANE_RATE = 47,

  WEFT_PACKET_HOP_NS = 700, /* what a second hop of packets adds to a call */
  WEFT_FENCE_NS = 2000,     /* a system-scope fence, at its slowest */
};

struct weft_gpu_link {
  int rate;       /* out of one GPU */
  int latency_ns; /* one way, beyond that of a store within a GPU */
};

/* The latencies are assumed. So is PCIe's rate, which is what sixteen lanes of its fifth version carry. */
#define WEFT_NVLINK_AT(rate) ((struct weft_gpu_link){rate, 500})
#define WEFT_PCIE_LINK ((struct weft_gpu_link){54, 1000})

/* GPUs that all have this link to each other, and on which a call may take up to `lanes`. */
struct weft_linked_gpus {
  struct weft_gpu_link link;
  int nranks, lanes;
};

/* The lanes with which rounds fill a link of this rate. */
int weft_lanes_to_fill(int rate);

/* From the end of a round's work until the peer sees its signal. */
int weft_signal_ns(struct weft_gpu_link link);

/* Writes the rows for one kind of call, and returns how many. The last takes any size. */
enum { WEFT_MOST_LINK_RULES = 3 };
int weft_link_rules(struct weft_rule rows[WEFT_MOST_LINK_RULES], struct weft_linked_gpus gpus,
                    enum weft_kind kind);

/* The largest call for which two-shot packets are no slower than zero-copy. */
uint64_t weft_packets_beat_zero_copy(struct weft_linked_gpus gpus, enum weft_kind kind);

#endif
