/* A lane of a dispatch or a combine, and the primitives in which the two engines differ.
 *
 * On a GPU a lane is a thread block, and its warps share the work out in items. On a CPU it is one thread,
 * which is also its only warp. Each engine's header defines:
 *
 *   FOR_THREADS(i, count)           shares 0 to count - 1 among the lane's threads
 *   FOR_WARP(i, count)              the same among a warp's threads
 *   LANE_WARPS, warp_in_lane()      a lane's size, and this warp's index in it
 *   WARP_THREADS, warp_thread()     a warp's size, and this thread's index in it
 *   warp_or(bits)                   the union of the bits of the warp's threads
 *   warp_sum_before(value, &total)  the sum of `value` over the warp's earlier threads, and over all
 *   count_bits(bits)                how many bits are set
 *   lowest_bit(bits)                the index of the first that is
 *   count_arrival(counter, lanes)   a release and an acquire; true for the last lane, which resets the count
 *   store_word(word, value)         a store that may race with another
 *   load_piece(from, offset, bytes) a warp loads up to WEFT_MOE_COPY_BYTES
 *   store_piece(piece, to)          and stores them, any number of times; `to` is aligned as `offset` is
 *   sum_terms(lane, sum, count, bytes, kind)
 *                                   a warp sums the first `count` of its terms in fp32, and rounds once
 *   peers_are_running()             from now on this lane need not keep later work off the GPU */
#ifndef WEFT_MOE_LANE_H
#define WEFT_MOE_LANE_H

#include "moe/map.h"

/* No sum has more terms than a token has choices. */
struct moe_terms {
  const char *rows[WEFT_MOE_MAX_TOP_K];
  float weights[WEFT_MOE_MAX_TOP_K];
};

/* Experts' rows have weights, and come in pieces of WEFT_MOE_EXPERT_SUM_BYTES. The rows of ranks and domains
 * have none, and come in pieces of WEFT_MOE_RANK_SUM_BYTES. */
enum sum_kind { SUM_OF_EXPERTS, SUM_OF_RANKS };

struct moe_lane {
  const struct weft_moe_map *map;
  const struct weft_moe_call *call;
  struct moe_terms *terms; /* this warp's */
  uint32_t id, lanes;
  bool across, by_expert; /* constants in the kernels for one domain and the layout by rank */
  bool failed;            /* this thread's; see `agree` */
  uint64_t stamp;         /* see sync.h */
};

#ifdef __CUDACC__
#include "moe/cuda_lane.cuh"
#else
#include "moe/host_lane.h"
#endif

/* Neighbouring items go to different lanes, so that a small call's stores leave from all its multiprocessors.
 */
WEFT_INLINE uint32_t first_item(const struct moe_lane *lane) {
  return warp_in_lane() * lane->lanes + lane->id;
}

WEFT_INLINE uint32_t next_item(const struct moe_lane *lane, uint32_t item) {
  return item + LANE_WARPS * lane->lanes;
}

/* Shares 0 to count - 1 among the warps of all lanes. An item always has the same warp. */
#define FOR_ITEMS(item, lane, count)                                                                         \
  for (uint32_t item = first_item(lane); (item) < (count); (item) = next_item(lane, item))

#endif
