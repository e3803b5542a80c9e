// The one kernel that every collective is an instance of. This file is compiled once for each pair of
// arithmetic and tiling, and each copy holds the rows of the algorithms' kernel lists that name its pair.
#include <iterator>

#include "collectives/algorithms/table.h"
#include "collectives/collective.h"
#include "collectives/cuda/specializations.cuh"
#include "device/cuda/counting.cuh"

WEFT_INLINE void poison_outputs(const weft_call *call, unsigned share, unsigned shares) {
  poison(call->recv, call->output_bytes, share, shares);
  poison_epilogue(call, share, shares);
}

#define RUN_ALGORITHM(id, name, serves, packets, properties, planner, function, kernels)                     \
  if constexpr (Algorithm == id)                                                                             \
    function(&lane, call);

// Returns false if the call is to take its staged plan after all. Both roles run this one copy of the code.
WEFT_INLINE bool try_zero_copy(cuda_lane *lane, const weft_call *call) {
  __shared__ peer_buffers buffers;
  lane->buffers = &buffers;
  weft_sharing sharing = exchange_offers(lane, call);
  admit_next_kernel();
  if (sharing == WEFT_STAGED)
    return false;
  if ((blockIdx.x | threadIdx.x | lane->view->uncounted) == 0)
    counter_add(&lane->view->state->counters.zero_copy_calls, 1);
  zero_copy(lane, call, sharing);
  return true;
}

template <weft_algorithm Algorithm, weft_protocol Protocol, int Ranks, bool AllReduce, unsigned Properties,
          bool HoldsZeroCopy>
WEFT_KERNEL collective_kernel(const __grid_constant__ weft_collective_args args) {
  const weft_call *call = &args.call;
  cuda_lane lane = lane_start(&args.view, Protocol == WEFT_PACKETS, Protocol == WEFT_ROUNDS_ACROSS);
  lane.positions = Ranks, lane.all_reduce = AllReduce, lane.reduces = MATH != WEFT_MATH_NONE;
  lane.signature = call->signature;
  bool offers = HoldsZeroCopy && call->zero_copy.piece_bytes;
  uint32_t first = blockIdx.x * call->plan.slot_bytes + (threadIdx.x - WEFT_WARP) * sizeof(vector);
  prefetch_arguments(args);
  await_previous_kernel();
  // This thread's first vector of input and the lane's state are then in flight together.
  if (Properties & WEFT_TILE_FOR_EACH_WORKER && NARROW && first < call->bytes)
    vector_prefetch(call->send + first);
  if (offers)
    prefetch_offer(&lane, call);
  if (lane.id != 0)
    admit_next_kernel();
  stopwatch watch;
  weft_lane_state state = lane_fetch_state(&lane);
  if (is_control(&lane) && (blockIdx.x | args.view.uncounted) == 0)
    watch.start();
  prefetch_epilogue(&lane, call, Properties);
  lane_take_state(&lane, state);
  // A narrow kernel goes on as a lane that has failed, so that its arithmetic need not wait for the state.
  lane.failed = NARROW && lane.was_failed;
  if (!NARROW && lane.was_failed)
    return poison_outputs(call, lane.id, lane.count);

  if constexpr (ANY_TYPE) {
    __shared__ uint64_t scalars[WEFT_MAX_RANKS];
    lane.scalars = scalars;
  }
  if (!offers || !try_zero_copy(&lane, call)) {
    lane_run(&lane, [&]() WEFT_INLINE_LAMBDA {
      if (!collective_begin(&lane, call, ANY_TYPE))
        return;
      WEFT_ALGORITHM_TABLE(RUN_ALGORITHM)
      finish_handshake(&lane);
      if (is_control(&lane))
        admit_next_kernel();
      if (COUNTS_EARLY && is_control(&lane) && !lane.was_failed)
        count_collective(&lane, watch, args.total, call->signature, call->bytes);
    });
  }
  lane.shows_waits = false;
  if (NARROW && lane.was_failed)
    return poison_outputs(call, lane.id, lane.count);
  if constexpr (MATH != WEFT_MATH_NONE && (AllReduce || !Ranks))
    run_epilogue(&lane, call, Properties);
  bool poisons = lane_leave(&lane, 1, call->plan.rounds, true);
  if (!COUNTS_EARLY)
    count_collective(&lane, watch, args.total, call->signature, call->bytes);
  if (poisons)
    poison_outputs(call, 0, 1);
}

// Instantiates this copy's rows of `List`, from `Index` on, and returns the kernel of row `index`.
template <weft_algorithm Algorithm, unsigned Serves, unsigned Properties, const auto &List, int Index = 0>
static const void *kernel_in(int index) {
  constexpr weft_kernel_row row = List[Index];
  constexpr bool holds_zero_copy =
      !NARROW && row.protocol != WEFT_ROUNDS_ACROSS && (Serves & (ALL_REDUCE | HALVES));
  if constexpr (row.tiling == TILING && (row.maths >> MATH & 1) != 0)
    if (index == Index)
      return reinterpret_cast<const void *>(
          collective_kernel<Algorithm, row.protocol, row.ranks, row.all_reduce, Properties, holds_zero_copy>);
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
