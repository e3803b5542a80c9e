#include "collectives/cuda/launch.h"

#include <string.h>

#include "collectives/algorithms/table.h"
#include "collectives/select.h"

_Static_assert((int)WEFT_QUICK_MESSAGES <= WEFT_INLINE_MESSAGES, "a quick group rides in the arguments");

static struct weft_kernel_launch launch_of(const void *kernel, unsigned lanes, unsigned workers) {
  return (struct weft_kernel_launch){kernel, lanes, WEFT_WARP * (1 + workers)};
}

weftResult_t weft_collective_launch(struct weft_kernel_launch *launch, const struct weft_call *call,
                                    int nranks, int nislands) {
  struct weft_kernel_key key;
  if (!weft_choose_kernel(&key, call, nranks, nislands))
    return weft_fail(weftInternalError, "%s lists no kernel for this call",
                     weft_algorithms[call->plan.algorithm].name);
  *launch = launch_of(weft_collective_kernel(key), call->plan.lanes, call->plan.workers);
  return weftSuccess;
}

struct weft_kernel_launch weft_norm_launch(const struct weft_call *call, unsigned most_blocks) {
  return (struct weft_kernel_launch){weft_norm_kernel(weft_norm_key_of(call)),
                                     weft_min(call->norm.rows, most_blocks), WEFT_NORM_THREADS};
}

struct weft_kernel_launch weft_compound_launch(struct weft_compound_args *args, struct weft_tables tables) {
  size_t slice_bytes = tables.compound->nslices * sizeof *tables.slices;
  args->compound = *tables.compound;
  memcpy(args->table, tables.slices, slice_bytes);
  memcpy(args->table + slice_bytes, tables.members, tables.compound->nmembers * sizeof *tables.members);
  struct weft_compound_key key = weft_choose_compound_kernel(tables, args->view.nranks);
  args->quick_workers_per_peer = key.quick_workers_per_peer;
  return launch_of(weft_compound_kernel(key.math, key.tiling, key.all_links), tables.compound->lanes,
                   key.workers);
}

/* A pipeline stage posts its receive long before the data comes, and the model needs the multiprocessors
 * meanwhile. So a wide list of receives waits on one warp first. A list with a send must start at once, since
 * its receives may depend on that send. */
static bool awaits_arrival(const struct weft_message *messages, int count, int lanes) {
  enum { MOST_WAITING_LANES = 4 };
  int chunks = 0;
  for (int i = 0; i < count; i++) {
    if (messages[i].direction != WEFT_INBOUND)
      return false;
    chunks += (int)weft_min(weft_div_up(messages[i].bytes, messages[i].chunk_bytes), lanes);
  }
  return weft_min(chunks, lanes) > MOST_WAITING_LANES;
}

/* Whether any receive spans several lanes. If it is larger than its send, one lane may store a chunk of the
 * next message while only another lane sees the mismatch. */
static bool splits_receive(const struct weft_message *messages, int count) {
  for (int i = 0; i < count; i++)
    if (messages[i].direction == WEFT_INBOUND && messages[i].bytes > messages[i].chunk_bytes)
      return true;
  return false;
}

struct weft_message_launches weft_message_launches(struct weft_message_args *args,
                                                   const struct weft_message *messages, int lanes,
                                                   bool has_network) {
  const void *kernel = has_network ? weft_network_message_kernel() : weft_message_kernel();
  struct weft_message_launches all = {0};
  args->counting_lane = args->view.uncounted ? WEFT_MAX_LANES : messages->first_lane;
  args->first = weft_sign_group(messages);
  args->splits_receive = splits_receive(messages, args->nmessages);
  bool quick = weft_sort_quick_group(args->messages, messages, args->nmessages, args->nflows);
  if (!quick && args->nmessages <= WEFT_INLINE_MESSAGES)
    memcpy(args->messages, messages, args->nmessages * sizeof *messages);
  if (awaits_arrival(messages, args->nmessages, lanes))
    all.launches[all.count++] = launch_of(weft_arrival_kernel(), 1, 0);
  all.launches[all.count++] = quick ? launch_of(weft_quick_message_kernel(has_outboxes(&args->view)), lanes,
                                                WEFT_MESSAGE_PACKET_BYTES / WEFT_ROW_BYTES)
                                    : launch_of(kernel, lanes, WEFT_WIDE_WORKERS);
  return all;
}

struct weft_kernel_launch weft_loader_launch(void) {
  return launch_of(weft_loader_kernel(), 1, WEFT_WIDE_WORKERS);
}

static weftResult_t visit_algorithm(int algorithm, weftResult_t (*visit)(const void *kernel),
                                    struct weft_extra_kernels extra) {
  const struct weft_algorithm_entry *entry = &weft_algorithms[algorithm];
  weftResult_t result = weftSuccess;
  for (int i = 0; i < entry->nkernels; i++) {
    enum weft_protocol protocol = entry->kernels[i].protocol;
    if (!extra.outboxes && (protocol == WEFT_MASKED_PACKETS || protocol == WEFT_COPIED_ROUNDS))
      continue;
    if (!extra.across && protocol == WEFT_ROUNDS_ACROSS)
      continue;
    struct weft_kernel_key key = {algorithm, i, entry->kernels[i].tiling, 0};
    for (; !result && key.math < WEFT_MATHS; key.math++)
      if (entry->kernels[i].maths >> key.math & 1 && (extra.packed || key.math != WEFT_MATH_PACKED))
        result = visit(weft_collective_kernel(key));
  }
  return result;
}

/* Passes over those that are NULL. */
static weftResult_t visit_each(weftResult_t (*visit)(const void *kernel), const void *const *kernels,
                               size_t count) {
  weftResult_t result = weftSuccess;
  for (size_t i = 0; !result && i < count; i++)
    result = kernels[i] ? visit(kernels[i]) : weftSuccess;
  return result;
}

weftResult_t weft_visit_kernels(weftResult_t (*visit)(const void *kernel), struct weft_extra_kernels extra) {
  const void *others[] = {weft_fill_kernel(),
                          weft_message_kernel(),
                          weft_quick_message_kernel(false),
                          extra.outboxes ? weft_quick_message_kernel(true) : NULL,
                          extra.across ? weft_network_message_kernel() : NULL,
                          weft_loader_kernel(),
                          weft_arrival_kernel()};
  weftResult_t result = visit_each(visit, others, sizeof others / sizeof *others);
  for (int i = 0; !result && weft_norm_kernel_at(i); i++)
    result = visit(weft_norm_kernel_at(i));
  for (int math = 0; !result && math < WEFT_MATHS; math++) {
    const void *compounds[] = {
        weft_compound_kernel(math, WEFT_TILING_NARROW, false),
        weft_compound_kernel(math, WEFT_TILING_WIDE, false),
        extra.outboxes ? weft_compound_kernel(math, WEFT_TILING_MASKED, false) : NULL,
        extra.outboxes || extra.across ? weft_compound_kernel(math, WEFT_TILING_WIDE, true) : NULL};
    result = visit_each(visit, compounds, sizeof compounds / sizeof *compounds);
  }
  for (int algorithm = 0; !result && algorithm < WEFT_ALGORITHMS; algorithm++)
    result = visit_algorithm(algorithm, visit, extra);
  return result;
}
