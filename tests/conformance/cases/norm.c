/* weftAllReduceRmsNorm and weftAllReduceResidualRmsNorm. */
#include <math.h>
#include <string.h>

#include "cases/norm_calls.h"

/* Past the size at which the last algorithm takes over, on every fabric. */
#define MOST_BYTES (5 << 20)

static size_t capped_rows(const struct rank *self, const struct layer *layer, size_t rows) {
  size_t most = capped(self, MOST_BYTES) / layer->row_bytes;
  return rows < most ? rows : most;
}

static void sweep_rows(const struct rank *self, const struct layer *layer) {
  static const size_t few[] = {0, 1, 3};
  struct team *team = layer->team;
  for (size_t i = 0; i < LENGTH(few); i++)
    for (unsigned form = 0; form < NORM_FORMS; form++)
      if (is_sampled(self, team))
        norm_run(layer, few[i], form);
  unsigned form = draw(team, NORM_FORMS);
  norm_run(layer, capped_rows(self, layer, 32), form);
  norm_run(layer, capped_rows(self, layer, 32), form ^ (NORM_FORMS - 1));
  norm_run(layer, capped_rows(self, layer, 301), draw(team, NORM_FORMS));
}

static void shapes(struct rank *self, struct team *world) {
  static const size_t widths[] = {1, 7, 4096, 5120, 8191, 8192, WEFT_MAX_HIDDEN};
  for (int type = 0; type < NORM_TYPES; type++) {
    for (size_t i = 0; i < LENGTH(widths); i++) {
      if (!is_sampled(self, world))
        continue;
      struct layer layer;
      layer_open(&layer, world, norm_types[type], widths[i], 0);
      sweep_rows(self, &layer);
      layer_close(&layer);
    }
  }
}

/* A few aligned rows go in parts where there are packets, and the same rows unaligned go by rows. */
static void run_variant(const struct rank *self, struct team *team, weftDataType_t type, size_t hidden,
                        unsigned options, size_t most_rows) {
  struct layer layer;
  layer_open(&layer, team, type, hidden, options);
  norm_run(&layer, 1 + draw(team, 3), draw(team, UNALIGNED));
  norm_run(&layer, 3, UNALIGNED | draw(team, UNALIGNED));
  if (most_rows)
    norm_run(&layer, capped_rows(self, &layer, most_rows), draw(team, UNALIGNED));
  layer_close(&layer);
}

/* Each option alone, and then in company. The CPU has one path for all widths, but a GPU has a kernel for
 * each of `gpu_widths`, and 32 blocks take several passes over the most rows. */
static void variants(struct rank *self, struct team *world) {
  static const unsigned sets[] = {NO_RESIDUAL,
                                  NO_RESIDUAL | NO_NEW_RESIDUAL,
                                  FP32_RESIDUAL,
                                  FP32_WEIGHT,
                                  PLUS_ONE,
                                  FP8_STATIC,
                                  FP8_BY_ROW,
                                  NO_RESIDUAL | NO_NEW_RESIDUAL | PLUS_ONE | FP8_STATIC,
                                  NO_RESIDUAL | NO_NEW_RESIDUAL | FP32_WEIGHT | FP8_BY_ROW,
                                  NO_RESIDUAL | FP32_RESIDUAL | FP8_STATIC,
                                  FP32_RESIDUAL | FP32_WEIGHT | PLUS_ONE | FP8_BY_ROW};
  static const size_t gpu_widths[] = {4096, 5120, 8200, WEFT_MAX_HIDDEN};
  for (size_t i = 0; i < LENGTH(sets); i++) {
    run_variant(self, world, norm_types[i % 2], 512, sets[i], 0);
    if (is_sampled(self, world))
      run_variant(self, world, norm_types[i % NORM_TYPES], 269, sets[i], 0);
    for (size_t j = 0; self->options->memory == weftMemoryCuda && j < LENGTH(gpu_widths); j++)
      if (is_sampled(self, world))
        run_variant(self, world, norm_types[(i + j) % NORM_TYPES], gpu_widths[j], sets[i], 150 / (j + 1));
  }
}

/* With an offset, one lane's new residual lands on another lane's input. */
static void over_input(struct rank *self, struct team *world) {
  static const size_t heights[] = {1, 8, 32};
  struct layer layer;
  layer_open(&layer, world, weftBfloat16, 4096, 0);
  for (size_t i = 0; i < LENGTH(heights); i++) {
    size_t rows = capped_rows(self, &layer, heights[i]), half = rows * layer.row_bytes / 2;
    norm_run_over_input(&layer, rows, 0, 0);
    norm_run_over_input(&layer, rows, 0, half);
    norm_run_over_input(&layer, rows, half, 0);
  }
  layer_close(&layer);
}

static void mixed(struct rank *self, struct team *world) {
  struct mix mix;
  mix_open(&mix, self, world);
  for (int round = 0; round < repetitions(self, 3); round++) {
    mix_stage(&mix);
    mix_issue(&mix);
    mix_verify(&mix);
  }
  mix_close(&mix);
}

/* ---- Bad arguments ---- */

struct arguments {
  uint8_t *sendbuff, *recvbuff, *residual, *newResidual, *weight;
  size_t rows, hidden;
  float epsilon;
  weftDataType_t datatype;
  weftComm_t comm;
  weftStream_t stream;
};

static weftResult_t call_with(const struct arguments *a) {
  return weftAllReduceResidualRmsNorm(a->sendbuff, a->recvbuff, a->residual, a->newResidual, a->weight,
                                      a->rows, a->hidden, a->epsilon, a->datatype, a->comm, a->stream);
}

static void check_named(const struct arguments *bad, const char *name, const char *change) {
  if (check_result(call_with(bad), weftInvalidArgument, change))
    check(strstr(weftGetLastError(NULL), name), "%s: \"%s\" does not name it", change,
          weftGetLastError(NULL));
}

#define CHECK_REFUSED_WITH(good, name, value)                                                                \
  do {                                                                                                       \
    struct arguments bad = good;                                                                             \
    bad.name = value;                                                                                        \
    check_named(&bad, #name, #name " = " #value);                                                            \
  } while (0)

static void refuse_shapes(struct arguments good) {
  CHECK_REFUSED_WITH(good, comm, NULL);
  CHECK_REFUSED_WITH(good, datatype, weftInt32);
  CHECK_REFUSED_WITH(good, datatype, weftFloat64);
  CHECK_REFUSED_WITH(good, datatype, weftNumTypes);
  CHECK_REFUSED_WITH(good, hidden, 0);
  CHECK_REFUSED_WITH(good, hidden, WEFT_MAX_HIDDEN + 1);
  CHECK_REFUSED_WITH(good, rows, SIZE_MAX / good.hidden + 1);
  CHECK_REFUSED_WITH(good, epsilon, -1);
  CHECK_REFUSED_WITH(good, epsilon, NAN);
}

static void refuse_pointers(struct arguments good) {
  CHECK_REFUSED_WITH(good, sendbuff, NULL);
  CHECK_REFUSED_WITH(good, recvbuff, NULL);
  CHECK_REFUSED_WITH(good, residual, NULL);
  CHECK_REFUSED_WITH(good, newResidual, NULL);
  CHECK_REFUSED_WITH(good, weight, NULL);
  CHECK_REFUSED_WITH(good, residual, good.residual + 1);
  CHECK_REFUSED_WITH(good, newResidual, good.newResidual + 1);
  CHECK_REFUSED_WITH(good, weight, good.weight + 1);
}

static void refuse_overlaps(struct arguments good) {
  CHECK_REFUSED_WITH(good, recvbuff, good.sendbuff + sizeof(float));
  CHECK_REFUSED_WITH(good, recvbuff, good.residual);
  CHECK_REFUSED_WITH(good, recvbuff, good.newResidual);
  CHECK_REFUSED_WITH(good, newResidual, good.residual + sizeof(float));
  CHECK_REFUSED_WITH(good, weight, good.recvbuff);
  CHECK_REFUSED_WITH(good, weight, good.newResidual);
}

/* Only one rank makes the bad call, so a refusal that used up a sequence number would put it out of step. */
static void bad_arguments(struct rank *self, struct team *world) {
  struct layer layer;
  layer_open(&layer, world, weftFloat32, 8, 0);
  struct norm_call call = norm_place(&layer, 2, 0);
  struct arguments good = {.sendbuff = call.buffers[SUMMAND].device,
                           .recvbuff = call.buffers[NORMED].device,
                           .residual = call.buffers[RESIDUAL].device,
                           .newResidual = call.buffers[NEW_RESIDUAL].device,
                           .weight = call.buffers[WEIGHT].device,
                           .rows = call.rows,
                           .hidden = layer.hidden,
                           .datatype = layer.type,
                           .comm = world->comm,
                           .stream = world->batch->arena.streams[0]};
  if (self->rank == self->size - 1) {
    refuse_shapes(good);
    refuse_pointers(good);
    refuse_overlaps(good);
  }
  struct arguments empty = {.hidden = 1, .datatype = good.datatype, .comm = good.comm, .stream = good.stream};
  check_result(call_with(&empty), weftSuccess, "no rows and no buffers");
  batch_clear(world->batch);
  norm_run(&layer, 2, 0);
  layer_close(&layer);
}

static void check_options_refused(const struct norm_call *call, const weftNorm_t *norm, const char *words) {
  const struct layer *layer = call->layer;
  weftResult_t result = weftAllReduceRmsNorm(call->buffers[SUMMAND].device, call->buffers[NORMED].device,
                                             call->rows, layer->hidden, layer->type, norm, layer->team->comm,
                                             layer->team->batch->arena.streams[0]);
  if (check_result(result, weftInvalidArgument, words))
    check(strstr(weftGetLastError(NULL), words), "\"%s\" does not say \"%s\"", weftGetLastError(NULL), words);
}

#define CHECK_OPTION_REFUSED(call, name, value, words)                                                       \
  do {                                                                                                       \
    weftNorm_t bad = norm_arguments(call);                                                                   \
    bad.name = value;                                                                                        \
    check_options_refused(call, &bad, words);                                                                \
  } while (0)

static void refuse_options(const struct norm_call *call) {
  void *send = call->buffers[SUMMAND].device, *recv = call->buffers[NORMED].device;
  uint8_t *residual = call->buffers[RESIDUAL].device, *scales = call->buffers[ROW_SCALES].device;
  check_options_refused(call, NULL, "norm is NULL");
  CHECK_OPTION_REFUSED(call, size, 0, "WEFT_NORM_INITIALIZER");
  CHECK_OPTION_REFUSED(call, residualType, weftFloat16, "residualType is 6");
  CHECK_OPTION_REFUSED(call, weightType, weftFloat64, "weightType is 8");
  CHECK_OPTION_REFUSED(call, epsilon, -1, "epsilon is -1");
  CHECK_OPTION_REFUSED(call, newResidual, NULL, "newResidual is NULL");
  CHECK_OPTION_REFUSED(call, weight, NULL, "weight is NULL");
  CHECK_OPTION_REFUSED(call, quantized, NULL, "quantized is NULL");
  CHECK_OPTION_REFUSED(call, rowScales, NULL, "has neither");
  CHECK_OPTION_REFUSED(call, scale, bad.weight, "has both");
  CHECK_OPTION_REFUSED(call, residual, residual + 2, "not aligned to its 4-byte elements");
  CHECK_OPTION_REFUSED(call, rowScales, (void *)(scales + 2), "not aligned to its 4-byte elements");
  CHECK_OPTION_REFUSED(call, quantized, send, "quantized overlaps sendbuff");
  CHECK_OPTION_REFUSED(call, quantized, recv, "quantized overlaps recvbuff");
  CHECK_OPTION_REFUSED(call, quantized, residual + call->buffers[RESIDUAL].bytes - 1,
                       "quantized overlaps residual");
  CHECK_OPTION_REFUSED(call, rowScales, bad.quantized, "quantized overlaps rowScales");
  CHECK_OPTION_REFUSED(call, rowScales, bad.newResidual, "rowScales overlaps newResidual");
}

static void bad_options(struct rank *self, struct team *world) {
  struct layer layer;
  layer_open(&layer, world, weftBfloat16, 8, FP32_RESIDUAL | FP8_BY_ROW);
  struct norm_call call = norm_place(&layer, 2, 0);
  if (self->rank == self->size - 1)
    refuse_options(&call);
  batch_clear(world->batch);
  norm_run(&layer, 0, 0);
  norm_run(&layer, 2, 0);
  layer_close(&layer);
}

const struct test_case norm_cases[] = {
    {"norm-shapes", shapes, 0},
    {"norm-variants", variants, 0},
    {"norm-over-input", over_input, 0},
    {"norm-mixed", mixed, 0},
    {"norm-arguments", bad_arguments, 0},
    {"norm-options", bad_options, 0},
    {0},
};
