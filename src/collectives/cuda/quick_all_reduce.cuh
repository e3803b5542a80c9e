// The allreduces of a decode step: one-shot and two-shot sums in packets, at 2, 4 or 8 ranks, on aligned
// buffers.
//
// They send just what algorithms/one_shot.h and two_shot.h send, so a peer may be running those. They are
// written out again because such a call's time is mostly the instructions that one warp runs in a row, at
// several cycles each. Here a thread has one vector, finds its addresses before the previous kernel has
// ended, and leaves all that is rare to functions that lie out of the way.
#ifndef WEFT_COLLECTIVES_CUDA_QUICK_ALL_REDUCE_CUH
#define WEFT_COLLECTIVES_CUDA_QUICK_ALL_REDUCE_CUH

#include "collectives/algorithms/table.h"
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
                                 uint32_t slot, const char *own) {
  cuda_lane lane = quick_lane(args, 0);
  lane.sequence = sequence;
  accumulator sum = {};
  vector value = {};
#pragma unroll 1
  for (int i = 0; i < count && !lane.failed; i++) {
    value = fetch_vector(&lane, place_at(own, team_of_range(first, count), slot), first + i, 0, VECTOR_BYTES);
    sum = math::take(sum, value, i, {});
  }
  return {count > 1 ? math::finish(sum, {}) : value, lane.failed};
}

// Returns whether it has failed.
WEFT_COLD bool match_slowly(const weft_collective_args *args, uint64_t sequence, int position) {
  cuda_lane lane = quick_lane(args, 0);
  lane.sequence = sequence;
  match_one(&lane, position);
  return lane.failed;
}

// ---- The usual course ----

// How often a thread polls before it takes the slow path, which costs a late peer's call about a microsecond.
constexpr unsigned QUICK_POLLS = 256;

template <int Ranks>
struct quick_exchange {
  const weft_collective_args *args;
  cuda_lane *lane;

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
      while (((theirs.low ^ ours.low) | (theirs.high ^ ours.high)) && ++polls < QUICK_POLLS);
      if (polls == QUICK_POLLS)
        lane->failed = match_slowly(args, lane->sequence, peer + (peer >= own_position(lane)));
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
      all.at[i] = i == own_position(lane) ? own : block + (args->view.packet_offset + slot);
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
  __device__ __forceinline__ void reduce(sources from, uint32_t slot, const char *own,
                                         Deliver deliver) const {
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
        sum = math::take(sum, values[i], i, {});
      result = math::finish(sum, {});
    } else {
      arrival late = receive_slowly(args, lane->sequence, 0, Ranks, slot, own);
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

// An algorithm here is a struct whose constructor finds this thread's share. If it `works`, the kernel loads
// its `input` and passes that to `run`.

template <int Ranks>
struct quick_one_shot : quick_exchange<Ranks> {
  static constexpr unsigned PROPERTIES = WEFT_TILE_FOR_EACH_WORKER;
  bool works;
  uint32_t offset; // in the message, and in the half
  const char *input;
  char *output;
  typename quick_exchange<Ranks>::sources from;

  __device__ __forceinline__ quick_one_shot(const weft_collective_args *args, cuda_lane *lane)
      : quick_exchange<Ranks>{args, lane} {
    const weft_call *call = &args->call;
    offset = lane->id * call->plan.slot_bytes + (threadIdx.x - WEFT_WARP) * VECTOR_BYTES;
    works = is_worker(lane) && offset < static_cast<uint32_t>(call->bytes);
    input = call->send + offset, output = call->recv + offset;
    compute_now(input), compute_now(output);
    from = this->find_sources(offset, input);
  }

  __device__ __forceinline__ void run(vector value) {
    this->send_to_all(offset, value);
    this->reduce(from, offset, input, [&](vector sum) WEFT_INLINE_LAMBDA {
      keep_result(this->lane, sum);
      vector_store(output, sum);
    });
  }
};

// A worker carries one row of one peer's block there and back. The worker for the first peer also reduces
// that row of our own block.
template <int Ranks>
struct quick_two_shot : quick_exchange<Ranks> {
  static constexpr unsigned PROPERTIES = WEFT_BLOCK_FOR_EACH_RANK;
  bool works, carries, reduces;
  int position;
  uint32_t slot_in, slot_out;
  const char *input, *own_input, *arrivals[1];
  char *output, *own_output, *departure;
  typename quick_exchange<Ranks>::sources from;

  __device__ __forceinline__ quick_two_shot(const weft_collective_args *args, cuda_lane *lane)
      : quick_exchange<Ranks>{args, lane} {
    const weft_call *call = &args->call;
    uint32_t worker = threadIdx.x / WEFT_WARP - 1, peer = worker % (Ranks - 1);
    uint32_t bytes = call->bytes, block_bytes = call->plan.block_bytes, slot_bytes = call->plan.slot_bytes;
    uint32_t in_slot = worker / (Ranks - 1) * WEFT_ROW_BYTES + thread_offset();
    uint32_t in_block = lane->id * slot_bytes + in_slot;
    position = peer + (static_cast<int>(peer) >= own_position(lane));
    uint32_t offset = position * block_bytes + in_block,
             own_offset = own_position(lane) * block_bytes + in_block;
    works = is_worker(lane) && in_slot < slot_bytes && in_block < block_bytes;
    carries = offset < bytes, reduces = peer == 0 && own_offset < bytes;

    slot_in = 2 * lane->id * slot_bytes + in_slot, slot_out = slot_in + slot_bytes; // as island_slot has them
    input = call->send + (carries ? offset : 0), output = call->recv + offset;
    own_input = call->send + own_offset, own_output = call->recv + own_offset;
    departure = args->view.tx[peer] + (args->view.packet_offset + slot_in);
    arrivals[0] = args->view.rx[peer] + (args->view.packet_offset + slot_out);
    compute_now(input), compute_now(output), compute_now(own_output), compute_now(departure),
        compute_now(arrivals[0]);
    from = this->find_sources(slot_in, own_input);
  }

  __device__ __forceinline__ void run(vector value) {
    const weft_collective_args *args = this->args;
    cuda_lane *lane = this->lane;
    uint32_t half = parity(lane) * args->view.packet_half_bytes;
    if (carries && may_be_reserved(value))
      send_slowly(args, lane->sequence, position, 1, slot_in, value);
    else if (carries)
      vector_store_polled(departure + half, value);
    if (reduces)
      this->reduce(from, slot_in, own_input, [&](vector sum) WEFT_INLINE_LAMBDA {
        this->send_to_all(slot_out, sum);
        vector_store(own_output, sum);
      });
    if (!carries || lane->failed)
      return;

    vector sums[1];
    arrivals[0] += half;
    if (this->poll(arrivals, sums)) {
      vector_store(output, sums[0]);
      empty_packet(arrivals[0]);
      return;
    }
    arrival late = receive_slowly(args, lane->sequence, position, 1, slot_out, nullptr);
    if (!(lane->failed = late.failed))
      vector_store(output, late.value);
  }
};

template <weft_algorithm Algorithm, int Ranks, bool Norm>
WEFT_INLINE void quick_all_reduce(const weft_collective_args &args) {
  using algorithm =
      std::conditional_t<Algorithm == WEFT_ONE_SHOT, quick_one_shot<Ranks>, quick_two_shot<Ranks>>;
  const weft_call *call = &args.call;
  cuda_lane lane = quick_lane(&args, Ranks);
  algorithm share(&args, &lane);
  norm_part part(&lane, call, algorithm::PROPERTIES, Norm);
  await_previous_kernel();
  weft_lane_state state = lane_fetch_state(&lane);
  vector value = vector_load_own(share.input, share.works);
  part.load_operands(call);
  if (lane.id != 0)
    admit_next_kernel();
  stopwatch watch;
  if (is_control(&lane) && (blockIdx.x | args.view.uncounted) == 0)
    watch.start();
  lane_take_state(&lane, state);
  if (lane.was_failed)
    return poison_share(&args);

  if (share.works) {
    share.run(value);
  } else if (is_control(&lane)) {
    share.handshake();
    count_collective(&lane, watch, args.total, call->signature, call->bytes);
  }
  if constexpr (Norm)
    part.finish(&lane, call);
  end_collective(&lane, &args, lane_sync(&lane));
}

template <weft_algorithm Algorithm, int Ranks>
WEFT_KERNEL quick_kernel(const __grid_constant__ weft_collective_args args) {
  prefetch_arguments(args);
  if (args.call.epilogue != WEFT_NORM_IN_PARTS)
    quick_all_reduce<Algorithm, Ranks, false>(args);
  else
    quick_all_reduce<Algorithm, Ranks, true>(args);
}

#endif
