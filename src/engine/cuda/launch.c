#include "engine/cuda/launch.h"

#include <string.h>

#include "engine/cuda/rma_kernels.h"
#include "transport/mapped/cuda_proof_kernel.h"

/* Kernels that want L1 split differently cannot share a multiprocessor, so one could keep out its peer. */
weftResult_t weft_cuda_load_kernel(const void *kernel) {
  enum { SHARED_PERCENT = 28 };
  struct cudaFuncAttributes attributes;
  weftResult_t result =
      weft_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel for this GPU");
  if (result || attributes.preferredShmemCarveout == SHARED_PERCENT)
    return result;
  return weft_cuda(
      cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, SHARED_PERCENT),
      "cudaFuncSetAttribute");
}

weftResult_t weft_cuda_load_kernels(void) {
  weftResult_t result = weft_visit_kernels(weft_cuda_load_kernel, (struct weft_extra_kernels){0});
  if (!result)
    result = weft_cuda_load_kernel(weft_rma_kernel());
  if (!result)
    result = weft_cuda_load_kernel(weft_proof_kernel());
  return result ? result : weft_cuda_load_kernel(weft_list_kernel());
}

weftResult_t weft_cuda_load_extra_kernels(const struct weft_layout *layout) {
  struct weft_extra_kernels extra = {.outboxes = layout->geometry.masked,
                                     .packed = layout->packs,
                                     .across = layout->nislands > 1 || layout->geometry.network.lanes};
  return extra.outboxes || extra.packed || extra.across ? weft_visit_kernels(weft_cuda_load_kernel, extra)
                                                        : weftSuccess;
}

weftResult_t weft_cuda_fill(struct cuda_engine *cuda, void *words, size_t bytes, uint64_t value) {
  struct weft_fill_args args = {words, bytes / sizeof value, value};
  dim3 grid = {16, 1, 1}, block = {WEFT_WIDE_THREADS, 1, 1};
  return weft_cuda(
      cudaLaunchKernel(weft_fill_kernel(), grid, block, (void *[]){&args}, 0, cuda->order.resources->stream),
      "launching a kernel");
}

/* `attribute` may be NULL. */
static weftResult_t launch_with(cudaLaunchAttribute *attribute, struct weft_kernel_launch what, void *args,
                                cudaStream_t stream) {
  cudaLaunchConfig_t config = {.gridDim = {what.blocks, 1, 1},
                               .blockDim = {what.threads, 1, 1},
                               .stream = stream,
                               .attrs = attribute,
                               .numAttrs = attribute != NULL};
  return weft_cuda(cudaLaunchKernelExC(&config, what.kernel, &args), "launching a kernel");
}

static weftResult_t launch(const struct cuda_engine *cuda, struct weft_kernel_launch what, void *args,
                           cudaStream_t stream) {
  cudaLaunchAttribute dependent = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                   .val.programmaticStreamSerializationAllowed = 1};
  return launch_with(cuda->dependent_launch ? &dependent : NULL, what, args, stream);
}

/* Never early, so that the event also follows all the stream's earlier work. */
static weftResult_t launch_recording(cudaEvent_t launched, struct weft_kernel_launch what, void *args,
                                     cudaStream_t stream) {
  cudaLaunchAttribute record = {.id = cudaLaunchAttributeLaunchCompletionEvent,
                                .val.launchCompletionEvent = {.event = launched}};
  return launch_with(&record, what, args, stream);
}

/* The thread's device is switched only for the launch, and only if it is another. */
struct visit {
  bool switched;
  bool committed; /* the stream is good and is not being captured */
  struct weft_cuda_scope scope;
};

static weftResult_t begin(struct weft_engine *engine, struct visit *visit) {
  int current = -1;
  visit->switched = cudaGetDevice(&current) != cudaSuccess || current != engine->device;
  return visit->switched ? weft_cuda_enter(&visit->scope, engine->device) : weftSuccess;
}

/* The peers will wait for a launch that failed, so they must be told. A bad stream or a broken capture is
 * only the caller's mistake, and leaves the communicator usable. */
static weftResult_t end(struct weft_engine *engine, struct visit *visit, weftResult_t result) {
  weft_order_release(&((struct cuda_engine *)engine->state)->order);
  if (visit->switched)
    weft_cuda_leave(&visit->scope);
  if (!result && engine->channels.proxy)
    weft_proxy_wake(engine->channels.proxy);
  if (result && visit->committed)
    engine->failed(engine->context, result, weft_error_message());
  return result;
}

/* No round starts early, since it would only hold multiprocessors while the copies before it run. The first
 * round is on the stream already. */
static weftResult_t launch_later_rounds(struct cuda_engine *cuda, struct weft_kernel_launch what,
                                        struct weft_collective_args *args, weftStream_t stream) {
  struct weft_view view = args->view;
  view.outboxes = cuda->order.resources->outboxes->pages;
  struct weft_copied_round round = {&view, &args->call, 0, stream, cuda->order.current != NULL};
  cuda->has_captured_copies |= round.captured;
  weftResult_t result = weft_await_copies(&cuda->copy_engines, round);
  while (!result && round.number + 1 < args->call.plan.rounds) {
    result = weft_start_copies(&cuda->copy_engines, round);
    args->round = ++round.number;
    if (!result)
      result = weft_await_copies(&cuda->copy_engines, round);
    if (!result)
      result = launch_with(NULL, what, args, stream);
  }
  return result;
}

/* The call's first kernel is on the stream already. So a failure here fails the communicator even in a
 * capture, and later calls must still be ordered after that kernel. */
static weftResult_t launch_rest(struct weft_engine *engine, struct visit *visit,
                                struct weft_kernel_launch what, struct weft_collective_args *args,
                                weftStream_t stream) {
  struct cuda_engine *cuda = engine->state;
  const struct weft_call *call = &args->call;
  weftResult_t result =
      call->plan.lag == WEFT_COPIED_LAG ? launch_later_rounds(cuda, what, args, stream) : weftSuccess;
  if (!result && call->epilogue == WEFT_NORM_BY_ROWS) {
    struct weft_norm_args norm = {engine->view.state, call->recv, call->norm};
    result = launch(cuda, weft_norm_launch(call, cuda->norm_blocks), &norm, stream);
  }
  if (result) {
    visit->committed = true;
    weft_order_end(&cuda->order, stream);
  }
  return result;
}

/* Begins a visit, and puts its call in order on `stream`. */
static weftResult_t begin_on_stream(struct weft_engine *engine, struct visit *visit, weftStream_t stream) {
  struct cuda_engine *cuda = engine->state;
  weftResult_t result = begin(engine, visit);
  if (!result)
    result = weft_order_begin(&cuda->order, stream);
  visit->committed = !result && !cuda->order.current;
  return result;
}

weftResult_t weft_cuda_run_collective(struct weft_engine *engine, const struct weft_call *call,
                                      weftStream_t stream, weftEvent_t launched) {
  struct cuda_engine *cuda = engine->state;
  struct weft_collective_args args = {engine->view, *call,
                                      weft_total_of(&engine->view.state->counters,
                                                    weft_signature_field(call->signature, WEFT_FIELD_KIND),
                                                    call->bytes),
                                      0};
  struct weft_kernel_launch what;
  struct visit visit;
  weftResult_t result = begin_on_stream(engine, &visit, stream);
  if (!result)
    result = weft_collective_launch(&what, call, engine->nranks, engine->layout->nislands);
  if (!result)
    result = launched ? launch_recording(launched, what, &args, stream) : launch(cuda, what, &args, stream);
  if (!result)
    result = launch_rest(engine, &visit, what, &args, stream);
  if (!result)
    result = weft_order_end(&cuda->order, stream);
  return end(engine, &visit, result);
}

weftResult_t weft_cuda_run_kernel(struct weft_engine *engine, struct weft_kernel_launch what, void *args,
                                  weftStream_t stream) {
  struct cuda_engine *cuda = engine->state;
  struct visit visit;
  weftResult_t result = begin_on_stream(engine, &visit, stream);
  if (!result)
    result = launch(cuda, what, args, stream);
  return end(engine, &visit, result ? result : weft_order_end(&cuda->order, stream));
}

weftResult_t weft_cuda_run_compound(struct weft_engine *engine, const struct weft_tables *tables,
                                    weftStream_t stream) {
  struct weft_compound_args args; /* most of its table stays unused */
  args.view = engine->view;
  return weft_cuda_run_kernel(engine, weft_compound_launch(&args, *tables), &args, stream);
}

static weftResult_t load_table(struct weft_engine *engine, const struct weft_message_list *list) {
  struct cuda_engine *cuda = engine->state;
  weftResult_t result = weftSuccess;
  for (int done = 0; !result && done < list->nmessages; done += WEFT_LOADER_MESSAGES) {
    struct weft_loader_args args = {.state = engine->view.state,
                                    .table = cuda->table + done,
                                    .nmessages = (int)weft_min(list->nmessages - done, WEFT_LOADER_MESSAGES)};
    memcpy(args.messages, list->messages + done, args.nmessages * sizeof *args.messages);
    result = launch(cuda, weft_loader_launch(), &args, list->streams[0]);
  }
  return result;
}

static weftResult_t launch_messages(struct weft_engine *engine, const struct weft_message_list *list) {
  struct cuda_engine *cuda = engine->state;
  struct weft_message_args args = {.view = engine->view,
                                   .table = list->nmessages > WEFT_INLINE_MESSAGES ? cuda->table : NULL,
                                   .nmessages = list->nmessages,
                                   .nflows = list->nflows,
                                   .message_lanes = engine->map.message_lanes};
  struct weft_message_launches all =
      weft_message_launches(&args, list->messages, list->lanes, engine->layout->geometry.network.lanes > 0);
  weftResult_t result = args.table ? load_table(engine, list) : weftSuccess;
  for (int i = 0; !result && i < all.count; i++)
    result = launch(cuda, all.launches[i], &args, list->streams[0]);
  return result;
}

/* The kernel runs on the first stream, after all of them and before all of them. */
weftResult_t weft_cuda_run_messages(struct weft_engine *engine, const struct weft_message_list *list) {
  struct cuda_engine *cuda = engine->state;
  if (list->nmessages > WEFT_TABLE_MESSAGES)
    return weft_fail(weftInvalidUsage,
                     "the group holds %d sends and receives for one communicator; the limit is %d",
                     list->nmessages, WEFT_TABLE_MESSAGES);
  struct visit visit;
  weftResult_t result = begin(engine, &visit);
  for (int i = 1; !result && i < list->nstreams; i++)
    result = weft_order_join(&cuda->order, list->streams[i], list->streams[0]);
  if (!result)
    result = weft_order_begin(&cuda->order, list->streams[0]);
  visit.committed = !result && !cuda->order.current;
  if (!result)
    result = launch_messages(engine, list);
  if (!result)
    result = weft_order_end(&cuda->order, list->streams[0]);
  for (int i = 1; !result && i < list->nstreams; i++)
    result = weft_order_join(&cuda->order, list->streams[0], list->streams[i]);
  return end(engine, &visit, result);
}
