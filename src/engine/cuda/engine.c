/* The CUDA engine: what a GPU communicator holds besides its channels, and when it is safe to let go. */
#include "engine/cuda/launch.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "device/packet.h"
#include "engine/cuda/memory.h"
#include "engine/map.h"
#include "engine/mapping_lock.h"
#include "transport/rdma/direct.h"

#define SETTLE_POLL_NS 20000

static weftResult_t cuda_within(const struct weft_engine *engine, weft_comm_body *body, weftComm_t comm,
                                void *argument) {
  struct weft_cuda_scope scope;
  weftResult_t result = weft_cuda_enter(&scope, engine->device);
  if (!result)
    result = body(comm, argument);
  weft_cuda_leave(&scope);
  return result;
}

static weftResult_t cuda_open(struct weft_engine *engine, weftStream_t *stream) {
  struct cuda_engine *cuda = engine->state = weft_calloc(1, sizeof *cuda);
  if (!cuda)
    return weftSystemError;
  cuda->arena_fd = -1;
  cuda->order.device = engine->device;
  weftResult_t result = weft_graph_resources_take(&cuda->order.resources, engine->device);
  if (result)
    return result;
  *stream = cuda->order.resources->stream;
  return weft_cuda_load_kernels();
}

static weftResult_t empty_packets(struct weft_engine *engine) {
  const struct weft_geometry *geometry = &engine->layout->geometry;
  size_t bytes = weft_packet_bytes(geometry);
  weftResult_t result = weftSuccess;
  for (int peer = 0; !result && peer < engine->nranks; peer++) {
    if (!weft_has_packets(engine->layout, engine->rank, peer))
      continue;
    char *packets = engine->channels.peers[peer].rx + weft_packet_offset(geometry);
    result = weft_cuda_fill(engine->state, packets, bytes, WEFT_PACKET_EMPTY);
    if (!result)
      result = weft_cuda_fill(engine->state, packets + bytes, bytes / 8, 0);
  }
  return result;
}

static weftResult_t write_state(const struct weft_graph_resources *resources, const void *state,
                                size_t bytes) {
  weftResult_t result =
      weft_cuda(cudaMemcpyAsync(resources->state, state, bytes, cudaMemcpyHostToDevice, resources->stream),
                "writing the lanes' state");
  return result ? result : weft_cuda(cudaStreamSynchronize(resources->stream), "writing the lanes' state");
}

static weftResult_t write_first_state(const struct weft_engine *engine,
                                      const struct weft_graph_resources *resources) {
  struct weft_state *state = aligned_alloc(_Alignof(struct weft_state), sizeof *state);
  if (!state)
    return weft_fail_errno("allocating the lanes' state");
  weft_first_state(engine, state);
  weftResult_t result = write_state(resources, state, weft_state_bytes(engine));
  free(state);
  return result;
}

/* Such ranks share the context's hardware queues, where a wait of one can hold up the kernel of another. */
static bool shares_context(const struct weft_engine *engine) {
  const struct weft_endpoint *own = &engine->endpoints[engine->rank];
  for (int peer = 0; peer < engine->nranks; peer++)
    if (peer != engine->rank && weft_same_process(own, &engine->endpoints[peer]) &&
        weft_same_gpu(own, &engine->endpoints[peer]))
      return true;
  return false;
}

/* The norm by rows waits for no peer, so it may fill a GPU that the rank has to itself. */
static unsigned most_norm_blocks(const struct weft_engine *engine) {
  const struct weft_endpoint *own = &engine->endpoints[engine->rank];
  bool limited = engine->settings->max_ctas;
  for (int peer = 0; peer < engine->nranks; peer++)
    limited |= peer != engine->rank && weft_same_gpu(own, &engine->endpoints[peer]);
  return limited ? engine->layout->geometry.lanes : (unsigned)own->sm_count;
}

/* The scratch holds the table of messages, and the loop. */
static weftResult_t cuda_prepare(struct weft_engine *engine) {
  struct cuda_engine *cuda = engine->state;
  struct weft_graph_resources *resources = cuda->order.resources;
  size_t table_bytes = WEFT_TABLE_MESSAGES * sizeof(struct weft_message);
  weftResult_t result =
      weft_vmm_allocate(&cuda->scratch, engine->device, table_bytes + weft_loop_bytes(engine));
  if (result)
    return result;
  cuda->table = (struct weft_message *)cuda->scratch->base;
  cuda->dependent_launch = engine->endpoints[engine->rank].compute_capability >= 90;
  cuda->norm_blocks = most_norm_blocks(engine);
  cuda->order.branches = !shares_context(engine);
  cuda->order.alerts = cuda->order.branches && engine->channels.proxy && engine->settings->graph_wake;
  weft_draw_map(engine, cuda->scratch->base + table_bytes);
  engine->map.status = resources->status;
  engine->view.state = resources->state;
  engine->rows = &resources->rows;
  engine->rows->width = engine->nranks;
  *resources->snapshot = (struct weft_snapshot){.lane.sequence = engine->settings->test_sequence};
  engine->readable_lane = &resources->snapshot->lane;
  engine->readable_counters = &resources->snapshot->counters;
  result = weft_cuda(
      cudaMemsetAsync(resources->rows.words, 0, WEFT_ROW_WORDS * sizeof(uint64_t), resources->stream),
      "zeroing the address rows");
  if (!result)
    result = empty_packets(engine);
  if (!result)
    result = weft_cuda_load_extra_kernels(engine->layout);
  if (!result)
    result = weft_cuda_outboxes_open(&resources->outboxes, engine, resources->stream);
  if (!result && engine->layout->geometry.copied_piece_bytes)
    result = weft_copy_engines_open(&cuda->copy_engines);
  return result ? result : write_first_state(engine, resources);
}

/* The stream is urgent so that the copy does not queue behind a kernel that waits. */
static weftResult_t write_words(uint64_t *to, const uint64_t *from, int count, const char *what) {
  cudaStream_t stream;
  weftResult_t result = weft_cuda_urgent_stream(&stream);
  if (result)
    return result;
  cudaError_t status = cudaMemcpyAsync(to, from, count * sizeof *to, cudaMemcpyHostToDevice, stream);
  if (status == cudaSuccess)
    status = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  return weft_cuda(status, what);
}

static weftResult_t cuda_write_row(const struct weft_engine *engine, uint64_t *row, const uint64_t *bases) {
  static const uint64_t zeros[WEFT_MAX_RANKS];
  return write_words(row, bases ? bases : zeros, engine->nranks, "writing the peers' addresses of a buffer");
}

static weftResult_t cuda_write_timeout(const struct weft_engine *engine) {
  return write_words(&engine->view.state->map.timeout_ns, &engine->map.timeout_ns, 1, "writing the deadline");
}

static weftResult_t cuda_tie_row(struct weft_engine *engine, const uint64_t *row, weftStream_t stream) {
  return weft_order_tie_row(&((struct cuda_engine *)engine->state)->order, row, stream);
}

/* An error other than "not ready" means that the context is lost, and its kernels with it. */
static bool cuda_settle(struct weft_engine *engine, uint64_t deadline) {
  const struct weft_graph_resources *resources = ((struct cuda_engine *)engine->state)->order.resources;
  cudaError_t status = cudaSuccess;
  while (resources && resources->last_call &&
         (status = cudaEventQuery(resources->last_call)) == cudaErrorNotReady) {
    if (weft_now_ns() >= deadline)
      return false;
    weft_sleep_ns(SETTLE_POLL_NS);
  }
  weftResult_t result = weft_cuda(status, "waiting for the last call");
  if (result)
    engine->failed(engine->context, result, weft_error_message());
  return true;
}

static bool cuda_try_begin_mapping(int device) {
  return weft_mapping_try_begin(device, weft_graph_resources_are_idle);
}

/* Both ends of the copies are graph resources, which are never freed. The stream is urgent so that it does
 * not queue behind a kernel that waits, and is made here so that an unwatched job has no stream to spare for
 * it. */
static weftResult_t cuda_fetch_counters(const struct weft_engine *engine) {
  const struct weft_state *state = engine->view.state;
  cudaStream_t stream;
  weftResult_t result = weft_cuda_urgent_stream(&stream);
  if (result)
    return result;
  cudaError_t status = cudaMemcpyAsync(engine->readable_lane, state->lanes, sizeof *state->lanes,
                                       cudaMemcpyDeviceToHost, stream);
  if (status == cudaSuccess)
    status = cudaMemcpyAsync(engine->readable_counters, &state->counters, sizeof state->counters,
                             cudaMemcpyDeviceToHost, stream);
  if (status == cudaSuccess)
    status = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  return weft_cuda(status, "reading the counters");
}

static uint64_t cuda_bytes_sent(const struct weft_engine *engine, int position) {
  (void)engine, (void)position;
  return 0;
}

/* A kernel that finds its lane marked as failed poisons its output and touches nothing else. */
static weftResult_t mark_lanes(const struct weft_graph_resources *resources, bool failed) {
  const char *what = "marking the lanes";
  weftResult_t result =
      weft_cuda(cudaMemset2DAsync(&resources->state->lanes[0].failed, sizeof(struct weft_lane_state), failed,
                                  1, WEFT_MAX_LANES, resources->stream),
                what);
  return result ? result : weft_cuda(cudaStreamSynchronize(resources->stream), what);
}

/* The arena holds the peers' counters, and messages that are still to be received. The scratch holds nothing
 * from one call to the next. */
static weftResult_t cuda_save(struct weft_engine *engine) {
  struct cuda_engine *cuda = engine->state;
  struct weft_arenas *arenas = &engine->channels.p2p;
  if (!arenas->vmm)
    return weftSuccess;
  if (!cuda->saved_arena)
    cuda->saved_arena = weft_calloc(1, arenas->bytes);
  return cuda->saved_arena
             ? weft_p2p_ops.copy(arenas, cuda->saved_arena, arenas->base[arenas->rank], arenas->bytes)
             : weftSystemError;
}

static weftResult_t cuda_release_buffers(struct weft_engine *engine) {
  struct cuda_engine *cuda = engine->state;
  weftResult_t result = mark_lanes(cuda->order.resources, true);
  if (result)
    return result;
  weft_fd_close(&cuda->arena_fd);
  weft_vmm_release(cuda->scratch);
  if (engine->channels.p2p.vmm)
    weft_vmm_release(engine->channels.p2p.vmm);
  return weftSuccess;
}

static weftResult_t cuda_reserve_buffers(struct weft_engine *engine) {
  struct cuda_engine *cuda = engine->state;
  struct weft_arenas *arenas = &engine->channels.p2p;
  weftResult_t result = weft_vmm_create(cuda->scratch, 0, NULL);
  return result || !arenas->vmm ? result : weft_vmm_create(arenas->vmm, arenas->rank, &cuda->arena_fd);
}

static weftResult_t cuda_restore(struct weft_engine *engine) {
  struct cuda_engine *cuda = engine->state;
  struct weft_arenas *arenas = &engine->channels.p2p;
  bool wanted[WEFT_MAX_RANKS];
  for (int peer = 0; peer < engine->nranks; peer++)
    wanted[peer] = weft_channel_kind(&engine->channels, peer) == weftChannelP2p;
  weftResult_t result =
      weft_arenas_attach(arenas, &weft_p2p_ops, engine->channels.setup.boot, wanted, cuda->arena_fd);
  weft_fd_close(&cuda->arena_fd);
  if (!result && arenas->vmm)
    result = weft_p2p_ops.copy(arenas, arenas->base[arenas->rank], cuda->saved_arena, arenas->bytes);
  free(cuda->saved_arena); /* if the resume fails from here on, so does the communicator */
  cuda->saved_arena = NULL;
  return result ? result : mark_lanes(cuda->order.resources, false);
}

static struct weft_gpu_bytes cuda_gpu_bytes(const struct weft_engine *engine) {
  const struct cuda_engine *cuda = engine->state;
  const struct weft_channels *channels = &engine->channels;
  size_t fixed = cuda->scratch->is_fixed ? cuda->scratch->part_bytes : 0;
  return (struct weft_gpu_bytes){
      .suspendable = cuda->scratch->part_bytes - fixed + (channels->p2p.vmm ? channels->p2p.bytes : 0),
      .persistent = fixed + sizeof(struct weft_state) + WEFT_ROW_WORDS * sizeof(uint64_t) +
                    weft_local_area_bytes(engine->layout) + (channels->direct ? channels->direct->bytes : 0)};
}

static void cuda_close(struct weft_engine *engine) {
  struct cuda_engine *cuda = engine->state;
  struct weft_graph_resources *resources = cuda->order.resources;
  if (resources && resources->users > 1) {
    mark_lanes(resources, true);
    cuda_settle(engine, WEFT_NEVER); /* a graph may have been launched just before the mark */
  }
  if (resources && !cuda->has_captured_copies)
    weft_cuda_outboxes_free(&resources->outboxes);
  if (resources)
    weft_graph_resources_drop(resources);
  weft_graph_resources_sweep(engine->device);
  weft_copy_engines_close(&cuda->copy_engines);
  weft_vmm_free(cuda->scratch);
  weft_fd_close(&cuda->arena_fd);
  free(cuda->saved_arena);
  free(cuda);
}

const struct weft_engine_ops *weft_cuda_engine(void) {
  static const struct weft_engine_ops ops = {.within = cuda_within,
                                             .open = cuda_open,
                                             .prepare = cuda_prepare,
                                             .run_collective = weft_cuda_run_collective,
                                             .run_compound = weft_cuda_run_compound,
                                             .run_messages = weft_cuda_run_messages,
                                             .write_row = cuda_write_row,
                                             .write_timeout = cuda_write_timeout,
                                             .is_capturing = weft_is_capturing,
                                             .tie_row = cuda_tie_row,
                                             .settle = cuda_settle,
                                             .try_begin_mapping = cuda_try_begin_mapping,
                                             .end_mapping = weft_mapping_end,
                                             .fetch_counters = cuda_fetch_counters,
                                             .bytes_sent = cuda_bytes_sent,
                                             .save_buffers = cuda_save,
                                             .release_buffers = cuda_release_buffers,
                                             .reserve_buffers = cuda_reserve_buffers,
                                             .restore_buffers = cuda_restore,
                                             .gpu_bytes = cuda_gpu_bytes,
                                             .close = cuda_close,
                                             .allocate = weft_cuda_allocate,
                                             .release = weft_cuda_release};
  return &ops;
}

int weft_device_count(void) {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess)
    return count;
  cudaGetLastError();
  return 0;
}

int weft_current_device(void) {
  int device = -1;
  return weft_device_count() && cudaGetDevice(&device) == cudaSuccess ? device : -1;
}
