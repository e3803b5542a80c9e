// The slow path for packets, a vector at a time. tile.cuh falls back on it when they are late, so that the
// wait must watch for faults, or when they hold a reserved word (packet.h).
#ifndef WEFT_DEVICE_CUDA_SLOW_PATH_CUH
#define WEFT_DEVICE_CUDA_SLOW_PATH_CUH

#include "device/cuda/arithmetic.cuh"
#include "device/cuda/column.cuh"
#include "device/packet.h"

// A poll that fails has nearly always come too early, so the fast paths seldom look for the other cause.
constexpr unsigned POLLS_PER_ESCAPE_CHECK = 8;

// How often a thread of a quick kernel polls before it takes the slow path, which costs a late peer's call
// about a microsecond.
constexpr unsigned QUICK_POLLS = 256;

// The two reserved words share their upper half, so one compare for each word clears nearly all data.
WEFT_INLINE bool may_be_reserved(vector v) {
  constexpr uint32_t upper = WEFT_PACKET_EMPTY >> 32;
  return static_cast<uint32_t>(v.low >> 32) == upper | static_cast<uint32_t>(v.high >> 32) == upper;
}

WEFT_INLINE bool is_incomplete(vector v) {
  return v.low == WEFT_PACKET_EMPTY | v.high == WEFT_PACKET_EMPTY;
}

WEFT_INLINE vector empty_vector() {
  return {WEFT_PACKET_EMPTY, WEFT_PACKET_EMPTY};
}

// No fence follows: the peer's next stores here belong to the call after next. It starts that one only when
// it has seen our next call's signature, and that kernel starts only when this one's stores are performed.
// The PTX model promises that only within this GPU; that it holds for a peer too rests on these being stores
// to our own memory, whose L2 the peer's stores must also pass.
WEFT_INLINE void empty_packet(const char *at) {
  vector_store_polled(const_cast<char *>(at), empty_vector());
}

// The two escape bytes of the vector at `at`, in `block`. They travel as one store.
WEFT_INLINE volatile uint16_t *escapes_of(const lane *lane, char *block, const char *at) {
  return reinterpret_cast<uint16_t *>(escape_byte(lane, block, at));
}

WEFT_INLINE void send_packet(const lane *lane, int position, char *at, vector v) {
  unsigned low = escape_code(v.low), high = escape_code(v.high);
  if (low | high)
    *escapes_of(lane, tx_block(lane, position), at) = low | high << 8;
  vector_store_polled(at, {low ? WEFT_PACKET_ESCAPE : v.low, high ? WEFT_PACKET_ESCAPE : v.high});
}

// The escape bytes leave with their vector, but nothing orders the two, so they are polled as well.
WEFT_INLINE vector receive_packet(lane *lane, int position, const char *at) {
  volatile uint16_t *escapes = escapes_of(lane, rx_block(lane, position), at);
  vector v;
  unsigned codes;
  for (weftDevSpin_t spin = spin_start();;) {
    v = vector_load(at);
    bool escaped = v.low == WEFT_PACKET_ESCAPE | v.high == WEFT_PACKET_ESCAPE;
    codes = escaped ? *escapes : 0;
    if ((!is_incomplete(v) && escaped == (codes != 0)) || !keep_waiting(lane, &spin, position))
      break;
  }
  if (codes)
    *escapes = 0;
  empty_packet(at);
  unsigned low = codes & 0xff, high = codes >> 8;
  return {low ? escaped_word(low) : v.low, high ? escaped_word(high) : v.high};
}

WEFT_INLINE vector fetch_vector(lane *lane, place from, int position, uint32_t offset, unsigned bytes) {
  const char *at = source_at(lane, from, position) + offset;
  return is_linked(lane, from.team, position) ? receive_packet(lane, position, at)
                                              : vector_load_unaligned(at, bytes);
}

WEFT_INLINE void keep_result(lane *lane, vector v) {
  lane->result[0] = v.low, lane->result[1] = v.high;
}

WEFT_INLINE void deliver_vector(lane *lane, place to, uint32_t offset, unsigned bytes, vector v) {
#pragma unroll 1
  for (int i = 0; i < to.team.size; i++) {
    int position = team_position(lane, to.team, i);
    if (is_linked(lane, to.team, position))
      send_packet(lane, position, destination_at(lane, to, position) + offset, v);
  }
  keep_result(lane, v);
  if (to.local)
    vector_store_ragged(to.local + offset, v, bytes);
}

// This thread's vectors of a tile: copied, or with a `reduction` reduced.
WEFT_INLINE void move_slowly(lane *lane, const weft_reduction *reduction, place from, place to,
                             uint32_t tile) {
#pragma unroll 1
  for (uint32_t offset = thread_offset(); offset < tile; offset += WEFT_ROW_BYTES) {
    unsigned bytes = min(tile - offset, VECTOR_BYTES);
    accumulator sum = {};
    vector v = {};
#pragma unroll 1
    for (int i = 0; i < (reduction ? from.team.size : 1); i++) {
      v = fetch_vector(lane, from, team_position(lane, from.team, i), offset, bytes);
      if (lane->failed)
        return;
      if (reduction)
        sum = math::take(sum, v, i, *reduction);
    }
    deliver_vector(lane, to, offset, bytes, reduction ? math::finish(sum, *reduction) : v);
    if (NARROW)
      return;
  }
}

#endif
