/* The CPU engine: a call runs on the calling thread. */
#include "engine/map.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "collectives/copies.h"
#include "collectives/host_compound.h"
#include "device/host/packets.h"
#include "device/host/stream.h"
#include "engine/host/counting.h"
#include "engine/outboxes.h"
#include "memory/pages.h"

struct host_engine {
  struct weft_status status;
  struct weft_host_lane *lanes;
  int nlanes;
  char *loop;
  char *outboxes; /* only under WEFT_TEST_PCIE */
  char *local_areas;
  struct weft_counting counting;
  struct weft_rows rows;
  struct weft_state state;
};

static weftResult_t host_within(const struct weft_engine *engine, weft_comm_body *body, weftComm_t comm,
                                void *argument) {
  (void)engine;
  return body(comm, argument);
}

static weftResult_t host_open(struct weft_engine *engine, weftStream_t *stream) {
  struct host_engine *host = aligned_alloc(_Alignof(struct host_engine), sizeof *host);
  if (!host)
    return weft_fail_errno("allocating a communicator");
  memset(host, 0, offsetof(struct host_engine, state));
  engine->state = host;
  *stream = NULL;
  host->nlanes = engine->settings->test_lanes;
  host->lanes = weft_calloc(host->nlanes, sizeof *host->lanes);
  host->rows.words = weft_calloc(WEFT_ROW_WORDS, sizeof *host->rows.words);
  return host->lanes && host->rows.words ? weftSuccess : weftSystemError;
}

/* Their escape bytes are zero already, as all new pages are. */
static void empty_packets(const struct weft_engine *engine) {
  const struct weft_geometry *geometry = &engine->layout->geometry;
  for (int peer = 0; peer < engine->nranks; peer++)
    if (weft_has_packets(engine->layout, engine->rank, peer))
      weft_packets_empty((uint64_t *)(engine->channels.peers[peer].rx + weft_packet_offset(geometry)),
                         weft_packet_bytes(geometry));
}

static weftResult_t host_prepare(struct weft_engine *engine) {
  struct host_engine *host = engine->state;
  size_t loop_bytes = weft_loop_bytes(engine);
  weftResult_t result = loop_bytes ? weft_pages_create(&host->loop, loop_bytes, false, NULL) : weftSuccess;
  if (result)
    return result;

  for (int id = 0; id < host->nlanes; id++) {
    struct weft_host_lane *lane = &host->lanes[id];
    lane->reduce = weft_reduce_select(engine->settings->test_isa);
    lane->wire = weft_wire_select(engine->settings->test_isa);
    lane->proxy = engine->channels.proxy;
    lane->drives = lane->proxy && !engine->channels.queue;
    lane->imitates_gpu = engine->layout->geometry.message_packets;
    lane->crowded = weft_is_crowded(engine->endpoints, engine->nranks, engine->rank, host->nlanes);
  }
  weft_draw_map(engine, host->loop);
  engine->map.status = &host->status;
  engine->view.state = &host->state;
  engine->rows = &host->rows;
  engine->rows->width = engine->nranks;
  engine->readable_lane = host->state.lanes;
  engine->readable_counters = &host->state.counters;
  weft_first_state(engine, &host->state);
  size_t area_bytes = weft_local_area_bytes(engine->layout);
  if (!area_bytes) {
    empty_packets(engine);
    return weftSuccess;
  }
  host->local_areas = weft_calloc(1, area_bytes);
  return host->local_areas ? weft_open_outboxes(engine, &host->outboxes, host->local_areas) : weftSystemError;
}

WEFT_INLINE bool run_lane(const struct weft_host_work *work, struct weft_host_lane *lane, int id) {
  return work->tables ? weft_host_run_compound(work, lane, id) : weft_host_run_lane(work, lane, id);
}

struct extra_lane {
  pthread_t thread;
  const struct weft_host_work *work;
  struct weft_host_lane *host;
  int id;
};

static void *run_extra_lane(void *argument) {
  struct extra_lane *lane = argument;
  return run_lane(lane->work, lane->host, lane->id) ? lane : NULL;
}

/* WEFT_TEST_LANES: the GPU's protocol of many lanes, where sanitizers can watch it. */
static bool run_many_lanes(struct weft_engine *engine, const struct weft_host_work *work) {
  struct host_engine *host = engine->state;
  struct extra_lane lanes[WEFT_MAX_LANES];
  int started = 0;
  for (; started < work->lanes; started++) {
    struct extra_lane *lane = &lanes[started];
    *lane = (struct extra_lane){.work = work, .host = &host->lanes[started], .id = started};
    if (weft_thread_start(&lane->thread, "weft-lane", run_extra_lane, lane)) {
      engine->failed(engine->context, weftSystemError, weft_error_message());
      break;
    }
  }
  bool succeeded = started == work->lanes;
  while (started--) {
    void *outcome;
    pthread_join(lanes[started].thread, &outcome);
    succeeded &= outcome != NULL;
    if (started && host->lanes[started].stall)
      weft_host_end_waits(&host->lanes[started]);
  }
  return succeeded;
}

WEFT_INLINE bool run(struct weft_engine *engine, const struct weft_host_work *work) {
  struct weft_host_lane *lane = ((struct host_engine *)engine->state)->lanes;
  const struct weft_call *call = work->tables ? work->tables->compound->calls : work->call;
  lane->streaming = call && call->output_bytes >= WEFT_STREAMING_BYTES;
  if (lane->drives)
    weft_proxy_enter(lane->proxy);
  bool succeeded = work->lanes == 1 ? run_lane(work, lane, 0) : run_many_lanes(engine, work);
  if (lane->drives)
    weft_proxy_leave(lane->proxy);
  return succeeded;
}

static void copy_rows(const struct weft_area_copy *copy) {
  for (size_t row = 0; row < copy->rows; row++)
    memcpy(copy->to + row * copy->to_pitch, copy->from + row * copy->from_pitch, copy->bytes);
}

/* WEFT_TEST_PCIE: memcpy stands in for the copy engines, and like them goes on after a failure. */
static bool run_copied_rounds(struct weft_engine *engine, struct weft_host_work work) {
  bool succeeded = true;
  for (; work.round < work.call->plan.rounds; work.round++) {
    succeeded = succeeded && run(engine, &work);
    for (int direction = 0; direction < WEFT_COPY_DIRECTIONS; direction++) {
      struct weft_copies copies;
      weft_list_copies(&copies, work.view, work.call, work.round, direction);
      for (int i = 0; i < copies.count; i++)
        copy_rows(&copies.list[i]);
    }
  }
  return succeeded;
}

/* Returns how long the call has waited for its peers. */
WEFT_INLINE uint64_t end_waits(struct host_engine *host) {
  return host->lanes->stall ? weft_host_end_waits(host->lanes) : 0;
}

static weftResult_t lane_failed(void) {
  return weft_fail(weftInternalError, "a lane failed, and reported no cause");
}

static void poison(char *output, uint64_t bytes) {
  if (bytes)
    memset(output, 0xff, bytes);
}

static weftResult_t host_run_collective(struct weft_engine *engine, const struct weft_call *call,
                                        weftStream_t stream, weftEvent_t launched) {
  (void)stream, (void)launched;
  struct weft_host_work work = {.view = &engine->view, .call = call, .lanes = call->plan.lanes};
  struct host_engine *host = engine->state;
  struct weft_call_total *total =
      engine->view.uncounted ? NULL : weft_count_collective(&host->counting, &host->state, call);
  bool succeeded = call->plan.lag == WEFT_COPIED_LAG ? run_copied_rounds(engine, work) : run(engine, &work);
  uint64_t waited_ns = end_waits(host);
  if (total)
    weft_time_collective(&host->counting, total, waited_ns);
  weft_host_advance(&work);
  if (succeeded)
    return weftSuccess;
  poison(call->recv, call->output_bytes);
  for (int i = 0; call->epilogue != WEFT_NO_EPILOGUE && i < WEFT_NORM_OUTPUTS; i++) {
    struct weft_norm_output output = weft_norm_output(&call->norm, i);
    poison(output.at, call->norm.rows * output.row_bytes);
  }
  return lane_failed();
}

/* Each member is counted and numbered as a call of its own, and the first takes all the time. */
static weftResult_t host_run_compound(struct weft_engine *engine, const struct weft_tables *tables,
                                      weftStream_t stream) {
  (void)stream;
  struct host_engine *host = engine->state;
  struct weft_host_outcome outcome = {0};
  struct weft_host_work work = {
      .view = &engine->view, .tables = tables, .outcome = &outcome, .lanes = tables->compound->lanes};
  bool succeeded = true;
  for (int i = 0; i < tables->compound->nmembers; i++) {
    struct weft_call call = weft_call_of(&tables->members[i]);
    struct weft_call_total *total =
        engine->view.uncounted ? NULL : weft_count_collective(&host->counting, &host->state, &call);
    if (i == 0)
      succeeded = run(engine, &work);
    uint64_t waited_ns = end_waits(host);
    if (total)
      weft_time_collective(&host->counting, total, waited_ns);
    call.plan.rounds = 0;
    weft_host_advance(&(struct weft_host_work){.view = &engine->view, .call = &call});
  }
  host->state.lanes[0].clock += outcome.rounds;
  host->state.pair_calls[0] += tables->compound->form == WEFT_PAIRS;
  if (succeeded)
    return weftSuccess;
  for (int i = outcome.completed; i < weft_count_outputs(*tables, engine->nranks); i++) {
    struct weft_output output = weft_output_of(*tables, i);
    poison(output.at, output.bytes);
  }
  return lane_failed();
}

static weftResult_t host_run_messages(struct weft_engine *engine, const struct weft_message_list *list) {
  struct weft_host_work work = {.view = &engine->view,
                                .messages = list->messages,
                                .nmessages = list->nmessages,
                                .nflows = list->nflows,
                                .lanes = list->lanes};
  struct host_engine *host = engine->state;
  if (!engine->view.uncounted)
    weft_count_messages(&host->counting, &host->state, list->messages, list->nmessages);
  bool succeeded = run(engine, &work);
  uint64_t waited_ns = end_waits(host);
  if (!engine->view.uncounted)
    weft_time_messages(&host->counting, &host->state, list->messages, list->nmessages, waited_ns);
  weft_host_advance(&work);
  if (succeeded)
    return weftSuccess;
  if (engine->channels.proxy)
    weft_proxy_stop_in_place(engine->channels.proxy);
  for (int i = 0; i < list->nmessages; i++)
    if (list->messages[i].direction != WEFT_OUTBOUND)
      poison(list->messages[i].to, list->messages[i].bytes);
  return lane_failed();
}

static weftResult_t host_write_row(const struct weft_engine *engine, uint64_t *row, const uint64_t *bases) {
  for (int position = 0; position < engine->nranks; position++)
    __atomic_store_n(&row[position], bases ? bases[position] : 0, __ATOMIC_RELEASE);
  return weftSuccess;
}

static weftResult_t host_write_timeout(const struct weft_engine *engine) {
  engine->view.state->map.timeout_ns = engine->map.timeout_ns;
  return weftSuccess;
}

static bool host_is_capturing(weftStream_t stream) {
  (void)stream;
  return false;
}

static weftResult_t host_tie_row(struct weft_engine *engine, const uint64_t *row, weftStream_t stream) {
  (void)engine, (void)row, (void)stream;
  return weftSuccess;
}

/* A call holds the communicator's lock until it has ended. */
static bool host_settle(struct weft_engine *engine, uint64_t deadline) {
  (void)engine, (void)deadline;
  return true;
}

static bool host_try_begin_mapping(int device) {
  (void)device;
  return true;
}

static void host_end_mapping(int device) {
  (void)device;
}

static weftResult_t host_fetch_counters(const struct weft_engine *engine) {
  (void)engine;
  return weftSuccess;
}

static uint64_t host_bytes_sent(const struct weft_engine *engine, int position) {
  const struct host_engine *host = engine->state;
  uint64_t bytes = 0;
  for (int id = 0; id < host->nlanes; id++)
    bytes += __atomic_load_n(&host->lanes[id].bytes_sent[position], __ATOMIC_RELAXED);
  return bytes;
}

static void host_close(struct weft_engine *engine) {
  struct host_engine *host = engine->state;
  if (host->loop)
    weft_pages_release(host->loop);
  if (host->outboxes)
    weft_pages_release(host->outboxes);
  free(host->local_areas);
  free(host->rows.words);
  free(host->lanes);
  free(host);
}

/* A host communicator has no GPU memory to give back. */
static weftResult_t keep_buffers(struct weft_engine *engine) {
  (void)engine;
  return weftSuccess;
}

static struct weft_gpu_bytes host_gpu_bytes(const struct weft_engine *engine) {
  (void)engine;
  return (struct weft_gpu_bytes){0, 0};
}

static weftResult_t host_allocate(void **pointer, size_t bytes) {
  return weft_pages_allocate((char **)pointer, bytes);
}

static bool host_release(void *pointer) {
  return weft_pages_release(pointer);
}

const struct weft_engine_ops weft_host_engine = {.within = host_within,
                                                 .open = host_open,
                                                 .prepare = host_prepare,
                                                 .run_collective = host_run_collective,
                                                 .run_compound = host_run_compound,
                                                 .run_messages = host_run_messages,
                                                 .write_row = host_write_row,
                                                 .write_timeout = host_write_timeout,
                                                 .is_capturing = host_is_capturing,
                                                 .tie_row = host_tie_row,
                                                 .settle = host_settle,
                                                 .try_begin_mapping = host_try_begin_mapping,
                                                 .end_mapping = host_end_mapping,
                                                 .fetch_counters = host_fetch_counters,
                                                 .bytes_sent = host_bytes_sent,
                                                 .save_buffers = keep_buffers,
                                                 .release_buffers = keep_buffers,
                                                 .reserve_buffers = keep_buffers,
                                                 .restore_buffers = keep_buffers,
                                                 .gpu_bytes = host_gpu_bytes,
                                                 .close = host_close,
                                                 .allocate = host_allocate,
                                                 .release = host_release};
