// How a kernel keeps the counters of device/counters.h. The control of one lane counts a call once, at its
// end. It loads nothing from global memory for that, and waits for none of its stores.
//
// Whatever follows a lane's last barrier makes the kernel longer, which the narrow kernels cannot afford.
// They count when the control has heard from every peer, while the workers are still busy.
#ifndef WEFT_DEVICE_CUDA_COUNTING_CUH
#define WEFT_DEVICE_CUDA_COUNTING_CUH

#include "device/cuda/lane.cuh"

constexpr bool COUNTS_EARLY = NARROW;

// A start that must outlast the workers' code goes to shared memory, since they have no register to spare.
struct stopwatch {
  uint64_t early_start = 0;

  static __device__ __forceinline__ uint64_t &late_start() {
    __shared__ uint64_t start;
    return start;
  }

  // Reading the clock takes long enough to show in a small call, so only one warp does it. A late start
  // may be taken by any warp, before a barrier.
  __device__ __forceinline__ void start() {
    if (COUNTS_EARLY)
      early_start = weft_dev_now(nullptr);
    else if (threadIdx.x % WEFT_WARP == 0)
      late_start() = weft_dev_now(nullptr);
  }

  __device__ __forceinline__ uint64_t elapsed_ns() const {
    return weft_dev_now(nullptr) - (COUNTS_EARLY ? early_start : late_start());
  }
};

WEFT_INLINE void counter_add(uint64_t *counter, uint64_t value) {
  asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(counter), "l"(value));
}

WEFT_INLINE void write_record(const cuda_lane *lane, weft_signature signature, uint64_t number, uint64_t ns) {
  char *record = reinterpret_cast<char *>(weft_record_of(&lane->view->state->counters, lane->launches));
  vector_store(record, {signature.count, signature.what});
  vector_store(record + offsetof(weft_call_record, number), {number, ns});
}

// Three threads of lane 0 each add to one word of `total`, in a single instruction.
WEFT_INLINE void count_collective(const cuda_lane *lane, const stopwatch &watch, weft_call_total *total,
                                  weft_signature signature, uint64_t bytes) {
  if ((blockIdx.x | lane->view->uncounted) != 0 || threadIdx.x >= 3)
    return;
  uint64_t ns = watch.elapsed_ns();
  counter_add(reinterpret_cast<uint64_t *>(total) + threadIdx.x, threadIdx.x == 0   ? 1
                                                                 : threadIdx.x == 1 ? bytes
                                                                                    : ns);
  if (threadIdx.x == 0)
    write_record(lane, signature, lane->sequence, ns);
}

#endif
