// The allreduces of a decode step: one-shot and two-shot sums in packets, at 2, 4 or 8 ranks.
//
// They send just what algorithms/one_shot.h and two_shot.h send, so a peer may be running those. They are
// written out again because such a call's time is mostly the instructions that one warp runs in a row, at
// several cycles each. Here a thread finds its addresses before the previous kernel has
// ended, and leaves all that is rare to functions that lie out of the way.
#ifndef WEFT_COLLECTIVES_CUDA_QUICK_KERNEL_CUH
#define WEFT_COLLECTIVES_CUDA_QUICK_KERNEL_CUH

#include "collectives/algorithms/table.h"
#include "collectives/cuda/quick/long_two_shot.cuh"
#include "collectives/cuda/quick/one_shot.cuh"
#include "collectives/cuda/quick/two_shot.cuh"

// An algorithm here is a struct whose constructor finds this thread's share. If it `works`, the kernel passes
// what `load_input` gives to `run`.
template <typename Algorithm, int Ranks, bool Norm>
WEFT_INLINE void quick_all_reduce(const weft_collective_args &args) {
  const weft_call *call = &args.call;
  cuda_lane lane = quick_lane(&args, Ranks);
  Algorithm share(&args, &lane);
  norm_part part(&lane, call, Algorithm::PROPERTIES, Norm);
  await_previous_kernel();
  weft_lane_state state = lane_fetch_state(&lane);
  auto input = share.load_input();
  part.load_operands(call);
  if (lane.id != 0)
    admit_next_kernel();
  stopwatch watch;
  if (is_control(&lane) && (blockIdx.x | args.view.uncounted) == 0)
    watch.start();
  lane_take_state(&lane, state);
  if (lane.was_failed)
    return poison_share(&args);

  if (share.works) {
    share.run(input);
  } else if (is_control(&lane)) {
    share.handshake();
    count_collective(&lane, watch, args.total, call->signature, call->bytes);
  }
  if constexpr (Norm)
    part.finish(&lane, call);
  end_collective(&lane, &args, lane_sync(&lane));
}

template <weft_algorithm Algorithm, int Ranks, bool Aligned>
using quick_algorithm = std::conditional_t<Algorithm == WEFT_ONE_SHOT, quick_one_shot<Ranks, Aligned>,
                                           quick_two_shot<Ranks, Aligned>>;

template <weft_algorithm Algorithm, int Ranks>
WEFT_KERNEL quick_kernel(const __grid_constant__ weft_collective_args args) {
  prefetch_arguments(args);
  const weft_call &call = args.call;
  bool aligned = (misalignment(call.send) | misalignment(call.recv) | call.bytes % VECTOR_BYTES) == 0;
  bool narrow = Algorithm == WEFT_ONE_SHOT || call.plan.narrow;
  if (aligned && narrow && call.epilogue != WEFT_NORM_IN_PARTS)
    quick_all_reduce<quick_algorithm<Algorithm, Ranks, true>, Ranks, false>(args);
  else if (aligned && narrow)
    quick_all_reduce<quick_algorithm<Algorithm, Ranks, true>, Ranks, true>(args);
  else if (narrow)
    quick_all_reduce<quick_algorithm<Algorithm, Ranks, false>, Ranks, false>(args);
  else
    quick_all_reduce<quick_long_two_shot<Ranks>, Ranks, false>(args);
}

#endif
