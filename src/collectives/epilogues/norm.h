/* The epilogue of the fused call: it adds the residual to the sum and applies an RMS norm (device/norm.h).
 *
 * The algorithm has dealt the sum out to the lanes in pieces that ignore rows, so there are two forms, which
 * give the same bits. By rows, the norm starts when the whole sum is there, and serves any shape and variant.
 * On a GPU that is a second kernel (cuda/norm.cu). In parts, each lane keeps the tiles that it has stored,
 * and only their sums of squares are swapped, which is faster for the smallest calls. This file says where
 * those tiles lie, for cuda_norm.cuh and host_norm.h. */
#ifndef WEFT_COLLECTIVES_EPILOGUES_NORM_H
#define WEFT_COLLECTIVES_EPILOGUES_NORM_H

#include "collectives/call.h"
#include "device/primitives.h"

/* After an algorithm with WEFT_TILE_FOR_EACH_WORKER. */
WEFT_INLINE uint32_t part_of_message(const struct lane *lane, const struct weft_call *call, unsigned index) {
  uint32_t offset = lane->id * call->plan.slot_bytes + index * WEFT_ROW_BYTES;
  return index < call->plan.slot_bytes / WEFT_ROW_BYTES && offset < (uint32_t)call->bytes ? offset : NO_PART;
}

/* After one with WEFT_BLOCK_FOR_EACH_RANK. The tiles come from each position's block in turn. */
WEFT_INLINE uint32_t part_of_blocks(const struct lane *lane, const struct weft_call *call, unsigned index) {
  unsigned positions = position_count(lane),
           tile = lane->positions ? index / positions : small_quotient(index, positions);
  uint32_t block_bytes = call->plan.block_bytes, in_slot = tile * WEFT_ROW_BYTES;
  uint32_t in_block = lane->id * call->plan.slot_bytes + in_slot;
  uint32_t offset = (index - tile * positions) * block_bytes + in_block;
  return in_slot < call->plan.slot_bytes && in_block < block_bytes && offset < (uint32_t)call->bytes
             ? offset
             : NO_PART;
}

/* The offset of the `index`th tile that this lane has stored, or NO_PART. `properties` are the algorithm's.
 */
WEFT_INLINE uint32_t part_of_lane(const struct lane *lane, const struct weft_call *call, unsigned properties,
                                  unsigned index) {
  return properties & WEFT_BLOCK_FOR_EACH_RANK ? part_of_blocks(lane, call, index)
                                               : part_of_message(lane, call, index);
}

#endif
