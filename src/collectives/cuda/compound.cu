// The kernel for compound calls. This file is compiled once for each arithmetic and tiling that
// weft_choose_compound_kernel can name.
#define WEFT_COMPOUND

#include "collectives/cuda/quick/blocks.cuh"
#include "collectives/cuda/specializations.cuh"
#include "collectives/fused.h"
#include "device/cuda/counting.cuh"

// As much of a weft_compound_args as this kernel takes.
struct arguments {
  weft_view view;
  weft_compound compound;
  uint32_t quick_workers_per_peer;
  alignas(VECTOR_BYTES) char table[NARROW ? WEFT_SHORT_TABLE_BYTES : WEFT_TABLE_BYTES];
};
static_assert(offsetof(arguments, table) == offsetof(weft_compound_args, table), "it is a prefix");
static_assert(sizeof(weft_slice) % VECTOR_BYTES == 0 && sizeof(weft_member) % VECTOR_BYTES == 0,
              "the table is copied in whole vectors");

constexpr bool MAY_REDUCE = MATH != WEFT_MATH_NONE, MAY_BE_QUICK = NARROW && !MASKED;

// A wide kernel comes in two forms. Only that for `AllLinks` serves outboxes and several islands, so most
// communicators need not load it.
template <bool AllLinks>
constexpr unsigned PACKET_PROTOCOLS = MASKED     ? 1U << WEFT_MASKED_PACKETS
                                      : AllLinks ? ANY_PACKETS
                                                 : 1U << WEFT_PACKETS;
template <bool AllLinks>
constexpr unsigned ROUND_PROTOCOLS = NARROW     ? 0
                                     : AllLinks ? ANY_ROUNDS
                                                : 1U << WEFT_ROUNDS;

// Only small calls run side by side, so a wide kernel's members are all broadcasts or all reduces.
constexpr unsigned MEMBER_KINDS = NARROW ? ~0U : 1U << (MAY_REDUCE ? WEFT_REDUCE : WEFT_BROADCAST);

// Threads read the table at different places, which is slow in the arguments, so it is copied to shared
// memory. It is loaded as global memory, where the warp need not wait for each line in turn.
struct table_cache {
  const uint4 *source;
  uint4 first;

  __device__ __forceinline__ explicit table_cache(const arguments &args)
      : source(reinterpret_cast<const uint4 *>(args.table)) {
    compute_now(source); // hides from the compiler that it points into the arguments
    first = source[threadIdx.x % (WEFT_SHORT_TABLE_BYTES / VECTOR_BYTES)];
  }

  // A barrier must follow.
  __device__ __forceinline__ weft_tables fill(const weft_compound *compound) const {
    __shared__ uint4 cached[sizeof(arguments::table) / VECTOR_BYTES];
    unsigned loaded = min(blockDim.x, WEFT_SHORT_TABLE_BYTES / VECTOR_BYTES);
    if (threadIdx.x < loaded)
      cached[threadIdx.x] = first;
#pragma unroll 1
    for (unsigned i = loaded + threadIdx.x; i < weft_table_bytes(compound) / VECTOR_BYTES; i += blockDim.x)
      cached[i] = source[i];
    const auto *slices = reinterpret_cast<const weft_slice *>(cached);
    return {compound, slices, reinterpret_cast<const weft_member *>(slices + compound->nslices)};
  }
};

template <unsigned Protocols>
WEFT_INLINE void run_call(lane *lane, weft_tables tables, int index) {
  use_protocol(lane, Protocols, protocol_for(tables.compound, &tables.compound->calls[index].plan));
  run_variable(lane, tables, index, ANY_TYPE);
}

WEFT_INLINE void run_quickly(cuda_lane *lane, weft_tables tables, quick_blocks<MAY_REDUCE> &share) {
  const weft_call *call = tables.compound->calls;
  lane->variable = true, lane->slices = tables.slices, lane->count = call->plan.lanes;
  if (is_control(lane))
    finish_blocks(lane);
  else
    share.run(lane, call);
}

// With packets the control has little to do, so the roles share one copy of the code.
template <bool AllLinks>
WEFT_INLINE void run_together(cuda_lane *lane, weft_tables tables) {
  const weft_compound *compound = tables.compound;
  if constexpr (NARROW) {
    if (compound->form == WEFT_SIDE_BY_SIDE)
      run_side_by_side(lane, tables, MAY_REDUCE);
    else
      run_call<PACKET_PROTOCOLS<AllLinks>>(lane, tables, 0);
  } else {
    // Only an alltoall sends masked packets from here, and only an alltoall has two calls.
    if (compound->calls[0].plan.packets)
      run_call<MAY_REDUCE ? 1U << WEFT_PACKETS : PACKET_PROTOCOLS<AllLinks>>(lane, tables, 0);
    int last = MAY_REDUCE ? 0 : compound->ncalls - 1;
    if (compound->calls[last].plan.packets)
      return;
    lane_run(lane, [&]() WEFT_INLINE_LAMBDA {
      if (AllLinks && compound->across)
        run_call<1U << WEFT_ROUNDS_ACROSS>(lane, tables, last);
      else
        run_call<1U << WEFT_ROUNDS>(lane, tables, last);
    });
  }
}

struct outcome {
  uint64_t clock; // which only the control need have
  int completed;  // members, if the lane has failed
  bool failed;
};

template <bool AllLinks>
WEFT_COLD outcome run_members(const weft_view *view, const weft_map *map, weft_tables tables,
                              const weft_lane_state &state, enum handshake reached, bool failed) {
  cuda_lane lane = lane_start(view, true, false);
  lane.map = map, lane.eager_polls = 1;
  lane.sequence = state.sequence, lane.clock = state.clock, lane.handshake = reached, lane.failed = failed;
  int completed = run_in_turn(&lane, tables, PACKET_PROTOCOLS<AllLinks> | ROUND_PROTOCOLS<AllLinks>,
                              MEMBER_KINDS, MAY_REDUCE);
  return {lane.clock, completed, lane.failed};
}

// Each member is counted as a call of its own, and the first is given all the time.
WEFT_INLINE void count_members(cuda_lane lane, weft_tables tables, weft_lane_state state,
                               const stopwatch &watch) {
  int nmembers = tables.compound->nmembers;
  FOR_CONTROL (i, &lane, (blockIdx.x | lane.view->uncounted) == 0 ? nmembers : 0) {
    const weft_member *member = &tables.members[i];
    unsigned kind = weft_signature_field(member->signature, WEFT_FIELD_KIND);
    weft_call_total *total = &lane.view->state->counters.totals[kind][member->size_class];
    uint64_t ns = i ? 0 : watch.elapsed_ns();
    counter_add(&total->calls, 1), counter_add(&total->bytes, member->bytes), counter_add(&total->ns, ns);
    lane.launches = state.launches + i;
    if (i + WEFT_CALL_RECORDS >= nmembers)
      write_record(&lane, member->signature, state.sequence + i, ns);
  }
}

// advance_lanes, by the control alone and for all the members.
WEFT_INLINE void advance_past(const cuda_lane *lane, const weft_compound *compound, weft_lane_state before,
                              uint64_t clock) {
  weft_state *state = lane->view->state;
  for (unsigned i = blockIdx.x + threadIdx.x * gridDim.x; is_control(lane) && i < WEFT_MAX_LANES;
       i += WEFT_WARP * gridDim.x) {
    vector_store(reinterpret_cast<char *>(&state->lanes[i]), {before.sequence + compound->nmembers, clock});
    if (!MAY_REDUCE && compound->form == WEFT_PAIRS)
      weft_dev_store(&state->pair_calls[i], lane->pair_calls + 1);
    *static_cast<volatile uint32_t *>(&state->lanes[i].launches) = before.launches + compound->nmembers;
  }
}

WEFT_COLD void poison_from(int first, weft_tables tables, int nranks, unsigned share, unsigned shares) {
  for (int i = first; i < weft_count_outputs(tables, nranks); i++) {
    weft_output output = weft_output_of(tables, i);
    poison(output.at, output.bytes, share, shares);
  }
}

WEFT_COLD void end_in_failure(const weft_view *view, weft_tables tables, const weft_lane_state &state,
                              int completed) {
  cuda_lane lane = lane_start(view, true, false);
  lane.sequence = state.sequence + completed, lane.clock = state.clock, lane.launches = state.launches;
  lane.failed = true;
  if (lane_leave(&lane, 1, 0, true))
    poison_from(completed, tables, view->nranks, 0, 1);
}

template <bool AllLinks>
WEFT_KERNEL compound_kernel(const __grid_constant__ arguments args) {
  const weft_compound *compound = &args.compound;
  table_cache cache(args);
  // The prefetch stops before calls[1], which only a variable alltoall uses.
  prefetch_arguments(reinterpret_cast<const char(&)[offsetof(arguments, compound.calls[1])]>(args));
  cuda_lane lane = lane_start(&args.view, NARROW, AllLinks && compound->across);
  lane.reduces = MAY_REDUCE, lane.most_rounds = compound->pair_rounds;
  lane.eager_polls = eager_polls_for(&args.view, compound->calls[0].bytes);
  if constexpr (ANY_TYPE) {
    __shared__ uint64_t scalars[WEFT_MAX_RANKS];
    lane.scalars = scalars;
  }

  quick_blocks<MAY_REDUCE> share;
  if (MAY_BE_QUICK && args.quick_workers_per_peer)
    share.find(&lane, compound->calls, reinterpret_cast<const weft_slice *>(args.table),
               args.quick_workers_per_peer);

  await_previous_kernel();
  weft_lane_state state = lane_fetch_state(&lane);
  if (MAY_BE_QUICK)
    share.load_input();
  uint64_t phases = weft_dev_load(&args.view.state->group_phases);
  if (!MAY_REDUCE)
    lane.pair_calls = weft_dev_load(&args.view.state->pair_calls[blockIdx.x]);
  if (lane.id != 0)
    admit_next_kernel();
  stopwatch watch;
  if (is_control(&lane) && (blockIdx.x | args.view.uncounted) == 0)
    watch.start();
  weft_tables tables = cache.fill(compound);
  __shared__ weft_lane_state before; // where it takes no registers
  if (threadIdx.x == 0)
    before = state;
  // The barrier is for that, the tables and the map, and makes the threads agree: see lane_take_state.
  if (__syncthreads_or(state.failed))
    return poison_from(0, tables, args.view.nranks, blockIdx.x, gridDim.x);
  lane.sequence = state.sequence, lane.clock = state.clock, lane.signature = tables.members->signature;

  outcome end;
  if (__builtin_expect(compound->nmembers == 1 || agree_to_fuse(&lane, tables, phases), true)) {
    if (NARROW && compound->nmembers > 1) // every peer has been heard from, and the end is near
      admit_next_kernel();
    if (MAY_BE_QUICK && __builtin_expect(args.quick_workers_per_peer, true))
      run_quickly(&lane, tables, share);
    else
      run_together<AllLinks>(&lane, tables);
    end = {before.clock + rounds_taken(&lane, compound), 0, lane.failed};
  } else {
    end = run_members<AllLinks>(&args.view, lane.map, tables, before, lane.handshake, lane.failed);
  }
  if (is_control(&lane))
    admit_next_kernel();
  if (COUNTS_EARLY)
    count_members(lane, tables, before, watch);
  if (lane_any(end.failed))
    end_in_failure(&args.view, tables, before, end.completed);
  else
    advance_past(&lane, compound, before, end.clock);
  if (!COUNTS_EARLY)
    count_members(lane, tables, before, watch);
}

template <>
const void *specialized_compound_kernel<MATH, TILING>(bool all_links) {
  constexpr bool HAS_BOTH_FORMS = !NARROW && (!MAY_REDUCE || ANY_TYPE);
  if (all_links)
    return HAS_BOTH_FORMS ? reinterpret_cast<const void *>(compound_kernel<HAS_BOTH_FORMS>) : nullptr;
  return reinterpret_cast<const void *>(compound_kernel<false>);
}
