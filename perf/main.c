/* weft-perf: finds out how the process was launched, and runs a thread for each of its ranks. */
#include "harness/fail.h"
#include "harness/mpirun.h"
#include "harness/sweep.h"
#include "harness/watchdog.h"
#include "output/json.h"
#include "tuning/tune.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct launch {
  bool by_mpirun;   /* MPI is running, and carries the id */
  bool by_launcher; /* without MPI */
  int process, nprocesses;
};

struct worker {
  pthread_t thread;
  struct rank rank;
  FILE *json;    /* rank 0's */
  bool is_first; /* of its process */
  bool saw_wrong;
};

/* RANK and WORLD_SIZE alone do not count: a pod has them whatever runs in it. */
static struct launch ask_launcher(void) {
  weftLaunchInfo_t info = {.size = sizeof info};
  if (weftGetLaunchInfo(&info) != weftSuccess)
    fail("%s", weftGetLastError(NULL));
  if (info.launcher == weftLauncherNone || info.launcher == weftLauncherManual)
    return (struct launch){.nprocesses = 1};
  bool serves_mpi =
      info.launcher == weftLauncherMpi || (info.launcher == weftLauncherSlurm && getenv("PMIX_RANK"));
  bool by_mpirun = serves_mpi && mpirun_start(info.nranks);
  return (struct launch){by_mpirun, !by_mpirun, info.rank, info.nranks};
}

static struct launch find_launch(const struct options *options) {
  struct launch launch = options->id
                             ? (struct launch){.process = options->process, .nprocesses = options->nprocesses}
                             : ask_launcher();
  if (is_against_mpi(options) && !launch.by_mpirun)
    fail_usage(
        "--against mpi needs to be started by mpirun, without --id, and a weft-perf built with that MPI");

  int nranks = launch.nprocesses * ranks_per_process(options);
  if (nranks > WEFT_MAX_RANKS)
    fail_usage("%d ranks are too many: Weft takes up to %d", nranks, WEFT_MAX_RANKS);
  if (options->root >= nranks)
    fail_usage("-r %d is not a rank: there are %d", options->root, nranks);
  return launch;
}

static const struct engine *choose_engine(const struct options *options) {
  const char *why_not = "";
  const struct engine *gpu = options->memory == weftMemoryHost ? NULL : cuda_engine(&why_not);
  if (gpu)
    return gpu;
  if (options->memory == weftMemoryCuda)
    fail_usage("CUDA memory is not available (%s); use --memory host", why_not);
  if (options->graph_launches)
    fail_usage("-G needs CUDA memory, and this run is on host memory");
  return &host_engine;
}

static void load_libraries(struct job *job) {
  const struct options *options = &job->options;
  job->libraries[job->nlibraries++] = library_weft(job->engine->memory);
  if (is_against_weft(options))
    job->libraries[job->nlibraries++] = library_weft_as_peer(peer_table(options) ? "table" : "built-in");
  else if (flashinfer_path(options))
    job->libraries[job->nlibraries++] = library_flashinfer(flashinfer_path(options), job->engine->memory);
  else if (options->against)
    job->libraries[job->nlibraries++] =
        is_against_mpi(options) ? library_mpi() : library_nccl(options->against);
  if (options->registration == IN_WINDOWS && options->against && !is_against_mpi(options) &&
      !job->libraries[PEER]->register_window)
    fail_usage("-R 2: NCCL %s has no windows, which came in 2.27", job->libraries[PEER]->version);
  if (options->calls_per_iter > 1 && options->against && !job->libraries[PEER]->group_start)
    fail_usage("-m: %s has no ncclGroupStart", options->against);
}

/* WEFT_TUNING_FILE overrides the config of every communicator. When the peer is Weft with another table, the
 * variable is therefore unset, and its value goes into the first communicator's config. */
static void choose_tables(struct job *job) {
  const char *setting = getenv("WEFT_TUNING_FILE");
  static char own[PATH_MAX];
  snprintf(own, sizeof own, "%s", setting && !job->options.tune.wanted ? setting : "");
  job->tables[WEFT] = own;
  job->tables[PEER] = peer_table(&job->options);
  if (is_against_weft(&job->options))
    unsetenv("WEFT_TUNING_FILE");
}

/* A process may hold several ranks, so the launcher's own communicator only carries the id. */
static void share_id_without_mpi(weftUniqueId *id) {
  weftConfig_t config = WEFT_CONFIG_INITIALIZER;
  config.memory = weftMemoryHost;
  weftComm_t comm;
  weftResult_t result = weftCommInitFromEnv(&comm, &config);
  while (result == weftInProgress) /* WEFT_COMM_BLOCKING=0 */
    weftCommGetAsyncError(comm, &result);
  if (result || weftBroadcast(id, id, sizeof *id, weftUint8, 0, comm, NULL) || weftCommDestroy(comm))
    fail("cannot join the launcher's other processes: %s", weftGetLastError(NULL));
}

static void join_team(struct team *teams, const struct options *options, const struct launch *launch) {
  weftUniqueId id = {{0}};
  if (!options->id && launch->process == 0 && weftGetUniqueId(&id) != weftSuccess)
    fail("cannot make an id: %s", weftGetLastError(NULL));
  if (launch->by_mpirun)
    mpirun_share_id(&id);
  if (launch->by_launcher)
    share_id_without_mpi(&id);
  int count = ranks_per_process(options);
  team_join(teams, count, launch->process * count, launch->nprocesses * count,
            options->id ? options->id : id.internal);
}

static void set_variable(const char *name, int value) {
  char text[16];
  snprintf(text, sizeof text, "%d", value);
  setenv(name, text, 1);
}

/* After the team has joined, so that -T does not limit how far apart the processes start. */
static void pass_flags_to_libraries(const struct options *options) {
  if (options->timeout)
    set_variable("WEFT_TIMEOUT", options->timeout);
  if (options->cta_policy != UNSET && options->against)
    set_variable("NCCL_CTA_POLICY", options->cta_policy);
}

static void run_tests(struct worker *worker) {
  struct rank *rank = &worker->rank;
  struct results results = sweep(rank);
  struct figures figures = run_benchmarks(rank);
  struct summary summary = summarize(&results, 0, rank->team.nranks);
  worker->saw_wrong |= summary.wrong[WEFT] || summary.wrong[PEER] || figures_wrong(&figures);
  if (worker->json)
    json_write_and_close(worker->json, rank, &results, &figures);
  free(figures.items);
  free(results.items);
}

static void *work(void *argument) {
  struct worker *worker = argument;
  struct rank *rank = &worker->rank;
  const struct tune_options *tuning = &rank->job->options.tune;
  rank_open(rank);
  if (worker->is_first)
    watchdog_start(rank->job->options.timeout);
  if (tuning->candidates[0]) {
    worker->saw_wrong = !compare_candidates(rank);
  } else {
    worker->saw_wrong = tuning->wanted && !tune(rank);
    run_tests(worker);
  }
  watchdog_stop();
  rank_close(rank);
  return NULL;
}

/* The first worker runs on this thread, which is the only one that may call MPI. */
static void run_workers(struct worker *workers, int count) {
  for (int i = 1; i < count; i++) {
    int error = pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    if (error)
      fail("cannot start a thread: %s; lower -t or -g", strerror(error));
  }
  workers[0].is_first = true;
  work(&workers[0]);
  for (int i = 1; i < count; i++)
    pthread_join(workers[i].thread, NULL);
}

int main(int argc, char **argv) {
  struct job job = {.options = parse_options(argc, argv)};
  const struct options *options = &job.options;
  /* CUDA's default is 8 hardware queues. Two ranks whose streams share one can deadlock. */
  if (ranks_per_process(options) > 1)
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

  struct launch launch = find_launch(options);
  job.engine = choose_engine(options);
  if (job.engine->memory == weftMemoryCuda)
    adapt_to_gpus(&job.options);
  load_libraries(&job);
  choose_tables(&job);

  struct worker *workers = must_calloc(ranks_per_process(options), sizeof *workers);
  if (options->json && launch.process == 0)
    workers[0].json = json_open(options->json);
  struct team teams[WEFT_MAX_RANKS];
  join_team(teams, options, &launch);
  pass_flags_to_libraries(options);
  for (int i = 0; i < ranks_per_process(options); i++)
    workers[i].rank = (struct rank){.job = &job, .team = teams[i]};
  run_workers(workers, ranks_per_process(options));

  int status = workers[0].saw_wrong ? EXIT_WRONG : EXIT_SUCCESS;
  free(workers);
  if (launch.by_mpirun)
    mpirun_finish();
  return status;
}
