/* The selection table. The rows in this file were measured with all ranks on one GPU or one machine, where
 * tcp is loopback. Those for NVLink and PCIe come from link_rules.c, and network_cost.c chooses
 * among those for GPUs on a network. */
#include "collectives/rules.h"

#include "collectives/algorithms/table.h"
#include "collectives/network_cost.h"
#include "collectives/traits.h"
#include "transport/layout.h"

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define ANY_RANKS WEFT_MAX_RANKS
#define ANY_SIZE WEFT_MAX_BYTES
#define PACKETS 0
#define COPIED WEFT_COPIED_LAG
#define ALL_GATHER (1 << WEFT_ALL_GATHER)

/* clang-format off */
/* kinds                       ranks      size       algorithm      lag      lanes lane      slot */
static const struct weft_rule same_gpu[] = {
  {ALL_REDUCE,                 2,         304 * KIB, WEFT_ONE_SHOT, PACKETS, 64,   1 * KIB,  0},
  {ALL_REDUCE,                 4,         128 * KIB, WEFT_ONE_SHOT, PACKETS, 64,   2 * KIB,  0},
  {ALL_REDUCE,                 8,         32 * KIB,  WEFT_ONE_SHOT, PACKETS, 8,    1 * KIB,  0},
  {ALL_REDUCE,                 ANY_RANKS, 16 * KIB,  WEFT_ONE_SHOT, PACKETS, 64,   2 * KIB,  0},
  {REDUCES,                    2,         2 * MIB,   WEFT_TWO_SHOT, PACKETS, 64,   512,      0},
  {REDUCES,                    4,         1 * MIB,   WEFT_TWO_SHOT, PACKETS, 64,   512,      0},
  {REDUCES,                    ANY_RANKS, 768 * KIB, WEFT_TWO_SHOT, PACKETS, 64,   512,      0},
  {HALVES,                     2,         2 * MIB,   WEFT_TWO_SHOT, PACKETS, 64,   512,      0},
  {HALVES,                     4,         512 * KIB, WEFT_TWO_SHOT, PACKETS, 64,   1 * KIB,  0},
  {HALVES,                     ANY_RANKS, 128 * KIB, WEFT_TWO_SHOT, PACKETS, 64,   1 * KIB,  0},
  {BROADCAST | DIRECT,         2,         2 * MIB,   WEFT_EXCHANGE, PACKETS, 64,   1 * KIB,  0},
  {BROADCAST,                  ANY_RANKS, 1 * MIB,   WEFT_EXCHANGE, PACKETS, 64,   1 * KIB,  0},
  {DIRECT,                     4,         512 * KIB, WEFT_EXCHANGE, PACKETS, 64,   1 * KIB,  0},
  {DIRECT,                     ANY_RANKS, 256 * KIB, WEFT_EXCHANGE, PACKETS, 64,   1 * KIB,  0},
  {BROADCAST,                  2,         ANY_SIZE,  WEFT_EXCHANGE, 2,       64,   16 * KIB, 96 * KIB},
  {REDUCES | HALVES,           2,         ANY_SIZE,  WEFT_TWO_SHOT, 2,       64,   8 * KIB,  60 * KIB},
  {REDUCES,                    4,         ANY_SIZE,  WEFT_TWO_SHOT, 2,       64,   4 * KIB,  12 * KIB},
  {BROADCAST | HALVES,         4,         ANY_SIZE,  WEFT_TWO_SHOT, 2,       64,   4 * KIB,  20 * KIB},
  {REDUCES,                    ANY_RANKS, ANY_SIZE,  WEFT_TWO_SHOT, 2,       64,   4 * KIB,  8 * KIB},
  {BROADCAST | HALVES,         ANY_RANKS, ANY_SIZE,  WEFT_TWO_SHOT, 2,       64,   4 * KIB,  12 * KIB},
  {DIRECT,                     2,         ANY_SIZE,  WEFT_EXCHANGE, 2,       64,   4 * KIB,  60 * KIB},
  {DIRECT,                     4,         ANY_SIZE,  WEFT_EXCHANGE, 2,       64,   4 * KIB,  16 * KIB},
  {DIRECT,                     ANY_RANKS, ANY_SIZE,  WEFT_EXCHANGE, 2,       64,   4 * KIB,  8 * KIB},
};

#define SMALL_THROUGH_HOST \
  {ALL_REDUCE,             2,         64 * KIB,     WEFT_ONE_SHOT, PACKETS, 32,   1 * KIB,  0}, \
  {ALL_REDUCE,             4,         32 * KIB,     WEFT_ONE_SHOT, PACKETS, 32,   1 * KIB,  0}, \
  {ALL_REDUCE,             ANY_RANKS, 8 * KIB,      WEFT_ONE_SHOT, PACKETS, 32,   1 * KIB,  0}, \
  {REDUCES,                ANY_RANKS, 512 * KIB,    WEFT_TWO_SHOT, PACKETS, 8,    512,      0}, \
  {HALVES,                 2,         512 * KIB,    WEFT_TWO_SHOT, PACKETS, 16,   512,      0}, \
  {HALVES,                 ANY_RANKS, 64 * KIB,     WEFT_TWO_SHOT, PACKETS, 8,    512,      0}, \
  {BROADCAST,              ANY_RANKS, 256 * KIB,    WEFT_EXCHANGE, PACKETS, 16,   2 * KIB,  0}, \
  {DIRECT,                 2,         512 * KIB,    WEFT_EXCHANGE, PACKETS, 16,   2 * KIB,  0}, \
  {DIRECT,                 ANY_RANKS, 64 * KIB,     WEFT_EXCHANGE, PACKETS, 16,   2 * KIB,  0}

/* From three ranks on, sums and alltoalls are a quarter faster by kernel, in slots that stay in the host's cache,
 * than by copy engine. A row for the copy engines gives way where they cannot be used. */
static const struct weft_rule gpu_host_memory[] = {
  SMALL_THROUGH_HOST,
  {REDUCES,                2,         16 * MIB,     WEFT_TWO_SHOT, 2,       16,   4 * KIB,  8 * KIB},
  {ALL_GATHER,             2,         4 * MIB - 1,  WEFT_TWO_SHOT, 2,       8,    8 * KIB,  32 * KIB},
  {ALL_GATHER,             2,         16 * MIB - 1, WEFT_TWO_SHOT, COPIED,  16,   8 * KIB,  64 * KIB},
  {HALVES,                 2,         16 * MIB - 1, WEFT_TWO_SHOT, 2,       16,   4 * KIB,  8 * KIB},
  {DIRECT,                 2,         16 * MIB - 1, WEFT_EXCHANGE, 2,       16,   4 * KIB,  8 * KIB},
  {BROADCAST,              ANY_RANKS, 16 * MIB - 1, WEFT_EXCHANGE, 2,       16,   8 * KIB,  16 * KIB},
  {ALL_REDUCE,             2,         32 * MIB,     WEFT_ONE_SHOT, COPIED,  16,   8 * KIB,  128 * KIB},
  {ALL_REDUCE,             2,         ANY_SIZE,     WEFT_ONE_SHOT, COPIED,  16,   8 * KIB,  256 * KIB},
  {REDUCES | HALVES,       2,         ANY_SIZE,     WEFT_TWO_SHOT, COPIED,  16,   8 * KIB,  256 * KIB},
  {DIRECT,                 2,         ANY_SIZE,     WEFT_EXCHANGE, COPIED,  16,   8 * KIB,  128 * KIB},
  {BROADCAST,              ANY_RANKS, ANY_SIZE,     WEFT_EXCHANGE, COPIED,  16,   8 * KIB,  128 * KIB},
  {REDUCES,                4,         ANY_SIZE,     WEFT_TWO_SHOT, 2,       16,   4 * KIB,  8 * KIB},
  {REDUCES,                ANY_RANKS, 4 * MIB,      WEFT_TWO_SHOT, 2,       8,    4 * KIB,  4 * KIB},
  {HALVES,                 ANY_RANKS, 512 * KIB,    WEFT_TWO_SHOT, 2,       8,    4 * KIB,  4 * KIB},
  {ALL_GATHER,             ANY_RANKS, 16 * MIB - 1, WEFT_TWO_SHOT, 2,       16,   4 * KIB,  8 * KIB},
  {ALL_GATHER,             ANY_RANKS, ANY_SIZE,     WEFT_TWO_SHOT, COPIED,  16,   8 * KIB,  256 * KIB},
  {REDUCES | HALVES,       ANY_RANKS, ANY_SIZE,     WEFT_TWO_SHOT, 2,       16,   4 * KIB,  8 * KIB},
  {BROADCAST | DIRECT,     ANY_RANKS, ANY_SIZE,     WEFT_EXCHANGE, 2,       16,   4 * KIB,  8 * KIB},
};

/* With WEFT_COPY_ENGINES=on. The thresholds are not measured. */
static const struct weft_rule gpu_preferring_copies[] = {
  SMALL_THROUGH_HOST,
  {REDUCES,                ANY_RANKS, 4 * MIB - 1,  WEFT_TWO_SHOT, 2,       16,   4 * KIB,  8 * KIB},
  {HALVES,                 ANY_RANKS, 1 * MIB - 1,  WEFT_TWO_SHOT, 2,       16,   4 * KIB,  8 * KIB},
  {BROADCAST | DIRECT,     ANY_RANKS, 1 * MIB - 1,  WEFT_EXCHANGE, 2,       16,   4 * KIB,  8 * KIB},
  {ALL_REDUCE,             2,         32 * MIB,     WEFT_ONE_SHOT, COPIED,  16,   8 * KIB,  64 * KIB},
  {ALL_REDUCE,             2,         ANY_SIZE,     WEFT_ONE_SHOT, COPIED,  16,   8 * KIB,  256 * KIB},
  {REDUCES | HALVES,       ANY_RANKS, ANY_SIZE,     WEFT_TWO_SHOT, COPIED,  16,   8 * KIB,  128 * KIB},
  {BROADCAST | DIRECT,     ANY_RANKS, ANY_SIZE,     WEFT_EXCHANGE, COPIED,  16,   8 * KIB,  128 * KIB},
  {REDUCES | HALVES,       ANY_RANKS, ANY_SIZE,     WEFT_TWO_SHOT, 2,       16,   4 * KIB,  8 * KIB},
  {BROADCAST | DIRECT,     ANY_RANKS, ANY_SIZE,     WEFT_EXCHANGE, 2,       16,   4 * KIB,  8 * KIB},
};

/* Several islands on one host, whatever the fabric. These rows are not measured. They are those for host
 * memory, except that a large broadcast enters each island once. */
static const struct weft_rule gpu_mapped_islands[] = {
  {ALL_REDUCE,                 ANY_RANKS, 8 * KIB,   WEFT_ONE_SHOT, PACKETS, 32,   1 * KIB,  0},
  {REDUCES,                    ANY_RANKS, 256 * KIB, WEFT_TWO_SHOT, PACKETS, 8,    512,      0},
  {HALVES,                     ANY_RANKS, 32 * KIB,  WEFT_TWO_SHOT, PACKETS, 8,    512,      0},
  {BROADCAST | DIRECT,         ANY_RANKS, 64 * KIB,  WEFT_EXCHANGE, PACKETS, 32,   1 * KIB,  0},
  {ALL_REDUCE,                 ANY_RANKS, 64 * KIB,  WEFT_ONE_SHOT, 2,       16,   8 * KIB,  32 * KIB},
  {BROADCAST,                  ANY_RANKS, 64 * KIB,  WEFT_EXCHANGE, 2,       16,   8 * KIB,  32 * KIB},
  {BROADCAST | REDUCES | HALVES, ANY_RANKS, ANY_SIZE,  WEFT_TWO_SHOT, 2,       16,   8 * KIB,  32 * KIB},
  {DIRECT,                     ANY_RANKS, ANY_SIZE,  WEFT_EXCHANGE, 2,       16,   8 * KIB,  32 * KIB},
};

/* These are not tried in order: a call takes the one that network_cost.h expects to be fastest, with as many of
 * its lanes as pay. */
static const struct weft_rule gpu_network[] = {
  {ALL_REDUCE,                 ANY_RANKS, ANY_SIZE,  WEFT_HIERARCHICAL, 1,   64,   1 * KIB,  256 * KIB},
  {ALL_REDUCE,                 ANY_RANKS, ANY_SIZE,  WEFT_ONE_SHOT, 2,       64,   4 * KIB,  256 * KIB},
  {BROADCAST | DIRECT,         ANY_RANKS, ANY_SIZE,  WEFT_EXCHANGE, 2,       64,   4 * KIB,  256 * KIB},
  {BROADCAST | REDUCES | HALVES, ANY_RANKS, ANY_SIZE,  WEFT_PAIRWISE, 2,       64,   4 * KIB,  512 * KIB},
  {BROADCAST | REDUCES | HALVES, ANY_RANKS, ANY_SIZE,  WEFT_TWO_SHOT, 2,       64,   2 * KIB,  256 * KIB},
};

static const struct weft_rule cpu_memory[] = {
  {ALL_REDUCE,                 2,         64 * KIB,  WEFT_ONE_SHOT, 2,       64,   1 * KIB,  32 * KIB},
  {ALL_REDUCE,                 2,         ANY_SIZE,  WEFT_TWO_SHOT, 2,       64,   1 * KIB,  128 * KIB},
  {ALL_REDUCE,                 ANY_RANKS, 2 * KIB,   WEFT_ONE_SHOT, 2,       64,   1 * KIB,  32 * KIB},
  {BROADCAST | DIRECT,         ANY_RANKS, ANY_SIZE,  WEFT_EXCHANGE, 2,       64,   1 * KIB,  32 * KIB},
  {REDUCES | HALVES,           ANY_RANKS, ANY_SIZE,  WEFT_TWO_SHOT, 2,       64,   1 * KIB,  32 * KIB},
};

static const struct weft_rule cpu_network[] = {
  {ALL_REDUCE,                 2,         ANY_SIZE,  WEFT_ONE_SHOT, 1,       64,   1 * KIB,  256 * KIB},
  {ALL_REDUCE,                 ANY_RANKS, 32 * KIB,  WEFT_ONE_SHOT, 1,       64,   1 * KIB,  64 * KIB},
  {BROADCAST,                  2,         ANY_SIZE,  WEFT_EXCHANGE, 1,       64,   1 * KIB,  128 * KIB},
  {BROADCAST,                  ANY_RANKS, 16 * KIB,  WEFT_EXCHANGE, 1,       64,   1 * KIB,  64 * KIB},
  {BROADCAST | REDUCES | HALVES, ANY_RANKS, ANY_SIZE,  WEFT_TWO_SHOT, 1,       64,   1 * KIB,  64 * KIB},
  {DIRECT,                     ANY_RANKS, ANY_SIZE,  WEFT_EXCHANGE, 1,       64,   1 * KIB,  64 * KIB},
};
/* clang-format on */

#define LIST(rows)                                                                                           \
  { rows, sizeof(rows) / sizeof *(rows) }

static const struct weft_rule_list tables[WEFT_FABRICS] = {
    [WEFT_SAME_GPU] = LIST(same_gpu),     [WEFT_GPU_HOST_MEMORY] = LIST(gpu_host_memory),
    [WEFT_GPU_TCP] = LIST(gpu_network),   [WEFT_GPU_RDMA] = LIST(gpu_network),
    [WEFT_CPU_MEMORY] = LIST(cpu_memory), [WEFT_CPU_NETWORK] = LIST(cpu_network),
};

bool weft_has_link_rules(struct weft_linked_gpus *gpus, enum weft_fabric fabric,
                         const struct weft_layout *layout) {
  *gpus =
      (struct weft_linked_gpus){fabric == WEFT_NVLINK ? WEFT_NVLINK_AT(layout->nvlink_rate) : WEFT_PCIE_LINK,
                                layout->nranks, (int)layout->geometry.lanes};
  return fabric == WEFT_NVLINK || fabric == WEFT_PCIE;
}

struct weft_rule_list weft_rules(struct weft_rule room[WEFT_MOST_LINK_RULES], enum weft_fabric fabric,
                                 const struct weft_layout *layout, enum weft_kind kind) {
  struct weft_linked_gpus gpus;
  if (layout->nislands > 1 && fabric <= WEFT_GPU_HOST_MEMORY)
    return (struct weft_rule_list)LIST(gpu_mapped_islands);
  if (layout->prefers_copies)
    return (struct weft_rule_list)LIST(gpu_preferring_copies);
  if (weft_has_link_rules(&gpus, fabric, layout))
    return (struct weft_rule_list){room, weft_link_rules(room, gpus, kind)};
  return tables[fabric];
}

/* FNV-1a. It guards against mistakes only, as the ranks trust each other. */
uint64_t weft_digest_value(uint64_t digest, uint64_t value) {
  for (int shift = 0; shift < 64; shift += 8)
    digest = (digest ^ (value >> shift & 0xff)) * UINT64_C(0x100000001b3);
  return digest;
}

/* The algorithm goes in by name, since its number is only its place in the table. */
uint64_t weft_digest_rule(uint64_t digest, const struct weft_rule *rule) {
  uint64_t fields[] = {rule->kinds,      rule->most_ranks, rule->most_bytes, rule->lag,
                       rule->most_lanes, rule->lane_bytes, rule->slot_bytes};
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
    digest = weft_digest_value(digest, fields[i]);
  for (const char *letter = weft_algorithms[rule->algorithm].name; *letter; letter++)
    digest = weft_digest_value(digest, *letter);
  return digest;
}

static uint64_t digest_list(uint64_t digest, struct weft_rule_list list) {
  for (int i = 0; i < list.count; i++)
    digest = weft_digest_rule(digest, &list.rows[i]);
  return weft_digest_value(digest, list.count);
}

/* Derived rows go in by example, which catches a changed formula as well as a changed constant. */
static uint64_t digest_link(uint64_t digest, struct weft_gpu_link link) {
  struct weft_rule rows[WEFT_MOST_LINK_RULES];
  for (int nranks = 2; nranks <= 8; nranks *= 2) {
    for (int lanes = 1; lanes <= WEFT_MAX_LANES; lanes *= 8) {
      struct weft_linked_gpus gpus = {link, nranks, lanes};
      digest = weft_digest_value(digest, weft_packets_beat_zero_copy(gpus, WEFT_ALL_REDUCE));
      for (int kind = 0; kind < WEFT_KINDS; kind++)
        if (weft_traits_of(kind)->name)
          digest = digest_list(digest, (struct weft_rule_list){rows, weft_link_rules(rows, gpus, kind)});
    }
  }
  return digest;
}

/* So does the cost function. */
static uint64_t digest_network_cost(uint64_t digest) {
  struct weft_layout layout = {.nranks = 32, .nislands = 4, .smallest_island = 8, .largest_island = 8};
  for (int example = 0; example < 4 * WEFT_ALGORITHMS; example++) {
    bool is_large = example & 1;
    layout.uses_tcp = layout.rails_use_tcp = example & 2;
    struct weft_plan plan = {.chunks = is_large ? 64 : 1, .lag = 2, .lanes = 8, .algorithm = example / 4};
    struct weft_plan_request request = {&layout, NULL, WEFT_ALL_REDUCE,
                                        .bytes = is_large ? 256 * MIB : 64 * KIB};
    digest = weft_digest_value(digest, weft_network_cost(&plan, &request));
  }
  return digest;
}

uint64_t weft_rules_digest(void) {
  uint64_t digest = digest_list(WEFT_DIGEST_SEED, (struct weft_rule_list)LIST(gpu_mapped_islands));
  digest = digest_list(digest, (struct weft_rule_list)LIST(gpu_preferring_copies));
  for (int fabric = 0; fabric < WEFT_FABRICS; fabric++)
    digest = digest_list(digest, tables[fabric]);
  digest = digest_network_cost(digest);
  return digest_link(digest_link(digest, WEFT_PCIE_LINK), WEFT_NVLINK_AT(WEFT_USUAL_NVLINK_RATE));
}
