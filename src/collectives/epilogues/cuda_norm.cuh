// norm.h's two forms on the GPU.
#ifndef WEFT_COLLECTIVES_EPILOGUES_CUDA_NORM_CUH
#define WEFT_COLLECTIVES_EPILOGUES_CUDA_NORM_CUH

#include "collectives/cuda/kernels.h"
#include "collectives/epilogues/norm.h"
#include "device/cuda/lane.cuh"
#include "device/cuda/norm.cuh"

// The lane's warps share out the tiles that it has stored, and read them back.
WEFT_INLINE void normalize_stored_tiles(lane *lane, const weft_call *call) {
  if (!lane_sync(lane))
    return;
  uint32_t offsets[WEFT_HELD_PARTS];
  vector values[WEFT_HELD_PARTS];
#pragma unroll
  for (int i = 0; i < WEFT_HELD_PARTS; i++) {
    offsets[i] = part_of_blocks(lane, call, threadIdx.x / WEFT_WARP + i * (1 + WEFT_WIDE_WORKERS));
    values[i] = vector_load_own(call->recv + offsets[i] + thread_offset(), offsets[i] != NO_PART);
  }
  parts_normalize(lane, norm_row(call, 0), offsets, values);
}

// Each worker goes on with its one tile, which is still in its registers, so the lane needs no barrier.
WEFT_INLINE void normalize_held_tile(lane *lane, const weft_call *call) {
  uint32_t offset = part_of_message(lane, call, lane->next_job);
  if (__any_sync(WHOLE_WARP, lane->failed) || threadIdx.x < WEFT_WARP || offset == NO_PART)
    return;
  vector values[] = {{lane->result[0], lane->result[1]}};
  parts_normalize(lane, norm_row(call, 0), {offset}, values);
}

// Only the kernels for packets and one type of sum have this form, so weft_choose_kernel picks no other.
WEFT_INLINE void norm_in_parts(lane *lane, const weft_call *call, unsigned properties) {
  if (!lane->packets || ANY_TYPE)
    return;
  if (properties & WEFT_TILE_FOR_EACH_WORKER)
    normalize_held_tile(lane, call);
  else if (properties & WEFT_BLOCK_FOR_EACH_RANK)
    normalize_stored_tiles(lane, call);
}

// False if the lane has failed. It is not inlined, since plain calls would pay for its registers.
WEFT_COLD bool normalize_rows(const weft_collective_args *args, uint64_t sequence, bool failed) {
  const weft_call *call = &args->call;
  cuda_lane lane = lane_start(&args->view, true, false);
  lane.sequence = sequence, lane.signature = call->signature, lane.failed = failed;
  lane_run(&lane, [&]() WEFT_INLINE_LAMBDA { await_other_lanes(&lane); });
  for (uint64_t row = lane.id; !lane.failed && row < call->norm.rows; row += lane.count)
    row_normalize(weftDataType_t(call->type), norm_row(call, row));
  return !lane.failed;
}

// The kernels for one rank count lack this form, so weft_choose_kernel passes them over.
WEFT_INLINE void norm_by_rows(lane *lane, const weft_call *) {
  static_assert(offsetof(weft_collective_args, view) == 0, "the view's address is that of the arguments");
  if (!lane->positions)
    lane->failed = !normalize_rows(reinterpret_cast<const weft_collective_args *>(lane->view), lane->sequence,
                                   lane->failed);
}

#endif
