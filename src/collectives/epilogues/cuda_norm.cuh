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

// A warp's part. A worker that has reduced one tile keeps it; otherwise the control takes one too. The kernel
// makes this before the previous kernel has ended, and loads its operands before it waits for the peers.
struct norm_part {
  using steps = norm_steps<fixed_format>;
  bool wanted, in_registers;
  unsigned index;  // among the lane's
  uint32_t offset; // or NO_PART
  uint32_t in_row;
  vector residual, weight;
  float scale;

  __device__ __forceinline__ norm_part(const lane *lane, const weft_call *call, unsigned properties,
                                       bool wanted)
      : wanted(wanted), in_registers(properties & WEFT_TILE_FOR_EACH_WORKER) {
    if (!wanted)
      return;
    uint32_t row_bytes = call->norm.row_bytes;
    index = threadIdx.x / WEFT_WARP - in_registers;
    offset = part_of_lane(lane, call, properties, index);
    in_row = offset - small_quotient(offset / WEFT_ROW_BYTES, row_bytes / WEFT_ROW_BYTES) * row_bytes;
    asm volatile("" : "+r"(offset), "+r"(in_row)); // as in compute_now
  }

  __device__ __forceinline__ void load_operands(const weft_call *call) {
    if (!wanted)
      return;
    const weft_norm &norm = call->norm;
    residual =
        vector_load_own(norm.residual + (offset + thread_offset()), offset != NO_PART && norm.residual);
    weight = vector_load_own(norm.weight + (in_row + thread_offset()), offset != NO_PART);
    scale = norm.scale ? *static_cast<const volatile float *>(norm.scale) : 1;
  }

  // The next two take this warp's sum of squares, and return each thread's sum of every 32nd part of its row.

  // Where the lane's parts are whole rows. Every warp of the lane calls this, whether or not it has a part.
  __device__ __forceinline__ float swap_within_lane(lane *lane, uint32_t row_bytes, float squares) const {
    __shared__ float sums[WEFT_LANE_PARTS];
    unsigned thread = threadIdx.x % WEFT_WARP;
    if (offset != NO_PART && thread == 0)
      sums[index] = squares;
    lane_sync(lane);
    bool reads = offset != NO_PART && thread < row_bytes / WEFT_ROW_BYTES;
    return reads ? sums[index - in_row / WEFT_ROW_BYTES + thread] : 0;
  }

  __device__ __forceinline__ float swap_between_lanes(lane *lane, uint32_t row_bytes, float squares) const {
    auto sum_at = [&](uint32_t part) WEFT_INLINE_LAMBDA {
      return reinterpret_cast<char *>(lane->view->state->norm_parts[part / WEFT_ROW_BYTES]);
    };
    uint64_t number = lane->sequence + 1;
    if (thread_offset() == 0)
      vector_store_polled(sum_at(offset), {part_sum_word(number, __float_as_uint(squares)), number});
    __syncwarp(); // the rest of the warp must not start to poll for a sum that it has yet to publish
    float total = 0;
#pragma unroll 1
    for (uint32_t other = threadIdx.x % WEFT_WARP * WEFT_ROW_BYTES; other < row_bytes;
         other += WEFT_WARP * WEFT_ROW_BYTES) {
      weftDevSpin_t spin = spin_start();
      vector sum;
      do
        sum = vector_load(sum_at(offset - in_row + other));
      while (is_part_sum_late(number, sum.low, sum.high) && keep_waiting(lane, &spin, own_position(lane)));
      total += __uint_as_float(static_cast<uint32_t>(sum.low));
    }
    return total;
  }

  // Every thread of the lane calls this, also after a failure. Each branch around a barrier here is the same
  // for the whole lane, so a failure leaves no warp waiting.
  __device__ __forceinline__ void finish(lane *lane, const weft_call *call) {
    if (!wanted)
      return;
    const weft_norm &norm = call->norm;
    lane->shows_waits = false; // its waits from here on are for other lanes, not for peers
    if (in_registers ? __any_sync(WHOLE_WARP, lane->failed) : !lane_sync(lane))
      offset = NO_PART;

    bool held = offset != NO_PART;
    uint32_t own = offset + thread_offset();
    vector x =
        in_registers ? vector{lane->result[0], lane->result[1]} : vector_load_own(call->recv + own, held);
    if (norm.residual)
      x = steps::add(x, residual);
    if (held && norm.new_residual)
      vector_store(norm.new_residual + own, x);
    steps::values values = steps::math::widen(x), weights = steps::biased(norm, steps::math::widen(weight));
    float squares = steps::part_squares(values), inverse_scale = 1 / scale;

    if (in_registers && call->rows_within_lanes)
      squares = swap_within_lane(lane, norm.row_bytes, squares);
    else if (held)
      squares = swap_between_lanes(lane, norm.row_bytes, squares);
    if (!held)
      return;

    // If the lane has failed meanwhile this is wrong, and the poison will overwrite it.
    vector output = steps::output(values, steps::factor(norm, squares), weights);
    if (norm.scale)
      reinterpret_cast<steps::fp8_vector *>(norm.quantized)[own / sizeof(vector)] =
          steps::multiply_to_fp8(output, inverse_scale);
    else
      vector_store(call->recv + own, output);
  }
};

// The norm by rows is a kernel of its own, which poisons its outputs itself.
WEFT_INLINE void poison_epilogue(const weft_call *call, unsigned share, unsigned shares) {
#pragma unroll 1
  for (int i = 0; goes_in_parts(call) && i < WEFT_NORM_OUTPUTS; i++) {
    struct weft_norm_output output = weft_norm_output(&call->norm, i);
    poison(output.at, call->norm.rows * output.row_bytes, share, shares);
  }
}

#endif
