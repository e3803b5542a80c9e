// norm.h's norm in parts on the GPU. Each warp of a narrow kernel takes at most one part.
#ifndef WEFT_COLLECTIVES_EPILOGUES_CUDA_NORM_CUH
#define WEFT_COLLECTIVES_EPILOGUES_CUDA_NORM_CUH

#include "collectives/epilogues/norm.h"
#include "device/cuda/lane.cuh"
#include "device/cuda/norm.cuh"

// Only the narrow kernels for one type of sum have this form, so weft_choose_kernel picks no other.
WEFT_INLINE bool goes_in_parts(const weft_call *call) {
  return NARROW && !ANY_TYPE && MATH != WEFT_MATH_NONE && call->epilogue == WEFT_NORM_IN_PARTS;
}

// Where a warp's part lies. A worker that has reduced one tile keeps it; otherwise the control takes one too.
struct warp_part {
  unsigned index;  // among the lane's
  uint32_t offset; // or NO_PART
  uint32_t in_row;

  __device__ __forceinline__ warp_part(const lane *lane, const weft_call *call, unsigned properties) {
    uint32_t row_bytes = call->norm.row_bytes;
    index = threadIdx.x / WEFT_WARP - (properties & WEFT_TILE_FOR_EACH_WORKER ? 1 : 0);
    offset = part_of_lane(lane, call, properties, index);
    in_row = offset - small_quotient(offset / WEFT_ROW_BYTES, row_bytes / WEFT_ROW_BYTES) * row_bytes;
  }
};

// Before the algorithm, so that these loads from L2 do not have to follow its wait for the peers.
WEFT_INLINE void prefetch_epilogue(const lane *lane, const weft_call *call, unsigned properties) {
  if (!goes_in_parts(call))
    return;
  const weft_norm &norm = call->norm;
  warp_part part(lane, call, properties);
  if (part.offset == NO_PART)
    return;
  vector_prefetch(norm.weight + (part.in_row + thread_offset()));
  if (norm.residual)
    vector_prefetch(norm.residual + (part.offset + thread_offset()));
  if (norm.scale)
    vector_prefetch(reinterpret_cast<const char *>(norm.scale));
}

// The next two take this warp's sum of squares, and return each thread's sum of every 32nd part of its row.

// Where the lane's parts are whole rows. Every warp of the lane calls this, whether or not it has a part.
WEFT_INLINE float swap_within_lane(lane *lane, warp_part part, uint32_t row_bytes, float squares) {
  __shared__ float sums[WEFT_LANE_PARTS];
  unsigned thread = threadIdx.x % WEFT_WARP;
  if (part.offset != NO_PART && thread == 0)
    sums[part.index] = squares;
  lane_sync(lane);
  bool reads = part.offset != NO_PART && thread < row_bytes / WEFT_ROW_BYTES;
  return reads ? sums[part.index - part.in_row / WEFT_ROW_BYTES + thread] : 0;
}

WEFT_INLINE float swap_between_lanes(lane *lane, warp_part part, uint32_t row_bytes, float squares) {
  auto sum_at = [&](uint32_t offset) WEFT_INLINE_LAMBDA {
    return reinterpret_cast<char *>(lane->view->state->norm_parts[offset / WEFT_ROW_BYTES]);
  };
  uint64_t number = lane->sequence + 1;
  if (thread_offset() == 0)
    vector_store_polled(sum_at(part.offset), {part_sum_word(number, __float_as_uint(squares)), number});
  __syncwarp(); // the rest of the warp must not start to poll for a sum that it has yet to publish
  float total = 0;
#pragma unroll 1
  for (uint32_t other = threadIdx.x % WEFT_WARP * WEFT_ROW_BYTES; other < row_bytes;
       other += WEFT_WARP * WEFT_ROW_BYTES) {
    weftDevSpin_t spin = spin_start();
    vector sum;
    do
      sum = vector_load(sum_at(part.offset - part.in_row + other));
    while (is_part_sum_late(number, sum.low, sum.high) && keep_waiting(lane, &spin, own_position(lane)));
    total += __uint_as_float(static_cast<uint32_t>(sum.low));
  }
  return total;
}

// Each branch around a barrier here is the same for the whole lane, so a failure leaves no warp waiting.
WEFT_INLINE void norm_in_parts(lane *lane, const weft_call *call, unsigned properties) {
  using steps = norm_steps<fixed_format>;
  if (!goes_in_parts(call))
    return;
  const weft_norm &norm = call->norm;
  bool in_registers = properties & WEFT_TILE_FOR_EACH_WORKER;
  warp_part part(lane, call, properties);
  if (in_registers ? __any_sync(WHOLE_WARP, lane->failed) : !lane_sync(lane))
    part.offset = NO_PART;

  bool held = part.offset != NO_PART;
  uint32_t own = part.offset + thread_offset();
  vector x =
      in_registers ? vector{lane->result[0], lane->result[1]} : vector_load_own(call->recv + own, held);
  vector residual = vector_load_own(norm.residual + own, held && norm.residual);
  if (norm.residual)
    x = steps::add(x, residual);
  if (held && norm.new_residual)
    vector_store(norm.new_residual + own, x);
  steps::values values = steps::math::widen(x);
  float squares = steps::part_squares(values);
  vector weight = vector_load_own(norm.weight + (part.in_row + thread_offset()), held);
  float scale = norm.scale ? *norm.scale : 1;

  if (in_registers && call->rows_within_lanes)
    squares = swap_within_lane(lane, part, norm.row_bytes, squares);
  else if (held)
    squares = swap_between_lanes(lane, part, norm.row_bytes, squares);
  if (!held)
    return;

  // If the lane has failed meanwhile this is wrong, and lane_leave puts it before the poison.
  vector output =
      steps::output(values, steps::factor(norm, squares), steps::biased(norm, steps::math::widen(weight)));
  if (norm.scale)
    reinterpret_cast<steps::fp8_vector *>(norm.quantized)[own / sizeof(vector)] =
        steps::multiply_to_fp8(output, 1 / scale);
  else
    vector_store(call->recv + own, output);
}

// That form is a kernel of its own, which also poisons the norm's outputs.
WEFT_INLINE void norm_by_rows(lane *, const weft_call *) {}

WEFT_INLINE void poison_epilogue(const weft_call *call, unsigned share, unsigned shares) {
#pragma unroll 1
  for (int i = 0; goes_in_parts(call) && i < WEFT_NORM_OUTPUTS; i++) {
    struct weft_norm_output output = weft_norm_output(&call->norm, i);
    poison(output.at, call->norm.rows * output.row_bytes, share, shares);
  }
}

#endif
