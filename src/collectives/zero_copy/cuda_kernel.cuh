// The start of a wide kernel whose call makes an offer. The control moves data too, once the offers are in.
#ifndef WEFT_COLLECTIVES_ZERO_COPY_CUDA_KERNEL_CUH
#define WEFT_COLLECTIVES_ZERO_COPY_CUDA_KERNEL_CUH

#include "collectives/cuda/ending.cuh"
#include "collectives/zero_copy/cuda_sum.cuh"

WEFT_COLD void move_any_block(const weft_collective_args *args, peer_buffers *buffers, zero_copy_mode mode,
                              bool edges_only) {
  cuda_lane lane = lane_start(&args->view, true, false);
  lane.packets = false, lane.reduces = MATH != WEFT_MATH_NONE, lane.buffers = buffers;
  if (lane.reduces)
    reduce_edges(&lane, &args->call, mode);
  if (!edges_only)
    move_block(&lane, &args->call, mode);
}

// Returns false if the call is to take its staged plan after all, with its handshake done.
WEFT_INLINE bool run_zero_copy(const weft_collective_args &args) {
  alignas(VECTOR_BYTES) __shared__ peer_buffers buffers;
  const weft_call *call = &args.call;
  cuda_lane lane = lane_start(&args.view, true, false);
  lane.packets = false, lane.reduces = MATH != WEFT_MATH_NONE;
  lane.signature = call->signature, lane.buffers = &buffers;
  struct offers offers;
  locate_offers(&lane, call, &offers);
  direct_sum sum(&lane, call, usual_mode(call));
  await_previous_kernel();
  weft_lane_state state = lane_fetch_state(&lane);
  draft_offers(&lane, call, &offers);
  if (lane.id != 0)
    admit_next_kernel();
  stopwatch watch;
  if (threadIdx.x == WEFT_WARP && (blockIdx.x | args.view.uncounted) == 0) // while the control posts
    watch.start();
  lane.sequence = state.sequence, lane.clock = state.clock, lane.launches = state.launches;

  // A lane that had failed before must touch no block. The staged path finds that out again, and poisons.
  zero_copy_mode mode = exchange_offers(&lane, call, &offers, state.failed);
  admit_next_kernel();
  if (mode == MODE_STAGED)
    return false;
  if (moves_data(&lane, call)) {
    load_samples(&lane, call, &offers, mode);
    bool moved = mode == usual_mode(call) && sum.run(lane.buffers);
    if (__builtin_expect(!moved || call->zero_copy.body_bytes < call->bytes, false))
      move_any_block(&args, lane.buffers, mode, moved);
  }
  signal_done(&lane, call, &offers, mode);
  // The signals are on their way meanwhile.
  count_collective(&lane, watch, args.total, call->signature, call->bytes);
  if ((blockIdx.x | threadIdx.x | args.view.uncounted | lane.failed) == 0)
    counter_add(&args.view.state->counters.zero_copy_calls, 1);
  end_collective(&lane, &args, await_all_done(&lane, call, &offers));
  return true;
}

#endif
