/* What the one-sided cases share: memory for windows, and a model of what a list of moves leaves behind.
 * Opening and closing may synchronise a GPU, so they are collective and have barriers around them. */
#ifndef CASES_SCENE_H
#define CASES_SCENE_H

#include "cases/cases.h"

/* Puts `capacity` bytes from weftMemAlloc in the place of the empty arena's own memory, which it returns. */
struct arena borrow_shareable_arena(struct rank *self, size_t capacity);
void restore_arena(struct rank *self, struct arena original);

weftWindow_t open_window(struct rank *self, const struct team *team, void *memory, size_t bytes, int flags);
void close_window(struct rank *self, const struct team *team, weftWindow_t window);

weftChannel_t channel_to(const struct team *team, int peer);
bool has_failed(const struct team *team);

/* Leaves the team without a communicator, whatever state that is in. */
void abandon(struct rank *self, struct team *team);

/* A copy between the local buffer of `rank`, which makes it, and the part of `peer`. */
struct move {
  weftTransferOp_t op;
  int rank, peer;
  size_t local, offset, bytes;
  bool refused; /* it must leave both buffers alone */
};

#define SCENE_MOVES 2048

/* Every rank adds the same moves, which never overlap. A part ends where its last move does. */
struct scene {
  struct rank *self;
  struct team *team;
  struct move moves[SCENE_MOVES];
  int count;
  size_t part_bytes[WEFT_MAX_RANKS], local_bytes[WEFT_MAX_RANKS];
  bool plain_memory; /* cudaMalloc's or malloc's, if set before scene_open */
  bool all_aligned;  /* every move starts on 16 bytes, on both sides */
  bool echoes;       /* this rank copies its part to `echo` once the moves have landed */

  /* Set by scene_open. Of the buffers only `part` is in the window; `echo` has room for a copy of it. */
  weftWindow_t window;
  struct buffer part, local, echo;
  struct arena *arena, original;
  weftStream_t stream;
  uint64_t seed;
};

struct scene *scene_new(struct rank *self, struct team *team);
struct move *scene_add(struct scene *scene, weftTransferOp_t op, int rank, int peer, size_t bytes);

/* Each rank makes `count` moves of up to `limit` bytes, half of them writes, to each rank in turn. */
void scene_add_random(struct scene *scene, int count, size_t limit);

void scene_open(struct scene *scene);

/* Collective: fills the buffers with new data. On return every rank's are ready. */
void scene_stage(struct scene *scene);

/* Waits for this rank's streams and for no peer, then checks that the moves, and nothing else, happened. */
void scene_verify(const struct scene *scene);

/* Also frees the scene. */
void scene_close(struct scene *scene);

static inline bool is_mine(const struct scene *scene, const struct move *move) {
  return move->rank == scene->team->rank;
}

/* This rank's moves as calls on its stream, then a signal to each rank and a wait for each. */
void enqueue_moves(const struct scene *scene);

/* This rank's moves as one batch, waited for, with each entry's status checked. */
void run_batch(const struct scene *scene);

#endif
