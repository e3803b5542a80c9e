// What the kernels for sends and receives share.
#ifndef WEFT_COLLECTIVES_CUDA_MESSAGES_CUH
#define WEFT_COLLECTIVES_CUDA_MESSAGES_CUH

#include "collectives/cuda/kernels.h"
#include "collectives/messages.h"
#include "device/cuda/counting.cuh"

static __device__ void poison_receives(const weft_message *messages, int count, int share, int shares) {
  for (int i = 0; i < count; i++)
    if (messages[i].direction != WEFT_OUTBOUND)
      poison(messages[i].to, messages[i].bytes, share, shares);
}

// A lane may have no part in a group, so the one that carries its first chunk counts and times it. Its
// control's threads share out the messages.
WEFT_INLINE void count_messages(const cuda_lane *lane, const stopwatch &watch, const weft_message_args &args,
                                const weft_message *messages) {
  if (blockIdx.x != args.counting_lane || threadIdx.x >= WEFT_WARP)
    return;
  uint64_t ns = watch.elapsed_ns();
#pragma unroll 1
  for (int i = threadIdx.x; i < args.nmessages; i += WEFT_WARP) {
#pragma unroll 1
    FOR_KINDS_OF (kind, &messages[i]) {
      weft_call_total *total = &args.view.state->counters.totals[kind][messages[i].size_class];
      counter_add(&total->calls, 1);
      counter_add(&total->bytes, messages[i].bytes);
      counter_add(&total->ns, ns);
    }
  }
  if (threadIdx.x == 0)
    write_record(lane, args.first, args.nmessages, ns);
}

// Calls `algorithm` with the lane and the messages.
template <typename Algorithm>
WEFT_INLINE void run_message_kernel(const weft_message_args &args, bool packets, bool masked,
                                    Algorithm algorithm) {
  __shared__ weft_message short_list[WEFT_INLINE_MESSAGES];
  const weft_message *messages = packets || !args.table ? short_list : args.table;
  cuda_lane lane = lane_start(&args.view, packets, !packets);
  lane.masked = masked, lane.eager_polls = eager_polls_for(&args.view, args.first.count);
  bool copies = !args.table && threadIdx.x < args.nmessages;
  if (copies)
    short_list[threadIdx.x] = args.messages[threadIdx.x];
  __syncthreads();
  await_previous_kernel();
  if (copies)
    vector_prefetch(reinterpret_cast<const char *>(tally_of(&lane, &short_list[threadIdx.x])));
  stopwatch watch;
  lane_load_state(&lane);
  if (lane.was_failed) // a long list's table may be freed by now, so its loaders poison it instead
    return poison_receives(short_list, args.table ? 0 : args.nmessages, lane.id, lane.count);

  lane_run(&lane, [&]() WEFT_INLINE_LAMBDA {
    if (is_control(&lane) && blockIdx.x == args.counting_lane)
      watch.start();
    algorithm(&lane, messages);
    if (is_control(&lane))
      admit_next_kernel();
    if (COUNTS_EARLY && is_control(&lane))
      count_messages(&lane, watch, args, messages);
  });
  bool poisons = lane_leave(&lane, 0, 0, !args.splits_receive);
  if (!COUNTS_EARLY)
    count_messages(&lane, watch, args, messages);
  if (poisons)
    poison_receives(messages, args.nmessages, 0, 1);
}

#endif
