// The quick two-shot for longer packets, on aligned buffers. Each worker carries a run of rows of one peer's
// block there and back, and in between reduces a run of rows of our own block.
#ifndef WEFT_COLLECTIVES_CUDA_QUICK_LONG_TWO_SHOT_CUH
#define WEFT_COLLECTIVES_CUDA_QUICK_LONG_TWO_SHOT_CUH

#include "collectives/cuda/quick/exchange.cuh"

template <int Ranks>
struct quick_long_two_shot : quick_exchange<Ranks, true> {
  static constexpr unsigned PROPERTIES = 0;
  static constexpr int CARRIERS = WEFT_WIDE_WORKERS / (Ranks - 1);                   // for each peer
  static constexpr int CARRIED_ROWS = WEFT_LOADS, REDUCED_ROWS = WEFT_LOADS / Ranks; // in flight at once
  using quick_exchange<Ranks, true>::args;
  using quick_exchange<Ranks, true>::lane;

  // Where this thread's first vector of a run lies, and the bytes from there to the run's end.
  struct run_of_rows {
    uint32_t offset, slot;
    int left;
  };

  bool works;
  int position;
  run_of_rows carried, reduced;
  char *departures;
  const char *arrivals;

  // Run `index` of the `count` into which this lane's piece of `home`'s block is cut.
  __device__ __forceinline__ run_of_rows find_run(int home, int index, int count) const {
    const weft_call *call = &args->call;
    int slot_bytes = call->plan.slot_bytes, block_bytes = call->plan.block_bytes;
    int run_bytes = (call->plan.slot_bytes / WEFT_ROW_BYTES + count - 1) / count * WEFT_ROW_BYTES;
    int in_block = lane->id * slot_bytes, in_message = home * block_bytes + in_block;
    int end = min(min((index + 1) * run_bytes, slot_bytes),
                  min(block_bytes - in_block, static_cast<int>(call->bytes) - in_message));
    uint32_t start = index * run_bytes + thread_offset();
    return {in_message + start, 2 * in_block + start, end - static_cast<int>(start)}; // as island_slot has it
  }

  __device__ __forceinline__ quick_long_two_shot(const weft_collective_args *args, cuda_lane *lane)
      : quick_exchange<Ranks, true>{args, lane} {
    uint32_t worker = threadIdx.x / WEFT_WARP - 1, peer = worker % (Ranks - 1);
    works = is_worker(lane);
    position = peer + (static_cast<int>(peer) >= own_position(lane));
    carried = find_run(position, worker / (Ranks - 1), CARRIERS);
    reduced = find_run(own_position(lane), worker, WEFT_WIDE_WORKERS);
    carried.left = works ? carried.left : 0;
    departures = args->view.tx[peer] + (args->view.packet_offset + carried.slot);
    arrivals = args->view.rx[peer] + (args->view.packet_offset + carried.slot + args->call.plan.slot_bytes);
    compute_now(departures), compute_now(arrivals);
  }

  __device__ __forceinline__ column<CARRIED_ROWS> load_input(int done = 0) const {
    column<CARRIED_ROWS> rows = {};
    if (done < carried.left)
      rows.load(args->call.send + (carried.offset + done), carried.left - done, vector_load_own);
    return rows;
  }

  // Polls `Count` runs until all their rows have come. False if they are late or hold a reserved word.
  template <int Count, int Rows>
  WEFT_INLINE bool poll_rows(const char *const (&at)[Count], int left, column<Rows> (&rows)[Count]) {
    bool suspect;
    unsigned polls = 0;
#pragma unroll 1
    do {
#pragma unroll
      for (int i = 0; i < Count; i++)
        rows[i].load(at[i], left, vector_load);
      suspect = false;
#pragma unroll
      for (int i = 0; i < Count; i++)
        suspect |= rows[i].any(may_be_reserved);
    } while (suspect && ++polls < QUICK_POLLS);
    return !suspect;
  }

  // Calls `step` with the offset of each row of a pass, until the lane fails.
  template <int Rows, typename Step>
  __device__ __forceinline__ void row_by_row(int done, int left, Step step) const {
#pragma unroll 1
    for (int at = done; at < min(left, done + Rows * WEFT_ROW_BYTES) && !lane->failed; at += WEFT_ROW_BYTES)
      step(at);
  }

  __device__ __forceinline__ void scatter(column<CARRIED_ROWS> rows, uint32_t half) const {
#pragma unroll 1
    for (int done = 0; done < carried.left; rows = load_input(done += CARRIED_ROWS * WEFT_ROW_BYTES)) {
      if (!rows.any(may_be_reserved)) {
        rows.store(departures + (half + done), carried.left - done, vector_store_polled);
        continue;
      }
      row_by_row<CARRIED_ROWS>(done, carried.left, [&](int at) WEFT_INLINE_LAMBDA {
        vector value = vector_load_own(args->call.send + (carried.offset + at));
        send_slowly(args, lane->sequence, position, 1, carried.slot + at, value);
      });
    }
  }

  __device__ __forceinline__ void deliver(int at, vector sum) const {
    this->send_to_all(reduced.slot + args->call.plan.slot_bytes + at, sum);
    vector_store(args->call.recv + (reduced.offset + at), sum);
  }

  __device__ __forceinline__ void reduce(uint32_t half) const {
#pragma unroll 1
    for (int done = 0; done < reduced.left && !lane->failed; done += REDUCED_ROWS * WEFT_ROW_BYTES) {
      asm volatile("" : "+r"(done)); // or every peer's addresses would be kept in registers across passes
      auto from = this->find_sources(half + reduced.slot + done, args->call.send + (reduced.offset + done));
      column<REDUCED_ROWS> rows[Ranks];
      if (!poll_rows(from.at, reduced.left - done, rows)) {
        row_by_row<REDUCED_ROWS>(done, reduced.left, [&](int at) WEFT_INLINE_LAMBDA {
          arrival late = receive_slowly(args, lane->sequence, 0, Ranks, reduced.slot + at,
                                        args->call.send + (reduced.offset + at), VECTOR_BYTES);
          if (!(lane->failed = late.failed))
            deliver(at, late.value);
        });
        continue;
      }
      rows->each_row(reduced.left - done, [&](int row, int offset) WEFT_INLINE_LAMBDA {
        accumulator sum = {};
#pragma unroll
        for (int i = 0; i < Ranks; i++)
          sum = math::take(sum, rows[i].rows[row], i, {});
        deliver(done + offset, math::finish(sum, {}));
      });
      rows->each_row(reduced.left - done, [&](int, int offset) WEFT_INLINE_LAMBDA {
        this->store_for_all(args->view.rx, reduced.slot + done + offset, empty_vector());
      });
    }
  }

  __device__ __forceinline__ void gather(uint32_t half) const {
    char *output = args->call.recv + carried.offset;
#pragma unroll 1
    for (int done = 0; done < carried.left && !lane->failed; done += CARRIED_ROWS * WEFT_ROW_BYTES) {
      column<CARRIED_ROWS> sums[1];
      const char *slots[] = {arrivals + (half + done)};
      if (poll_rows(slots, carried.left - done, sums)) {
        sums->store(output + done, carried.left - done, vector_store);
        sums->each_row(carried.left - done, [&](int, int offset) { empty_packet(*slots + offset); });
        continue;
      }
      row_by_row<CARRIED_ROWS>(done, carried.left, [&](int at) WEFT_INLINE_LAMBDA {
        arrival late = receive_slowly(args, lane->sequence, position, 1,
                                      carried.slot + args->call.plan.slot_bytes + at, nullptr, VECTOR_BYTES);
        if (!(lane->failed = late.failed))
          vector_store(output + at, late.value);
      });
    }
  }

  __device__ __forceinline__ void run(column<CARRIED_ROWS> first_rows) {
    uint32_t half = parity(lane) * args->view.packet_half_bytes;
    scatter(first_rows, half);
    reduce(half);
    gather(half);
  }
};

#endif
