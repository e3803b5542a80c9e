/* The primitives of lane.h on a CPU thread. Include that header instead. */
#ifndef WEFT_MOE_HOST_LANE_H
#define WEFT_MOE_HOST_LANE_H

#define FOR_THREADS(i, count) for (uint32_t i = 0; (i) < (uint32_t)(count); (i)++)
#define FOR_WARP(i, count) FOR_THREADS (i, count)

enum { WARP_THREADS = 1, LANE_WARPS = 1 };

WEFT_INLINE uint32_t warp_in_lane(void) {
  return 0;
}

WEFT_INLINE uint32_t warp_thread(void) {
  return 0;
}

WEFT_INLINE uint32_t warp_or(uint32_t bits) {
  return bits;
}

WEFT_INLINE uint32_t warp_sum_before(uint32_t value, uint32_t *total) {
  *total = value;
  return 0;
}

WEFT_INLINE uint32_t count_bits(uint32_t bits) {
  return __builtin_popcount(bits);
}

WEFT_INLINE uint32_t lowest_bit(uint32_t bits) {
  return __builtin_ctz(bits);
}

WEFT_INLINE bool count_arrival(uint32_t *counter,
                               uint32_t lanes) { /* NOLINT(readability-non-const-parameter) */
  if (__atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL) < lanes)
    return false;
  __atomic_store_n(counter, 0, __ATOMIC_RELAXED);
  return true;
}

WEFT_INLINE void store_word(int32_t *word, int32_t value) { /* NOLINT(readability-non-const-parameter) */
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

struct piece {
  const char *from;
  uint32_t bytes;
};

WEFT_INLINE struct piece load_piece(const char *from, uint64_t offset, uint32_t bytes) {
  (void)offset;
  return (struct piece){from, bytes};
}

WEFT_INLINE void store_piece(const struct piece *piece, char *to) {
  memcpy(to, piece->from, piece->bytes);
}

void weft_moe_sum_on_host(const struct moe_terms *terms, uint32_t count, bool weighted, weftDataType_t type,
                          char *sum, uint32_t bytes);

WEFT_INLINE void sum_terms(const struct moe_lane *lane, char *sum, uint32_t count, uint32_t bytes,
                           enum sum_kind kind) {
  weft_moe_sum_on_host(lane->terms, count, kind == SUM_OF_EXPERTS && lane->call->weighted, lane->map->type,
                       sum, bytes);
}

WEFT_INLINE void peers_are_running(void) {}

#endif
