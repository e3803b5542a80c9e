// A variable allgather or reduce-scatter in packets (device/packet.h). A block is one rank's part of the
// message, and must be whole aligned vectors here. This is a path within the narrow kernels of compound.cu.
//
// It sends just what algorithms/two_shot.h sends, so a peer may be running that. As in kernel.cuh, a thread
// finds its addresses before the previous kernel has ended. It then loads its input while the ranks agree on
// fusing, so that only its stores are left for afterwards.
#ifndef WEFT_COLLECTIVES_CUDA_QUICK_BLOCKS_CUH
#define WEFT_COLLECTIVES_CUDA_QUICK_BLOCKS_CUH

#include "collectives/variable.h"

// Each peer has the same number of workers, which take the rows of the lane's piece in turn.
template <bool Reduces>
struct quick_blocks {
  static constexpr int BATCH = 4; // rows in flight together

  int position = 0; // of this worker's peer
  int stride = 0;   // from one of its rows to the next
  int sent_bytes = 0,
      received_bytes = 0; // from this thread's first vector to the piece's end; may be negative
  const char *input = nullptr, *arrival = nullptr;
  char *output = nullptr, *departure = nullptr;
  char *own_output = nullptr; // only in the worker that copies our block of an allgather that is out of place
  vector rows[BATCH];

  // The lane has no sequence number yet, so `arrival` and `departure` lie in the first half of the double
  // buffer.
  __device__ __forceinline__ void find(const lane *lane, const weft_call *call, const weft_slice *slices,
                                       unsigned workers_per_peer) {
    if (!is_worker(lane) || lane->id >= call->plan.lanes)
      return;
    unsigned worker = threadIdx.x / WEFT_WARP - 1, peers = position_count(lane) - 1,
             nth_peer = worker % peers;
    uint32_t in_piece = worker / peers * WEFT_ROW_BYTES + thread_offset();
    uint32_t start = lane->id * call->plan.slot_bytes, in_block = start + in_piece;
    auto bytes_in = [&](weft_slice block) {
      int piece = min(static_cast<int>(block.bytes - start), static_cast<int>(call->plan.slot_bytes));
      return piece - static_cast<int>(in_piece);
    };
    position = nth_peer + (static_cast<int>(nth_peer) >= own_position(lane));
    stride = workers_per_peer * WEFT_ROW_BYTES;
    weft_slice ours = slices[own_position(lane)], theirs = slices[position];
    sent_bytes = bytes_in(Reduces ? theirs : ours), received_bytes = bytes_in(theirs);

    place slot = place_at(nullptr, team_of_one(position), in_block); // as island_slot has it
    input = call->send + (Reduces ? theirs.offset : 0) + in_block;
    departure = destination_at(lane, slot, position);
    compute_now(input), compute_now(departure);
    if (Reduces)
      return;
    arrival = source_at(lane, slot, position);
    output = call->recv + theirs.offset + in_block;
    if (nth_peer == 0 && call->recv + ours.offset != call->send)
      own_output = call->recv + ours.offset + in_block;
    compute_now(output), compute_now(own_output), compute_now(arrival);
  }

  // Calls `function` with each row of the batch at `first` that lies within `bytes`, and with its offset.
  template <typename Function>
  __device__ __forceinline__ void each_row(int first, int bytes, Function function) const {
#pragma unroll
    for (int row = 0; row < BATCH && first + row * stride < bytes; row++)
      function(rows[row], first + row * stride);
  }

  template <typename Load>
  __device__ __forceinline__ void load_batch(const char *at, int first, int bytes, Load load) {
#pragma unroll
    for (int row = 0; row < BATCH; row++)
      rows[row] = load(at + first + row * stride, first + row * stride < bytes);
  }

  __device__ __forceinline__ void load_input(int first = 0) {
    load_batch(input, first, sent_bytes, vector_load_own);
  }

  __device__ __forceinline__ void send(const lane *lane, char *slots) {
#pragma unroll 1
    for (int first = 0;;) {
      each_row(first, sent_bytes, [&](vector row, int offset) WEFT_INLINE_LAMBDA {
        if (__builtin_expect(may_be_reserved(row), false))
          send_packet(lane, position, slots + offset, row);
        else
          vector_store_polled(slots + offset, row);
        if (own_output)
          vector_store(own_output + offset, row);
      });
      if ((first += BATCH * stride) >= sent_bytes)
        return;
      load_input(first);
    }
  }

  // False if a packet of the batch is late or holds a reserved word.
  __device__ __forceinline__ bool poll(const char *slots, int first) {
    bool suspect;
    unsigned polls = 0;
#pragma unroll 1
    do {
      load_batch(slots, first, received_bytes, vector_load);
      suspect = false;
#pragma unroll
      for (vector row : rows)
        suspect |= may_be_reserved(row);
    } while (suspect && ++polls < QUICK_POLLS);
    return !suspect;
  }

  __device__ __forceinline__ void receive(lane *lane, const char *slots) {
#pragma unroll 1
    for (int first = 0; first < received_bytes; first += BATCH * stride) {
      if (__builtin_expect(poll(slots, first), true)) {
        each_row(first, received_bytes, [&](vector row, int offset) WEFT_INLINE_LAMBDA {
          vector_store(output + offset, row);
          empty_packet(slots + offset);
        });
        continue;
      }
#pragma unroll 1
      for (int offset = first; offset < min(first + BATCH * stride, received_bytes); offset += stride) {
        vector row = receive_packet(lane, position, slots + offset);
        if (lane->failed)
          return;
        vector_store(output + offset, row);
      }
    }
  }

  // `ranks` is a constant, and 0 stands for any number. With another value the compiler leaves only the short
  // code of quick_tile.cuh. Clearing `once` lets a worker reduce more than one row.
  WEFT_INLINE void reduce(lane *lane, const weft_call *call, int ranks) {
    lane->positions = ranks, lane->once = false;
    struct two_shot op = two_shot_of(lane, call);
    two_shot_home(lane, &op, 0);
    lane->positions = 0;
  }

  // For a worker, after load_input.
  __device__ __forceinline__ void run(lane *lane, const weft_call *call) {
    uint32_t half = parity(lane) * lane->view->packet_half_bytes;
    send(lane, departure + half);
    if (!Reduces)
      receive(lane, arrival + half);
    else if (!ANY_TYPE && position_count(lane) == 8)
      reduce(lane, call, 8);
    else if (!ANY_TYPE && position_count(lane) == 4)
      reduce(lane, call, 4);
    else if (!ANY_TYPE && position_count(lane) == 2)
      reduce(lane, call, 2);
    else
      reduce(lane, call, 0);
    __syncwarp();
  }
};

#endif
