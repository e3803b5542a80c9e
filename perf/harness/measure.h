/* Times and checks one test in every library. */
#ifndef PERF_HARNESS_MEASURE_H
#define PERF_HARNESS_MEASURE_H

#include "harness/rank.h"

enum { OUT_OF_PLACE, IN_PLACE, NUM_PLACEMENTS };

struct measurement {
  bool ran;
  const char *variant; /* the fastest, in a library that has variants */
  double seconds;      /* a call: each rank's median over the samples, combined as -a says */
  double cpu_seconds;  /* the same for the time that it took to issue the call */
  double spread;       /* between the samples' quartiles, on the rank where that is widest */
  uint64_t wrong;      /* elements, over all ranks and checks */
  struct {
    double least, most, p99;
  } iterations; /* with -I: seconds a call in single iterations, each that of its slowest rank */
};

struct result {
  struct test test;
  int iters;
  struct measurement measurements[NUM_PLACEMENTS][MAX_LIBRARIES];
};

/* The iterations in a sample. Each is one call, or with -m a group. */
int iters_for(const struct job *job, size_t bytes);

/* Collective. Every rank gets the same result. */
struct result measure(struct rank *rank, const struct test *test);

/* The same, out of place only. */
struct result measure_out_of_place(struct rank *rank, const struct test *test);

/* Every rank calls this before the tests of `collective`. With -G, and if those may be zero-copy, it gives
 * the session a graph on its two buffers that lasts until it closes. Without one, Weft would unmap a buffer
 * in the background once a test's graphs were destroyed, which slows the next test's samples. */
void keep_buffers_shared(struct rank *rank, struct session *session, const struct collective *collective);

#endif
