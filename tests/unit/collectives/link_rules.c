/* The library's plans for described NVLink machines, with the default settings. */
#include <criterion/criterion.h>

#include "collectives/select.h"
#include "device/shape.h"
#include "machine.h"

TestSuite(link_rules, .timeout = 120);

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)

enum { A100 = 300, H100 = 450, B200 = 900 }; /* GB/s each way */

static struct weft_layout nvlink_host(int rate, int nranks, int lanes) {
  struct weft_layout layout = machine(nranks, nranks, 1, weftChannelP2p, WEFT_DEFAULT_STAGING_BYTES,
                                      lanes ? lanes : weft_select_own_lanes(rate));
  layout.nvlink_rate = rate;
  return layout;
}

static struct weft_plan plan_of(const struct weft_layout *layout, enum weft_kind kind, uint64_t bytes) {
  return weft_select(layout, WEFT_NVLINK, NULL, kind, bytes);
}

static void on_every_host(void (*check)(const struct weft_layout *layout)) {
  static const int rates[] = {A100, H100, B200};
  for (int i = 0; i < 3; i++) {
    for (int nranks = 2; nranks <= 8; nranks *= 2) {
      struct weft_layout layout = nvlink_host(rates[i], nranks, 0);
      check(&layout);
    }
  }
}

#define HOST "%d GPUs at %d GB/s"
#define OF(layout) (layout)->nranks, (layout)->nvlink_rate

static void check_lanes(const struct weft_layout *layout) {
  FOR_SELECTED_KINDS (kind) {
    int supply = plan_of(layout, kind, 256 * MIB).lanes * WEFT_STAGED_LANE_RATE;
    cr_expect_geq(10 * supply, 11 * layout->nvlink_rate, HOST ", kind %d", OF(layout), kind);
    cr_expect_leq(10 * (supply - WEFT_STAGED_LANE_RATE), 12 * layout->nvlink_rate, HOST ", kind %d",
                  OF(layout), kind);
  }
}

Test(link_rules, lanes_fill_the_link_with_headroom_and_no_more) {
  on_every_host(check_lanes);
}

/* A lane runs `lag` rounds ahead of the signals that it waits for. An allreduce's round outlasts a whole
 * signal at the line rate. Other calls have less staging for each byte on the link: theirs outlasts the fence
 * and its round trip at the rate of data, given that headers take a tenth of a link or more. */
static void check_bytes_in_flight(const struct weft_layout *layout) {
  struct weft_gpu_link link = WEFT_NVLINK_AT(layout->nvlink_rate);
  uint64_t signal = (uint64_t)link.rate * weft_signal_ns(link);
  uint64_t fence = (uint64_t)link.rate * (WEFT_FENCE_NS + 2 * link.latency_ns) * 9 / 10;
  FOR_SELECTED_KINDS (kind) {
    struct weft_plan plan = plan_of(layout, kind, 256 * MIB);
    uint64_t copies = (REDUCES >> kind & 1 ? 2 : 1) * (uint64_t)(layout->nranks - 1);
    uint64_t round = copies * plan.lanes * plan.slot_bytes;
    uint64_t product = kind == WEFT_ALL_REDUCE ? signal : fence;
    cr_expect(plan.lag == 2 && round >= product, HOST ", kind %d: a round of %ju bytes, for a product of %ju",
              OF(layout), kind, (uintmax_t)round, (uintmax_t)product);
  }
}

Test(link_rules, a_round_outlasts_a_fence_and_two_are_in_flight) {
  on_every_host(check_bytes_in_flight);
}

Test(link_rules, slots_and_rounds_of_a_large_allreduce) {
  static const struct {
    int rate, nranks;
    uint32_t least_slot_kib, most_rounds_of_16_mib, most_rounds_of_256_mib;
  } hosts[] = {{A100, 2, 48, 13, 134}, {A100, 4, 16, 17, 200}, {A100, 8, 8, 18, 220},
               {H100, 2, 48, 10, 92},  {H100, 4, 16, 13, 134}, {H100, 8, 8, 14, 150},
               {B200, 2, 24, 10, 90},  {B200, 4, 12, 10, 90},  {B200, 8, 8, 11, 110}};
  for (size_t i = 0; i < sizeof hosts / sizeof *hosts; i++) {
    struct weft_layout layout = nvlink_host(hosts[i].rate, hosts[i].nranks, 0);
    struct weft_plan medium = plan_of(&layout, WEFT_ALL_REDUCE, 16 * MIB);
    struct weft_plan large = plan_of(&layout, WEFT_ALL_REDUCE, 256 * MIB);
    cr_expect(weft_min(medium.slot_bytes, large.slot_bytes) >= hosts[i].least_slot_kib * KIB &&
                  medium.rounds <= hosts[i].most_rounds_of_16_mib &&
                  large.rounds <= hosts[i].most_rounds_of_256_mib,
              HOST ": %u rounds of %u bytes, and %u of %u", OF(&layout), medium.rounds, medium.slot_bytes,
              large.rounds, large.slot_bytes);
  }
}

/* The scratch and the lanes' state take a 2 MiB page each. */
static void check_memory(const struct weft_layout *layout) {
  cr_expect_leq(weft_round_up(weft_arena_bytes(layout, weftChannelP2p), 2 * MIB) + 4 * MIB, 64 * MIB, HOST,
                OF(layout));
}

Test(link_rules, a_rank_stays_within_64_mib) {
  on_every_host(check_memory);
}

static uint64_t first_limit(struct weft_gpu_link link, int nranks, int lanes, enum weft_kind kind) {
  struct weft_rule rows[WEFT_MOST_LINK_RULES];
  weft_link_rules(rows, (struct weft_linked_gpus){link, nranks, lanes}, kind);
  return rows[0].most_bytes;
}

/* One hop sends more bytes than two, which a faster link forgives, and a longer one makes worth it. */
Test(link_rules, one_hop_serves_larger_calls_on_faster_and_longer_links) {
  static const enum weft_kind kinds[] = {WEFT_ALL_REDUCE, WEFT_BROADCAST};
  for (int i = 0; i < 2; i++) {
    uint64_t a100 = first_limit(WEFT_NVLINK_AT(A100), 8, weft_select_own_lanes(A100), kinds[i]);
    uint64_t h100 = first_limit(WEFT_NVLINK_AT(H100), 8, weft_select_own_lanes(H100), kinds[i]);
    uint64_t b200 = first_limit(WEFT_NVLINK_AT(B200), 8, weft_select_own_lanes(B200), kinds[i]);
    cr_expect(first_limit(WEFT_PCIE_LINK, 8, 32, kinds[i]) < a100 && a100 < h100 && h100 < b200);
    cr_expect_gt(first_limit((struct weft_gpu_link){H100, 1000}, 8, 32, kinds[i]), h100);
    cr_expect_gt(first_limit(WEFT_NVLINK_AT(H100), 4, 32, kinds[i]), h100);
    cr_expect_lt(first_limit(WEFT_NVLINK_AT(H100), 8, 8, kinds[i]), h100, "few lanes are a slow link");
  }
}

Test(link_rules, zero_copy_starts_later_on_longer_links_and_sooner_on_few_lanes) {
  struct weft_linked_gpus usual = {WEFT_NVLINK_AT(B200), 8, 16}, far = usual, few = usual;
  far.link.latency_ns *= 2, few.lanes /= 2;
  uint64_t limit = weft_packets_beat_zero_copy(usual, WEFT_ALL_REDUCE);
  cr_expect_gt(weft_packets_beat_zero_copy(far, WEFT_ALL_REDUCE), limit);
  cr_expect_lt(weft_packets_beat_zero_copy(few, WEFT_ALL_REDUCE), limit);
}

static bool offers_zero_copy(const struct weft_layout *layout, uint64_t bytes) {
  struct weft_call call = {
      .bytes = bytes, .plan = plan_of(layout, WEFT_ALL_REDUCE, bytes), .kind = WEFT_ALL_REDUCE};
  struct weft_zero_copy_plan plan;
  return weft_select_zero_copy(&plan, layout, WEFT_NVLINK, &call);
}

static void check_zero_copy(const struct weft_layout *layout) {
  cr_expect_not(offers_zero_copy(layout, MIB), HOST, OF(layout));
  cr_expect(offers_zero_copy(layout, 8 * MIB), HOST, OF(layout));
}

Test(link_rules, zero_copy_takes_over_where_it_beats_packets) {
  on_every_host(check_zero_copy);
  struct weft_layout few_lanes = nvlink_host(H100, 8, 4);
  cr_expect(plan_of(&few_lanes, WEFT_ALL_REDUCE, 256 * KIB).packets &&
            offers_zero_copy(&few_lanes, 256 * KIB));
}

Test(link_rules, fewer_lanes_than_the_link_needs_are_all_used) {
  for (int lanes = 1; lanes <= 16; lanes *= 2) {
    struct weft_layout layout = nvlink_host(B200, 8, lanes);
    cr_expect_eq(plan_of(&layout, WEFT_ALL_REDUCE, 256 * MIB).lanes, lanes);
  }
}

/* Each of the engines' kernels is a one-shot or a two-shot. These are their rules for choosing: vLLM's in
 * custom_all_reduce.cuh, and FlashInfer's in trtllm_ar.py. */
static bool vllm_takes_one_shot(int nranks, uint64_t bytes) {
  return nranks == 2 || bytes < (nranks <= 4 ? 512 : 256) * KIB;
}

static bool flashinfer_takes_one_shot(int nranks, uint64_t bytes) {
  return 2 * bytes * nranks <= (nranks == 2 ? 512 : nranks == 4 ? 64 : 42) * MIB;
}

static uint64_t link_bytes(bool one_shot, uint64_t nranks, uint64_t bytes) {
  return one_shot ? (nranks - 1) * bytes : 2 * (nranks - 1) * bytes / nranks;
}

/* Packets have no flags. tests/unit/collectives/rules.c counts a two-shot's bytes piece by piece. */
static void check_link_bytes(const struct weft_layout *layout) {
  int nranks = layout->nranks;
  for (uint64_t bytes = 8 * KIB; bytes <= 256 * MIB; bytes += bytes < 4 * MIB ? 4 * KIB : bytes) {
    struct weft_plan plan = plan_of(layout, WEFT_ALL_REDUCE, bytes);
    uint64_t ours = (plan.algorithm == WEFT_ONE_SHOT ? bytes : 2 * plan.block_bytes) * (nranks - 1);
    cr_assert(ours <= link_bytes(vllm_takes_one_shot(nranks, bytes), nranks, bytes) &&
                  ours <= link_bytes(flashinfer_takes_one_shot(nranks, bytes), nranks, bytes),
              HOST " send %ju bytes each for %ju", OF(layout), (uintmax_t)ours, (uintmax_t)bytes);
  }
}

Test(link_rules, no_allreduce_sends_more_than_the_engines_kernels) {
  on_every_host(check_link_bytes);
}

Test(link_rules, only_ranks_that_all_have_pull_buffers_share_slots_between_the_ways) {
  struct weft_layout pair = nvlink_host(H100, 2, 0), eight = nvlink_host(H100, 8, 0);
  cr_expect(plan_of(&eight, WEFT_ALL_REDUCE, 16 * MIB).pulls);
  cr_expect_not(plan_of(&eight, WEFT_ALL_REDUCE, MIB).pulls, "packets are pushed");
  cr_expect_not(plan_of(&eight, WEFT_REDUCE, 16 * MIB).pulls);
  cr_expect_not(plan_of(&pair, WEFT_ALL_REDUCE, 16 * MIB).pulls);
  weft_layout_plan(&eight, 8, eight.kinds, WEFT_DEFAULT_STAGING_BYTES, 32, false);
  cr_expect_not(eight.all_pull, "PCIe");
  cr_expect_not(machine(8, 4, 4, weftChannelP2p, WEFT_DEFAULT_STAGING_BYTES, 32).all_pull);
}
