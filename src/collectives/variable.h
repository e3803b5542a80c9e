/* One lane's run of a variable collective. The algorithms are those of the even calls.
 *
 * In an allgather or a reduce-scatter every rank knows all the counts, and plans for the largest. The
 * signature holds their digest. Ranks whose digests differ then swap the counts themselves, for the error. */
#ifndef WEFT_COLLECTIVES_VARIABLE_H
#define WEFT_COLLECTIVES_VARIABLE_H

#include "collectives/algorithms/table.h"
#include "collectives/collective.h"

static_assert(COMPOUND, "define WEFT_COMPOUND before any include");

/* Sets of protocols. */
enum {
  ANY_PACKETS = 1 << WEFT_PACKETS | 1 << WEFT_MASKED_PACKETS,
  ANY_ROUNDS = 1 << WEFT_ROUNDS | 1 << WEFT_ROUNDS_ACROSS,
};

WEFT_INLINE enum weft_protocol protocol_for(const struct weft_compound *compound,
                                            const struct weft_plan *plan) {
  return weft_protocol_of(plan, 1 + compound->across);
}

/* `possible` has a bit for each protocol that the caller may meet. It is a constant, and so with a single bit
 * the answer is one too. */
WEFT_INLINE bool is_protocol(unsigned possible, enum weft_protocol protocol, enum weft_protocol wanted) {
  return possible == 1U << wanted || (possible >> wanted & 1 && protocol == wanted);
}

/* The possible ones are all packets, or all rounds. */
WEFT_INLINE void use_protocol(struct lane *lane, unsigned possible, enum weft_protocol protocol) {
  lane->masked = is_protocol(possible, protocol, WEFT_MASKED_PACKETS);
  lane->packets = possible & ANY_PACKETS;
  lane->across = is_protocol(possible, protocol, WEFT_ROUNDS_ACROSS);
  lane->arenas = PACKETS_USE_ARENAS && lane->packets;
}

/* A failure is final, so these words are written once, and need only a mark that they have come. */
#define COUNT_POSTED (UINT64_C(1) << 63)

WEFT_INLINE void post_counts(struct lane *lane, struct team team) {
  for (int i = 0; i < team.size; i++) {
    int position = team_position(lane, team, i);
    for (int block = 0; block < position_count(lane) && position != own_position(lane); block++)
      link_signal(lane, position, WEFT_HEADER_WORD(disputed_counts, block),
                  COUNT_POSTED | lane->slices[block].bytes, block + 1 < position_count(lane));
  }
}

/* For a thread whose check_signature has found another digest. Whoever posted that one finds a difference
 * too, with some rank, and each then sends its counts to all that get its signature. */
WEFT_INLINE void settle_dispute(struct lane *lane) {
  int position = lane->disputed - 1;
  lane->failed = false;
  post_counts(lane, is_relayed(lane) ? team_of_island(lane) : team_of_all(lane));
  if (is_relayed(lane))
    post_counts(lane, team_of_served(lane));
  descriptors_flush(lane);
  for (int block = 0; block < position_count(lane) && !lane->failed; block++) {
    const uint64_t *word = rx_word(lane, position, WEFT_HEADER_WORD(disputed_counts, block));
    weftDevSpin_t spin = spin_start();
    while (!weft_dev_load(word) && keep_waiting(lane, &spin, position)) {
    }
    uint64_t theirs = weft_dev_load(word) & ~COUNT_POSTED;
    if (!lane->failed && theirs != lane->slices[block].bytes)
      report_counts(lane, position, block, lane->slices[block].bytes, theirs);
  }
  lane->failed = true;
}

WEFT_INLINE void finish_blocks(struct lane *lane) {
  finish_handshake(lane);
  if (is_control(lane) && lane->disputed)
    settle_dispute(lane);
}

/* `general` is collective_begin's. */
WEFT_INLINE void run_blocks(struct lane *lane, const struct weft_call *call, bool general) {
  lane->variable = true, lane->by_pairs = false;
  if (collective_begin(lane, call, general) && call->bytes && lane->id < lane->count)
    two_shot(lane, call);
  finish_blocks(lane);
}

/* The call for the packets, or that for the rounds. A peer with other counts may never send its packets, so
 * the counts are matched while those are awaited, or on a CPU before. */
WEFT_INLINE void run_pairs(struct lane *lane, const struct weft_call *call, bool is_first) {
  lane->variable = false, lane->by_pairs = true;
  if (is_first)
    post_pairs(lane);
  if (!ROLES_OVERLAP && lane->packets) {
    finish_handshake(lane);
    match_pairs(lane);
  }
  if (lane->id < lane->count)
    exchange(lane, call);
  finish_handshake(lane);
  match_pairs(lane);
}

/* Runs call `index` of the compound, in a protocol that use_protocol has set. */
WEFT_INLINE void run_variable(struct lane *lane, struct weft_tables tables, int index, bool general) {
  const struct weft_call *call = &tables.compound->calls[index];
  lane->slices = tables.slices, lane->packet_limit = tables.compound->packet_limit;
  lane->count = call->plan.lanes;
  if (!lane->reduces && tables.compound->form == WEFT_PAIRS)
    run_pairs(lane, call, index == 0);
  else
    run_blocks(lane, call, general);
}

/* By how much the call has moved the clock on. Only the control knows. */
WEFT_INLINE uint32_t rounds_taken(const struct lane *lane, const struct weft_compound *compound) {
  return compound->form == WEFT_PAIRS ? lane->most_rounds : compound->calls[0].plan.rounds;
}

#endif
