// What the quick kernels' algorithms share: the handshake, and sending, polling and summing one vector.
#ifndef WEFT_COLLECTIVES_CUDA_QUICK_EXCHANGE_CUH
#define WEFT_COLLECTIVES_CUDA_QUICK_EXCHANGE_CUH

#include "collectives/cuda/ending.cuh"

WEFT_INLINE cuda_lane quick_lane(const weft_collective_args *args, int ranks) {
  cuda_lane lane = lane_start(&args->view, true, false);
  lane.positions = ranks, lane.signature = args->call.signature;
  return lane;
}

// ---- When a peer is late, or data holds a reserved word. `slot` is an offset in this call's half. ----

struct arrival {
  vector value;
  bool failed;
};

WEFT_COLD void send_slowly(const weft_collective_args *args, uint64_t sequence, int first, int count,
                           uint32_t slot, vector value) {
  cuda_lane lane = quick_lane(args, 0);
  lane.sequence = sequence;
  deliver_vector(&lane, place_at(nullptr, team_of_range(first, count), slot), 0, VECTOR_BYTES, value);
}

// The sum of those positions' vectors, or with one position its vector.
WEFT_COLD arrival receive_slowly(const weft_collective_args *args, uint64_t sequence, int first, int count,
                                 uint32_t slot, const char *own, unsigned bytes) {
  cuda_lane lane = quick_lane(args, 0);
  lane.sequence = sequence;
  accumulator sum = {};
  vector value = {};
#pragma unroll 1
  for (int i = 0; i < count && !lane.failed; i++) {
    value = fetch_vector(&lane, place_at(own, team_of_range(first, count), slot), first + i, 0, bytes);
    sum = math::take(sum, value, i, {});
  }
  return {count > 1 ? math::finish(sum, {}) : value, lane.failed};
}

WEFT_COLD bool match_slowly(const weft_collective_args *args, uint64_t sequence, int position) {
  cuda_lane lane = quick_lane(args, 0);
  lane.sequence = sequence;
  match_one(&lane, position);
  return !lane.failed;
}

// ---- The usual course ----

// Unless the call is `Aligned`, its buffers may start and end within a vector.
template <int Ranks, bool Aligned>
struct quick_exchange {
  const weft_collective_args *args;
  cuda_lane *lane;

  // Of the message's vector at `offset`.
  __device__ __forceinline__ unsigned bytes_at(uint32_t offset) const {
    return Aligned ? VECTOR_BYTES : min(static_cast<uint32_t>(args->call.bytes) - offset, VECTOR_BYTES);
  }

  WEFT_INLINE vector load(const char *at, unsigned bytes, bool wanted) {
    return Aligned ? vector_load_own(at, wanted) : wanted ? vector_load_unaligned(at, bytes) : vector{};
  }

  WEFT_INLINE void store(char *at, vector value, unsigned bytes) {
    if (Aligned || (bytes == VECTOR_BYTES && !misalignment(at)))
      vector_store(at, value);
    else
      vector_store_pieces(at, value, bytes);
  }

  // handshake.h's steps, with a thread of the control for each peer.
  __device__ __forceinline__ void handshake() const {
    if (int peer = threadIdx.x; peer < Ranks - 1) {
      vector ours = {mailbox_tag(lane) | lane->signature.count, mailbox_tag(lane) | lane->signature.what},
             theirs;
      if (lane->id == 0)
        vector_store_polled(args->view.tx[peer] + mailbox(lane, 0), ours);
      const char *at = args->view.rx[peer] + mailbox(lane, 0);
      unsigned polls = 0;
#pragma unroll 1
      do
        theirs = vector_load(at);
      while (((theirs.low ^ ours.low) | ((theirs.high ^ ours.high) & ~WEFT_OFFER_MASK)) &&
             ++polls < QUICK_POLLS);
      if (polls == QUICK_POLLS)
        lane->failed = !match_slowly(args, lane->sequence, peer + (peer >= own_position(lane)));
    }
    __syncwarp();
    admit_next_kernel();
  }

  // Where every position's vector for `slot` will be in the first half, with ours at `own`.
  struct sources {
    const char *at[Ranks];
  };

  __device__ __forceinline__ sources find_sources(uint32_t slot, const char *own) const {
    sources all;
#pragma unroll
    for (int i = 0; i < Ranks; i++) {
      const char *block =
          i < own_position(lane) ? args->view.rx[min(i, Ranks - 2)] : args->view.rx[max(i - 1, 0)];
      all.at[i] = i == own_position(lane) ? own - (Aligned ? 0 : misalignment(own))
                                          : block + (args->view.packet_offset + slot);
      compute_now(all.at[i]);
    }
    return all;
  }

  __device__ __forceinline__ void store_for_all(char *const *blocks, uint32_t slot, vector value) const {
#pragma unroll
    for (int i = 0; i < Ranks - 1; i++)
      vector_store_polled(blocks[i] + slot_offset(lane, 0, slot), value);
  }

  __device__ __forceinline__ void send_to_all(uint32_t slot, vector value) const {
    if (may_be_reserved(value))
      send_slowly(args, lane->sequence, 0, Ranks, slot, value);
    else
      store_for_all(args->view.tx, slot, value);
  }

  // Passes the sum to `deliver` unless the lane fails, and only then frees the slots.
  template <typename Deliver>
  __device__ __forceinline__ void reduce(sources from, uint32_t slot, const char *own, unsigned bytes,
                                         Deliver deliver) const {
    vector realigned = load(own, bytes, !Aligned);
#pragma unroll
    for (int i = 0; i < Ranks; i++) {
      from.at[i] += i == own_position(lane) ? 0 : parity(lane) * args->view.packet_half_bytes;
      compute_now(from.at[i]);
    }
    vector values[Ranks], result;
    bool arrived = poll(from.at, values);
    if (arrived) {
      accumulator sum = {};
#pragma unroll
      for (int i = 0; i < Ranks; i++)
        sum = math::take(sum, !Aligned && i == own_position(lane) ? realigned : values[i], i, {});
      result = math::finish(sum, {});
    } else {
      arrival late = receive_slowly(args, lane->sequence, 0, Ranks, slot, own, bytes);
      if ((lane->failed = late.failed))
        return;
      result = late.value;
    }
    deliver(result);
    if (arrived)
      store_for_all(args->view.rx, slot, empty_vector());
  }

  template <int Count>
  WEFT_INLINE bool poll(const char *const (&at)[Count], vector (&values)[Count]) {
    bool suspect;
    unsigned polls = 0;
#pragma unroll 1
    do {
#pragma unroll
      for (int i = 0; i < Count; i++)
        values[i] = vector_load(at[i]);
      suspect = false;
#pragma unroll
      for (int i = 0; i < Count; i++)
        suspect |= may_be_reserved(values[i]);
    } while (suspect && ++polls < QUICK_POLLS);
    return !suspect;
  }
};

#endif
