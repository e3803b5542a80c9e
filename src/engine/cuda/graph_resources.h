/* All of a GPU communicator that a captured graph refers to before it knows that the communicator still
 * lives: the lanes' state, the address rows, and the event that orders calls. These come from a pool and are
 * never freed, so a graph that outlives its communicator finds an error state there. */
#ifndef WEFT_ENGINE_CUDA_GRAPH_RESOURCES_H
#define WEFT_ENGINE_CUDA_GRAPH_RESOURCES_H

#include <stdatomic.h>

#include "base/cuda.h"
#include "engine/cuda/outboxes.h"
#include "engine/rows.h"
#include "engine/snapshot.h"

struct weft_graph_resources {
  atomic_int users;               /* the communicator, and each graph that has captured one of its calls */
  struct weft_state *state;       /* on the device */
  struct weft_status *status;     /* pinned */
  uint64_t *given_up;             /* pinned: where a one-sided wait reports */
  struct weft_snapshot *snapshot; /* pinned: where the counters are copied to */
  cudaEvent_t last_call;          /* complete when all that was launched has ended */
  cudaEvent_t join;               /* scratch, for tying one stream to another */
  cudaStream_t stream;            /* the library's own */
  struct weft_rows rows;
  struct weft_cuda_outboxes *outboxes; /* a graph with copies keeps them past their communicator */
};

/* `device` is current. The status is zeroed; the state is the caller's to write. */
weftResult_t weft_graph_resources_take(struct weft_graph_resources **resources, int device);
void weft_graph_resources_drop(struct weft_graph_resources *resources);

/* Frees the outboxes that graphs have kept and no longer need. `device` is current. */
void weft_graph_resources_sweep(int device);

/* Whether every call of every communicator in this process has ended. */
bool weft_graph_resources_are_idle(void);

/* Makes `graph`, and whatever is instantiated from it, a user. It also counts in `row_users`, unless that is
 * NULL. */
weftResult_t weft_graph_resources_tie(struct weft_graph_resources *resources, atomic_int *row_users,
                                      cudaGraph_t graph);

#endif
