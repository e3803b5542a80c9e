// The quick one-shot: a thread sends one vector to every peer, and sums what they send.
#ifndef WEFT_COLLECTIVES_CUDA_QUICK_ONE_SHOT_CUH
#define WEFT_COLLECTIVES_CUDA_QUICK_ONE_SHOT_CUH

#include "collectives/cuda/quick/exchange.cuh"

template <int Ranks, bool Aligned>
struct quick_one_shot : quick_exchange<Ranks, Aligned> {
  static constexpr unsigned PROPERTIES = WEFT_TILE_FOR_EACH_WORKER;
  bool works;
  uint32_t offset; // in the message, and in the half
  const char *input;
  char *output;
  typename quick_exchange<Ranks, Aligned>::sources from;

  __device__ __forceinline__ quick_one_shot(const weft_collective_args *args, cuda_lane *lane)
      : quick_exchange<Ranks, Aligned>{args, lane} {
    const weft_call *call = &args->call;
    offset = lane->id * call->plan.slot_bytes + (threadIdx.x - WEFT_WARP) * VECTOR_BYTES;
    works = is_worker(lane) && offset < static_cast<uint32_t>(call->bytes);
    input = call->send + offset, output = call->recv + offset;
    compute_now(input), compute_now(output);
    from = this->find_sources(offset, input);
  }

  __device__ __forceinline__ vector load_input() const {
    return this->load(input, this->bytes_at(offset), works);
  }

  __device__ __forceinline__ void run(vector value) {
    this->send_to_all(offset, value);
    this->reduce(from, offset, input, this->bytes_at(offset), [&](vector sum) WEFT_INLINE_LAMBDA {
      keep_result(this->lane, sum);
      this->store(output, sum, this->bytes_at(offset));
    });
  }
};

#endif
