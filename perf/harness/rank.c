/* When ranks are threads on one GPU, an allocation or a free can wait for a peer's kernel that is waiting for
 * this rank. So a barrier separates every step that may do either from every step that runs collectives. */
#include "harness/rank.h"

#include "harness/fail.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The first call, and the allreduce that stands for NCCL's barrier, need one element even with -e 0. */
enum { SPARE_BYTES = 16 };

void session_check(const struct session *session, weftResult_t result, const char *doing) {
  const struct library *library = session->library;
  if (result != weftSuccess)
    fail("%s: %s: %s: %s", library->name, doing, library->error_string(result),
         library->last_error(session->comm));
}

uint64_t session_packs_from(const struct session *session) {
  if (!session->library->query_properties)
    return UINT64_MAX;
  weftCommProperties_t properties = WEFT_COMM_PROPERTIES_INITIALIZER;
  session_check(session, session->library->query_properties(session->comm, &properties), "query");
  return properties.wireMinBytes;
}

bool session_packs(const struct session *session, weftDataType_t type, size_t bytes) {
  return (type == weftFloat16 || type == weftBfloat16 || type == weftFloat32) &&
         bytes >= session_packs_from(session);
}

void session_wait(const struct rank *rank, const struct session *session) {
  weftResult_t state = weftSuccess;
  rank->job->engine->wait(rank->device);
  session_check(session, session->library->get_async_error(session->comm, &state), "query");
  session_check(session, state, "running");
}

int session_variants(const struct rank *rank, const struct session *session, size_t rows, size_t hidden,
                     const weftNorm_t *norm, struct session variants[MAX_VARIANTS]) {
  const struct library *library = session->library;
  if (!library->variants) {
    variants[0] = *session;
    return 1;
  }
  int count = 0;
  for (int i = 0; i < MAX_VARIANTS && library->variants[i]; i++) {
    variants[count] = *session;
    variants[count].variant = library->variants[i];
    variants[count].comm = library->variant_for(i, rows, hidden, norm);
    uint64_t refusals = team_sum(&rank->team, !variants[count].comm);
    count += refusals == 0;
  }
  return count;
}

static uint64_t zero_copy_calls(const struct session *session) {
  uint64_t calls = 0;
  session_check(session, session->library->count_zero_copy(session->comm, &calls), "reading the counters");
  return calls;
}

static bool is_all_p2p(struct rank *rank, const struct session *session) {
  weftPeerInfo_t next = WEFT_PEER_INFO_INITIALIZER;
  session_check(session, weftCommGetPeerInfo(session->comm, (rank->team.rank + 1) % rank->team.nranks, &next),
                "asking for a channel");
  return !team_sum(&rank->team, next.channel != weftChannelP2p);
}

/* Mapping large buffers anew takes long, so a size that is expected to go zero-copy gets more time. */
void session_settle(struct rank *rank, const struct session *session, struct graph *graph, size_t bytes) {
  enum { LEAST_BYTES = 128 << 10, USUAL_BYTES = 4 << 20, PAUSE_US = 5000 };
  if (!session->library->count_zero_copy || bytes < LEAST_BYTES || !is_all_p2p(rank, session))
    return;
  bool expected = bytes >= (rank->zero_copy_from ? rank->zero_copy_from : USUAL_BYTES);
  double deadline = seconds_now() + (expected ? 3 : 0.1);
  uint64_t before = zero_copy_calls(session), settled;
  do {
    usleep(PAUSE_US);
    team_barrier(&rank->team);
    rank->job->engine->launch(rank->device, graph);
    session_wait(rank, session);
    team_barrier(&rank->team);
    settled = team_sum(&rank->team, zero_copy_calls(session) > before);
  } while (!settled && !team_sum(&rank->team, seconds_now() > deadline));
  if (settled && !expected)
    rank->zero_copy_from = bytes;
  else if (!settled && expected)
    rank->zero_copy_from = SIZE_MAX;
}

void session_transfer(const struct session *session, const weftTransfer_t *entries, size_t count) {
  weftBatch_t batch;
  session_check(session, weftBatchSubmit(session->comm, entries, count, 0, &batch), "submitting a batch");
  session_check(session, weftBatchWait(batch), "a batch");
  session_check(session, weftBatchFree(batch), "freeing a batch");
}

size_t buffer_bytes(const struct options *options) {
  return options->offset + options->unalign * sizeof(double) + options->max_bytes + SPARE_BYTES;
}

static int local_rank(const struct rank *rank) {
  int before = 0;
  for (int other = 0; other < rank->team.rank; other++)
    before += strcmp(rank->everyone[other].host, rank->everyone[rank->team.rank].host) == 0;
  return before;
}

int ranks_on_my_gpu(const struct rank *rank) {
  const struct device_info *mine = &rank->device->info;
  int count = 0;
  for (int other = 0; other < rank->team.nranks; other++)
    count += memcmp(rank->everyone[other].device.uuid, mine->uuid, sizeof mine->uuid) == 0;
  return count;
}

/* Ranks that shared a null stream would queue behind each other's kernels, and so wait for ever. */
static void check_null_stream(const struct rank *rank) {
  for (int a = 0; a < rank->team.nranks; a++) {
    for (int b = 0; b < a; b++) {
      const struct rank_info *first = &rank->everyone[b], *second = &rank->everyone[a];
      if (first->device.ordinal >= 0 && first->device.ordinal == second->device.ordinal &&
          first->pid == second->pid && strcmp(first->host, second->host) == 0)
        fail_usage("-y 1: ranks %d and %d share a process and a GPU, so they cannot both use its null stream",
                   b, a);
    }
  }
}

static void open_device(struct rank *rank) {
  struct rank_info me = {.pid = getpid()};
  gethostname(me.host, sizeof me.host - 1);
  rank->everyone = must_calloc(rank->team.nranks, sizeof me);
  team_gather(&rank->team, &me, rank->everyone, sizeof me);

  rank->device = rank->job->engine->open(local_rank(rank), rank->job->options.null_stream);
  me.device = rank->device->info;
  team_gather(&rank->team, &me, rank->everyone, sizeof me);
  if (rank->job->options.null_stream)
    check_null_stream(rank);
}

static void init_communicator(const struct rank *rank, struct session *session, const char *table) {
  const struct library *library = session->library;
  weftUniqueId id = {{0}};
  if (rank->team.rank == 0)
    session_check(session, library->get_unique_id(&id), "making an id");
  team_share(&rank->team, &id, sizeof id);
  int nranks = rank->team.nranks, own = rank->team.rank;
  weftResult_t result = table ? init_rank_with_table(&session->comm, nranks, id, own, table)
                              : library->init_rank(&session->comm, nranks, id, own);
  session_check(session, result, "init");
}

static void make_first_call(const struct rank *rank, const struct session *session) {
  weftResult_t result = session->library->all_reduce(session->buffers[0], session->buffers[1], 1, weftFloat32,
                                                     weftSum, session->comm, rank->device->stream);
  session_check(session, result, "the first call");
  session_wait(rank, session);
}

double gpu_bytes_used(const struct rank *rank) {
  team_barrier(&rank->team);
  size_t used = rank->job->engine->gpu_bytes_used();
  team_barrier(&rank->team);
  return (double)used;
}

double gpu_bytes_since(const struct rank *rank, double used_before) {
  return team_max(&rank->team, (gpu_bytes_used(rank) - used_before) / ranks_on_my_gpu(rank));
}

static void start_session(const struct rank *rank, struct session *session, const char *table) {
  double used_before = gpu_bytes_used(rank);
  double started = seconds_now();
  if (session->library->open_for) {
    session_check(session, session->library->open_for(rank), "init");
  } else {
    init_communicator(rank, session, table);
    team_barrier(&rank->team);
    make_first_call(rank, session);
  }
  session->init_seconds = team_max(&rank->team, seconds_now() - started);
  session->init_gpu_bytes = gpu_bytes_since(rank, used_before);
}

static bool registers(const struct rank *rank, const struct session *session) {
  return rank->job->options.registration == LOCALLY_REGISTERED && session->library->register_buffer;
}

static void register_buffers(const struct rank *rank, struct session *session) {
  size_t bytes = buffer_bytes(&rank->job->options);
  for (int i = 0; i < 2; i++) {
    weftResult_t result = session->library->register_buffer(session->comm, session->buffers[i], bytes,
                                                            &session->registrations[i]);
    session_check(session, result, "registering a buffer");
  }
}

/* ---- Windows ---- */

static void *allocate_in(const struct session *session, size_t bytes) {
  void *memory = NULL;
  session_check(session, session->library->allocate(&memory, bytes), "allocating a window");
  return memory;
}

static weftWindow_t register_window(const struct rank *rank, const struct session *session, void *memory,
                                    size_t bytes) {
  weftWindow_t window = NULL;
  team_barrier(&rank->team);
  session_check(
      session,
      session->library->register_window(session->comm, memory, bytes, &window, WEFT_WIN_COLL_SYMMETRIC),
      "registering a window");
  team_barrier(&rank->team);
  return window;
}

void *window_open(const struct rank *rank, const struct session *session, size_t bytes,
                  weftWindow_t *window) {
  void *memory = allocate_in(session, bytes);
  *window = register_window(rank, session, memory, bytes);
  return memory;
}

void window_close(const struct rank *rank, const struct session *session, void *memory, weftWindow_t window) {
  team_barrier(&rank->team);
  session_check(session, session->library->deregister_window(session->comm, window),
                "deregistering a window");
  team_barrier(&rank->team);
  session_check(session, session->library->release(memory), "freeing a window");
}

static bool uses_windows(const struct rank *rank, const struct session *session) {
  return rank->job->options.registration == IN_WINDOWS && session->library->register_window;
}

/* ---- Opening and closing ---- */

static char *buffer_for(struct rank *rank, const struct session *session, int index) {
  size_t bytes = buffer_bytes(&rank->job->options);
  if (uses_windows(rank, session))
    return allocate_in(session, bytes);
  if (!rank->buffers[index])
    rank->buffers[index] = rank->job->engine->allocate(rank->device, bytes);
  return rank->buffers[index];
}

static void open_session(struct rank *rank, int library, const char *table) {
  struct session *session = &rank->sessions[library];
  *session = (struct session){.library = rank->job->libraries[library]};
  for (int i = 0; i < 2; i++)
    session->buffers[i] = buffer_for(rank, session, i);
  start_session(rank, session, table);
  for (int i = 0; i < 2 && uses_windows(rank, session); i++)
    session->windows[i] =
        register_window(rank, session, session->buffers[i], buffer_bytes(&rank->job->options));
  if (registers(rank, session))
    register_buffers(rank, session);
}

static void close_session(const struct rank *rank, const struct session *session) {
  if (session->lasting_graph)
    rank->job->engine->destroy_graph(session->lasting_graph);
  for (int i = 0; i < 2 && uses_windows(rank, session); i++)
    window_close(rank, session, session->buffers[i], session->windows[i]);
  for (int i = 0; i < 2 && registers(rank, session); i++)
    session_check(session, session->library->deregister_buffer(session->comm, session->registrations[i]),
                  "deregistering a buffer");
  const struct session gone = {.library = session->library};
  session_check(&gone, session->library->destroy(session->comm), "destroy");
}

static void gather_channels(struct rank *rank) {
  const struct session *session = &rank->sessions[WEFT];
  int nranks = rank->team.nranks;
  uint8_t mine[WEFT_MAX_RANKS];
  for (int peer = 0; peer < nranks; peer++) {
    weftPeerInfo_t info = WEFT_PEER_INFO_INITIALIZER;
    session_check(session, weftCommGetPeerInfo(session->comm, peer, &info), "asking for a channel");
    mine[peer] = (uint8_t)info.channel;
  }
  rank->channels = must_calloc(nranks, nranks);
  team_gather(&rank->team, mine, rank->channels, nranks);
}

void rank_open(struct rank *rank) {
  open_device(rank);
  for (int i = 0; i < rank->job->nlibraries; i++)
    open_session(rank, i, rank->job->tables[i]);
  gather_channels(rank);
}

void rank_retune(struct rank *rank, const char *table) {
  team_barrier(&rank->team);
  close_session(rank, &rank->sessions[WEFT]);
  team_barrier(&rank->team);
  open_session(rank, WEFT, table);
}

void rank_close(struct rank *rank) {
  const struct job *job = rank->job;
  team_barrier(&rank->team);
  for (int i = 0; i < job->nlibraries; i++)
    close_session(rank, &rank->sessions[i]);
  team_barrier(&rank->team);
  for (int i = 0; i < 2; i++)
    job->engine->release(rank->buffers[i]);
  job->engine->close(rank->device);
  free(rank->channels);
  free(rank->everyone);
  team_leave(&rank->team);
}
