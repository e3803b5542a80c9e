/* How the ranks decide, while a call runs, whether it goes zero-copy.
 *
 * A rank whose buffers every peer has mapped makes an offer: with its signature, it sends each peer the
 * addresses at which that peer finds them. The call goes zero-copy if every rank has made one. Otherwise it
 * takes its staged plan, as the ranks that made no offer are doing already. All ranks see the same offers, so
 * they decide alike.
 *
 * An offer is three words beside the signature, and nothing orders their arrival. So each word carries a
 * phase bit, which the sender flips each time that it writes those words, and the signature says which phase
 * to wait for.
 *
 * On a GPU no fence precedes an offer. The input was written by earlier kernels, and their end has put it in
 * this GPU's L2, through which the peers read it. */
#ifndef WEFT_COLLECTIVES_ZERO_COPY_OFFERS_H
#define WEFT_COLLECTIVES_ZERO_COPY_OFFERS_H

#include "collectives/algorithms/blocks.h"

enum { OFFER_INPUT, OFFER_OUTPUT, OFFER_FACTS };

/* The top bit of each word is the phase. The facts are whether the call is in place, and a sample of each
 * buffer. */
enum { PHASE_SHIFT = 63, IN_PLACE_SHIFT = 62, SAMPLE_BITS = 31 };

struct offer {
  bool made;
  uint64_t words[WEFT_OFFER_WORDS];
};

WEFT_INLINE size_t offer_word(const struct lane *lane, int word) {
  return WEFT_HEADER_WORD(offers, WEFT_OFFER_WORDS * parity(lane) + word);
}

/* The whole vectors of the buffers that the peers touch. An allreduce may have a few bytes on either side. */
WEFT_INLINE struct block body_of(const struct weft_call *call) {
  return block_at(call->zero_copy.head_bytes, call->zero_copy.body_bytes);
}

/* What `position` reads of every input, and writes of every output. It is never empty. */
WEFT_INLINE struct block zero_copy_block(const struct weft_call *call, int position) {
  uint64_t start = position * call->zero_copy.block_bytes;
  return block_at(call->zero_copy.head_bytes + start,
                  weft_min(call->zero_copy.block_bytes, call->zero_copy.body_bytes - start));
}

struct offered_buffer {
  const char *own;
  struct weft_shared_buffer shared;
};

/* `which` is OFFER_INPUT or OFFER_OUTPUT. Peers touch only one buffer of a reduce-scatter or an allgather,
 * which then stands for both. */
WEFT_INLINE struct offered_buffer offered(const struct lane *lane, const struct weft_call *call, int which) {
  struct offered_buffer input = {call->send, call->shared_send}, output = {call->recv, call->shared_recv};
  return lane->reduces && (which == OFFER_INPUT || call->kind == WEFT_REDUCE_SCATTER) ? input : output;
}

/* A program may put other memory at a buffer's address and replay its graph, and the peers' mappings then
 * show the old memory until the host has noticed. To catch that, each peer compares the first word of its
 * block, as it sees it, with a sample that the owner took. Nobody but that peer's lane 0 overwrites the word.
 */
WEFT_INLINE uint64_t sample_of(uint64_t word) {
  return ((uint32_t)word * 0x9e3779b1U + (uint32_t)(word >> 32) * 0x85ebca77U) >> (32 - SAMPLE_BITS);
}

WEFT_INLINE const uint64_t *sampled_word(const struct weft_call *call, const char *buffer, int reader) {
  return (const uint64_t *)(buffer + zero_copy_block(call, reader).offset);
}

/* Starts the loads that make_offer needs, so that they overlap that of the lane's state. */
WEFT_INLINE void prefetch_offer(const struct lane *lane, const struct weft_call *call) {
  FOR_CONTROL_ONCE (position, lane, lane->id == 0 ? position_count(lane) : 0) {
    prefetch_word(lane->view->state->own_offers);
    for (int which = OFFER_INPUT; which <= OFFER_OUTPUT; which++) {
      struct offered_buffer buffer = offered(lane, call, which);
      prefetch_word(&buffer.shared.bases[position]);
      prefetch_word(sampled_word(call, buffer.own, position));
    }
  }
}

/* Lane 0 tells the rank's other lanes what it did through a word of their state, since the host may change
 * the address rows while they read. The word is the call's number, and then the two bits that its signature
 * carries. */
enum { OFFER_MADE = 1, OFFER_PHASE = 2, OFFER_BITS = 2 };

WEFT_INLINE uint64_t *own_offer_word(const struct lane *lane) {
  return &lane->view->state->own_offers[parity(lane)];
}

/* Lane 0 posts the signature, with an offer if every peer has mapped our buffers. */
WEFT_INLINE void make_offer(struct lane *lane, const struct weft_call *call) {
  struct peer_buffers *table = lane->buffers; /* it holds each offer until all are known to be possible */
  uint64_t bits = load_own_word(own_offer_word(lane)) & OFFER_PHASE;
  bool missing = false;
  struct offered_buffer input = offered(lane, call, OFFER_INPUT), output = offered(lane, call, OFFER_OUTPUT);
  FOR_CONTROL_ONCE (position, lane, position_count(lane)) {
    uint64_t input_base = load_own_word(&input.shared.bases[position]);
    uint64_t output_base = load_own_word(&output.shared.bases[position]);
    missing |= position != own_position(lane) && (!input_base || !output_base);
    table->inputs[position] = (char *)(input_base + input.shared.offset);
    table->outputs[position] = (char *)(output_base + output.shared.offset);
    table->facts[position] = (uint64_t)(input.own == output.own) << IN_PLACE_SHIFT |
                             sample_of(load_own_word(sampled_word(call, output.own, position)))
                                 << SAMPLE_BITS |
                             sample_of(load_own_word(sampled_word(call, input.own, position)));
  }
  if (!control_any(missing))
    bits ^= OFFER_MADE | OFFER_PHASE;

  uint64_t phase = (bits & OFFER_PHASE ? UINT64_C(1) : 0) << PHASE_SHIFT;
  FOR_CONTROL_ONCE (position, lane, position_count(lane)) {
    if (position == own_position(lane)) {
      weft_dev_store(own_offer_word(lane), (lane->sequence + 1) << OFFER_BITS | bits);
      continue;
    }
    if (bits & OFFER_MADE) {
      link_signal(lane, position, offer_word(lane, OFFER_INPUT), phase | (uintptr_t)table->inputs[position],
                  true);
      link_signal(lane, position, offer_word(lane, OFFER_OUTPUT), phase | (uintptr_t)table->outputs[position],
                  true);
      link_signal(lane, position, offer_word(lane, OFFER_FACTS), phase | table->facts[position], true);
    }
    post_signature_to(lane, position, bits << WEFT_OFFER_SHIFT, false);
  }
}

/* One poll. It is the same code for a peer and for our own lane 0, so that a GPU's threads poll in step. */
WEFT_INLINE bool read_offer(struct lane *lane, const struct weft_call *call, int position,
                            struct offer *offer, struct weft_signature *theirs) {
  bool is_own = position == own_position(lane);
  int peer =
      is_own ? other_position(lane, 0) : position; /* our own thread loads a peer's words, and ignores them */
  uint64_t own = weft_dev_load(own_offer_word(lane));
  uint64_t quit = weft_dev_load(rx_word(lane, peer, WEFT_HEADER_WORD(quit, 0)));
  offer->words[OFFER_INPUT] = weft_dev_load(rx_word(lane, peer, offer_word(lane, OFFER_INPUT)));
  offer->words[OFFER_OUTPUT] = weft_dev_load(rx_word(lane, peer, offer_word(lane, OFFER_OUTPUT)));
  bool posted = read_signature(lane, rx_word(lane, peer, mailbox(lane, 0)), theirs);
  /* Acquire: our loads of the peer's input follow its offer. */
  offer->words[OFFER_FACTS] = weft_dev_acquire(rx_word(lane, peer, offer_word(lane, OFFER_FACTS)));
  if (is_own) {
    offer->made = own & OFFER_MADE;
    offer->words[OFFER_INPUT] = (uintptr_t)offered(lane, call, OFFER_INPUT).own;
    offer->words[OFFER_OUTPUT] = (uintptr_t)offered(lane, call, OFFER_OUTPUT).own;
    offer->words[OFFER_FACTS] = (uint64_t)(call->send == call->recv) << IN_PLACE_SHIFT;
    *theirs = lane->signature;
    return (own ^ (lane->sequence + 1) << OFFER_BITS) >> OFFER_BITS == 0;
  }

  unsigned bits = theirs->what >> WEFT_OFFER_SHIFT;
  uint64_t phase = (bits & OFFER_PHASE ? UINT64_C(1) : 0) << PHASE_SHIFT, stale = 0;
  for (int word = 0; word < WEFT_OFFER_WORDS; word++)
    stale |= offer->words[word] ^= phase;
  offer->made = bits & OFFER_MADE;
  /* A peer that has quit may be using its buffers again, so we wait for the abort that its failure brings. */
  return posted && (!offer->made || (!(stale >> PHASE_SHIFT) && !quit));
}

WEFT_INLINE struct offer await_offer(struct lane *lane, const struct weft_call *call, int position) {
  struct offer offer;
  struct weft_signature theirs;
  weftDevSpin_t spin = spin_start();
  while (!read_offer(lane, call, position, &offer, &theirs) && keep_waiting(lane, &spin, position)) {
  }
  check_signature(lane, position, theirs);
  return offer;
}

WEFT_INLINE void check_samples(struct lane *lane, const struct weft_call *call, bool writes_outputs) {
  const struct peer_buffers *table = lane->buffers;
  int own = own_position(lane);
  FOR_CONTROL_ONCE (position, lane, position_count(lane)) {
    if (position == own)
      continue;
    uint64_t input_word = weft_dev_load(sampled_word(call, table->inputs[position], own));
    uint64_t output_word =
        writes_outputs ? weft_dev_load(sampled_word(call, table->outputs[position], own)) : 0;
    uint64_t differs =
        (sample_of(output_word) << SAMPLE_BITS | sample_of(input_word)) ^ table->facts[position];
    if (differs << (64 - (writes_outputs ? 2 : 1) * SAMPLE_BITS)) {
      struct weft_signature theirs = {lane->signature.count, lane->signature.what | WEFT_STALE_MAPPING};
      lane_report(lane, WEFT_FAULT_MISMATCH, position, theirs);
    }
  }
}

/* Completes the handshake. Unless it returns WEFT_STAGED, the lane's `buffers` are filled in or it has
 * failed. */
WEFT_INLINE enum weft_sharing exchange_offers(struct lane *lane, const struct weft_call *call) {
  struct peer_buffers *table = lane->buffers;
  lane->handshake = HANDSHAKE_DONE;
  if (is_control(lane)) {
    if (lane->id == 0)
      make_offer(lane, call);
    bool declined = false, in_place = false;
    FOR_CONTROL_ONCE (position, lane, position_count(lane)) {
      struct offer offer = await_offer(lane, call, position);
      uint64_t input = offer.words[OFFER_INPUT], output = offer.words[OFFER_OUTPUT];
      table->inputs[position] = (char *)input, table->outputs[position] = (char *)output;
      table->facts[position] = offer.words[OFFER_FACTS];
      /* All the buffers must start at the same place in a vector. */
      declined |= !offer.made ||
                  ((input + body_of(call).offset) | (output + body_of(call).offset)) % WEFT_VECTOR_BYTES;
      in_place |= offer.words[OFFER_FACTS] >> IN_PLACE_SHIFT & 1;
    }
    declined = control_any(declined), in_place = control_any(in_place);
    enum weft_sharing sharing = declined                                    ? WEFT_STAGED
                                : call->zero_copy.may_read_all && !in_place ? WEFT_READS_ALL
                                                                            : WEFT_SHARES_BLOCKS;
    if (control_sync(lane) && sharing != WEFT_STAGED && lane->id == 0)
      check_samples(lane, call, sharing == WEFT_SHARES_BLOCKS);
    FOR_CONTROL_ONCE (i, lane, 1)
      table->sharing = sharing;
  }
  return lane_sync(lane) ? table->sharing : WEFT_SHARES_BLOCKS;
}

#endif
