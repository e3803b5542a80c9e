#include "moe/cuda_kernels.h"

#include "moe/combine.h"
#include "moe/dispatch.h"

// The ids and weights then arrive together with the lane's state, and not one after the other.
WEFT_INLINE void prefetch_routing(const weft_moe_call *call, uint32_t top_k) {
  constexpr uint32_t SECTOR_CHOICES = 4; // of the widest ids
  uint32_t choice = threadIdx.x * SECTOR_CHOICES;
  if (call->step != WEFT_MOE_POST_DISPATCH || choice >= call->tokens * top_k)
    return;
  asm volatile(
      "prefetch.global.L1 [%0];" ::"l"(static_cast<const int32_t *>(call->ids) + (choice << call->wide_ids)));
  if (call->weights)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(call->weights + choice));
}

// Unless it is `General`, a kernel serves only one domain and the layout by rank.
template <bool Combines, bool General>
static __global__ __launch_bounds__(WEFT_MOE_THREADS,
                                    1) void moe_kernel(const __grid_constant__ weft_moe_args args) {
  __shared__ moe_terms terms[Combines ? LANE_WARPS : 1];
  const weft_moe_map *map = &args.map;
  moe_lane lane = {map,
                   &args.call,
                   &terms[Combines ? warp_in_lane() : 0],
                   blockIdx.x,
                   gridDim.x,
                   General && map->domains > 1,
                   General && map->by_expert};
  prefetch_arguments(args);
  await_previous_kernel();
  // The state outlives the communicator while a graph does. A lane that starts failed touches only the slab,
  // apart from the prefetch, which cannot fault.
  lane.failed = map->state->lanes[0].failed;
  if (!Combines)
    prefetch_routing(&args.call, map->top_k);
  if (Combines)
    run_combine(&lane);
  else
    run_dispatch(&lane);
}

const void *weft_moe_kernel(const weft_moe_map *map, bool combines) {
  using kernel = void (*)(weft_moe_args);
  static const kernel kernels[2][2] = {{moe_kernel<false, false>, moe_kernel<false, true>},
                                       {moe_kernel<true, false>, moe_kernel<true, true>}};
  return reinterpret_cast<const void *>(kernels[combines][map->domains > 1 || map->by_expert]);
}
