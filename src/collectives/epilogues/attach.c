#include "collectives/epilogues/attach.h"

#include "collectives/algorithms/table.h"

/* Swapping the parts' sums between lanes takes about as long as it takes one lane to send this much. */
enum { MOST_BYTES_FROM_A_LANE = 24 << 10 };

static unsigned properties_of(const struct weft_plan *plan) {
  return plan->narrow ? weft_algorithms[plan->algorithm].properties : 0;
}

/* The tiles that each lane stores, or 0 if the algorithm does not say where they lie. */
static uint64_t tiles_of_a_lane(const struct weft_plan *plan, int nranks) {
  unsigned properties = properties_of(plan);
  uint64_t blocks =
      properties & WEFT_BLOCK_FOR_EACH_RANK ? nranks : !!(properties & WEFT_TILE_FOR_EACH_WORKER);
  return blocks * plan->slot_bytes / WEFT_ROW_BYTES;
}

/* This depends only on what the ranks agree on. */
static bool shape_suits_parts(const struct weft_call *call, int nranks) {
  enum { ONLY_BY_ROWS = WEFT_NORM_FP32_RESIDUAL | WEFT_NORM_FP32_WEIGHT | WEFT_NORM_ROW_SCALES };
  uint64_t tiles = tiles_of_a_lane(&call->plan, nranks);
  return tiles && tiles <= WEFT_LANE_PARTS && nranks <= WEFT_FIXED_SOURCES &&
         call->bytes <= (uint64_t)WEFT_NORM_PARTS * WEFT_ROW_BYTES &&
         call->norm.row_bytes % WEFT_ROW_BYTES == 0 && !(call->norm.variant & ONLY_BY_ROWS);
}

static bool is_aligned(const struct weft_call *call) {
  const struct weft_norm *norm = &call->norm;
  uintptr_t all = (uintptr_t)call->recv | (uintptr_t)norm->residual | (uintptr_t)norm->new_residual |
                  (uintptr_t)norm->weight | (uintptr_t)norm->quantized * weft_type_bytes(call->type);
  return (all | norm->row_bytes) % WEFT_VECTOR_BYTES == 0;
}

/* In parts the lanes do not wait for each other, so none may overwrite input that another has yet to send. */
static bool buffers_suit_parts(const struct weft_call *call) {
  uintptr_t input = (uintptr_t)call->send, new_residual = (uintptr_t)call->norm.new_residual;
  uintptr_t distance = input > new_residual ? input - new_residual : new_residual - input;
  return is_aligned(call) && (!new_residual || !distance || distance >= call->bytes);
}

/* Gives the message to fewer lanes, where each can then take whole rows. */
static void gather_rows(struct weft_call *call, int nranks) {
  struct weft_plan *plan = &call->plan;
  uint64_t slot_bytes = weft_div_up(plan->slot_bytes, call->norm.row_bytes) * call->norm.row_bytes;
  if (slot_bytes / WEFT_ROW_BYTES > WEFT_MAX_NARROW_WORKERS ||
      slot_bytes * (nranks - 1) > MOST_BYTES_FROM_A_LANE)
    return;
  plan->slot_bytes = slot_bytes;
  plan->lanes = weft_div_up(call->bytes, slot_bytes);
  plan->workers = slot_bytes / WEFT_ROW_BYTES;
}

void weft_attach_norm(struct weft_call *call, struct weft_norm norm, int nranks) {
  norm.hidden = norm.row_bytes / weft_type_bytes(call->type);
  call->norm = norm;
  call->signature = weft_sign_norm(
      (struct weft_norm_shape){norm.rows, norm.hidden, norm.epsilon, norm.variant}, call->type);
  if (!norm.rows)
    return;
  call->epilogue = WEFT_NORM_BY_ROWS;
  if (!shape_suits_parts(call, nranks))
    return;
  if (properties_of(&call->plan) & WEFT_TILE_FOR_EACH_WORKER) {
    gather_rows(call, nranks);
    call->rows_within_lanes = call->plan.slot_bytes % norm.row_bytes == 0;
  }
  if (buffers_suit_parts(call)) {
    call->epilogue = WEFT_NORM_IN_PARTS;
    call->plan.workers = weft_max(call->plan.workers, tiles_of_a_lane(&call->plan, nranks) - 1);
  }
}

struct weft_norm_key weft_norm_key_of(const struct weft_call *call) {
  return (struct weft_norm_key){.type = call->type,
                                .row_bytes = call->norm.row_bytes,
                                .fp32_residual = call->norm.variant & WEFT_NORM_FP32_RESIDUAL,
                                .aligned = is_aligned(call)};
}
