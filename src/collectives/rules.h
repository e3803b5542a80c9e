/* The rows by which a call's plan is selected. */
#ifndef WEFT_COLLECTIVES_RULES_H
#define WEFT_COLLECTIVES_RULES_H

#include "collectives/link_rules.h"

/* The engine, and the slowest link that a collective crosses. */
enum weft_fabric {
  WEFT_SAME_GPU,
  WEFT_NVLINK,
  WEFT_PCIE,
  WEFT_GPU_HOST_MEMORY,
  WEFT_GPU_TCP, /* any pair is on tcp */
  WEFT_GPU_RDMA,
  WEFT_CPU_MEMORY,
  WEFT_CPU_NETWORK,
  WEFT_FABRICS
};

struct weft_rule_list {
  const struct weft_rule *rows;
  int count;
};

/* Whether a fabric's rows are derived from its link, and if so what from. */
bool weft_has_link_rules(struct weft_linked_gpus *gpus, enum weft_fabric fabric,
                         const struct weft_layout *layout);

/* Built-in rows, among which are all those for `kind`. The last of those takes any size. Rows that have to be
 * derived are written to `room`. */
struct weft_rule_list weft_rules(struct weft_rule room[WEFT_MOST_LINK_RULES], enum weft_fabric fabric,
                                 const struct weft_layout *layout, enum weft_kind kind);

/* Digests start from this, and take in one value or one row at a time. */
#define WEFT_DIGEST_SEED UINT64_C(0xcbf29ce484222325)
uint64_t weft_digest_value(uint64_t digest, uint64_t value);
uint64_t weft_digest_rule(uint64_t digest, const struct weft_rule *rule);

/* Of all the built-in rows. Ranks with different rows would cut one call differently, so init compares it. */
uint64_t weft_rules_digest(void);

#endif
