/* A call becomes one kernel, or two with the norm by rows. */
#ifndef WEFT_ENGINE_CUDA_LAUNCH_H
#define WEFT_ENGINE_CUDA_LAUNCH_H

#include "engine/cuda/state.h"
#include "engine/engine.h"

/* Loading a kernel waits for those that are running, so init loads all that its communicator can launch. */
weftResult_t weft_cuda_load_kernels(void);
weftResult_t weft_cuda_load_kernel(const void *kernel);

/* Those for outboxes, for packed sums and for several islands take megabytes of GPU memory, and so wait until
 * a layout needs them. */
weftResult_t weft_cuda_load_extra_kernels(const struct weft_layout *layout);

/* Sets words to `value`, on the library's own stream. */
weftResult_t weft_cuda_fill(struct cuda_engine *cuda, void *words, size_t bytes, uint64_t value);

weftResult_t weft_cuda_run_collective(struct weft_engine *engine, const struct weft_call *call,
                                      weftStream_t stream, weftEvent_t launched);
weftResult_t weft_cuda_run_compound(struct weft_engine *engine, const struct weft_tables *tables,
                                    weftStream_t stream);
weftResult_t weft_cuda_run_messages(struct weft_engine *engine, const struct weft_message_list *list);

/* Runs a higher layer's kernel as one of the communicator's calls, and as a programmatic dependent. */
weftResult_t weft_cuda_run_kernel(struct weft_engine *engine, struct weft_kernel_launch what, void *args,
                                  weftStream_t stream);

#endif
