/* Collectives with a config or on registered buffers, signals and properties, in NCCL's forms. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cases.h"

static bool error_says(const char *words) {
  return strstr(ncclGetLastError(NULL), words);
}

static bool holds(const int *pair, int first, int second) {
  return pair[0] == first && pair[1] == second;
}

static enum verdict configured(struct job *job, int rank, void *context) {
  (void)context;
  weftComm_t comm = join(job, rank, 2, NULL);
  weft_nccl_coll_config config = default_coll_config();
  config.max_ctas = 2;
  int in[] = {10 + rank, 20 + rank}, out[2] = {0};
  OK(ncclAllReduceConfig(in, out, 2, weftInt32, weftMax, comm, NULL, &config));
  REQUIRE(holds(out, 11, 21));
  OK(ncclReduceConfig(in, out, 2, weftInt32, weftSum, 1, comm, NULL, &config));
  REQUIRE(rank ? holds(out, 21, 41) : holds(out, 11, 21));
  OK(ncclBroadcastConfig(in, out, 2, weftInt32, 0, comm, NULL, &config));
  REQUIRE(holds(out, 10, 20));
  OK(ncclGatherConfig(&in[1], out, 1, weftInt32, 1, comm, NULL, &config));
  REQUIRE(rank ? holds(out, 20, 21) : holds(out, 10, 20));
  OK(ncclAllGatherConfig(in, out, 1, weftInt32, comm, NULL, &config));
  REQUIRE(holds(out, 10, 11));
  OK(ncclReduceScatterConfig(in, out, 1, weftInt32, weftSum, comm, NULL, &config));
  REQUIRE(out[0] == (rank ? 41 : 21));
  OK(ncclScatterConfig(in, out, 1, weftInt32, 1, comm, NULL, NULL));
  REQUIRE(out[0] == (rank ? 21 : 11));
  OK(ncclAlltoAllConfig(in, out, 1, weftInt32, comm, NULL, &config));
  REQUIRE(rank ? holds(out, 20, 21) : holds(out, 10, 11));

  config.max_ctas += rank;
  REQUIRE(ncclAllReduceConfig(in, out, 2, weftInt32, weftSum, comm, NULL, &config) != weftSuccess);
  REQUIRE(error_says("maxCTAs 2") && error_says("maxCTAs 3"));
  OK(ncclCommAbort(comm));
  return PASSED;
}

static void every_collective_takes_a_config(void) {
  run_ranks(2, configured);
}

/* Beside 126, a quarter is less than half a step. CPU ranks pack only over the network. */
static enum verdict packed(struct job *job, int rank, void *context) {
  (void)context;
  weftComm_t comm = join(job, rank, 2, NULL);
  const char *transports = getenv("WEFT_TRANSPORTS");
  float values[] = {126, 0.25F};
  OK(ncclAllReduce(values, values, 2, weftFloat32, weftSum, comm, NULL));
  REQUIRE(values[0] == 252 && values[1] == (transports && strcmp(transports, "tcp") == 0 ? 0 : 0.5F));
  OK(ncclCommDestroy(comm));
  return PASSED;
}

static void the_wire_setting_applies(void) {
  setenv("WEFT_WIRE", "int8", 1);
  setenv("WEFT_WIRE_MIN_BYTES", "0", 1);
  run_ranks(2, packed);
}

static weftResult_t sum_with(weftComm_t comm, weft_nccl_coll_config config) {
  int value = 1;
  return ncclAllReduceConfig(&value, &value, 1, weftInt32, weftSum, comm, NULL, &config);
}

static void what_a_config_cannot_have_is_refused(void) {
  weftComm_t comm;
  OK(ncclCommInitAll(&comm, 1, NULL));
  REQUIRE(sum_with(comm, (weft_nccl_coll_config){0}) == weftInvalidArgument && error_says("INITIALIZER"));
  weft_nccl_coll_config config = default_coll_config();
  config.algorithms = "RING";
  OK(ncclGroupStart());
  OK(ncclGroupStart());
  REQUIRE(sum_with(comm, config) == weftInvalidArgument);
  OK(ncclGroupEnd());
  REQUIRE(ncclGroupEnd() == weftInvalidArgument && error_says("RING"));
  OK(ncclGroupStart());
  config.force_algorithms = 0;
  OK(sum_with(comm, config));
  OK(ncclGroupEnd());

  config.launch_completion_event = (weftEvent_t)&config;
  REQUIRE(sum_with(comm, config) == weftInvalidArgument && error_says("launchCompletionEvent"));
  config.size = offsetof(weft_nccl_coll_config, launch_completion_event); /* NCCL 2.31's */
  OK(sum_with(comm, config));
  OK(ncclCommDestroy(comm));
}

/* A host call that has several lanes starts a thread for each, which no thread's stack then allows. */
static void a_cap_limits_the_lanes(void) {
  enum { COUNT = 1 << 20 };
  setenv("WEFT_TEST_LANES", "4", 1);
  weftComm_t comm;
  int *data = calloc((size_t)2 * COUNT, sizeof *data);
  OK(ncclCommInitAll(&comm, 1, NULL));
  pthread_attr_t impossible;
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, (size_t)1 << 60);
  pthread_setattr_default_np(&impossible);
  weft_nccl_coll_config config = default_coll_config();
  config.max_ctas = 1;
  OK(ncclAllReduceConfig(data, data + COUNT, COUNT, weftInt32, weftSum, comm, NULL, &config));
  config.max_ctas = 2;
  REQUIRE(ncclAllReduceConfig(data, data + COUNT, COUNT, weftInt32, weftSum, comm, NULL, &config) ==
          weftSystemError);
  OK(ncclCommAbort(comm));
  free(data);
}

/* No window exists, and one thread makes both ranks' first calls. */
static void signals_need_no_window(void) {
  weftComm_t comms[2];
  setenv("WEFT_TIMEOUT", "2", 1);
  OK(ncclCommInitAll(comms, 2, NULL));
  OK(ncclGroupStart());
  for (int rank = 0; rank < 2; rank++) {
    OK(ncclSignal(!rank, 0, 0, 0, comms[rank], NULL));
    OK(ncclSignal(!rank, 7, 3, 0, comms[rank], NULL));
    OK(ncclSignal(!rank, 7, 3, 0, comms[rank], NULL));
  }
  OK(ncclGroupEnd());
  weft_nccl_wait waits[] = {{.count = 1, .peer = 1}, {.count = 2, .peer = 1, .signal = 7, .context = 4}};
  REQUIRE(ncclWaitSignal(2, waits, comms[0], NULL) == weftInvalidArgument && error_says("ctx is 4"));
  REQUIRE(ncclSignal(1, 8, 0, 0, comms[0], NULL) == weftInvalidArgument && error_says("sigIdx is 8"));
  REQUIRE(ncclSignal(1, 0, 0, 1, comms[0], NULL) == weftInvalidArgument && error_says("flags"));
  waits[1].context = 3;
  OK(ncclWaitSignal(2, waits, comms[0], NULL));
  weft_nccl_wait never_sent = {.count = 1, .peer = 0, .signal = 7};
  REQUIRE(ncclWaitSignal(1, &never_sent, comms[1], NULL) == weftRemoteError);
  REQUIRE(error_says("the communicator's signal 7"));
  for (int rank = 0; rank < 2; rank++)
    OK(ncclCommAbort(comms[rank]));
}

static enum verdict eager(struct job *job, int rank, void *context) {
  (void)context;
  weft_nccl_config config = default_config();
  config.rma_eager_init = 1;
  weftComm_t comm = join(job, rank, 3, &config);
  if (rank == 0)
    OK(ncclSignal(1, 0, 0, 0, comm, NULL));
  if (rank == 1)
    OK(ncclWaitSignal(1, &(weft_nccl_wait){.count = 1, .peer = 0}, comm, NULL));
  require_working(comm);
  OK(ncclCommDestroy(comm));
  return PASSED;
}

static void after_an_eager_init_two_ranks_signal_without_the_third(void) {
  run_ranks(3, eager);
}

/* Rank 1's part is ordinary memory. Rank 0 deregisters while rank 1 is elsewhere. */
static enum verdict half_shared(struct job *job, int rank, void *context) {
  (void)context;
  weftComm_t comm = join(job, rank, 2, NULL);
  int plain = 0, *part = &plain, value = 42;
  struct ncclWindow_vidmem *window;
  if (rank == 0)
    OK(ncclMemAlloc((void **)&part, sizeof *part));
  OK(ncclCommWindowRegister(comm, part, sizeof *part, &window, 0));
  weftResult_t result = ncclPutSignal(&value, 1, weftInt32, !rank, window, 0, 0, 0, 0, comm, NULL);
  REQUIRE(rank ? result == weftSuccess : result == weftInvalidArgument && error_says("ncclMemAlloc"));
  REQUIRE(ncclPutSignal(&value, 1, weftInt32, 0, window, 1, 0, 0, 0, comm, NULL) == weftInvalidArgument);
  REQUIRE(ncclPutSignal(&value, SIZE_MAX / 2 + 2, weftFloat16, 0, window, 0, 0, 0, 0, comm, NULL) ==
          weftInvalidArgument);
  if (rank == 0) {
    OK(ncclWaitSignal(1, &(weft_nccl_wait){.count = 1, .peer = 1}, comm, NULL));
    REQUIRE(*part == 42);
    OK(ncclCommWindowDeregister(comm, window));
    OK(ncclMemFree(part));
  }
  REQUIRE(job_barrier(job, rank));
  require_working(comm);
  OK(ncclCommDestroy(comm));
  return PASSED;
}

static void only_shared_parts_take_puts(void) {
  run_ranks(2, half_shared);
}

enum { REGISTERED_COUNT = 1 << 15 };

/* Collective: checks an allreduce in place. */
static bool sums_without_a_copy(weftComm_t comm, int rank, int *data) {
  uint64_t before, after;
  for (int i = 0; i < REGISTERED_COUNT; i++)
    data[i] = i + rank;
  OK(weftCommGetZeroCopyCalls(comm, &before));
  OK(ncclAllReduce(data, data, REGISTERED_COUNT, weftInt32, weftSum, comm, NULL));
  OK(weftCommGetZeroCopyCalls(comm, &after));
  for (int i = 0; i < REGISTERED_COUNT; i++)
    REQUIRE(data[i] == 2 * i + 1);
  return after > before;
}

/* The peer maps a buffer in the background, and the calls before that are staged. */
static enum verdict registered(struct job *job, int rank, void *context) {
  (void)context;
  weftComm_t comm = join(job, rank, 2, NULL);
  int *data;
  void *handle;
  OK(ncclMemAlloc((void **)&data, REGISTERED_COUNT * sizeof *data));
  REQUIRE(!sums_without_a_copy(comm, rank, data));
  OK(ncclCommRegister(comm, data, REGISTERED_COUNT * sizeof *data, &handle));
  for (int tries = 0; !sums_without_a_copy(comm, rank, data); usleep(2000))
    REQUIRE(++tries < 5000);
  OK(ncclCommDeregister(comm, handle));
  REQUIRE(!sums_without_a_copy(comm, rank, data));
  OK(ncclCommDestroy(comm));
  OK(ncclMemFree(data));
  return PASSED;
}

static void a_registered_buffer_is_not_copied(void) {
  setenv("WEFT_TRANSPORTS", "shm", 1);
  REQUIRE(launch_job((struct launch){.ranks = 2, .may_kill = true, .body = registered}) == PASSED);
}

/* The sizes are those of NCCL 2.29.2, of 2.31, which vLLM declares, and of 2.32. */
static void properties_fill_only_the_callers_struct(void) {
  const size_t sizes[] = {40, 144, sizeof(weft_nccl_properties)};
  weftComm_t comms[2];
  OK(ncclCommInitAll(comms, 2, NULL));
  for (size_t i = 0; i < LENGTH(sizes); i++) {
    weft_nccl_properties got[2];
    memset(got, 0xee, sizeof got);
    got->size = sizes[i], got->magic = WEFT_NCCL_CONFIG_MAGIC;
    OK(ncclCommQueryProperties(comms[1], got));
    REQUIRE(((unsigned char *)got)[sizes[i]] == 0xee);
    REQUIRE(got->rank == 1 && got->nranks == 2 && got->cuda_device == -1);
    REQUIRE(!got->device_api && !got->multimem && !got->gin_type);
    REQUIRE(sizes[i] == 40 || (got->host_rma && got->lsa_teams == 1 && !got->railed_gin_type));
  }
  REQUIRE(ncclCommQueryProperties(comms[0], &(weft_nccl_properties){0}) == weftInvalidArgument);
  for (int rank = 0; rank < 2; rank++)
    OK(ncclCommDestroy(comms[rank]));
}

const struct nccl_case call_cases[] = {
    CASE(every_collective_takes_a_config),
    CASE(the_wire_setting_applies),
    CASE(what_a_config_cannot_have_is_refused),
    CASE(a_cap_limits_the_lanes),
    CASE(signals_need_no_window),
    CASE(after_an_eager_init_two_ranks_signal_without_the_third),
    CASE(only_shared_parts_take_puts),
    CASE(a_registered_buffer_is_not_copied),
    CASE(properties_fill_only_the_callers_struct),
    {0},
};
