#include "cases/scene.h"

#include <stdlib.h>
#include <string.h>

/* For the guards, and for what a case takes from the arena besides. */
#define SPARE_BYTES (256 << 10)

struct arena borrow_shareable_arena(struct rank *self, size_t capacity) {
  struct arena *arena = &self->batch->arena, original = *arena;
  void *memory = NULL;
  ranks_barrier(self);
  if (capacity > original.capacity || !CHECK_WEFT(weftMemAlloc(&memory, capacity)))
    die("no arena of %zu bytes from weftMemAlloc", capacity);
  arena->device = memory;
  arena->host = original.host == original.device ? memory : original.host;
  arena->capacity = capacity;
  ranks_barrier(self);
  return original;
}

void restore_arena(struct rank *self, struct arena original) {
  ranks_barrier(self);
  CHECK_WEFT(weftMemFree(self->batch->arena.device));
  self->batch->arena = original;
  ranks_barrier(self);
}

weftWindow_t open_window(struct rank *self, const struct team *team, void *memory, size_t bytes, int flags) {
  weftWindow_t window = NULL;
  ranks_barrier(self);
  CHECK_WEFT(weftCommWindowRegister(team->comm, memory, bytes, &window, flags));
  ranks_barrier(self);
  return window;
}

void close_window(struct rank *self, const struct team *team, weftWindow_t window) {
  ranks_barrier(self);
  if (team->comm)
    CHECK_WEFT(weftCommWindowDeregister(team->comm, window));
  ranks_barrier(self);
}

weftChannel_t channel_to(const struct team *team, int peer) {
  weftPeerInfo_t info = WEFT_PEER_INFO_INITIALIZER;
  CHECK_WEFT(weftCommGetPeerInfo(team->comm, peer, &info));
  return info.channel;
}

bool has_failed(const struct team *team) {
  weftResult_t state = weftSuccess;
  return !CHECK_WEFT(weftCommGetAsyncError(team->comm, &state)) || state != weftSuccess;
}

void abandon(struct rank *self, struct team *team) {
  ranks_barrier(self);
  if (team->comm)
    CHECK_WEFT(weftCommAbort(team->comm));
  team->comm = NULL;
  ranks_barrier(self);
}

/* ---- The moves ---- */

struct scene *scene_new(struct rank *self, struct team *team) {
  struct scene *scene = calloc(1, sizeof *scene);
  if (!scene)
    die("no memory for a scene");
  scene->self = self;
  scene->team = team;
  return scene;
}

/* Half of the ranges are aligned for the widest copies, and the rest lie anywhere. */
static size_t reserve(struct team *team, size_t *used, size_t bytes, bool aligned) {
  size_t start = aligned ? (*used + 15) / 16 * 16 : *used + draw(team, 20);
  *used = start + bytes;
  return start;
}

struct move *scene_add(struct scene *scene, weftTransferOp_t op, int rank, int peer, size_t bytes) {
  if (scene->count == SCENE_MOVES)
    die("a scene has more than %d moves", SCENE_MOVES);
  bool aligned = scene->all_aligned || draw(scene->team, 2);
  struct move *move = &scene->moves[scene->count++];
  *move = (struct move){.op = op, .rank = rank, .peer = peer, .bytes = bytes};
  move->local = reserve(scene->team, &scene->local_bytes[rank], bytes, aligned);
  move->offset = reserve(scene->team, &scene->part_bytes[peer], bytes, aligned);
  return move;
}

void scene_add_random(struct scene *scene, int count, size_t limit) {
  struct team *team = scene->team;
  for (int i = 0; i < count; i++)
    for (int rank = 0; rank < team->size; rank++)
      scene_add(scene, i % 2 ? weftTransferRead : weftTransferWrite, rank, (rank + 1 + i / 2) % team->size,
                random_size(team, limit));
}

/* The part is never at the start of its allocation, and lies differently on each rank. */
void scene_open(struct scene *scene) {
  struct rank *self = scene->self;
  size_t part = scene->part_bytes[scene->team->rank], local = scene->local_bytes[scene->team->rank];
  if (!scene->plain_memory)
    scene->original = borrow_shareable_arena(self, 2 * part + local + SPARE_BYTES);
  scene->arena = &self->batch->arena;
  scene->stream = scene->arena->streams[0];
  scene->part = arena_take(scene->arena, part, (size_t)16 * scene->team->rank);
  scene->local = arena_take(scene->arena, local, 0);
  scene->echo = arena_take(scene->arena, part, 0);
  scene->window = open_window(self, scene->team, scene->part.device, part, WEFT_WIN_DEFAULT);
}

void scene_close(struct scene *scene) {
  close_window(scene->self, scene->team, scene->window);
  batch_clear(scene->self->batch);
  if (!scene->plain_memory)
    restore_arena(scene->self, scene->original);
  free(scene);
}

/* ---- The data ---- */

enum space { PART, LOCAL };

/* What a rank's buffer holds from `first` on, before any move. */
static void write_initial(const struct scene *scene, int rank, enum space space, size_t first, size_t count,
                          uint8_t *bytes) {
  uint64_t key = hash(scene->seed, 2 * rank + space), word = hash(key, first / 8);
  for (size_t at = first; at < first + count; at++) {
    if (at % 8 == 0)
      word = hash(key, at / 8);
    *bytes++ = (uint8_t)(word >> at % 8 * 8);
  }
}

void scene_stage(struct scene *scene) {
  scene->seed = draw(scene->team, SIZE_MAX);
  ranks_barrier(scene->self); /* a slower peer may still be reading the part */
  buffer_poison(scene->part);
  buffer_poison(scene->local);
  buffer_poison(scene->echo);
  write_initial(scene, scene->team->rank, PART, 0, scene->part.bytes, scene->part.host);
  write_initial(scene, scene->team->rank, LOCAL, 0, scene->local.bytes, scene->local.host);
  scene->arena->engine->upload(scene->arena);
  ranks_barrier(scene->self);
}

static void apply_moves(const struct scene *scene, enum space space, uint8_t *bytes) {
  for (const struct move *move = scene->moves; move < scene->moves + scene->count; move++) {
    if (move->refused)
      continue;
    if (space == PART && move->op == weftTransferWrite && move->peer == scene->team->rank)
      write_initial(scene, move->rank, LOCAL, move->local, move->bytes, bytes + move->offset);
    if (space == LOCAL && move->op == weftTransferRead && is_mine(scene, move))
      write_initial(scene, move->peer, PART, move->offset, move->bytes, bytes + move->local);
  }
}

static void verify_buffer(const struct scene *scene, struct buffer buffer, enum space space,
                          const char *name) {
  uint8_t *want = calloc(2 * buffer.bytes + 1, 1);
  if (!want)
    die("no memory for the reference");
  /* Taken at once: data that is late must not have the time to arrive while the reference is made. */
  const uint8_t *got = memcpy(want + buffer.bytes, buffer.host, buffer.bytes);
  write_initial(scene, scene->team->rank, space, 0, buffer.bytes, want);
  apply_moves(scene, space, want);
  size_t at = 0;
  while (at < buffer.bytes && got[at] == want[at])
    at++;
  if (at < buffer.bytes)
    check(false, "byte %zu of %zu in the %s is %#x, want %#x", at, buffer.bytes, name, got[at], want[at]);
  check(buffer_guards_hold(buffer), "something wrote outside the %s", name);
  free(want);
}

void scene_verify(const struct scene *scene) {
  scene->arena->engine->download(scene->arena);
  if (has_failed(scene->team))
    check(false, "the communicator failed: %s", weftGetLastError(scene->team->comm));
  verify_buffer(scene, scene->part, PART, "window");
  verify_buffer(scene, scene->local, LOCAL, "local buffer");
  if (scene->echoes)
    verify_buffer(scene, scene->echo, PART, "window as the waiter saw it");
}
