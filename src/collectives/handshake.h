/* No collective succeeds before it has matched every rank's signature. Lane 0's control does that while the
 * data moves. It swaps signatures with the members of its island. If they all match, it posts its own to the
 * positions that it serves, on the island's behalf, and gets one from its rail peer in each other island.
 *
 * It never waits long for a peer's round before it has matched that peer. So ranks that made different calls
 * find out and do not hang, whatever algorithms and lane counts they took.
 *
 * The other lanes post nothing, but read the same signatures before they end. A lane that succeeds therefore
 * knows that its own results are right, which lane_leave relies on. */
#ifndef WEFT_COLLECTIVES_HANDSHAKE_H
#define WEFT_COLLECTIVES_HANDSHAKE_H

#include "collectives/call.h"
#include "device/mailbox.h"
#include "device/primitives.h"

WEFT_INLINE void post_signature(struct lane *lane, struct team team, bool more) {
  uint64_t tag = mailbox_tag(lane);
  FOR_CONTROL (i, lane, team.size) {
    int position = team_position(lane, team, i);
    if (position != own_position(lane)) {
      link_signal(lane, position, mailbox(lane, 0), tag | lane->signature.count, true);
      link_signal(lane, position, mailbox(lane, 1), tag | lane->signature.what, more);
    }
  }
  control_sync(lane);
}

WEFT_INLINE void match_one(struct lane *lane, int position) {
  const uint64_t *words = rx_word(lane, position, mailbox(lane, 0));
  struct weft_signature theirs;
  weftDevSpin_t spin = spin_start();
  while (!read_signature(lane, words, &theirs) && keep_waiting(lane, &spin, position)) {
  }
  check_signature(lane, position, theirs);
}

WEFT_INLINE void match_signatures(struct lane *lane, struct team team) {
  FOR_CONTROL (i, lane, team.size) {
    int position = team_position(lane, team, i);
    if (position != own_position(lane) && !lane->failed)
      match_one(lane, position);
  }
  control_sync(lane);
}

WEFT_INLINE bool is_due(struct lane *lane, enum handshake step, enum handshake goal) {
  if (step > goal || lane->handshake >= step || lane->failed)
    return false;
  lane->handshake = step;
  return true;
}

/* Takes the steps up to `goal` that are not yet taken. `more` promises that a signal to each position
 * that we serve follows at once. */
WEFT_INLINE void take_steps(struct lane *lane, enum handshake goal, bool more) {
  /* The steps hold barriers, so the control's threads must first agree on whether they have failed. */
  if (!is_control(lane) || lane->handshake >= goal || (!lane->packets && !control_sync(lane)))
    return;
  if (is_due(lane, HANDSHAKE_POSTED, goal) && lane->id == 0)
    post_signature(lane, team_of_island(lane), false);
  if (is_due(lane, HANDSHAKE_ISLAND, goal))
    match_signatures(lane, team_of_island(lane));
  if (lane->across && is_due(lane, HANDSHAKE_RELAYED, goal) && lane->id == 0)
    post_signature(lane, team_of_served(lane), more);
  if (lane->across && is_due(lane, HANDSHAKE_DONE, goal))
    match_signatures(lane, team_of_rail_peers(lane));
}

WEFT_INLINE void handshake(struct lane *lane, enum handshake goal, bool more) {
  if (lane->id == 0)
    take_steps(lane, goal, more);
}

/* Every lane calls this, at the latest when its algorithm has ended. */
WEFT_INLINE void finish_handshake(struct lane *lane) {
  take_steps(lane, HANDSHAKE_DONE, false);
}

WEFT_INLINE uint64_t own_scalar(const struct weft_call *call) {
  const unsigned char *at = (const unsigned char *)call->scalar_at;
  uint64_t scalar = call->scalar;
  for (unsigned i = 0; at && i < weft_type_bytes((weftDataType_t)call->type); i++)
    scalar |= (uint64_t)at[i] << 8 * i;
  return scalar;
}

/* PreMulSum multiplies where it reduces, in the accumulator's precision, so every lane needs its island's
 * scalars first. They are released ahead of the signature, so whoever has seen that may read them. */
WEFT_INLINE bool share_scalars(struct lane *lane, const struct weft_call *call) {
  struct team island = team_of_island(lane);
  size_t offset = WEFT_HEADER_WORD(scalars, parity(lane));
  uint64_t own = own_scalar(call);
  if (lane->id == 0) {
    FOR_CONTROL (i, lane, island.size) {
      if (island.first + i != own_position(lane))
        link_signal(lane, island.first + i, offset, own, false);
      release_data(); /* the same thread posts this peer's signature */
    }
    handshake(lane, HANDSHAKE_POSTED, false);
  }
  match_signatures(lane, island);
  FOR_CONTROL (i, lane, island.size) {
    int position = island.first + i;
    if (position != own_position(lane))
      weft_dev_acquire(rx_word(lane, position, mailbox(lane, 0)));
    lane->scalars[i] = position == own_position(lane) ? own : weft_dev_load(rx_word(lane, position, offset));
  }
  return lane_sync(lane);
}

#endif
