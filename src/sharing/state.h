/* What the callers' threads and the exporting worker both know of a communicator's regions. */
#ifndef WEFT_SHARING_STATE_H
#define WEFT_SHARING_STATE_H

#include "sharing/exports.h"
#include "sharing/imports.h"

/* A range of this rank's addresses, which the peers map while a graph or a registration uses it. */
struct weft_shared_region {
  struct weft_shared_region *next; /* callers add at the front, and only the worker removes */
  uint64_t id;
  const char *base;
  size_t bytes;
  uint64_t *row; /* the region is one of its users, and each graph another */

  /* The worker's lock guards these. */
  struct weft_span *span; /* the memory there, or NULL; the row is zero whenever the worker changes this */
  int registrations;
  bool ended; /* no further call may take it */

  /* The worker's own. */
  uint64_t export;  /* what the peers have mapped, or 0 */
  bool offered;     /* the row holds their addresses */
  bool draining;    /* calls may still use what they have read from the row, or are about to read it */
  int attempts;     /* to export this span, */
  uint64_t next_at; /* and when to make another */
};

/* The calls that were running or being launched when a row was last zeroed. */
struct weft_drain {
  uint64_t since;    /* 0 if no region is draining */
  bool all_launched; /* calls.lock has been seen free since, */
  uint32_t launches; /* and the lanes had then run this many calls */
};

struct weft_sharer {
  struct weft_engine *engine;
  pthread_mutex_t *calls_lock; /* held from when a call takes a region until it is launched */
  struct weft_imports imports;

  struct weft_worker worker;
  struct weft_shared_region *regions; /* these three are guarded by its lock */
  uint64_t last_id;
  bool closed;
  atomic_int registrations; /* of all regions */

  /* The worker's own. */
  struct weft_exports exports;
  struct weft_drain drain;
  struct weft_shared_region *retired; /* ended, but calls that are still queued may name their rows */
  uint64_t checked_at;
};

#endif
