// The kernels for collectives other than compound ones. This file is compiled once for each pair of
// arithmetic and tiling, and each copy holds the rows of the algorithms' kernel lists that name its pair.
#include <iterator>

#include "collectives/cuda/copied_kernel.cuh"
#include "collectives/cuda/quick/kernel.cuh"
#include "collectives/cuda/specializations.cuh"
#include "collectives/zero_copy/cuda_kernel.cuh"

#define RUN_ALGORITHM(id, name, serves, packets, properties, planner, function, kernels)                     \
  if constexpr (Algorithm == id)                                                                             \
    function(lane, call);

template <weft_algorithm Algorithm>
WEFT_INLINE void run_algorithm(lane *lane, const weft_call *call) {
  WEFT_ALGORITHM_TABLE(RUN_ALGORITHM)
}

template <weft_algorithm Algorithm>
WEFT_KERNEL copied_kernel(const __grid_constant__ weft_collective_args args) {
  run_copied_round(args, [&](lane *lane) WEFT_INLINE_LAMBDA { run_algorithm<Algorithm>(lane, &args.call); });
}

template <weft_algorithm Algorithm, weft_protocol Protocol, int Ranks, unsigned Properties,
          bool HoldsZeroCopy>
WEFT_KERNEL collective_kernel(const __grid_constant__ weft_collective_args args) {
  const weft_call *call = &args.call;
  prefetch_arguments(args);
  bool makes_offer = HoldsZeroCopy && call->zero_copy.piece_bytes;
  if (makes_offer && run_zero_copy(args))
    return;

  cuda_lane lane = lane_start(&args.view, MASKED || Protocol == WEFT_PACKETS, Protocol == WEFT_ROUNDS_ACROSS);
  if (MASKED)
    lane.eager_polls = eager_polls_for(&args.view, call->bytes);
  lane.positions = Ranks, lane.reduces = MATH != WEFT_MATH_NONE;
  lane.signature = call->signature, lane.handshake = makes_offer ? HANDSHAKE_DONE : HANDSHAKE_NONE;
  choose_wire(&lane, call, PACKS);
  // Only an allreduce has an epilogue, and at these rank counts it has quick kernels.
  norm_part part(&lane, call, Properties, !Ranks && goes_in_parts(call));
  uint32_t first = blockIdx.x * call->plan.slot_bytes + (threadIdx.x - WEFT_WARP) * sizeof(vector);
  await_previous_kernel();
  // This thread's first vector of input and the lane's state are then in flight together.
  if (Properties & WEFT_TILE_FOR_EACH_WORKER && NARROW && first < call->bytes)
    vector_prefetch(call->send + first);
  if (lane.id != 0)
    admit_next_kernel();
  stopwatch watch;
  weft_lane_state state = lane_fetch_state(&lane);
  if (is_control(&lane) && (blockIdx.x | args.view.uncounted) == 0)
    watch.start();
  part.load_operands(call);
  lane_take_state(&lane, state);
  // A narrow kernel goes on as a lane that has failed, so that its arithmetic need not wait for the state.
  lane.failed = NARROW && lane.was_failed;
  if (!NARROW && lane.was_failed)
    return poison_share(&args);

  if constexpr (ANY_TYPE) {
    __shared__ uint64_t scalars[WEFT_MAX_RANKS];
    lane.scalars = scalars;
  }
  lane_run(&lane, [&]() WEFT_INLINE_LAMBDA {
    if (!collective_begin(&lane, call, ANY_TYPE))
      return;
    run_algorithm<Algorithm>(&lane, call);
    finish_handshake(&lane);
    if (is_control(&lane))
      admit_next_kernel();
    if (COUNTS_EARLY && is_control(&lane) && !lane.was_failed)
      count_collective(&lane, watch, args.total, call->signature, call->bytes);
  });
  if (NARROW && lane.was_failed)
    return poison_share(&args);
  part.finish(&lane, call);
  end_collective(&lane, &args, lane_sync(&lane));
  if (!COUNTS_EARLY)
    count_collective(&lane, watch, args.total, call->signature, call->bytes);
}

// Instantiates this copy's rows of `List`, from `Index` on, and returns the kernel of row `index`.
template <weft_algorithm Algorithm, unsigned Serves, unsigned Properties, const auto &List, int Index = 0>
static const void *kernel_in(int index) {
  constexpr weft_kernel_row row = List[Index];
  constexpr bool holds_zero_copy =
      !NARROW && !PACKS && row.protocol != WEFT_ROUNDS_ACROSS && (Serves & (ALL_REDUCE | HALVES));
  if constexpr (row.tiling == TILING && (row.maths >> MATH & 1) != 0) {
    if constexpr (TILING == WEFT_TILING_QUICK) {
      if (index == Index)
        return reinterpret_cast<const void *>(quick_kernel<Algorithm, row.ranks>);
    } else if constexpr (row.protocol == WEFT_COPIED_ROUNDS) {
      if (index == Index)
        return reinterpret_cast<const void *>(copied_kernel<Algorithm>);
    } else if (index == Index) {
      return reinterpret_cast<const void *>(
          collective_kernel<Algorithm, row.protocol, row.ranks, Properties, holds_zero_copy>);
    }
  }
  if constexpr (Index + 1 < std::size(List))
    return kernel_in<Algorithm, Serves, Properties, List, Index + 1>(index);
  else
    return nullptr;
}

#define AS_LOOKUP(id, name, serves, packets, properties, planner, function, kernels)                         \
  kernel_in<id, serves, properties, kernels>,

template <>
const void *specialized_kernel<MATH, TILING>(weft_kernel_key key) {
  constexpr const void *(*lookups[])(int) = {WEFT_ALGORITHM_TABLE(AS_LOOKUP)};
  return lookups[key.algorithm](key.row);
}
