/* One rank: its device, its buffers and its communicator in each library. */
#ifndef PERF_HARNESS_RANK_H
#define PERF_HARNESS_RANK_H

#include "harness/engines/engine.h"
#include "harness/team.h"
#include "options/options.h"

/* The peer is the library that --against names. */
enum { WEFT, PEER, MAX_LIBRARIES };

/* What the ranks of a process share. */
struct job {
  struct options options;
  const struct engine *engine;
  const struct library *libraries[MAX_LIBRARIES];
  const char *tables[MAX_LIBRARIES]; /* the tuning table of each that is Weft, or NULL */
  int nlibraries;
};

struct rank_info {
  char host[64];
  int pid;
  struct device_info device;
};

/* One rank's use of one library. */
struct session {
  const struct library *library;
  weftComm_t comm;
  const char *variant; /* the kernel that `comm` selects, in a library that has variants */
  char *buffers[2];    /* the rank's, or with -R 2 the library's own */
  void *registrations[2];
  weftWindow_t windows[2];
  struct graph *lasting_graph; /* see keep_buffers_shared */
  double init_seconds;         /* with the first call; the slowest rank's */
  double init_gpu_bytes;       /* a rank's share, on the GPU where that is largest */
};

struct rank {
  const struct job *job;
  struct team team;
  struct device *device;
  char *buffers[2]; /* input and output; NULL if every library has its own */
  struct session sessions[MAX_LIBRARIES];
  struct rank_info *everyone;
  uint8_t *channels;     /* Weft's, as weftChannel_t: row `from`, column `to` */
  size_t zero_copy_from; /* the size of the smallest call that has gone zero-copy, or 0 */
  uint32_t seed;         /* the same on every rank, and new for each check */
};

static inline bool prints(const struct rank *rank) {
  return rank->team.rank == 0;
}

/* Collective. `job` and `team` are set beforehand. */
void rank_open(struct rank *rank);
void rank_close(struct rank *rank);

/* Collective: gives Weft's session a new communicator, with the tuning table at this path. */
void rank_retune(struct rank *rank, const char *table);

/* This rank too. */
int ranks_on_my_gpu(const struct rank *rank);

/* Of each of a rank's two buffers. */
size_t buffer_bytes(const struct options *options);

/* Collective, so that no rank is allocating meanwhile: the memory in use on this rank's GPU, and a rank's
 * share of its growth since an earlier reading, on the GPU where that is largest. */
double gpu_bytes_used(const struct rank *rank);
double gpu_bytes_since(const struct rank *rank, double used_before);

/* Collective: memory from the session's library, opened to all ranks. */
void *window_open(const struct rank *rank, const struct session *session, size_t bytes, weftWindow_t *window);
void window_close(const struct rank *rank, const struct session *session, void *memory, weftWindow_t window);

/* The size from which the session's sums travel as int8, or UINT64_MAX; and whether that holds for a sum
 * whose input has `bytes`. */
uint64_t session_packs_from(const struct session *session);
bool session_packs(const struct session *session, weftDataType_t type, size_t bytes);

/* Ends the process unless `result` is a success. */
void session_check(const struct session *session, weftResult_t result, const char *doing);

/* Collective: a session for each of the library's variants that can take this call on every rank, or just the
 * session itself if it has none. Returns how many. */
int session_variants(const struct rank *rank, const struct session *session, size_t rows, size_t hidden,
                     const weftNorm_t *norm, struct session variants[MAX_VARIANTS]);

/* Collectively replays a new graph of calls on `bytes`, until it runs as it will from then on. */
void session_settle(struct rank *rank, const struct session *session, struct graph *graph, size_t bytes);

/* Submits a batch to Weft, waits for it, and ends the process unless every entry is done. */
void session_transfer(const struct session *session, const weftTransfer_t *entries, size_t count);

/* Waits for the rank's stream, and ends the process if a call failed on it. */
void session_wait(const struct rank *rank, const struct session *session);

#endif
