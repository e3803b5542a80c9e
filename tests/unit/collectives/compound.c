/* Which grouped calls are fused on a GPU, and which kernels compound calls take. */
#include <criterion/criterion.h>

#include "collectives/compound_plan.h"
#include "collectives/kernel_choice.h"
#include "machine.h"

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)

enum { RANKS = 8 };

static struct weft_layout layout;
static struct weft_selector selector = {&layout, WEFT_SAME_GPU, NULL};
static struct weft_compound_room room;
static struct weft_compound compound;

static void share_a_gpu(void) {
  layout = machine(RANKS, RANKS, 1, weftChannelP2p, WEFT_DEFAULT_STAGING_BYTES, 8);
}

TestSuite(compound, .init = share_a_gpu);

static void set_member(int i, enum weft_kind kind, uint64_t bytes, int root) {
  char *buffer = (char *)(uintptr_t)((i + UINT64_C(1)) << 32);
  struct weft_call call = {buffer,       buffer,
                           bytes,        weft_sign(kind, bytes, weftBfloat16, weftSum, root),
                           .kind = kind, .type = weftBfloat16,
                           .root = root};
  call.plan = weft_select(&layout, selector.fabric, NULL, kind, bytes);
  room.members[i] = weft_member_of(&call);
}

static int fuse(int count) {
  return weft_plan_fusion(&compound, selector, 0, &room, count) ? compound.nmembers : 0;
}

static struct weft_compound_key kernel(void) {
  return weft_choose_compound_kernel((struct weft_tables){&compound, room.slices, room.members},
                                     layout.nranks);
}

static bool takes(enum weft_tiling tiling, enum weft_math math) {
  struct weft_compound_key key = kernel();
  return key.tiling == tiling && key.math == math;
}

Test(compound, a_call_for_each_root_takes_the_plan_of_the_even_call) {
  for (uint64_t bytes = 16; bytes <= 8 * MIB; bytes *= 2) {
    for (int reduces = 0; reduces < 2; reduces++) {
      for (int root = 0; root < RANKS; root++)
        set_member(root, reduces ? WEFT_REDUCE : WEFT_BROADCAST, root == 3 ? 0 : bytes - (uint64_t)2 * root,
                   root);
      cr_assert_eq(fuse(RANKS), RANKS, "%ju bytes", (uintmax_t)bytes);
      struct weft_plan *plan = &compound.calls->plan,
                       even = weft_select(&layout, selector.fabric, NULL,
                                          reduces ? WEFT_REDUCE_SCATTER : WEFT_ALL_GATHER, bytes);
      cr_expect(plan->packets == even.packets && plan->lanes == even.lanes && plan->rounds == even.rounds);
      cr_expect(takes(even.narrow ? WEFT_TILING_NARROW : WEFT_TILING_WIDE,
                      reduces ? WEFT_MATH_BF16 : WEFT_MATH_NONE));
    }
  }
}

Test(compound, aligned_blocks_in_packets_take_the_quick_path) {
  for (uint64_t bytes = 16; bytes <= 8 * MIB; bytes *= 2) {
    for (int root = 0; root < RANKS; root++)
      set_member(root, WEFT_REDUCE, bytes, root);
    cr_assert_eq(fuse(RANKS), RANKS);
    struct weft_compound_key key = kernel();
    cr_expect_eq(key.quick_workers_per_peer > 0, compound.calls->plan.packets, "%ju bytes", (uintmax_t)bytes);
    if (key.quick_workers_per_peer)
      cr_expect(key.tiling == WEFT_TILING_NARROW && key.workers == key.quick_workers_per_peer * (RANKS - 1) &&
                key.workers <= WEFT_MAX_NARROW_WORKERS);
    cr_expect_not(key.all_links);
    room.slices[1].offset += 2;
    cr_expect_eq(kernel().quick_workers_per_peer, 0);
  }
}

Test(compound, a_large_block_that_is_most_of_the_data_goes_by_itself) {
  for (int root = 0; root < RANKS; root++)
    set_member(root, WEFT_BROADCAST, root ? 64 * KIB : 32 * MIB, root);
  cr_expect_eq(fuse(RANKS), 0);
  set_member(0, WEFT_BROADCAST, 128 * KIB, 0);
  cr_expect_eq(fuse(RANKS), RANKS);
}

Test(compound, as_many_calls_are_fused_as_the_table_holds) {
  selector.fabric = WEFT_GPU_RDMA;
  for (int nranks = WEFT_MOST_MEMBERS; nranks <= WEFT_MAX_RANKS; nranks *= 2) {
    layout = machine(nranks, 8, 8, weftChannelP2p, WEFT_DEFAULT_STAGING_BYTES, 32);
    for (int root = 0; root < WEFT_MOST_MEMBERS; root++)
      set_member(root, WEFT_BROADCAST, KIB, root);
    cr_expect_eq(fuse(WEFT_MOST_MEMBERS), nranks < WEFT_MAX_RANKS ? WEFT_MOST_MEMBERS : 43);
    cr_expect(kernel().all_links);
    cr_expect_leq(weft_table_bytes(&compound), WEFT_TABLE_BYTES);
  }
}

Test(compound, small_calls_get_slots_of_their_own_until_a_large_one_comes) {
  set_member(0, WEFT_ALL_REDUCE, 2 * KIB, 0);
  set_member(1, WEFT_ALL_GATHER, KIB, 0);
  set_member(2, WEFT_ALL_REDUCE, 4 * KIB, 0);
  set_member(3, WEFT_ALL_REDUCE, 4 * MIB, 0);
  cr_assert_eq(fuse(4), 3);
  cr_expect(compound.form == WEFT_SIDE_BY_SIDE && takes(WEFT_TILING_NARROW, WEFT_MATH_BF16));
  cr_expect(room.members[1].slot_base == 2 * KIB && room.members[2].slot_base == 3 * KIB);
  cr_expect_eq(room.members[1].first_lane, room.members[0].plan.lanes);
  room.members[2].op = weftMax;
  cr_expect(takes(WEFT_TILING_NARROW, WEFT_MATH_ANY));
}

Test(compound, a_pair_takes_packets_where_the_even_alltoall_does) {
  struct weft_pair_rules rules = weft_select_pair_rules(selector);
  cr_assert(weft_select(&layout, selector.fabric, NULL, WEFT_ALL_TO_ALL, rules.packet_limit).packets);
  cr_assert_not(weft_select(&layout, selector.fabric, NULL, WEFT_ALL_TO_ALL, rules.packet_limit + 1).packets);
  struct weft_call call = {.kind = WEFT_ALL_TO_ALL};
  room.slices[1].bytes = 1000;
  cr_assert_eq(weft_plan_pairs(&compound, &layout, &rules, &call, room.slices), weftSuccess);
  cr_expect(compound.ncalls == 1 && takes(WEFT_TILING_NARROW, WEFT_MATH_NONE));
  room.slices[RANKS + 2].bytes = 64 * MIB;
  cr_assert_eq(weft_plan_pairs(&compound, &layout, &rules, &call, room.slices), weftSuccess);
  cr_expect(compound.ncalls == 2 && compound.calls[0].plan.packets &&
            takes(WEFT_TILING_WIDE, WEFT_MATH_NONE));
}

/* Pairs of all sizes share one plan for their rounds, so it must be a pipeline. */
Test(compound, every_fabric_has_plans_at_any_scale) {
  static const enum weft_fabric fabrics[] = {WEFT_NVLINK,  WEFT_PCIE,     WEFT_CPU_MEMORY,
                                             WEFT_GPU_TCP, WEFT_GPU_RDMA, WEFT_CPU_NETWORK};
  for (size_t i = 0; i < sizeof fabrics / sizeof *fabrics; i++) {
    for (int nranks = 16; nranks <= WEFT_MAX_RANKS; nranks *= 4) {
      for (uint64_t staging = WEFT_LEAST_STAGING_BYTES; staging <= WEFT_MOST_STAGING_BYTES; staging *= 64) {
        layout = machine(nranks, i < 3 ? nranks : 8, 8, weftChannelP2p, staging, 32);
        selector.fabric = fabrics[i];
        cr_expect_gt(weft_select_pair_rules(selector).rounds.chunks, 2);
        for (room.slices[1].bytes = 1; room.slices[1].bytes < 1024 * MIB; room.slices[1].bytes *= 16) {
          struct weft_call call = {.kind = WEFT_REDUCE_SCATTER};
          cr_expect_eq(weft_plan_blocks(&compound, selector, &call, room.slices), weftSuccess);
          cr_expect_eq(compound.calls->plan.algorithm, WEFT_TWO_SHOT);
        }
      }
    }
  }
}
