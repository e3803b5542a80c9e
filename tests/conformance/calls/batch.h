/* Calls that are filled together, issued back to back with no wait between them, and verified afterwards. */
#ifndef CALLS_BATCH_H
#define CALLS_BATCH_H

#include "calls/call.h"

#define BATCH_CALLS 4096

struct batch {
  struct arena arena;
  int count;
  int depth;                       /* of open groups */
  double issue_began, issue_ended; /* of the last batch_issue, which for a graph is its capture */
  struct call calls[BATCH_CALLS];
};

/* The arena in which any one call or group fits if its inputs, and its outputs, total `max_bytes` at most. */
size_t batch_capacity(size_t max_bytes);

/* Adds a call to the team's batch; outside a group, first finishes a batch that is half full. A collective
 * with no seed draws one from the team. A send and its receive must be given the same seed. */
void submit(struct team *team, struct call call);

/* Stages, issues, verifies and clears the team's batch. */
void finish(const struct team *team);

/* The steps of `finish`, for cases that do something between them. */
void batch_stage(struct batch *batch);
void batch_issue(struct batch *batch, int first, int count);
void batch_verify(struct batch *batch);
void batch_clear(struct batch *batch);

/* batch_stage with other data than the last time. */
void stage_fresh_data(struct batch *batch);

/* A random number below `bound`, the same on every member of the team. */
size_t draw(struct team *team, size_t bound);

#endif
