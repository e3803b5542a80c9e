#include "calls/batch.h"

#include "support/results.h"

/* For guards, scalars, and the few small calls whose size is fixed. */
#define SLACK_BYTES (2 << 20)

size_t batch_capacity(size_t max_bytes) {
  return 2 * (2 * max_bytes + SLACK_BYTES);
}

size_t draw(struct team *team, size_t bound) {
  team->random = hash(team->random, 0);
  return team->random % bound;
}

static bool is_half_full(const struct batch *batch) {
  return batch->count > BATCH_CALLS / 2 || batch->arena.used > batch->arena.capacity / 2;
}

void submit(struct team *team, struct call call) {
  struct batch *batch = team->batch;
  if (batch->depth == 0 && is_half_full(batch))
    finish(team);
  if (batch->count == BATCH_CALLS)
    die("a group has more than %d calls", BATCH_CALLS / 2);
  if (!call.seed && call.kind < COLLECTIVE_KINDS)
    call.seed = draw(team, SIZE_MAX);
  call_place(&call, team, &batch->arena);
  batch->calls[batch->count++] = call;
  batch->depth += (call.kind == GROUP_START) - (call.kind == GROUP_END);
}

void batch_stage(struct batch *batch) {
  for (int i = 0; i < batch->count; i++)
    call_fill(&batch->calls[i]);
  batch->arena.engine->upload(&batch->arena);
}

void stage_fresh_data(struct batch *batch) {
  for (int i = 0; i < batch->count; i++)
    batch->calls[i].seed = hash(batch->calls[i].seed, 0);
  batch_stage(batch);
}

void batch_issue(struct batch *batch, int first, int count) {
  batch->issue_began = now();
  for (int i = first; i < first + count; i++) {
    const struct call *call = &batch->calls[i];
    weftResult_t result = call_issue(call, batch->arena.streams[call->stream]);
    if (result != weftSuccess)
      check_result(result, weftSuccess, call_describe(call));
  }
  batch->issue_ended = now();
}

/* A kernel has no return code: the communicator tells why an output is wrong. For a rank that was late, the
 * times show whether its upload, a launch or its kernel was held up. */
static void check_state(const struct batch *batch, weftComm_t comm) {
  weftResult_t state = weftSuccess;
  if (comm && CHECK_WEFT(weftCommGetAsyncError(comm, &state)) && state != weftSuccess)
    check(false, "the communicator failed: %s; this rank issued its calls %.3f to %.3f s ago",
          weftGetLastError(comm), now() - batch->issue_began, now() - batch->issue_ended);
}

void batch_verify(struct batch *batch) {
  batch->arena.engine->download(&batch->arena);
  for (int i = 0; i < batch->count; i++)
    if (i == 0 || batch->calls[i].team != batch->calls[i - 1].team)
      check_state(batch, batch->calls[i].team->comm);
  for (int i = 0; i < batch->count; i++)
    call_verify(&batch->calls[i]);
}

void batch_clear(struct batch *batch) {
  batch->count = 0;
  batch->arena.used = 0;
}

void finish(const struct team *team) {
  struct batch *batch = team->batch;
  if (batch->count) {
    batch_stage(batch);
    batch_issue(batch, 0, batch->count);
    batch_verify(batch);
  }
  batch_clear(batch);
}
