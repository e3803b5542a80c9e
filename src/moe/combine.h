/* A combine, for one lane of either engine.
 *
 * Each rank leaves one row for each place in its own slab, and raises a flag. A token's owner then loads the
 * rows from the members and sums them as they arrive, so rows that the experts wrote in place are never
 * copied. For a token of another domain the relay does that, and sends back the one sum.
 *
 * Each sum takes its terms in a fixed order: a rank's experts by choice, a domain's ranks by rank, and the
 * domains by their lowest rank. */
#ifndef WEFT_MOE_COMBINE_H
#define WEFT_MOE_COMBINE_H

#include "moe/sync.h"

/* Where the term for `bit` goes, in a sum of one term for each of `bits`. */
WEFT_INLINE uint32_t term_of(uint32_t bits, uint32_t bit) {
  return count_bits(bits & ((1U << bit) - 1));
}

WEFT_INLINE uint32_t result_items(const struct moe_lane *lane, uint32_t rows, uint32_t piece_bytes) {
  return rows * pieces_in(lane->map->row_bytes, piece_bytes);
}

/* ---- This rank's row for each place ---- */

WEFT_INLINE void copy_results(const struct moe_lane *lane) {
  const struct weft_moe_map *map = lane->map;
  FOR_ITEMS (item, lane, result_items(lane, all_places(lane), WEFT_MOE_COPY_BYTES)) {
    struct span span = result_span(map, item, WEFT_MOE_COPY_BYTES);
    if (!local_choices(lane, span.row))
      continue;
    uint64_t offset = result_offset(map, span, span.row);
    struct piece piece = load_piece(lane->call->results + offset, offset, span.bytes);
    store_piece(&piece, map->slab + map->at.results + offset);
  }
}

WEFT_INLINE void sum_experts(const struct moe_lane *lane) {
  const struct weft_moe_map *map = lane->map;
  const float *weights = (const float *)(map->slab + map->at.weights);
  FOR_ITEMS (item, lane, result_items(lane, all_places(lane), WEFT_MOE_EXPERT_SUM_BYTES)) {
    struct span span = result_span(map, item, WEFT_MOE_EXPERT_SUM_BYTES);
    uint32_t choices = local_choices(lane, span.row);
    if (!choices)
      continue;
    FOR_WARP (choice, map->top_k) {
      if (!(choices >> choice & 1))
        continue;
      uint32_t term = term_of(choices, choice);
      lane->terms->rows[term] =
          lane->call->results + result_offset(map, span, row_of(lane, span.row, choice));
      lane->terms->weights[term] = lane->call->weighted ? weights[span.row * map->top_k + choice] : 1;
    }
    sum_terms(lane, map->slab + map->at.results + result_offset(map, span, span.row), count_bits(choices),
              span.bytes, SUM_OF_EXPERTS);
  }
}

/* Rows that are in place were written before this launch, so one lane can vouch for them at once. */
WEFT_INLINE void offer_results(struct moe_lane *lane) {
  bool stages = weft_moe_stages(lane->map, lane->call);
  if (lane->by_expert || lane->call->weighted)
    sum_experts(lane);
  else if (stages)
    copy_results(lane);
  if (stages ? arrives_last(lane, WEFT_MOE_STAGED) : lane->id == 0)
    raise_flag(lane, WEFT_MOE_READY, stages);
}

/* ---- The domain's sum for each token ---- */

/* A piece of one token's sum. */
struct member_sum {
  uint64_t offset;
  uint32_t terms, bytes;
};

/* By a warp: lists the members' rows for an item. That needs only the token's route, and none of their flags.
 */
WEFT_INLINE struct member_sum list_members(const struct moe_lane *lane, struct source source, uint32_t item) {
  const struct weft_moe_map *map = lane->map;
  struct span span = result_span(map, item, WEFT_MOE_RANK_SUM_BYTES);
  uint32_t members = members_needed(lane, source, span.row);
  uint64_t offset = map->at.results + result_offset(map, span, place_of(lane, source.rank, span.row));
  FOR_WARP (member, map->members)
    if (members >> member & 1)
      lane->terms->rows[term_of(members, member)] = map->slabs[member] + offset;
  struct member_sum sum = {result_offset(map, span, span.row), count_bits(members), span.bytes};
  return sum;
}

/* With several domains: sums the members' rows for the first `tokens` of `source` into `sums`. A token
 * that needs no member is left out. */
WEFT_INLINE void sum_members(const struct moe_lane *lane, struct source source, uint32_t tokens, char *sums) {
  FOR_ITEMS (item, lane, result_items(lane, tokens, WEFT_MOE_RANK_SUM_BYTES)) {
    struct member_sum sum = list_members(lane, source, item);
    if (sum.terms)
      sum_terms(lane, sums + sum.offset, sum.terms, sum.bytes, SUM_OF_RANKS);
  }
}

/* With one domain. A warp lists its first rows while the flags are on their way. */
WEFT_INLINE void sum_within(struct moe_lane *lane) {
  uint32_t item = first_item(lane), items = result_items(lane, lane->call->tokens, WEFT_MOE_RANK_SUM_BYTES);
  struct member_sum sum = {0, 0, 0};
  if (item < items)
    sum = list_members(lane, own_parcel(lane), item);
  if (!await_flags(lane, WEFT_MOE_READY))
    return;
  peers_are_running();
  while (item < items) {
    sum_terms(lane, lane->call->output + sum.offset, sum.terms, sum.bytes, SUM_OF_RANKS);
    if ((item = next_item(lane, item)) < items)
      sum = list_members(lane, own_parcel(lane), item);
  }
}

/* ---- Between domains ---- */

/* By one lane. */
WEFT_INLINE void send_sums(struct moe_lane *lane) {
  const struct weft_moe_map *map = lane->map;
  FOR_THREADS (i, map->served * lane->call->places) {
    uint32_t slot = i / lane->call->places, token = i % lane->call->places;
    struct source source = served_parcel(lane, slot);
    uint64_t run = run_from(lane, source, token, map->domain);
    if (run)
      put(lane, source.rank, sum_offset(map, map->at.domain_sums, map->domain, token),
          map->slab + sum_offset(map, map->at.served_sums, slot, token), run * map->row_bytes);
  }
  if (!agree(lane)) /* every put is queued, and every route read, before any signal */
    return;
  FOR_THREADS (slot, map->served)
    send_signal(lane, served_rank(lane, slot), WEFT_MOE_SUMS_SENT);
}

WEFT_INLINE void sum_domains(const struct moe_lane *lane) {
  const struct weft_moe_map *map = lane->map;
  FOR_ITEMS (item, lane, result_items(lane, lane->call->tokens, WEFT_MOE_RANK_SUM_BYTES)) {
    struct span span = result_span(map, item, WEFT_MOE_RANK_SUM_BYTES);
    uint32_t count = 0;
    for (uint32_t first = 0; first < (uint32_t)map->domains; first += WARP_THREADS) {
      uint32_t domain = first + warp_thread(), found;
      bool needs = needs_domain(lane, own_parcel(lane), span.row, (int)domain);
      uint32_t term = count + warp_sum_before(needs, &found);
      if (needs)
        lane->terms->rows[term] =
            map->slab + sum_offset(map, map->at.domain_sums, domain, span.row) + span.start;
      count += found;
    }
    sum_terms(lane, lane->call->output + result_offset(map, span, span.row), count, span.bytes, SUM_OF_RANKS);
  }
}

/* The served ranks' sums go first, and ours are made while theirs travel. A warp reads back only the pieces
 * of our own domain's sum that it wrote itself. */
WEFT_INLINE void sum_across(struct moe_lane *lane) {
  const struct weft_moe_map *map = lane->map;
  for (int slot = 0; slot < map->served; slot++)
    sum_members(lane, served_parcel(lane, slot), lane->call->places,
                map->slab + sum_offset(map, map->at.served_sums, slot, 0));
  bool sends = arrives_last(lane, WEFT_MOE_SUMMED);
  if (sends)
    send_sums(lane);
  sum_members(lane, own_parcel(lane), lane->call->tokens,
              map->slab + sum_offset(map, map->at.domain_sums, map->domain, 0));
  FOR_THREADS (domain, map->domains)
    if ((int)domain != map->domain)
      await_signal(lane, relay_in(lane, (int)domain).rank, WEFT_MOE_SUMS_SENT);
  if (!agree(lane))
    return;
  sum_domains(lane);
  FOR_THREADS (slot, sends ? map->served : 0)
    await_puts(lane, served_rank(lane, slot));
}

/* ---- The call ---- */

/* A lane poisons the pieces that it would have summed, so no other lane's stores can meet them. */
WEFT_INLINE void poison_output(const struct moe_lane *lane) {
  FOR_ITEMS (item, lane, result_items(lane, lane->call->tokens, WEFT_MOE_RANK_SUM_BYTES)) {
    struct span span = result_span(lane->map, item, WEFT_MOE_RANK_SUM_BYTES);
    FOR_WARP (i, span.bytes)
      lane->call->output[result_offset(lane->map, span, span.row) + i] = (char)0xff;
  }
}

WEFT_INLINE void take_combine_steps(struct moe_lane *lane) {
  if (posts(lane->call))
    offer_results(lane);
  if (!lane->call->waits)
    return;
  if (!lane->across)
    sum_within(lane);
  else if (await_flags(lane, WEFT_MOE_READY))
    sum_across(lane);
}

WEFT_INLINE void run_combine(struct moe_lane *lane) {
  if (begin_steps(lane))
    take_combine_steps(lane);
  if (!agree(lane) && lane->call->waits)
    poison_output(lane);
}

#endif
