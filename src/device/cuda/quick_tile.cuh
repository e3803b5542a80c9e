// tile.cuh's fast path in the narrow kernels for one rank count, which run a decode step's calls. Each thread
// moves one aligned vector. A warp that has its scheduler nearly to itself takes several cycles for each
// instruction, so this code has few branches, and does what it can before the packets arrive.
#ifndef WEFT_DEVICE_CUDA_QUICK_TILE_CUH
#define WEFT_DEVICE_CUDA_QUICK_TILE_CUH

#include "device/cuda/slow_path.cuh"

// This thread's vector of a place, whose team is nobody, one position or all of them.
struct quick_place {
  char *local;
  uint32_t offset; // in each member's block
  struct team team;

  __device__ __forceinline__ quick_place(const lane *lane, place place)
      : local(place.local + thread_offset()), offset(slot_offset(lane, 0, place.slot) + thread_offset()),
        team(place.team) {}

  // Stores `v` for each linked member, in one of the view's lists of blocks.
  __device__ __forceinline__ void store(const lane *lane, char *const *blocks, vector v) const {
    if (team.size > 1) {
#pragma unroll
      for (int i = 0; i < lane->positions - 1; i++)
        vector_store_polled(blocks[i] + offset, v);
    } else if (team.size && is_linked(lane, team, team.first)) {
      vector_store_polled(blocks[peer_index(lane, team.first)] + offset, v);
    }
  }
};

// Loads a vector from each of `from`'s members, once all have arrived. False if a packet is very late or
// holds a reserved word.
template <int Sources>
WEFT_INLINE bool quick_fetch(const lane *lane, const quick_place &from, vector (&values)[Sources]) {
  if (Sources == 1 && !is_linked(lane, from.team, from.team.first)) {
    values[0] = vector_load_own(from.local);
    return true;
  }
  const char *at[Sources];
#pragma unroll
  for (int i = 0; i < Sources; i++) {
    if (Sources == 1)
      at[i] = rx_block(lane, from.team.first) + from.offset;
    else if (i == own_position(lane))
      at[i] = from.local;
    else // constant indices are cheaper than rx_block's
      at[i] = (i < own_position(lane) ? lane->view->rx[min(i, Sources - 2)] : lane->view->rx[max(i - 1, 0)]) +
              from.offset;
    asm volatile("" : "+l"(at[i]));
  }
#pragma unroll 1
  for (unsigned polls = 1;; polls++) {
    bool suspect = false, late = false;
#pragma unroll
    for (int i = 0; i < Sources; i++)
      values[i] = vector_load(at[i]);
#pragma unroll
    for (int i = 0; i < Sources; i++)
      suspect |= may_be_reserved(values[i]);
    if (!suspect)
      return true;
    if (polls % POLLS_PER_ESCAPE_CHECK)
      continue;
#pragma unroll
    for (int i = 0; i < Sources; i++)
      late |= is_incomplete(values[i]);
    if (!late || polls >= WEFT_DEV_POLLS_PER_LOOK)
      return false;
  }
}

// Copies, or with several sources reduces. False if the tile must take the slow path.
template <int Sources>
WEFT_INLINE bool quick_move(lane *lane, place from_place, place to_place) {
  quick_place from(lane, from_place), to(lane, to_place);
  // The caller's own buffer is read while the lane's state is still on its way. Only then does the lane know
  // whether it has failed, and so whether its blocks are still there.
  bool polls = Sources > 1 || is_linked(lane, from.team, from.team.first);
  vector values[Sources];
  if (polls) {
    if (lane->failed)
      return true;
    asm volatile("" ::"l"(to.local), "r"(to.offset)); // worked out now, and not after the wait
  }
  if (!quick_fetch(lane, from, values))
    return false;
  if (!polls && lane->failed)
    return true;

  vector result = values[0];
  if constexpr (Sources > 1) {
    accumulator sum = {};
#pragma unroll
    for (int i = 0; i < Sources; i++)
      sum = math::take(sum, values[i], i, {});
    result = math::finish(sum, {});
  }
  if (to.team.size && may_be_reserved(result))
    return false;
  to.store(lane, lane->view->tx, result);
  keep_result(lane, result);
  if (to_place.local)
    vector_store(to.local, result);
  from.store(lane, lane->view->rx, empty_vector());
  return true;
}

WEFT_INLINE bool quick_reduce(lane *lane, place from, place to) {
  if (lane->positions == 2)
    return quick_move<2>(lane, from, to);
  return lane->positions == 4 ? quick_move<4>(lane, from, to) : quick_move<WEFT_LISTED_RANKS>(lane, from, to);
}

#endif
