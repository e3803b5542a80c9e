/* What the cases on shared buffers have in common. All of these are collective. */
#ifndef CASES_SHARING_H
#define CASES_SHARING_H

#include "cases/cases.h"

/* Whether the team's calls can be zero-copy without windows. If not, the case is marked as skipped. */
bool can_share(struct rank *self, struct team *team);

/* The arena that submit_large_calls needs, in whole pages of a GPU. */
size_t large_calls_bytes(const struct rank *self);

/* One of each kind that can be zero-copy, in place and out of place. */
void submit_large_calls(const struct rank *self, struct team *team);

uint64_t zero_copy_calls(const struct team *team);

/* A way to run the batch's calls once, and check them. */
struct runner {
  struct rank *self;
  struct team *team;
  void (*run)(const struct runner *runner);
  void *context;
  int calls; /* how many of them could be zero-copy */
};

struct runner eager_runner(struct rank *self, struct team *team);

/* Runs them until all are zero-copy, and then once more. `what` names the memory. */
void await_zero_copy(const struct runner *runner, const char *what);

/* Runs them a few times, over longer than sharing usually takes. */
void check_staged(const struct runner *runner, const char *what);

/* How long a step in the background may take. */
double sharing_patience(const struct rank *self);

#endif
