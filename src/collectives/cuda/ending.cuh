// How a collective's kernel ends. What it does after a failure is not inlined, so the usual course has
// nothing to jump over.
#ifndef WEFT_COLLECTIVES_CUDA_ENDING_CUH
#define WEFT_COLLECTIVES_CUDA_ENDING_CUH

#include "collectives/collective.h"
#include "collectives/cuda/kernels.h"
#include "device/cuda/counting.cuh"

WEFT_COLD void poison_outputs(const weft_collective_args *args, unsigned share, unsigned shares) {
  poison(args->call.recv, args->call.output_bytes, share, shares);
  poison_epilogue(&args->call, share, shares);
}

// For a lane that had failed before this call.
WEFT_INLINE void poison_share(const weft_collective_args *args) {
  poison_outputs(args, blockIdx.x, gridDim.x);
}

WEFT_COLD void end_in_failure(const weft_collective_args *args, uint64_t sequence, uint64_t clock,
                              uint32_t launches) {
  cuda_lane lane = lane_start(&args->view, true, false);
  lane.sequence = sequence, lane.clock = clock, lane.launches = launches, lane.failed = true;
  if (lane_leave(&lane, 1, args->call.plan.rounds, true))
    poison_outputs(args, 0, 1);
}

// `succeeded` is the outcome of the lane's last barrier.
WEFT_INLINE void end_collective(cuda_lane *lane, const weft_collective_args *args, bool succeeded) {
  if (succeeded)
    advance_lanes(lane, 1, args->call.plan.rounds);
  else
    end_in_failure(args, lane->sequence, lane->clock, lane->launches);
}

#endif
