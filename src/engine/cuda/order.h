/* A communicator's calls run in the order of their issue, whatever their streams.
 *
 * Each eager call records one event, and waits for it first if the stream is another. Within a
 * capture, edges do the same. Each graph waits for the event before its first call and records it after its
 * last. It may also get two nodes that nothing waits for: a second branch, and an alert that wakes the
 * progress threads (WEFT_GRAPH_WAKE). */
#ifndef WEFT_ENGINE_CUDA_ORDER_H
#define WEFT_ENGINE_CUDA_ORDER_H

#include <stdbool.h>

#include "engine/cuda/graph_resources.h"

enum { WEFT_OPEN_CAPTURES = 8 };

struct weft_capture {
  unsigned long long id;
  cudaStream_t stream;    /* of its last call */
  cudaGraphNode_t last;   /* that call's kernel */
  cudaGraphNode_t record; /* hangs from `last` */
};

struct weft_order {
  struct weft_graph_resources *resources;
  int device;
  bool launching;               /* an eager call holds the mapping lock */
  unsigned long long stream_id; /* of the last eager call; a stream's handle may be reused, its id is not */
  bool launched, captured;
  bool branches;                                    /* graphs get a second branch: see add_branch */
  bool alerts;                                      /* graphs alert the progress threads: see add_alert */
  struct weft_capture captures[WEFT_OPEN_CAPTURES]; /* the latest few; CUDA does not say when one ends */
  unsigned ncaptures;
  struct weft_capture *current;            /* between begin and end; NULL for an eager call */
  unsigned long long tied[WEFT_MOST_ROWS]; /* by row: one more than the id of the last capture to use it */
};

/* Around one call's launches. weft_order_release must follow, whatever has failed. */
weftResult_t weft_order_begin(struct weft_order *order, cudaStream_t stream);
weftResult_t weft_order_end(struct weft_order *order, cudaStream_t stream);
void weft_order_release(struct weft_order *order);

bool weft_is_capturing(cudaStream_t stream);

/* For a stream that is being captured: the kernel that was just launched on it, and a further node for its
 * next launch to wait for. */
weftResult_t weft_capture_end(cudaStream_t stream, cudaGraph_t *graph, cudaGraphNode_t *kernel);
weftResult_t weft_capture_follow(cudaStream_t stream, cudaGraphNode_t node);

/* If `stream` is being captured, its graph keeps the row from other uses for as long as it lives. */
weftResult_t weft_order_tie_row(struct weft_order *order, const uint64_t *row, cudaStream_t stream);

/* Makes `later` wait for what is on `earlier`. */
weftResult_t weft_order_join(struct weft_order *order, cudaStream_t earlier, cudaStream_t later);

#endif
