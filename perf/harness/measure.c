/* Every run of collectives starts from a barrier at which all streams are idle, and ends in one. Between
 * threads on one GPU, that keeps graph set-up, fills and checks from queueing behind a peer's kernel. */
#include "harness/measure.h"

#include "harness/quantile.h"
#include "harness/watchdog.h"

enum { MIN_ITERS = 2, DEFAULT_WARMUP_ITERS = 5 };

_Static_assert((int)MAX_TIMED_ITERS < MAX_MARKS, "-I marks both ends of each iteration");

/* A test in one library, or one of its variants, and one placement. */
struct trial {
  struct rank *rank;
  const struct engine *engine;
  const struct session *session;
  const struct test *test;
  struct measurement *measurement;
  struct call call;
  int calls_per_iter;
  struct graph *graph; /* of a sample's calls, with -G */
  double samples[MAX_SAMPLES], cpu_samples[MAX_SAMPLES];
  double seconds; /* the samples, combined */
};

static int min_int(int a, int b) {
  return a < b ? a : b;
}

int iters_for(const struct job *job, size_t bytes) {
  if (job->options.iters != UNSET)
    return job->options.iters;
  int fitting = (int)(job->engine->sample_bytes / (bytes ? bytes : 1));
  return fitting < MIN_ITERS ? MIN_ITERS : min_int(fitting, job->engine->max_iters);
}

static size_t block_bytes(const struct test *test) {
  return test->count * types[test->type].format.bytes;
}

static void place_buffers(struct trial *trial, bool in_place) {
  const struct collective *collective = trial->test->collective;
  const struct options *options = &trial->rank->job->options;
  size_t offset = options->offset + (size_t)options->unalign * types[trial->test->type].format.bytes;
  int rank = trial->call.rank, nranks = trial->call.nranks;
  struct extent own = (collective->input < collective->output ? output_extent : input_extent)(
      trial->test, nranks, rank, rank);
  size_t my_block = in_place ? own.first * types[trial->test->type].format.bytes : 0;
  char *send = trial->session->buffers[in_place] + offset;
  char *recv = trial->session->buffers[1] + offset;
  trial->call.send = collective->input < collective->output ? send + my_block : send;
  trial->call.recv = collective->output < collective->input ? recv + my_block : recv;
}

static void create_mulsum(struct trial *trial) {
  struct call *call = &trial->call;
  uint64_t scalar = pattern_encode(types[call->type].format, pattern_mulsum_scalar(call->rank), 1);
  weftResult_t result =
      call->library->create_mulsum(&call->op, &scalar, call->type, weftScalarHostImmediate, call->comm);
  session_check(trial->session, result, "creating PreMulSum");
}

static void open_trial(struct trial *trial, bool in_place) {
  const struct test *test = trial->test;
  trial->call = (struct call){
      .library = trial->session->library,
      .comm = trial->session->comm,
      .stream = trial->rank->device->stream,
      .count = test->count,
      .type = test->type,
      .op = (weftRedOp_t)test->op,
      .root = test->root,
      .rank = trial->rank->team.rank,
      .nranks = trial->rank->team.nranks,
  };
  struct call *call = &trial->call;
  for (int peer = 0; test->collective->counts != EVEN && peer < call->nranks; peer++) {
    call->sent[peer] = input_extent(test, call->nranks, call->rank, peer).count;
    call->received[peer] = output_extent(test, call->nranks, call->rank, peer).count;
  }
  trial->calls_per_iter = trial->rank->job->options.calls_per_iter;
  place_buffers(trial, in_place);
  if (test->op == OP_MULSUM)
    create_mulsum(trial);
}

static void close_trial(const struct trial *trial) {
  const struct call *call = &trial->call;
  if (trial->graph)
    trial->engine->destroy_graph(trial->graph);
  if (trial->test->op == OP_MULSUM)
    session_check(trial->session, call->library->destroy_op(call->op, call->comm), "destroying PreMulSum");
}

/* ---- Running ---- */

static void begin_run(const struct trial *trial) {
  trial->engine->wait(trial->rank->device);
  team_barrier(&trial->rank->team);
}

static void end_run(const struct trial *trial) {
  session_wait(trial->rank, trial->session);
  team_barrier(&trial->rank->team);
}

/* Several calls go in a group. */
static void issue_calls(const struct trial *trial, int calls) {
  const struct collective *collective = trial->test->collective;
  const struct library *library = trial->session->library;
  weftResult_t result = calls > 1 ? library->group_start() : weftSuccess;
  for (int i = 0; i < calls && result == weftSuccess; i++)
    result = collective->run(&trial->call);
  if (calls > 1 && result == weftSuccess)
    result = library->group_end();
  if (result != weftSuccess)
    session_check(trial->session, result, collective->name);
}

/* What -z adds after an iteration. */
static void wait_if_blocking(const struct trial *trial) {
  enum blocking blocking = trial->rank->job->options.blocking;
  if (blocking == NON_BLOCKING)
    return;
  session_wait(trial->rank, trial->session);
  watchdog_note_progress();
  if (blocking == WAIT_AND_BARRIER)
    team_barrier(&trial->rank->team);
}

static void call_eagerly(const struct trial *trial, int iters) {
  for (int i = 0; i < iters; i++) {
    issue_calls(trial, trial->calls_per_iter);
    wait_if_blocking(trial);
  }
}

static bool may_be_zero_copy(const struct collective *collective) {
  return collective == &collectives[ALL_REDUCE] || collective == &collectives[ALL_GATHER] ||
         collective == &collectives[REDUCE_SCATTER];
}

/* NULL without -G. */
static struct graph *capture(const struct trial *trial, int iters) {
  if (!trial->rank->job->options.graph_launches)
    return NULL;
  trial->engine->begin_capture(trial->rank->device);
  call_eagerly(trial, iters);
  struct graph *graph = trial->engine->end_capture(trial->rank->device);
  if (may_be_zero_copy(trial->test->collective))
    session_settle(trial->rank, trial->session, graph, block_bytes(trial->test));
  return graph;
}

/* An allreduce out of place uses both buffers, and the largest is the likeliest to be zero-copy. */
void keep_buffers_shared(struct rank *rank, struct session *session, const struct collective *collective) {
  if (!rank->job->options.graph_launches || session->lasting_graph || !session->library->count_zero_copy ||
      !may_be_zero_copy(collective))
    return;
  struct test test = {.collective = &collectives[ALL_REDUCE], .type = weftUint8, .op = OP_SUM, .root = -1};
  test_set_size(&test, rank->job->options.max_bytes, rank->team.nranks);
  struct trial trial = {.rank = rank, .engine = rank->job->engine, .session = session, .test = &test};
  open_trial(&trial, false);
  begin_run(&trial);
  session->lasting_graph = capture(&trial, 1);
}

/* The graph if there is one, else that many iterations. */
static void enqueue(const struct trial *trial, struct graph *graph, int iters) {
  if (graph)
    trial->engine->launch(trial->rank->device, graph);
  else
    call_eagerly(trial, iters);
}

/* ---- Checking ---- */

static bool has_input(const struct trial *trial) {
  return trial->test->collective->root != ROOT_SENDS || trial->call.rank == trial->call.root;
}

static bool has_output(const struct trial *trial) {
  return trial->test->collective->root != ROOT_RECEIVES || trial->call.rank == trial->call.root;
}

/* With 1/n rounded, each term is off by up to a unit in the last place, and each addition by half of one. */
static uint32_t tolerance(const struct call *call, enum op op) {
  bool exact_reciprocal = (call->nranks & (call->nranks - 1)) == 0;
  bool float_average = op == OP_AVG && types[call->type].format.exponent_bits;
  return float_average && call->library->rounds_reciprocal && !exact_reciprocal ? call->nranks + 2 : 0;
}

static struct span span_of(const struct trial *trial, int rank, struct extent extent) {
  const struct test *test = trial->test;
  return (struct span){
      .format = types[test->type].format,
      .op = test->op,
      .nranks = trial->call.nranks,
      .rank = rank,
      .seed = trial->rank->seed,
      .tolerance = tolerance(&trial->call, test->op),
      .first = extent.first,
      .count = extent.count,
  };
}

static size_t elements_in(const struct trial *trial, enum blocks blocks) {
  const struct call *call = &trial->call;
  if (blocks == ONE_BLOCK)
    return input_extent(trial->test, call->nranks, call->rank, call->rank).count;
  return block_count(blocks, call->nranks) * call->count;
}

/* The seed changes, so that nothing left by an earlier call, here or inside the library, can pass. */
static void prepare_buffers(const struct trial *trial) {
  const struct collective *collective = trial->test->collective;
  const struct call *call = &trial->call;
  trial->rank->seed++;
  trial->engine->poison(trial->rank->device, call->recv,
                        elements_in(trial, collective->output) * types[call->type].format.bytes);
  struct span input = span_of(trial, call->rank, (struct extent){0, elements_in(trial, collective->input)});
  if (has_input(trial))
    trial->engine->fill(trial->rank->device, call->send, &input);
}

static uint64_t count_wrong(const struct trial *trial) {
  const struct collective *collective = trial->test->collective;
  int blocks = has_output(trial) ? block_count(collective->output, trial->call.nranks) : 0;
  size_t input_bytes = block_count(collective->input, trial->call.nranks) * block_bytes(trial->test);
  uint64_t wrong = 0;
  for (int block = 0; block < blocks; block++) {
    const struct call *call = &trial->call;
    struct origin origin = collective->origin(call, block);
    int source = origin.rank == ALL_RANKS ? call->rank : origin.rank;
    struct span expected =
        span_of(trial, origin.rank, input_extent(trial->test, call->nranks, source, origin.block));
    expected.packed = expected.op == OP_SUM && session_packs(trial->session, call->type, input_bytes);
    size_t first = output_extent(trial->test, call->nranks, call->rank, block).first;
    const char *found = (const char *)call->recv + first * types[call->type].format.bytes;
    wrong += trial->engine->count_wrong(trial->rank->device, found, &expected);
  }
  return wrong;
}

/* Checked calls go the way that the timed ones did: with -G, through a graph. They are not grouped, because
 * repeating a call in place would change its result. */
static uint64_t check(struct trial *trial, int checks) {
  trial->calls_per_iter = 1;
  struct graph *graph = checks ? capture(trial, 1) : NULL;
  uint64_t wrong = 0;
  for (int i = 0; i < checks; i++) {
    prepare_buffers(trial);
    begin_run(trial);
    enqueue(trial, graph, 1);
    end_run(trial);
    wrong += count_wrong(trial);
  }
  if (graph)
    trial->engine->destroy_graph(graph);
  return team_sum(&trial->rank->team, wrong);
}

/* ---- Timing ---- */

static void warm_up(struct trial *trial, int iters) {
  int asked = trial->rank->job->options.warmup_iters;
  prepare_buffers(trial);
  begin_run(trial);
  call_eagerly(trial, asked == UNSET ? min_int(DEFAULT_WARMUP_ITERS, iters) : asked);
  end_run(trial);
  trial->graph = capture(trial, iters);
}

/* Adds the time of the iterations, or of the graph's launches, to the sample. */
static void time_iterations(struct trial *trial, int sample, int iters, int launches) {
  trial->engine->start_clock(trial->rank->device);
  double started = seconds_now();
  for (int i = 0; i < launches; i++)
    enqueue(trial, trial->graph, iters);
  trial->cpu_samples[sample] += seconds_now() - started;
  trial->samples[sample] += trial->engine->stop_clock(trial->rank->device);
}

/* Ranks leave a barrier many microseconds apart. An untimed lead-in absorbs that, as its calls wait for the
 * last rank; on a GPU it also keeps the stream busy while the timed work is enqueued behind it. */
static void begin_timed_run(const struct trial *trial, int iters) {
  begin_run(trial);
  enqueue(trial, trial->graph, (iters + 3) / 4);
}

static void take_sample(struct trial *trial, int sample, int iters) {
  const struct options *options = &trial->rank->job->options;
  int launches = trial->graph ? options->graph_launches : 1;
  begin_timed_run(trial, iters);
  if (options->blocking == WAIT_AND_UNTIMED_BARRIER) {
    for (int i = 0; i < iters; i++) {
      team_barrier(&trial->rank->team);
      time_iterations(trial, sample, 1, 1);
    }
  } else {
    time_iterations(trial, sample, iters, launches);
  }
  end_run(trial);
  double calls = (double)launches * iters * trial->calls_per_iter;
  trial->samples[sample] /= calls;
  trial->cpu_samples[sample] /= calls;
}

/* -I. It is a run of its own, because the marks between the calls would slow the samples. */
static void time_each_iteration(const struct trial *trial, int iters) {
  const struct options *options = &trial->rank->job->options;
  struct device *device = trial->rank->device;
  int skipped = options->skipped_iters;
  int last = min_int(options->iters == UNSET ? skipped + iters : iters, MAX_TIMED_ITERS);
  trial->engine->mark(device, 0); /* the first may have to set marks up */
  begin_timed_run(trial, iters);
  trial->engine->mark(device, 0);
  for (int i = 1; i <= last; i++) {
    call_eagerly(trial, 1);
    trial->engine->mark(device, i);
  }
  end_run(trial);

  double times[MAX_TIMED_ITERS];
  for (int i = skipped; i < last; i++)
    times[i - skipped] = team_max(&trial->rank->team,
                                  trial->engine->seconds_between(device, i, i + 1) / trial->calls_per_iter);
  trial->measurement->iterations.least = quantile(times, last - skipped, 0);
  trial->measurement->iterations.most = quantile(times, last - skipped, 1);
  trial->measurement->iterations.p99 = quantile(times, last - skipped, 0.99);
}

/* Each rank's median, combined as -a says. */
static double combine_samples(const struct rank *rank, double *samples) {
  const struct options *options = &rank->job->options;
  int nranks = rank->team.nranks;
  double mine = quantile(samples, options->samples, 0.5), all[WEFT_MAX_RANKS], sum = 0;
  team_gather(&rank->team, &mine, all, sizeof mine);
  for (int i = 0; i < nranks; i++)
    sum += all[i];
  switch (options->average) {
  case RANK_0: return all[0];
  case MEAN_OF_RANKS: return sum / nranks;
  case FASTEST_RANK: return quantile(all, nranks, 0);
  default: return quantile(all, nranks, 1);
  }
}

/* A library's variants share one measurement, which is that of the fastest. */
static bool is_outdone(const struct trial *trial, const struct trial *trials, int count) {
  for (const struct trial *other = trials; other < trials + count; other++)
    if (other->measurement == trial->measurement && other->seconds < trial->seconds)
      return true;
  return false;
}

/* The libraries take turns sample by sample, so that a drift in the machine's speed falls on both. */
static void run_trials(struct trial *trials, int count, const struct options *options, int iters) {
  for (int i = 0; i < count; i++)
    warm_up(&trials[i], iters);
  for (int sample = 0; sample < options->samples; sample++)
    for (int i = 0; i < count; i++)
      take_sample(&trials[i], sample, iters);
  for (int i = 0; i < count; i++)
    trials[i].seconds = combine_samples(trials[i].rank, trials[i].samples);
  for (struct trial *trial = trials; trial < trials + count; trial++) {
    if (is_outdone(trial, trials, count))
      continue;
    struct measurement *measurement = trial->measurement;
    measurement->ran = true;
    measurement->variant = trial->session->variant;
    measurement->seconds = trial->seconds;
    measurement->cpu_seconds = combine_samples(trial->rank, trial->cpu_samples);
    double spread =
        quantile(trial->samples, options->samples, 0.75) - quantile(trial->samples, options->samples, 0.25);
    measurement->spread = team_max(&trial->rank->team, spread);
    if (options->show.iterations)
      time_each_iteration(trial, iters);
    measurement->wrong = check(trial, options->checks);
  }
}

/* A library may return at once from an empty call, which makes no comparison. */
static bool takes_part(const struct job *job, int library, const struct test *test, bool in_place) {
  bool empty = test->count == 0 && test->collective->input != NO_DATA;
  return !(library == PEER && empty) && job->libraries[library]->supports(test, in_place);
}

static void measure_placement(struct rank *rank, struct result *result, int placement) {
  const struct job *job = rank->job;
  struct session sessions[MAX_LIBRARIES][MAX_VARIANTS];
  struct trial trials[MAX_LIBRARIES * MAX_VARIANTS];
  int count = 0;
  for (int library = 0; library < job->nlibraries; library++) {
    if (!takes_part(job, library, &result->test, placement == IN_PLACE))
      continue;
    int variants =
        session_variants(rank, &rank->sessions[library], 1, result->test.count, NULL, sessions[library]);
    for (int i = 0; i < variants; i++) {
      trials[count] = (struct trial){.rank = rank,
                                     .engine = job->engine,
                                     .session = &sessions[library][i],
                                     .test = &result->test,
                                     .measurement = &result->measurements[placement][library]};
      open_trial(&trials[count++], placement == IN_PLACE);
    }
  }
  run_trials(trials, count, &job->options, result->iters);
  for (int i = 0; i < count; i++)
    close_trial(&trials[i]);
}

struct result measure_out_of_place(struct rank *rank, const struct test *test) {
  struct result result = {.test = *test, .iters = iters_for(rank->job, test->bytes)};
  measure_placement(rank, &result, OUT_OF_PLACE);
  return result;
}

struct result measure(struct rank *rank, const struct test *test) {
  struct result result = measure_out_of_place(rank, test);
  if (test->collective->in_place)
    measure_placement(rank, &result, IN_PLACE);
  return result;
}
