#include "engine/cuda/order.h"

#include "engine/mapping_lock.h"
#include "transport/proxy/pool.h"

/* CUDA 13 gave the plain names to the forms that take edge data. */
#if CUDART_VERSION < 13000
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3
#define cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_v2
#define cudaGraphAddDependencies cudaGraphAddDependencies_v2
#define cudaGraphRemoveDependencies cudaGraphRemoveDependencies_v2
#endif

struct capture_info {
  enum cudaStreamCaptureStatus status;
  unsigned long long id;
  cudaGraph_t graph;
  const cudaGraphNode_t *tips;
  const cudaGraphEdgeData *edges;
  size_t ntips;
};

static weftResult_t inspect(cudaStream_t stream, struct capture_info *info) {
  weftResult_t result = weft_cuda(cudaStreamGetCaptureInfo(stream, &info->status, &info->id, &info->graph,
                                                           &info->tips, &info->edges, &info->ntips),
                                  "stream");
  if (!result && info->status == cudaStreamCaptureStatusInvalidated)
    return weft_fail(weftInvalidUsage, "the stream's capture has already failed");
  return result;
}

weftResult_t weft_capture_end(cudaStream_t stream, cudaGraph_t *graph, cudaGraphNode_t *kernel) {
  struct capture_info info;
  weftResult_t result = inspect(stream, &info);
  if (result)
    return result;
  *graph = info.graph, *kernel = info.ntips == 1 ? info.tips[0] : NULL;
  return *kernel
             ? weftSuccess
             : weft_fail(weftInternalError, "a captured kernel left its stream with %zu ends", info.ntips);
}

weftResult_t weft_capture_follow(cudaStream_t stream, cudaGraphNode_t node) {
  return weft_cuda(
      cudaStreamUpdateCaptureDependencies(stream, &node, NULL, 1, cudaStreamAddCaptureDependencies),
      "cudaStreamUpdateCaptureDependencies");
}

/* A graph may have run since the last eager call, on any stream. */
static weftResult_t begin_eager(struct weft_order *order, cudaStream_t stream) {
  unsigned long long id;
  weftResult_t result = weft_cuda(cudaStreamGetId(stream, &id), "cudaStreamGetId");
  if (result)
    return result;
  if (order->captured || (order->launched && id != order->stream_id))
    result = weft_cuda(cudaStreamWaitEvent(stream, order->resources->last_call, 0), "cudaStreamWaitEvent");
  order->stream_id = id;
  order->launched = order->launching = true;
  weft_launch_begin(order->device);
  return result;
}

/* CUDA runs a graph, or the rest of one, that is a single chain in a way that leaves short kernels with cold
 * caches. A node that nothing follows keeps the whole graph from that, and this kind costs the least. */
static weftResult_t add_branch(const struct weft_graph_resources *resources, cudaGraph_t graph) {
  cudaGraphNode_t branch;
  return weft_cuda(cudaGraphAddEventWaitNode(&branch, graph, NULL, 0, resources->last_call),
                   "cudaGraphAddEventWaitNode");
}

/* A kernel cannot wake an idle progress thread, but a host node can. It runs as the replay begins, and no
 * other node waits for it. */
static weftResult_t add_alert(cudaGraph_t graph) {
  cudaGraphNode_t alert;
  return weft_cuda(
      cudaGraphAddHostNode(&alert, graph, NULL, 0, &(struct cudaHostNodeParams){.fn = weft_pool_alert}),
      "cudaGraphAddHostNode");
}

static weftResult_t join_capture(struct weft_order *order, cudaStream_t stream,
                                 const struct capture_info *info) {
  weftResult_t result = weft_graph_resources_tie(order->resources, NULL, info->graph);
  if (!result)
    result = weft_cuda(cudaStreamWaitEvent(stream, order->resources->last_call, cudaEventWaitExternal),
                       "cudaStreamWaitEvent");
  if (!result && order->branches)
    result = add_branch(order->resources, info->graph);
  if (!result && order->alerts)
    result = add_alert(info->graph);
  if (result)
    return result;
  order->captured = true;
  order->current = &order->captures[order->ncaptures++ % WEFT_OPEN_CAPTURES];
  *order->current = (struct weft_capture){.id = info->id, .stream = stream};
  return weftSuccess;
}

static bool is_tip(const struct capture_info *info, cudaGraphNode_t node) {
  for (size_t i = 0; i < info->ntips; i++)
    if (info->tips[i] == node)
      return true;
  return false;
}

static weftResult_t begin_captured(struct weft_order *order, cudaStream_t stream,
                                   const struct capture_info *info) {
  for (unsigned i = 0; i < WEFT_OPEN_CAPTURES && i < order->ncaptures; i++)
    if (order->captures[i].id == info->id)
      order->current = &order->captures[i];
  struct weft_capture *capture = order->current;
  if (!capture)
    return join_capture(order, stream, info);
  /* On the same stream the edge would be redundant. */
  if (capture->stream == stream || !capture->last || is_tip(info, capture->last))
    return weftSuccess;
  return weft_capture_follow(stream, capture->last);
}

weftResult_t weft_order_begin(struct weft_order *order, cudaStream_t stream) {
  struct capture_info info;
  order->current = NULL;
  weftResult_t result = inspect(stream, &info);
  if (result)
    return result;
  return info.status == cudaStreamCaptureStatusNone ? begin_eager(order, stream)
                                                    : begin_captured(order, stream, &info);
}

/* Nothing tells which call is a capture's last, so the record moves along from each to the next. */
static weftResult_t end_captured(struct weft_order *order, cudaStream_t stream) {
  struct weft_capture *capture = order->current;
  cudaGraph_t graph;
  cudaGraphNode_t kernel, previous = capture->last;
  weftResult_t result = weft_capture_end(stream, &graph, &kernel);
  if (result)
    return result;
  capture->stream = stream;
  capture->last = kernel;
  if (!capture->record)
    return weft_cuda(
        cudaGraphAddEventRecordNode(&capture->record, graph, &kernel, 1, order->resources->last_call),
        "cudaGraphAddEventRecordNode");
  result = weft_cuda(cudaGraphAddDependencies(graph, &kernel, &capture->record, NULL, 1),
                     "cudaGraphAddDependencies");
  return result ? result
                : weft_cuda(cudaGraphRemoveDependencies(graph, &previous, &capture->record, NULL, 1),
                            "cudaGraphRemoveDependencies");
}

weftResult_t weft_order_end(struct weft_order *order, cudaStream_t stream) {
  if (order->current)
    return end_captured(order, stream);
  return weft_cuda(cudaEventRecord(order->resources->last_call, stream), "cudaEventRecord");
}

void weft_order_release(struct weft_order *order) {
  if (order->launching)
    weft_launch_end(order->device);
  order->launching = false;
}

/* The launch will report a stream that is no good. */
bool weft_is_capturing(cudaStream_t stream) {
  enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (cudaStreamIsCapturing(stream, &status) == cudaSuccess)
    return status == cudaStreamCaptureStatusActive;
  cudaGetLastError();
  return false;
}

weftResult_t weft_order_tie_row(struct weft_order *order, const uint64_t *row, cudaStream_t stream) {
  struct weft_rows *rows = &order->resources->rows;
  atomic_int *users = weft_row_users(rows, row);
  unsigned long long *tied = &order->tied[users - rows->users];
  struct capture_info info;
  weftResult_t result = inspect(stream, &info);
  if (result || info.status == cudaStreamCaptureStatusNone || *tied == info.id + 1)
    return result;
  result = weft_graph_resources_tie(order->resources, users, info.graph);
  if (!result)
    *tied = info.id + 1;
  return result;
}

weftResult_t weft_order_join(struct weft_order *order, cudaStream_t earlier, cudaStream_t later) {
  weftResult_t result = weft_cuda(cudaEventRecord(order->resources->join, earlier), "cudaEventRecord");
  return result ? result
                : weft_cuda(cudaStreamWaitEvent(later, order->resources->join, 0), "cudaStreamWaitEvent");
}
