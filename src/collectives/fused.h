/* One lane's run of a group's fused calls.
 *
 * The ranks need not group their calls alike, so they agree on fusing while the kernel runs. A rank posts the
 * first member's signature as that call alone would, and marks it as an offer. Beside it goes a digest of all
 * the members, with a phase bit as in zero_copy/offers.h. Across islands the offer is relayed only by an
 * island that is unanimous. So either all ranks find that all have made the same offer, or none does.
 *
 * If they have, the members run together. If not, they run in turn, and send just what their own kernels
 * would. That is also how a mismatch within a group gets its usual error. */
#ifndef WEFT_COLLECTIVES_FUSED_H
#define WEFT_COLLECTIVES_FUSED_H

#include "collectives/variable.h"

/* ---- Agreeing ---- */

enum { DIGEST_PHASE_SHIFT = 63 };

/* Posts the signature with an offer. `phases` holds the last phase bit that we sent with each parity: two
 * bits for our island, and then two for the positions that we serve. */
WEFT_INLINE void post_group(struct lane *lane, struct team team, uint64_t digest, uint64_t *phases,
                            bool is_relay) {
  unsigned bit = 2 * is_relay + parity(lane);
  *phases ^= 1U << bit;
  uint64_t phase = *phases >> bit & 1;
  FOR_CONTROL (i, lane, team.size) {
    int position = team_position(lane, team, i);
    if (position != own_position(lane))
      link_signal(lane, position, WEFT_HEADER_WORD(group_digests, parity(lane)),
                  phase << DIGEST_PHASE_SHIFT | digest, true);
  }
  lane->signature.what |= WEFT_OFFER_MADE | phase * WEFT_OFFER_PHASE;
  post_signature(lane, team, false);
  lane->signature.what &= ~WEFT_OFFER_MASK;
}

/* Lane 0 leaves its verdict for the other lanes. They need it where the mailboxes lie in host memory, and
 * wherever they are so late that a peer has gone on to its next call with this parity. */
WEFT_INLINE bool has_verdict(const struct lane *lane, bool *agrees) {
  uint64_t word = weft_dev_load(&lane->view->state->group_verdict) ^ (lane->sequence + 1) << 1;
  *agrees = word == 1;
  return word <= 1;
}

/* Matches `position`'s signature, and returns whether it makes our offer. */
WEFT_INLINE bool makes_our_offer(struct lane *lane, int position, uint64_t digest) {
  const uint64_t *word = rx_word(lane, position, WEFT_HEADER_WORD(group_digests, parity(lane)));
  weftDevSpin_t spin = spin_start();
  do {
    struct weft_signature theirs;
    uint64_t offered = weft_dev_load(word);
    bool agrees = false, has_heard = lane->id != 0 && has_verdict(lane, &agrees);
    bool is_posted = read_signature(lane, rx_word(lane, position, mailbox(lane, 0)), &theirs);
    if (has_heard)
      return agrees;
    if (!is_posted)
      continue;
    check_signature(lane, position, theirs);
    if (lane->failed || !(theirs.what & WEFT_OFFER_MADE))
      return false;
    if (offered >> DIGEST_PHASE_SHIFT == (theirs.what & WEFT_OFFER_PHASE) / WEFT_OFFER_PHASE)
      return (offered ^ digest) << 1 == 0;
  } while (keep_waiting(lane, &spin, position));
  return false;
}

WEFT_INLINE bool all_make_our_offer(struct lane *lane, struct team team, uint64_t digest) {
  bool declines = false;
  FOR_CONTROL (i, lane, team.size) {
    int position = team_position(lane, team, i);
    if (position != own_position(lane) && !lane->failed)
      declines |= !makes_our_offer(lane, position, digest);
  }
  return control_sync(lane) && !control_any(declines);
}

/* An island that is not unanimous stops here, since its members that made no offer may be waiting for our
 * data before they relay. */
WEFT_INLINE bool control_agrees(struct lane *lane, uint64_t digest, uint64_t phases) {
  bool agrees = false;
  for (int polls = 0; lane->id != 0 && lane->view->polls_host && polls < LANE_0_POLLS; polls++)
    if (!control_any(!has_verdict(lane, &agrees)))
      return agrees;

  struct team direct = is_relayed(lane) ? team_of_island(lane) : team_of_all(lane);
  if (lane->id == 0)
    post_group(lane, direct, digest, &phases, false);
  agrees = all_make_our_offer(lane, direct, digest);
  bool relays = agrees && is_relayed(lane);
  if (relays && lane->id == 0)
    post_group(lane, team_of_served(lane), digest, &phases, true);
  if (relays)
    agrees = all_make_our_offer(lane, team_of_rail_peers(lane), digest);
  if (lane->id == 0)
    lane->handshake = relays ? HANDSHAKE_DONE : HANDSHAKE_ISLAND;
  FOR_CONTROL (i, lane, lane->id == 0 && !lane->failed) {
    weft_dev_store(&lane->view->state->group_verdict, (lane->sequence + 1) << 1 | agrees);
    weft_dev_store(&lane->view->state->group_phases, phases);
  }
  return agrees;
}

/* For the whole lane, which has the first member's signature. `phases` is the state's `group_phases`.
 *
 * Each member takes a sequence number, whose parity chooses a half of the staging. The call after the group
 * must not take the half that the group's data did. With an odd number of members the first one's half will
 * do. With an even number the data moves under the last one's number. Lane 0 then makes that one's handshake
 * too, to learn that each peer's lane 0 has read our offer, which our next call overwrites. The other lanes
 * need no such handshake: one that misses an offer takes the verdict of its own rank's lane 0. */
WEFT_INLINE bool agree_to_fuse(struct lane *lane, struct weft_tables tables, uint64_t phases) {
  int nmembers = tables.compound->nmembers;
  bool declines = is_control(lane) && !control_agrees(lane, tables.compound->digest, phases);
  if (lane_any(declines))
    return false;
  lane->handshake = nmembers % 2 || lane->id != 0 ? HANDSHAKE_DONE : HANDSHAKE_NONE;
  if (nmembers % 2 == 0) {
    lane->sequence += nmembers - 1;
    lane->signature = tables.members[nmembers - 1].signature;
  }
  return true;
}

/* ---- Running the members ---- */

#define RUN_MEMBER(id, name, serves, as_packets, properties, planner, function, kernels)                     \
  if ((lane->packets ? (as_packets) : (serves)) & kinds && call.plan.algorithm == (id))                      \
    function(lane, &call);

/* The last two are constants, which leave out the code that no member can need. */
WEFT_INLINE void run_member(struct lane *lane, const struct weft_member *member, unsigned kinds,
                            bool may_reduce) {
  struct weft_call call = weft_call_of(member);
  lane->variable = lane->by_pairs = false;
  lane->reduces = may_reduce && (REDUCES | 1U << WEFT_REDUCE_SCATTER) >> call.kind & 1;
  lane->count = call.plan.lanes;
  if (call.bytes && lane->id < lane->count) {
    WEFT_ALGORITHM_TABLE(RUN_MEMBER)
  }
}

/* Packets need no signals, so a member can take any lanes and any slots. Members that share a lane run there
 * in the same order on all ranks. */
WEFT_INLINE void run_side_by_side(struct lane *lane, struct weft_tables tables, bool may_reduce) {
  int id = lane->id, lanes = tables.compound->lanes;
  lane->variable = lane->by_pairs = false;
  collective_begin(lane, tables.compound->calls, false);
  for (int i = 0; i < tables.compound->nmembers && is_worker(lane); i++) {
    const struct weft_member *member = &tables.members[i];
    lane->id = id - member->first_lane + (id < member->first_lane ? lanes : 0);
    lane->slot_base = member->slot_base;
    run_member(lane, member, ~0U, may_reduce);
  }
  lane->id = id;
  finish_handshake(lane);
}

/* A barrier of all the lanes, each of which has ended `calls` collectives. Between two members it stands in
 * for the end of a kernel. It needs no deadline there, since the other lanes' waits have theirs. */
WEFT_INLINE bool meet_other_lanes(struct lane *lane, int lanes, uint64_t calls, bool has_deadline) {
  uint64_t *arrivals = lane->view->state->arrivals;
  if (!lane_sync(lane))
    return false;
  /* Release and acquire: every lane has read its slots and emptied its packets before lane 0 posts the next
   * signature, which lets the peers fill them again. */
  FOR_CONTROL (i, lane, 1)
    weft_dev_release(&arrivals[lane->id], calls);
  FOR_CONTROL (other, lane, lanes) {
    weftDevSpin_t spin = spin_start();
    while (!weft_dev_has_reached(weft_dev_acquire(&arrivals[other]), calls) &&
           keep_waiting_for_lane(lane, &spin))
      if (!has_deadline)
        spin.since = 0;
  }
  return lane_sync(lane);
}

/* Runs member `index` as its own kernel would, on a copy of the lane. False if that has failed. */
WEFT_INLINE bool run_alone(struct lane lane, struct weft_tables tables, int index, unsigned protocols,
                           unsigned kinds, bool may_reduce) {
  const struct weft_member *member = &tables.members[index];
  use_protocol(&lane, protocols, protocol_for(tables.compound, &member->plan));
  lane.once = lane.variable = lane.by_pairs = false;
  lane.sequence += index, lane.signature = member->signature;
  lane.handshake = index ? HANDSHAKE_NONE : lane.handshake;
  collective_begin(&lane, tables.compound->calls, false);
  run_member(&lane, member, kinds, may_reduce);
  finish_handshake(&lane);
  return meet_other_lanes(&lane, tables.compound->lanes, lane.sequence + 1, false);
}

/* For a lane whose offer was declined. Returns how many members it has completed, and moves its clock on. */
WEFT_INLINE int run_in_turn(struct lane *lane, struct weft_tables tables, unsigned protocols, unsigned kinds,
                            bool may_reduce) {
  /* A stream that cannot run all the lanes at once gets an error here. It would hang after the first member.
   */
  lane->signature = tables.members->signature;
  meet_other_lanes(lane, tables.compound->lanes, lane->sequence, true);
  int i = 0;
  for (; i < tables.compound->nmembers && !lane->failed; i += !lane->failed) {
    const struct weft_plan *plan = &tables.members[i].plan;
    if (plan->packets || !(protocols & ANY_ROUNDS))
      lane->failed = !run_alone(*lane, tables, i, protocols & ANY_PACKETS, kinds, may_reduce);
    else
      lane->failed = !run_alone(*lane, tables, i, protocols & ANY_ROUNDS, kinds, may_reduce);
    lane->clock += plan->rounds;
  }
  return i;
}

#endif
