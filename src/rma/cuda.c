/* One-sided calls on the CUDA engine: a kernel for each, and for a batch kernels on a stream of its own. */
#include "engine/cuda/rma_kernels.h"
#include "engine/cuda/state.h"
#include "rma/state.h"

enum { BLOCKS_PER_SM = 4, WARP = 32 };

static struct weft_order *order_of(const struct weftComm *comm) {
  return &((struct cuda_engine *)comm->engine.state)->order;
}

static weftResult_t cuda_open(struct weftComm *comm) {
  comm->onesided->report = order_of(comm)->resources->given_up;
  return weft_cuda_urgent_stream(&comm->onesided->stream);
}

static weftResult_t launch(const void *kernel, void *args, unsigned blocks, unsigned threads,
                           cudaStream_t stream) {
  return weft_cuda(cudaLaunchKernel(kernel, (dim3){blocks, 1, 1}, (dim3){threads, 1, 1}, &args, 0, stream),
                   "launching a kernel");
}

/* Its blocks wait for no other, so they need not fit on the GPU together. */
static weftResult_t cuda_run(struct weftComm *comm, const struct weft_rma *call, weftStream_t stream) {
  struct weft_rma_args args = {*call, comm->engine.view.state, &weft_onesided_header(comm)->arrivals};
  uint64_t tiles = weft_div_up(weft_rma_copy(call).bytes, WEFT_COPY_TILE_BYTES);
  uint64_t blocks =
      weft_max(weft_min(tiles, BLOCKS_PER_SM * comm->members.endpoints[comm->members.rank].sm_count), 1);
  weftResult_t result = weft_order_begin(order_of(comm), stream);
  if (!result)
    result = launch(weft_rma_kernel(), &args, blocks, tiles ? WEFT_COPY_THREADS : WARP, stream);
  if (!result)
    result = weft_order_end(order_of(comm), stream);
  weft_order_release(order_of(comm));
  if (result) /* the peer may be waiting for this call's signal */
    weft_comm_fail(comm, result);
  else if (comm->onesided->service)
    weft_rma_service_wake(comm->onesided->service);
  return result;
}

static weftResult_t launch_list(const struct weft_copy *copies, unsigned count, cudaStream_t stream) {
  struct weft_list_args args = {.count = count};
  unsigned tiles = 0;
  for (unsigned i = 0; i < count; i++) {
    args.first_tiles[i] = tiles;
    args.copies[i] = copies[i];
    tiles += weft_div_up(copies[i].bytes, WEFT_COPY_TILE_BYTES);
  }
  return launch(weft_list_kernel(), &args, tiles, WEFT_COPY_THREADS, stream);
}

static void cuda_await_copies(struct weftComm *comm) {
  cudaStream_t stream = comm->onesided->stream;
  if (stream && cudaStreamSynchronize(stream) != cudaSuccess)
    cudaGetLastError(); /* the context is lost, and its kernels with it */
}

static weftResult_t cuda_start_copies(struct weftComm *comm, const struct weft_copy *copies, size_t count,
                                      void **mark) {
  cudaStream_t stream = comm->onesided->stream;
  cudaEvent_t event = NULL;
  weftResult_t result = weftSuccess;
  for (size_t done = 0; !result && done < count; done += WEFT_LIST_COPIES)
    result = launch_list(copies + done, weft_min(count - done, WEFT_LIST_COPIES), stream);
  if (!result)
    result = weft_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
  if (!result)
    result = weft_cuda(cudaEventRecord(event, stream), "cudaEventRecord");
  if (!result) {
    *mark = event;
    return weftSuccess;
  }
  if (event)
    cudaEventDestroy(event);
  cuda_await_copies(comm);
  return result;
}

static weftResult_t cuda_poll_copies(void *mark) {
  cudaError_t status = cudaEventQuery(mark);
  if (status == cudaErrorNotReady)
    return weftInProgress;
  cudaEventDestroy(mark);
  return weft_cuda(status, "copying a batch");
}

static void cuda_close(struct weftComm *comm) {
  if (comm->onesided->stream)
    weft_cuda(cudaStreamDestroy(comm->onesided->stream), "cudaStreamDestroy");
}

const struct weft_onesided_ops weft_cuda_onesided = {
    &weft_p2p_ops, cuda_open, cuda_run, cuda_start_copies, cuda_poll_copies, cuda_await_copies, cuda_close,
};
