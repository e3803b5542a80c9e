/* Captured calls, which share their buffers without being asked. */
#include <stdlib.h>
#include <string.h>

#include "cases/cuda_graphs.h"
#include "cases/cuda_memories.h"
#include "cases/sharing.h"
#include "cases/traffic.h"

/* Three times the period at which Weft checks that shared memory is still there. */
#define CHECKED_US 300000

static void launch(const struct runner *runner) {
  if (runner->context)
    CHECK_CUDA(cudaGraphLaunch(runner->context, runner->team->batch->arena.streams[0]));
}

static void replay(const struct runner *runner) {
  stage_fresh_data(runner->team->batch);
  launch(runner);
  batch_verify(runner->team->batch);
}

static struct runner capture_large_calls(struct rank *self, struct team *team) {
  submit_large_calls(self, team);
  begin_capture(self);
  batch_issue(team->batch, 0, team->batch->count);
  return (struct runner){self, team, replay, end_capture(self), team->batch->count};
}

static void release(const struct runner *runner) {
  batch_clear(runner->team->batch);
  destroy_graph(runner->self, runner->context);
}

/* A rank's buffers take nearly half of its arena, which is far more than may stay missing. */
static void await_free_memory(struct rank *self, double wanted, double seconds, const char *after) {
  double deadline = now() + seconds, slack = (double)large_calls_bytes(self) / 4, missing;
  do
    missing = wanted - free_gpu_memory(self);
  while (ranks_sum(self, missing > slack) > 0 && ranks_sum(self, now() >= deadline) == 0);
  check(missing <= slack, "%.0f MiB of GPU memory have not come back after %s", missing / (1 << 20), after);
}

/* New memory tends to come at the old address, while the peers may still map the old. */
static void capture_in_turn(struct rank *self, struct team *world, enum memory_kind kind, const char *what) {
  if (!can_share(self, world))
    return;
  double free_bytes = 0;
  for (int round = 0; round < 3; round++) {
    struct memory memory = memory_open(self, kind, large_calls_bytes(self));
    struct runner runner = capture_large_calls(self, world);
    await_zero_copy(&runner, what);
    if (round == 0) /* by now CUDA has taken what it keeps for itself */
      free_bytes = free_gpu_memory(self);
    if (round == 2)
      await_free_memory(self, free_bytes, sharing_patience(self), "two graphs and their buffers were freed");
    release(&runner);
    memory_close(self, &memory);
  }
  await_free_memory(self, free_bytes + (double)large_calls_bytes(self), sharing_patience(self),
                    "the last graph");
}

static void on_malloc(struct rank *self, struct team *world) {
  capture_in_turn(self, world, MALLOC, "cudaMalloc's memory");
}

static void on_vmm(struct rank *self, struct team *world) {
  capture_in_turn(self, world, EXPORTABLE_VMM, "buffers that span several VMM allocations");
}

static void unshareable(struct rank *self, struct team *world) {
  static const char *const names[] = {[PRIVATE_VMM] = "VMM memory that cannot be exported",
                                      [STREAM_ORDERED] = "a stream-ordered pool's memory",
                                      [MANAGED] = "managed memory"};
  for (enum memory_kind kind = PRIVATE_VMM; kind <= MANAGED; kind++) {
    struct memory memory = memory_open(self, world->rank ? MALLOC : kind, large_calls_bytes(self));
    struct runner runner = capture_large_calls(self, world);
    check_staged(&runner, names[kind]);
    release(&runner);
    memory_close(self, &memory);
  }
}

static void one_rank_eager(struct rank *self, struct team *world) {
  if (!can_share(self, world))
    return;
  struct runner graph = capture_large_calls(self, world),
                mixed = world->rank ? graph : eager_runner(self, world);
  await_zero_copy(&graph, "a graph's buffers");
  check_staged(&mixed, "buffers that rank 0 uses eagerly");
  void *handle = NULL;
  if (world->rank == 0)
    CHECK_WEFT(weftCommRegister(world->comm, world->batch->arena.device, world->batch->arena.used, &handle));
  await_zero_copy(&mixed, "buffers that rank 0 has registered, and the others have captured");
  CHECK_WEFT(weftCommDeregister(world->comm, handle));
  release(&graph);
}

/* The others end their captures before rank 0 has made a call, and it maps their memory in the middle of its
 * own. */
static void one_rank_late(struct rank *self, struct team *world) {
  if (!can_share(self, world))
    return;
  struct memory memory = memory_open(self, MALLOC, large_calls_bytes(self));
  cudaGraph_t graph = NULL;
  submit_large_calls(self, world);
  begin_capture(self);
  for (int late = 0; late < 2; late++) {
    if (late == (world->rank == 0)) {
      sleep_us(late * CHECKED_US);
      batch_issue(world->batch, 0, world->batch->count);
      sleep_us(late * CHECKED_US);
      CHECK_CUDA(cudaStreamEndCapture(world->batch->arena.streams[0], &graph));
    }
    ranks_barrier(self);
  }
  struct runner runner = {self, world, replay, instantiate(self, graph), world->batch->count};
  await_zero_copy(&runner, "buffers that rank 0 captured late");
  release(&runner);
  memory_close(self, &memory);
}

static cudaGraph_t capture_alone(const struct team *team, bool with_calls) {
  cudaStream_t stream = team->batch->arena.streams[0];
  cudaGraph_t graph = NULL;
  CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  batch_issue(team->batch, 0, with_calls ? team->batch->count : 0);
  CHECK_CUDA(cudaStreamEndCapture(stream, &graph));
  return graph;
}

/* The other ranks capture a graph, or destroy the one that they have, while a receive of rank 0's waits. Its
 * send comes only after rank 0 has captured and launched something else. */
static void change_graph_during_receive(struct rank *self, struct team *team, cudaGraph_t *graph) {
  struct arena *arena = &team->batch->arena;
  if (team->rank == 0)
    CHECK_WEFT(weftRecv(arena->device, 1, weftInt, 1, team->comm, arena->streams[1]));
  ranks_barrier(self);
  if (*graph)
    CHECK_CUDA(cudaGraphDestroy(*graph));
  *graph = team->rank && !*graph ? capture_alone(team, true) : NULL;
  sleep_us(CHECKED_US);
  if (team->rank == 0) {
    CHECK_CUDA(cudaGraphDestroy(capture_alone(team, false)));
    CHECK_CUDA(cudaMemsetAsync(arena->device + 64, 0, 64, arena->streams[0]));
    CHECK_CUDA(cudaStreamSynchronize(arena->streams[0]));
  }
  ranks_barrier(self);
  if (team->rank == 1)
    CHECK_WEFT(weftSend(arena->device, 1, weftInt, 0, team->comm, arena->streams[1]));
  CHECK_CUDA(cudaStreamSynchronize(arena->streams[1]));
  check(!has_failed(team), "%s a peer's memory held up rank 0", *graph ? "mapping" : "unmapping");
  sleep_us(CHECKED_US / 3); /* for rank 0 to do what it has put off */
}

static void beside_a_waiting_receive(struct rank *self, struct team *world) {
  if (!can_share(self, world))
    return;
  for (enum memory_kind kind = MALLOC; kind <= EXPORTABLE_VMM; kind++) {
    struct memory memory = memory_open(self, kind, large_calls_bytes(self));
    cudaGraph_t graph = NULL;
    submit_large_calls(self, world);
    for (int change = 0; change < 2; change++)
      change_graph_during_receive(self, world, &graph);
    batch_clear(world->batch);
    memory_close(self, &memory);
  }
}

/* Odd ranks launch in the other order, so a rank's first kernel ends only after its second launch. */
static void launch_crosswise_for_a_while(struct rank *self, struct team *teams[2]) {
  const struct arena *arena = &self->batch->arena;
  double until = now() + CHECKED_US / 1e6;
  do {
    for (int i = 0; i < 2; i++) {
      int which = (self->rank + i) % 2;
      int *value = (int *)arena->device + which;
      CHECK_WEFT(weftAllReduce(value, value, 1, weftInt, weftMax, teams[which]->comm, arena->streams[which]));
    }
    arena->engine->wait(arena);
  } while (ranks_sum(self, now() >= until) == 0);
  check(!has_failed(teams[0]) && !has_failed(teams[1]), "a rank was held up between its two launches");
}

/* The capture has the peers map a rank's buffers, and the release has them unmap these. They do so in the
 * moments between pairs of calls, just as the next pair starts. Threads on one GPU map nothing. */
static void beside_starting_calls(struct rank *self, struct team *world) {
  if (!can_share(self, world))
    return;
  struct team other, *teams[] = {world, &other};
  team_open(self, &other, NULL);
  for (enum memory_kind kind = MALLOC; kind <= EXPORTABLE_VMM; kind++) {
    struct memory memory = memory_open(self, kind, large_calls_bytes(self));
    struct runner runner = capture_large_calls(self, world);
    launch_crosswise_for_a_while(self, teams);
    await_zero_copy(&runner, "buffers that were shared between calls");
    release(&runner);
    launch_crosswise_for_a_while(self, teams);
    memory_close(self, &memory);
  }
  team_close(self, &other);
}

static void remap(struct rank *self, const struct memory *memory) {
  ranks_barrier(self);
  memory_unmap(memory);
  memory_map(memory);
  ranks_barrier(self);
}

static void remapped(struct rank *self, struct team *world) {
  if (!can_share(self, world))
    return;
  struct batch *batch = world->batch;
  struct team team;
  team_open(self, &team, NULL);
  struct memory memory = memory_open(self, EXPORTABLE_VMM, large_calls_bytes(self));
  struct runner runner = capture_large_calls(self, &team);
  await_zero_copy(&runner, "VMM memory");
  double free_bytes = free_gpu_memory(self);
  remap(self, &memory);
  await_free_memory(self, free_bytes, sharing_patience(self), "it was replaced under a graph");
  sleep_us(CHECKED_US);
  check_staged(&runner, "memory that was replaced under a graph");
  ranks_barrier(self);
  CHECK_WEFT(weftCommSuspend(team.comm, WEFT_SUSPEND_MEM));
  CHECK_WEFT(weftCommResume(team.comm));
  ranks_barrier(self);
  await_zero_copy(&runner, "that memory after a resume");

  remap(self, &memory); /* and replayed at once */
  stage_fresh_data(batch);
  launch(&runner);
  batch->arena.engine->download(&batch->arena);
  if (ranks_sum(self, has_failed(&team)) == 0)
    batch_verify(batch);
  release(&runner);
  abandon(self, &team);
  memory_close(self, &memory);
}

/* An engine's sleep mode. Nothing here waits for the periodic check. */
static void asleep(struct rank *self, struct team *world) {
  if (!can_share(self, world))
    return;
  struct memory memory = memory_open(self, EXPORTABLE_VMM, large_calls_bytes(self));
  struct runner runner = capture_large_calls(self, world);
  for (int round = 0; round < 2; round++) {
    await_zero_copy(&runner, round ? "new memory after a resume" : "VMM memory");
    ranks_barrier(self);
    CHECK_WEFT(weftCommSuspend(world->comm, WEFT_SUSPEND_MEM));
    double free_bytes = free_gpu_memory(self);
    memory_unmap(&memory);
    ranks_barrier(self);
    memory_map(&memory);
    await_free_memory(self, free_bytes, 0, "it was replaced during a suspend");
    CHECK_WEFT(weftCommResume(world->comm));
    ranks_barrier(self);
    replay(&runner);
  }
  release(&runner);
  memory_close(self, &memory);
}

/* Each round unmaps the memory at another step of the sharing that goes on in the background. */
static void unmapped_while_being_shared(struct rank *self, struct team *world) {
  struct memory memory = memory_open(self, EXPORTABLE_VMM, 8 << 20);
  for (int round = 0; round < repetitions(self, 100); round++) {
    void *handle = NULL;
    CHECK_WEFT(weftCommRegister(world->comm, memory.arena->device, memory.arena->capacity, &handle));
    sleep_us(hash(round, self->rank) % 2000);
    CHECK_WEFT(weftCommDeregister(world->comm, handle));
    memory_unmap(&memory);
    memory_map(&memory);
  }
  memory_close(self, &memory);
  exercise(self, world);
}

/* The same for cudaFree. No kernel runs meanwhile, so threads that share a GPU may call it too. */
static void freed_while_being_shared(struct rank *self, struct team *world) {
  enum { BYTES = 4 << 20 };
  ranks_barrier(self);
  for (int round = 0; round < repetitions(self, 100); round++) {
    void *buffer = NULL, *handle = NULL;
    CHECK_CUDA(cudaMalloc(&buffer, BYTES));
    CHECK_WEFT(weftCommRegister(world->comm, buffer, BYTES, &handle));
    sleep_us(hash(round, self->rank) % 2000);
    CHECK_WEFT(weftCommDeregister(world->comm, handle));
    CHECK_CUDA(cudaFree(buffer));
  }
  ranks_barrier(self);
  exercise(self, world);
}

/* ---- The fused norm ---- */

enum { HIDDEN = 4096, ROW_BYTES = 2 * HIDDEN };

/* The arena holds the input, the residual, the weight and the two outputs, a stretch for each. */
struct fused {
  cudaGraphExec_t graph;
  size_t stretch;
  uint8_t *staged; /* the whole arena, after an eager call */
};

static void fill_fused(const struct team *team, size_t stretch) {
  struct arena *arena = &team->batch->arena;
  arena->used = 5 * stretch;
  for (size_t i = 0; i < arena->used / 2; i++) /* bfloat16, from 1/2 to 2 and of either sign */
    ((uint16_t *)arena->host)[i] = 0x3f00 | (hash(team->rank, i) & 0x80ff);
  arena->engine->upload(arena);
}

static void issue_fused(const struct team *team, size_t stretch) {
  uint8_t *at = team->batch->arena.device;
  CHECK_WEFT(weftAllReduceResidualRmsNorm(at, at + 3 * stretch, at + stretch, at + 4 * stretch,
                                          at + 2 * stretch, stretch / ROW_BYTES, HIDDEN, 1e-5f, weftBfloat16,
                                          team->comm, team->batch->arena.streams[0]));
}

static void replay_fused(const struct runner *runner) {
  const struct fused *fused = runner->context;
  struct arena *arena = &runner->team->batch->arena;
  fill_fused(runner->team, fused->stretch);
  if (fused->graph)
    CHECK_CUDA(cudaGraphLaunch(fused->graph, arena->streams[0]));
  arena->engine->download(arena);
  check(!memcmp(arena->host, fused->staged, arena->used),
        "the fused norm's bits differ from the staged call's");
}

static void fused_norm(struct rank *self, struct team *world) {
  if (!can_share(self, world))
    return;
  struct arena *arena = &world->batch->arena;
  struct fused fused = {.stretch = capped(self, 32 << 20) / 2 / ROW_BYTES * ROW_BYTES};
  fill_fused(world, fused.stretch);
  issue_fused(world, fused.stretch);
  arena->engine->download(arena);
  if (!(fused.staged = malloc(arena->used)))
    die("no memory for %zu bytes", arena->used);
  memcpy(fused.staged, arena->host, arena->used);
  begin_capture(self);
  issue_fused(world, fused.stretch);
  fused.graph = end_capture(self);
  await_zero_copy(&(struct runner){self, world, replay_fused, &fused, 1}, "the fused norm's buffers");
  free(fused.staged);
  batch_clear(world->batch);
  destroy_graph(self, fused.graph);
}

const struct test_case sharing_graph_cases[] = {
    {"shared-malloc", on_malloc, NEEDS_CUDA | NEEDS_PEER},
    {"shared-vmm", on_vmm, NEEDS_CUDA | NEEDS_PEER},
    {"shared-norm", fused_norm, NEEDS_CUDA | NEEDS_PEER},
    {"shared-unshareable", unshareable, NEEDS_CUDA | NEEDS_PEER},
    {"shared-one-eager", one_rank_eager, NEEDS_CUDA | NEEDS_PEER},
    {"shared-one-late", one_rank_late, NEEDS_CUDA | NEEDS_PEER},
    {"shared-waiting", beside_a_waiting_receive, NEEDS_CUDA | NEEDS_PEER},
    {"shared-starting", beside_starting_calls, NEEDS_CUDA | NEEDS_PEER},
    {"shared-suspend", asleep, NEEDS_CUDA | NEEDS_PEER},
    {"shared-brief", unmapped_while_being_shared, NEEDS_CUDA | NEEDS_PEER},
    {"shared-brief-malloc", freed_while_being_shared, NEEDS_CUDA | NEEDS_PEER},
    {"shared-remap", remapped, NEEDS_CUDA | NEEDS_PEER},
    {0},
};
