// The start of a wide kernel whose call makes an offer. Both roles run one copy of this code.
#ifndef WEFT_COLLECTIVES_ZERO_COPY_CUDA_KERNEL_CUH
#define WEFT_COLLECTIVES_ZERO_COPY_CUDA_KERNEL_CUH

#include "collectives/cuda/ending.cuh"

// move_block for the sums that inference runs, without its jobs and places: every thread keeps sixteen loads
// in flight. The rows of 512 bytes are dealt out to all the warps of all the lanes in turn.
template <int Ranks>
WEFT_INLINE void sum_block(const lane *lane, const weft_call *call, weft_sharing sharing) {
  constexpr int ROWS = 2 * WEFT_LOADS / Ranks;
  struct block block = moved_block(lane, call, sharing);
  uint32_t stride = gridDim.x * WEFT_WIDE_THREADS * VECTOR_BYTES;
  uint32_t first = (threadIdx.x / WEFT_WARP * gridDim.x + blockIdx.x) * WEFT_ROW_BYTES + thread_offset();
  place to = outputs_at(lane, call, sharing, block.offset + first);
  const char *inputs[Ranks];
  char *outputs[Ranks];
#pragma unroll
  for (int i = 0; i < Ranks; i++) {
    inputs[i] = lane->buffers->inputs[i] + (block.offset + first);
    outputs[i] = i == 0 && to.local ? to.local : lane->buffers->outputs[i] + (block.offset + first);
  }

#pragma unroll 1
  for (int64_t left = block.bytes - first; left > 0; left -= ROWS * stride) {
    uint32_t bytes = min(left, static_cast<int64_t>(INT32_MAX));
    vector values[ROWS][Ranks];
#pragma unroll
    for (int row = 0; row < ROWS && row * stride < bytes; row++) {
#pragma unroll
      for (int i = 0; i < Ranks; i++)
        values[row][i] = vector_load(inputs[i] + row * stride);
    }
#pragma unroll
    for (int row = 0; row < ROWS && row * stride < bytes; row++) {
      accumulator sum = {};
#pragma unroll
      for (int i = 0; i < Ranks; i++)
        sum = math::take(sum, values[row][i], i, {});
      vector result = math::finish(sum, {});
      vector_store(outputs[0] + row * stride, result);
#pragma unroll
      for (int i = 1; i < Ranks && !to.local; i++)
        vector_store(outputs[i] + row * stride, result);
    }
#pragma unroll
    for (int i = 0; i < Ranks; i++)
      inputs[i] += ROWS * stride, outputs[i] += ROWS * stride;
  }
}

WEFT_COLD void move_any_block(const weft_collective_args *args, peer_buffers *buffers, weft_sharing sharing,
                              bool edges_only) {
  cuda_lane lane = lane_start(&args->view, true, false);
  lane.packets = false, lane.reduces = MATH != WEFT_MATH_NONE, lane.buffers = buffers;
  if (lane.reduces)
    reduce_edges(&lane, &args->call, sharing);
  if (!edges_only)
    move_block(&lane, &args->call, sharing);
}

WEFT_INLINE void move_data(lane *lane, const weft_collective_args *args, weft_sharing sharing) {
  const weft_call *call = &args->call;
  int ranks = MATH == WEFT_MATH_NONE || ANY_TYPE ? 0 : position_count(lane);
  if (ranks == 2)
    sum_block<2>(lane, call, sharing);
  else if (ranks == 4)
    sum_block<4>(lane, call, sharing);
  else if (ranks == 8)
    sum_block<8>(lane, call, sharing);
  bool moved = ranks == 2 || ranks == 4 || ranks == 8;
  if (!moved || call->zero_copy.body_bytes < call->bytes)
    move_any_block(args, lane->buffers, sharing, moved);
}

// Returns false if the call is to take its staged plan after all, with its handshake done.
WEFT_INLINE bool run_zero_copy(const weft_collective_args &args) {
  __shared__ peer_buffers buffers;
  const weft_call *call = &args.call;
  cuda_lane lane = lane_start(&args.view, true, false);
  lane.packets = false, lane.reduces = MATH != WEFT_MATH_NONE;
  lane.signature = call->signature, lane.buffers = &buffers;
  struct offers offers;
  locate_offers(&lane, call, &offers);
  await_previous_kernel();
  weft_lane_state state = lane_fetch_state(&lane);
  draft_offers(&lane, call, &offers);
  if (lane.id != 0)
    admit_next_kernel();
  stopwatch watch;
  if (is_control(&lane) && (blockIdx.x | args.view.uncounted) == 0)
    watch.start();
  lane.sequence = state.sequence, lane.clock = state.clock, lane.launches = state.launches;

  // A lane that had failed before must touch no block. The staged path finds that out again, and poisons.
  weft_sharing sharing = exchange_offers(&lane, call, &offers, state.failed);
  admit_next_kernel();
  if (sharing == WEFT_STAGED)
    return false;
  if (!lane.failed) {
    load_samples(&lane, call, &offers, sharing);
    move_data(&lane, &args, sharing);
    if ((blockIdx.x | threadIdx.x | args.view.uncounted) == 0)
      counter_add(&args.view.state->counters.zero_copy_calls, 1);
  }
  finish_zero_copy(&lane, call, &offers, sharing);
  count_collective(&lane, watch, args.total, call->signature, call->bytes);
  end_collective(&lane, &args);
  return true;
}

#endif
