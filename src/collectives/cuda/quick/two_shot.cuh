// The quick two-shot, for a plan with a worker for each row.
#ifndef WEFT_COLLECTIVES_CUDA_QUICK_TWO_SHOT_CUH
#define WEFT_COLLECTIVES_CUDA_QUICK_TWO_SHOT_CUH

#include "collectives/cuda/quick/exchange.cuh"

// A worker carries one row of one peer's block there and back. The worker for the first peer also reduces
// that row of our own block.
template <int Ranks, bool Aligned>
struct quick_two_shot : quick_exchange<Ranks, Aligned> {
  static constexpr unsigned PROPERTIES = WEFT_BLOCK_FOR_EACH_RANK;
  bool works, carries, reduces;
  int position;
  uint32_t slot_in, slot_out, carried_bytes, own_bytes;
  const char *input, *own_input, *arrivals[1];
  char *output, *own_output, *departure;
  typename quick_exchange<Ranks, Aligned>::sources from;

  __device__ __forceinline__ quick_two_shot(const weft_collective_args *args, cuda_lane *lane)
      : quick_exchange<Ranks, Aligned>{args, lane} {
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
    carried_bytes = this->bytes_at(offset), own_bytes = this->bytes_at(own_offset);

    slot_in = 2 * lane->id * slot_bytes + in_slot, slot_out = slot_in + slot_bytes; // as island_slot has them
    input = call->send + offset, output = call->recv + offset;
    own_input = call->send + own_offset, own_output = call->recv + own_offset;
    departure = args->view.tx[peer] + (args->view.packet_offset + slot_in);
    arrivals[0] = args->view.rx[peer] + (args->view.packet_offset + slot_out);
    compute_now(input), compute_now(output), compute_now(own_output), compute_now(departure),
        compute_now(arrivals[0]);
    from = this->find_sources(slot_in, own_input);
  }

  __device__ __forceinline__ vector load_input() const {
    return this->load(input, carried_bytes, works && carries);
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
      this->reduce(from, slot_in, own_input, own_bytes, [&](vector sum) WEFT_INLINE_LAMBDA {
        this->send_to_all(slot_out, sum);
        this->store(own_output, sum, own_bytes);
      });
    if (!carries || lane->failed)
      return;

    vector sums[1];
    arrivals[0] += half;
    if (this->poll(arrivals, sums)) {
      this->store(output, sums[0], carried_bytes);
      empty_packet(arrivals[0]);
      return;
    }
    arrival late = receive_slowly(args, lane->sequence, position, 1, slot_out, nullptr, VECTOR_BYTES);
    if (!(lane->failed = late.failed))
      this->store(output, late.value, carried_bytes);
  }
};

#endif
