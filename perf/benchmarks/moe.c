/* moe: a dispatch and its combine, beside the allgather and reduce-scatter that they replace, or beside
 * FlashInfer's all-to-all. No experts run while the calls are timed. In a check they return the rows they
 * got. */
#include "benchmarks/benchmarks.h"
#include "benchmarks/contender.h"
#include "benchmarks/norm.h"
#include "harness/fail.h"
#include "harness/measure.h"
#include "libraries/flashinfer_moe.h"
#include "output/text.h"

#include <stdio.h>
#include <stdlib.h>

enum routing { UNIFORM_ROUTING, SKEWED_ROUTING, ROUTINGS };
enum { MAX_CONTENDERS = 2 + FLASHINFER_MOE_VARIANTS };

static const weftDataType_t TYPE = weftBfloat16;

/* What the contenders share. */
struct layer {
  struct rank *rank;
  const struct engine *engine;
  weftMoeShape_t shape;
  size_t count, bytes; /* of one rank's tokens */
  void *input, *output, *gathered, *results;
  int32_t *ids, *host_ids;
  float *weights;

  weftMoePlan_t plan;
  weftMoeBuffers_t buffers;
  const struct flashinfer_moe *flashinfer; /* or NULL */
  struct flashinfer_moe_call rival;
  weftWindow_t rival_window;
};

/* One way to make a layer's two exchanges. */
struct method {
  const struct layer *layer;
  void (*exchange)(const struct contender *, bool runs_experts);
  int variant; /* FlashInfer's */
};

static const struct layer *layer_of(const struct contender *c) {
  return ((const struct method *)c->work)->layer;
}

static void by_weft(const struct contender *c, bool runs_experts) {
  const struct layer *layer = layer_of(c);
  const weftMoeBuffers_t *buffers = &layer->buffers;
  struct device *device = c->rank->device;
  weftMoeBatch_t batch = WEFT_MOE_BATCH_INITIALIZER;
  batch.tokens = layer->shape.maxTokens, batch.ids = layer->ids, batch.weights = layer->weights;
  batch.payloads[0] = layer->input;
  session_check(&c->session, weftMoeDispatch(layer->plan, &batch, device->stream), "a dispatch");
  if (runs_experts) {
    layer->engine->wait(device); /* a queued copy could hold up those that the dispatch is waiting for */
    layer->engine->copy(device, buffers->results, buffers->payloads[0],
                        buffers->rows * layer->shape.payloadBytes[0]);
  }
  weftMoeSum_t sum = layer->shape.layout == weftMoeByExpert ? weftMoeWeighted : weftMoePlain;
  session_check(&c->session,
                weftMoeCombine(layer->plan, buffers->results, layer->output, sum, device->stream),
                "a combine");
}

/* An engine would gather the ids and the weights too. As in the other methods, the experts' results have a
 * buffer of their own. */
static void by_collectives(const struct contender *c, bool runs_experts) {
  const struct layer *layer = layer_of(c);
  const struct session *session = &c->session;
  weftStream_t stream = c->rank->device->stream;
  session_check(
      session,
      session->library->all_gather(layer->input, layer->gathered, layer->count, TYPE, session->comm, stream),
      "an allgather");
  if (runs_experts) {
    layer->engine->wait(c->rank->device);
    layer->engine->copy(c->rank->device, layer->results, layer->gathered,
                        layer->bytes * c->rank->team.nranks);
  }
  session_check(session,
                session->library->reduce_scatter(layer->results, layer->output, layer->count, TYPE, weftSum,
                                                 session->comm, stream),
                "a reduce-scatter");
}

static void check_rival(const char *problem) {
  if (problem)
    fail("FlashInfer's all-to-all: %s", problem);
}

static void by_flashinfer(const struct contender *c, bool runs_experts) {
  const struct method *method = c->work;
  const struct layer *layer = method->layer;
  size_t bytes = layer->bytes * layer->rival.nranks;
  char *rows = layer->rival.workspaces[layer->rival.rank];
  check_rival(layer->flashinfer->dispatch(method->variant, &layer->rival));
  if (runs_experts)
    layer->engine->copy(c->rank->device, rows + bytes, rows, bytes);
  check_rival(layer->flashinfer->combine(method->variant, &layer->rival));
}

static void call_once(const struct contender *c) {
  ((const struct method *)c->work)->exchange(c, false);
}

/* ---- Routing ---- */

/* Skewed, an expert's chance falls as one over its number, so rank 0 gets most of the choices. */
static int draw_expert(enum routing routing, int experts, unsigned short state[3]) {
  double uniform = erand48(state);
  int expert = (int)(routing == SKEWED_ROUTING ? pow(experts + 1, uniform) - 1 : uniform * experts);
  return expert < experts ? expert : experts - 1;
}

static bool is_among(const int32_t *values, int count, int32_t value) {
  for (int i = 0; i < count; i++)
    if (values[i] == value)
      return true;
  return false;
}

/* A token's experts all differ, as a router's do. Every weight is 1, which keeps the sums exact. */
static void route(const struct layer *layer, enum routing routing) {
  struct rank *rank = layer->rank;
  int top_k = layer->shape.topK, choices = layer->shape.maxTokens * top_k;
  unsigned short state[3] = {0x330e, (unsigned short)(rank->team.rank * 0x9e37),
                             (unsigned short)layer->shape.maxTokens};
  float *weights = must_calloc(choices, sizeof *weights);
  for (int i = 0; i < choices; i++) {
    do
      layer->host_ids[i] = draw_expert(routing, layer->shape.experts, state);
    while (is_among(layer->host_ids + i - i % top_k, i % top_k, layer->host_ids[i]));
    weights[i] = 1;
  }
  layer->engine->copy(rank->device, layer->ids, layer->host_ids, choices * sizeof *layer->ids);
  layer->engine->copy(rank->device, layer->weights, weights, choices * sizeof *weights);
  layer->engine->wait(rank->device);
  free(weights);
}

/* ---- Checking ---- */

static int holder_of(const struct layer *layer, int expert) {
  int nranks = layer->rank->team.nranks, share = layer->shape.experts / nranks;
  int larger = layer->shape.experts % nranks;
  return expert < larger * (share + 1) ? expert / (share + 1) : (expert - larger) / share;
}

/* How often a token's row is summed into its output. */
static int count_terms(const struct contender *c, int token) {
  const struct method *method = c->work;
  const struct layer *layer = method->layer;
  if (method->exchange == by_collectives)
    return c->rank->team.nranks;
  if (method->exchange == by_weft && layer->shape.layout == weftMoeByExpert)
    return layer->shape.topK;
  int32_t holders[WEFT_MOE_MAX_TOP_K];
  int count = 0;
  for (int choice = 0; choice < layer->shape.topK; choice++) {
    holders[count] = holder_of(layer, layer->host_ids[token * layer->shape.topK + choice]);
    count += !is_among(holders, count, holders[count]);
  }
  return count;
}

/* The values are small enough for any multiple that count_terms gives to be exact. */
static void fill_layer(const struct layer *layer) {
  struct rank *rank = layer->rank;
  int most_terms = rank->team.nranks > layer->shape.topK ? rank->team.nranks : layer->shape.topK;
  struct span span = {.format = types[TYPE].format,
                      .op = OP_SUM,
                      .nranks = most_terms,
                      .rank = rank->team.rank,
                      .seed = ++rank->seed,
                      .count = layer->count};
  layer->engine->fill(rank->device, layer->input, &span);
  layer->engine->poison(rank->device, layer->output, layer->bytes);
}

static void run_on_new_data(const struct contender *c) {
  fill_layer(layer_of(c));
  contender_meet_idle(c);
  ((const struct method *)c->work)->exchange(c, true);
  contender_meet_idle(c);
}

static uint64_t count_wrong(const struct contender *c) {
  const struct layer *layer = layer_of(c);
  void *input = must_calloc(layer->bytes, 1), *output = must_calloc(layer->bytes, 1);
  layer->engine->copy(c->rank->device, input, layer->input, layer->bytes);
  layer->engine->copy(c->rank->device, output, layer->output, layer->bytes);
  layer->engine->wait(c->rank->device);
  bool is_rounded = ((const struct method *)c->work)->exchange == by_collectives &&
                    session_packs(&c->session, TYPE, layer->bytes * c->rank->team.nranks);
  float tolerance = is_rounded ? 8 : 0; /* int8's error, of a sum below 256 */
  uint64_t wrong = 0;
  for (int token = 0; token < layer->shape.maxTokens; token++) {
    float terms = (float)count_terms(c, token);
    for (size_t i = (size_t)token * layer->shape.width, end = i + layer->shape.width; i < end; i++)
      wrong += !(fabsf(norm_element(TYPE, output, i) - terms * norm_element(TYPE, input, i)) <= tolerance);
  }
  free(output);
  free(input);
  return wrong;
}

/* ---- The sweep ---- */

static const char *baseline_name(const struct job *job, int library) {
  static const char *const names[] = {
      "Weft's allgather and reduce-scatter", "NCCL's allgather and reduce-scatter",
      "MPI's allgather and reduce-scatter", "the other table's allgather and reduce-scatter"};
  if (job->libraries[library]->variants)
    return "FlashInfer's all-to-all";
  return names[library == PEER ? peer_kind(&job->options) : 0];
}

static bool has_collectives(const struct library *library, const struct layer *layer) {
  size_t bytes = layer->bytes * layer->rank->team.nranks;
  struct test gather = {&collectives[ALL_GATHER], TYPE, OP_NONE, -1, layer->count, bytes};
  struct test scatter = {&collectives[REDUCE_SCATTER], TYPE, OP_SUM, -1, layer->count, bytes};
  return library->supports(&gather, false) && library->supports(&scatter, false);
}

struct field {
  struct method methods[MAX_CONTENDERS];
  struct contender contenders[MAX_CONTENDERS];
  int count;
};

static struct contender *enter(struct field *field, int library, struct method method) {
  struct rank *rank = method.layer->rank;
  field->methods[field->count] = method;
  struct contender *c = &field->contenders[field->count];
  *c = (struct contender){.rank = rank,
                          .session = rank->sessions[library],
                          .baseline = field->count ? baseline_name(rank->job, library) : NULL,
                          .call_once = call_once,
                          .work = &field->methods[field->count],
                          .iters = iters_for(rank->job, method.layer->bytes * rank->team.nranks)};
  field->count++;
  return c;
}

static void enter_all(struct field *field, const struct layer *layer) {
  const struct job *job = layer->rank->job;
  enter(field, WEFT, (struct method){layer, by_weft, 0});
  for (int library = 0; library < job->nlibraries; library++)
    if (has_collectives(job->libraries[library], layer))
      enter(field, library, (struct method){layer, by_collectives, 0});
  for (int variant = 0; layer->flashinfer && variant < FLASHINFER_MOE_VARIANTS; variant++)
    if (!team_sum(&layer->rank->team, !layer->flashinfer->fits(variant, &layer->rival)))
      enter(field, PEER, (struct method){layer, by_flashinfer, variant})->session.variant =
          layer->flashinfer->variants[variant];
}

static void compare(const struct layer *layer, enum routing routing, struct figures *figures) {
  struct field field = {.count = 0};
  struct contender *all = field.contenders;
  route(layer, routing);
  enter_all(&field, layer);
  for (int i = 0; i < field.count; i++) {
    run_on_new_data(&all[i]);
    bool may_share = field.methods[i].exchange == by_collectives;
    contender_capture(&all[i], may_share ? layer->bytes * layer->rank->team.nranks : 0);
  }
  contenders_time(all, field.count);
  int count = contenders_keep_fastest(all, field.count);
  for (int i = 0; i < count; i++) {
    for (int check = 0; check < layer->rank->job->options.checks; check++) {
      run_on_new_data(&all[i]);
      all[i].wrong += count_wrong(&all[i]);
    }
    contender_discard(&all[i]);
  }
  struct figure figure = {.bytes = layer->bytes};
  snprintf(figure.what, sizeof figure.what, "%s:%dx%d", routing == SKEWED_ROUTING ? "skewed" : "uniform",
           layer->shape.maxTokens, layer->shape.width);
  contenders_report(all, count, figure, figures);
}

/* FlashInfer's kernels work in a window of Weft's, which maps each rank's memory into the others. */
static void open_rival(struct layer *layer) {
  struct rank *rank = layer->rank;
  const struct session *weft = &rank->sessions[WEFT];
  struct flashinfer_moe_call *call = &layer->rival;
  *call = (struct flashinfer_moe_call){.rank = rank->team.rank,
                                       .nranks = rank->team.nranks,
                                       .ranks_on_gpu = ranks_on_my_gpu(rank),
                                       .tokens = layer->shape.maxTokens,
                                       .experts = layer->shape.experts,
                                       .top_k = layer->shape.topK,
                                       .width = layer->shape.width,
                                       .ids = layer->ids,
                                       .weights = layer->weights,
                                       .input = layer->input,
                                       .output = layer->output,
                                       .stream = rank->device->stream};
  window_open(rank, weft, layer->flashinfer->workspace_bytes(call), &layer->rival_window);
  for (int peer = 0; peer < call->nranks; peer++) {
    session_check(weft, weftWindowGetPeer(layer->rival_window, peer, (void **)&call->workspaces[peer], NULL),
                  "finding a peer's window");
    if (!call->workspaces[peer])
      fail_usage("FlashInfer's all-to-all needs peer access to rank %d", peer);
  }
  check_rival(layer->flashinfer->clear(call));
}

static void measure_tokens(struct rank *rank, struct figures *figures, weftMoeShape_t shape) {
  const struct job *job = rank->job;
  const struct session *weft = &rank->sessions[WEFT];
  size_t count = (size_t)shape.maxTokens * shape.width, choices = (size_t)shape.maxTokens * shape.topK;
  struct layer layer = {.rank = rank,
                        .engine = job->engine,
                        .shape = shape,
                        .count = count,
                        .bytes = count * types[TYPE].format.bytes,
                        .host_ids = must_calloc(choices, sizeof(int32_t)),
                        .buffers = WEFT_MOE_BUFFERS_INITIALIZER,
                        .flashinfer = job->libraries[job->nlibraries - 1]->moe};
  team_barrier(&rank->team);
  layer.input = layer.engine->allocate(rank->device, layer.bytes);
  layer.output = layer.engine->allocate(rank->device, layer.bytes);
  layer.gathered = layer.engine->allocate(rank->device, layer.bytes * rank->team.nranks);
  layer.results = layer.engine->allocate(rank->device, layer.bytes * rank->team.nranks);
  layer.ids = layer.engine->allocate(rank->device, choices * sizeof *layer.ids);
  layer.weights = layer.engine->allocate(rank->device, choices * sizeof *layer.weights);
  session_check(weft, weftMoePlanCreate(&layer.plan, &shape, weft->comm), "making a plan");
  session_check(weft, weftMoePlanGetBuffers(layer.plan, &layer.buffers), "finding a plan's buffers");
  if (layer.flashinfer)
    open_rival(&layer);

  for (enum routing routing = 0; routing < ROUTINGS; routing++)
    compare(&layer, routing, figures);

  if (layer.flashinfer)
    window_close(rank, weft, layer.rival.workspaces[rank->team.rank], layer.rival_window);
  session_check(weft, weftMoePlanDestroy(layer.plan), "destroying a plan");
  void *buffers[] = {layer.input, layer.output, layer.gathered, layer.results, layer.ids, layer.weights};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
    layer.engine->release(buffers[i]);
  free(layer.host_ids);
  team_barrier(&rank->team);
}

void dispatch_and_combine(struct rank *rank, struct figures *figures) {
  const struct moe_options *options = &rank->job->options.moe;
  if (options->top_k > options->experts)
    fail_usage("--top-k is %d, but there are only %d --experts", options->top_k, options->experts);
  weftMoeShape_t shape = WEFT_MOE_SHAPE_INITIALIZER;
  shape.experts = options->experts, shape.topK = options->top_k, shape.width = options->width;
  shape.datatype = TYPE, shape.payloadBytes[0] = options->width * types[TYPE].format.bytes;
  shape.layout = options->by_expert ? weftMoeByExpert : weftMoeByRank;
  size_t first = figures->count;
  for (const int *tokens = options->tokens; *tokens; tokens++) {
    shape.maxTokens = *tokens;
    measure_tokens(rank, figures, shape);
  }
  for (int i = 0; i < rank->job->nlibraries && rank->team.rank == 0; i++)
    report_figure_ratios(figures, first, baseline_name(rank->job, i));
}
