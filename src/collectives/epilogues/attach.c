#include "collectives/epilogues/attach.h"

#include "collectives/algorithms/table.h"

/* The tiles that each lane stores, or 0 if the algorithm does not say where they lie. */
static uint64_t tiles_of_a_lane(const struct weft_plan *plan, int nranks) {
  unsigned properties = weft_algorithms[plan->algorithm].properties;
  uint64_t blocks =
      properties & WEFT_BLOCK_FOR_EACH_RANK ? nranks : !!(properties & WEFT_TILE_FOR_EACH_WORKER);
  return plan->packets ? blocks * plan->slot_bytes / WEFT_ROW_BYTES : 0;
}

static bool can_go_in_parts(const struct weft_call *call, int nranks) {
  const struct weft_norm *norm = &call->norm;
  uint64_t tiles = tiles_of_a_lane(&call->plan, nranks);
  bool fits = tiles && tiles <= WEFT_LANE_PARTS && nranks <= WEFT_FIXED_SOURCES &&
              call->bytes <= (uint64_t)WEFT_NORM_PARTS * WEFT_ROW_BYTES;

  /* Every tile must be aligned, and lie within one row. */
  uintptr_t input = (uintptr_t)call->send, new_residual = (uintptr_t)norm->new_residual;
  uintptr_t addresses =
      (uintptr_t)call->recv | (uintptr_t)norm->residual | new_residual | (uintptr_t)norm->weight;
  bool aligned = addresses % WEFT_VECTOR_BYTES == 0 && norm->row_bytes % WEFT_ROW_BYTES == 0;

  /* The lanes do not wait for each other, so none may overwrite input that another has yet to send. */
  uintptr_t distance = input > new_residual ? input - new_residual : new_residual - input;
  return fits && aligned && (!distance || distance >= call->bytes);
}

void weft_attach_norm(struct weft_call *call, struct weft_norm norm, int nranks) {
  struct weft_norm_shape shape = {norm.rows, norm.row_bytes / weft_type_bytes(call->type), norm.epsilon,
                                  norm.variant};
  call->norm = norm;
  call->signature = weft_sign_norm(shape, call->type);
  if (norm.rows)
    call->epilogue = can_go_in_parts(call, nranks) ? WEFT_NORM_IN_PARTS : WEFT_NORM_BY_ROWS;
}
