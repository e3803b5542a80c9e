#include "cases/norm_calls.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const weftDataType_t norm_types[NORM_TYPES] = {weftFloat16, weftBfloat16, weftFloat32};

static const char *const operand_names[OPERANDS] = {"sendbuff", "residual",    "weight",    "scale",
                                                    "recvbuff", "newResidual", "quantized", "rowScales"};

/* The largest outputs saturate at this scale, and the smallest are subnormal. */
#define STATIC_SCALE 0.0037F

/* Epsilon matters in the second row, the third's squares overflow fp16, and the fourth has only epsilon. */
static const double magnitudes[LAYER_ROWS] = {1, 1e-3, 300, 0, 5};

/* ---- One call ---- */

static weftDataType_t type_of(const struct layer *layer, enum operand operand) {
  switch (operand) {
  case RESIDUAL:
  case NEW_RESIDUAL: return layer->options & FP32_RESIDUAL ? weftFloat32 : layer->type;
  case WEIGHT: return layer->options & FP32_WEIGHT ? weftFloat32 : layer->type;
  case SCALE:
  case ROW_SCALES: return weftFloat32;
  case QUANTIZED: return weftFloat8e4m3;
  default: return layer->type;
  }
}

/* The elements in a row; 0 if the layer has no such operand. */
static size_t width_of(const struct layer *layer, enum operand operand) {
  switch (operand) {
  case RESIDUAL: return layer->options & NO_RESIDUAL ? 0 : layer->hidden;
  case NEW_RESIDUAL: return layer->options & NO_NEW_RESIDUAL ? 0 : layer->hidden;
  case SCALE: return !!(layer->options & FP8_STATIC);
  case ROW_SCALES: return !!(layer->options & FP8_BY_ROW);
  case QUANTIZED: return layer->options & (FP8_STATIC | FP8_BY_ROW) ? layer->hidden : 0;
  default: return layer->hidden;
  }
}

static size_t row_bytes_of(const struct layer *layer, enum operand operand) {
  return width_of(layer, operand) * formats[type_of(layer, operand)].bytes;
}

static bool is_for_all_rows(enum operand operand) {
  return operand == WEIGHT || operand == SCALE;
}

static size_t rows_in(enum operand operand, size_t rows) {
  return is_for_all_rows(operand) ? 1 : rows;
}

static bool is_overwritten(const struct norm_call *call, enum operand operand) {
  return (operand == SUMMAND && call->form & SUM_IN_PLACE) ||
         (operand == RESIDUAL && call->form & RESIDUAL_IN_PLACE && width_of(call->layer, RESIDUAL));
}

static enum operand output_of(enum operand input) {
  return input == SUMMAND ? NORMED : NEW_RESIDUAL;
}

/* An unaligned call has one buffer or all of them off, by amounts that differ between ranks. */
struct norm_call norm_place(const struct layer *layer, size_t rows, unsigned form) {
  struct team *team = layer->team;
  struct norm_call call = {.layer = layer, .rows = rows, .form = form, .order = 1 + draw(team, SIZE_MAX)};
  size_t chosen = draw(team, (size_t)2 * OPERANDS);
  if (chosen < OPERANDS && !width_of(layer, chosen))
    chosen = NORMED;
  for (enum operand operand = 0; operand < OPERANDS; operand++) {
    bool is_off = form & UNALIGNED && (chosen == operand || chosen >= OPERANDS);
    size_t offset =
        is_off ? (1 + (draw(team, 3) + team->rank) % 3) * formats[type_of(layer, operand)].bytes : 0;
    call.buffers[operand] =
        arena_take(&team->batch->arena, rows_in(operand, rows) * row_bytes_of(layer, operand), offset);
  }
  for (enum operand input = SUMMAND; input <= RESIDUAL; input++)
    if (is_overwritten(&call, input))
      call.buffers[output_of(input)] = call.buffers[input];
  return call;
}

static const uint8_t *row_for(const struct norm_call *call, enum operand operand, size_t row) {
  size_t source = is_for_all_rows(operand) ? 0 : (call->order ? hash(call->order, row) : row) % LAYER_ROWS;
  return call->layer->rows[operand] + source * row_bytes_of(call->layer, operand);
}

static void norm_fill(const struct norm_call *call) {
  for (enum operand operand = 0; operand < OPERANDS; operand++)
    buffer_poison(call->buffers[operand]);
  for (enum operand input = 0; input < NORMED; input++) {
    size_t row_bytes = row_bytes_of(call->layer, input);
    for (size_t row = 0; row < rows_in(input, call->rows); row++)
      memcpy(call->buffers[input].host + row * row_bytes, row_for(call, input, row), row_bytes);
  }
}

/* Valid until the thread's next use. */
static const char *describe(const struct norm_call *call) {
  static _Thread_local char text[160];
  snprintf(text, sizeof text, "%zu rows of %zu %s, options 0x%x%s%s%s", call->rows, call->layer->hidden,
           formats[call->layer->type].name, call->layer->options,
           call->form & SUM_IN_PLACE ? ", sum in place" : "",
           call->form & RESIDUAL_IN_PLACE ? ", residual in place" : "",
           call->form & UNALIGNED ? ", unaligned" : "");
  return text;
}

static void *address_of(const struct norm_call *call, enum operand operand) {
  return width_of(call->layer, operand) ? call->buffers[operand].device : NULL;
}

weftNorm_t norm_arguments(const struct norm_call *call) {
  const struct layer *layer = call->layer;
  weftNorm_t norm = WEFT_NORM_INITIALIZER;
  norm.residual = address_of(call, RESIDUAL);
  norm.newResidual = address_of(call, NEW_RESIDUAL);
  norm.weight = address_of(call, WEIGHT);
  norm.weightPlusOne = (int)(layer->options & PLUS_ONE);
  norm.epsilon = layer->epsilon;
  norm.quantized = address_of(call, QUANTIZED);
  norm.scale = address_of(call, SCALE);
  norm.rowScales = address_of(call, ROW_SCALES);
  if (layer->options & (FP32_RESIDUAL | FP32_WEIGHT)) {
    norm.residualType = type_of(layer, RESIDUAL);
    norm.weightType = type_of(layer, WEIGHT);
  }
  return norm;
}

static void norm_issue(const struct norm_call *call) {
  const struct layer *layer = call->layer;
  void *send = address_of(call, SUMMAND), *recv = address_of(call, NORMED);
  weftComm_t comm = layer->team->comm;
  weftStream_t stream = layer->team->batch->arena.streams[0];
  weftNorm_t norm = norm_arguments(call);
  weftResult_t result =
      layer->options
          ? weftAllReduceRmsNorm(send, recv, call->rows, layer->hidden, layer->type, &norm, comm, stream)
          : weftAllReduceResidualRmsNorm(send, recv, norm.residual, norm.newResidual, norm.weight, call->rows,
                                         layer->hidden, norm.epsilon, layer->type, comm, stream);
  if (result != weftSuccess)
    check_result(result, weftSuccess, describe(call));
}

static void verify_rows(const struct norm_call *call, enum operand operand) {
  size_t row_bytes = row_bytes_of(call->layer, operand);
  for (size_t row = 0; row < rows_in(operand, call->rows); row++) {
    const uint8_t *found = call->buffers[operand].host + row * row_bytes, *due = row_for(call, operand, row);
    if (memcmp(found, due, row_bytes) == 0)
      continue;
    size_t at = 0;
    while (found[at] == due[at])
      at++;
    check(false, "%s: row %zu of %s has 0x%02x at byte %zu, not 0x%02x", describe(call), row,
          operand_names[operand], found[at], at, due[at]);
    return;
  }
}

static void norm_verify(const struct norm_call *call) {
  for (enum operand operand = 0; operand < OPERANDS; operand++) {
    check(buffer_guards_hold(call->buffers[operand]), "%s: wrote outside %s", describe(call),
          operand_names[operand]);
    if (!is_overwritten(call, operand))
      verify_rows(call, operand);
  }
}

/* A kernel has no return code: the communicator tells why an output is wrong. */
static void collect(const struct team *team) {
  weftResult_t state = weftSuccess;
  batch_verify(team->batch);
  if (CHECK_WEFT(weftCommGetAsyncError(team->comm, &state)) && state != weftSuccess)
    check(false, "the communicator failed: %s", weftGetLastError(team->comm));
}

static void norm_perform(const struct norm_call *call) {
  norm_fill(call);
  batch_stage(call->layer->team->batch);
  norm_issue(call);
  collect(call->layer->team);
}

void norm_run(const struct layer *layer, size_t rows, unsigned form) {
  struct norm_call call = norm_place(layer, rows, form);
  norm_perform(&call);
  norm_verify(&call);
  batch_clear(layer->team->batch);
}

void norm_run_over_input(const struct layer *layer, size_t rows, size_t input_at, size_t output_at) {
  struct norm_call call = norm_place(layer, rows, 0);
  size_t bytes = rows * layer->row_bytes;
  struct buffer both = arena_take(&layer->team->batch->arena, bytes + input_at + output_at, 0);
  call.buffers[SUMMAND] = (struct buffer){both.host + input_at, both.device + input_at, bytes};
  call.buffers[NEW_RESIDUAL] = (struct buffer){both.host + output_at, both.device + output_at, bytes};
  buffer_poison(both);
  norm_perform(&call);
  check(buffer_guards_hold(both), "%s: wrote outside newResidual", describe(&call));
  verify_rows(&call, NORMED);
  verify_rows(&call, NEW_RESIDUAL);
  batch_clear(layer->team->batch);
}

/* ---- A layer's own rows ---- */

static double decode(weftDataType_t type, const uint8_t *elements, size_t index) {
  const struct format *format = &formats[type];
  uint64_t bits = 0;
  memcpy(&bits, elements + index * format->bytes, format->bytes);
  return format_decode(format, bits);
}

static double get(const struct layer *layer, enum operand operand, size_t index) {
  return decode(type_of(layer, operand), layer->rows[operand], index);
}

static void set(const struct layer *layer, enum operand operand, size_t index, double value) {
  const struct format *format = &formats[type_of(layer, operand)];
  uint64_t bits = format_encode(format, value);
  memcpy(layer->rows[operand] + index * format->bytes, &bits, format->bytes);
}

static void invent_inputs(const struct layer *layer) {
  for (enum operand input = 0; input <= WEIGHT; input++) {
    uint64_t seed = hash(draw(layer->team, SIZE_MAX), layer->team->rank);
    for (size_t i = 0; i < rows_in(input, LAYER_ROWS) * width_of(layer, input); i++)
      set(layer, input, i, magnitudes[i / layer->hidden] * 0x1p-31 * (int32_t)hash(seed, i));
  }
  set(layer, SCALE, 0, STATIC_SCALE);
}

/* One unit in the last place, and fp32's error: a few roundings, and a random walk over the row's sum. */
static double tolerance(const struct layer *layer, double value) {
  const struct format *format = &formats[layer->type];
  int exponent = ilogb(fmax(fabs(value), ldexp(1, 1 - format->bias)));
  return ldexp(1, exponent - format->mantissa) +
         fabs(value) * (8 + sqrt((double)layer->hidden)) * FLT_EPSILON / 2;
}

static void check_against_float64(const struct layer *layer, size_t row) {
  size_t first = row * layer->hidden;
  double squares = 0, bias = layer->options & PLUS_ONE ? 1 : 0;
  for (size_t i = first; i < first + layer->hidden; i++)
    squares += get(layer, NEW_RESIDUAL, i) * get(layer, NEW_RESIDUAL, i);
  double root = sqrt(squares / (double)layer->hidden + layer->epsilon);
  for (size_t i = 0; i < layer->hidden; i++) {
    double due = get(layer, NEW_RESIDUAL, first + i) / root * (bias + get(layer, WEIGHT, i));
    double found = get(layer, NORMED, first + i);
    if (!check(fabs(found - due) <= tolerance(layer, due),
               "row %zu of %zu %s, options 0x%x: element %zu's norm is %.9g, not %.9g", row, layer->hidden,
               formats[layer->type].name, layer->options, i, found, due))
      return;
  }
}

/* As weft.h defines it. Each operation on floats rounds to fp32. */
static void quantize_row(const struct layer *layer, size_t row) {
  size_t first = row * layer->hidden, end = first + layer->hidden;
  float peak = 0, inverse = 1 / STATIC_SCALE;
  for (size_t i = first; i < end; i++)
    peak = fmaxf(peak, fabsf((float)get(layer, NORMED, i)));
  float scale = fmaxf(peak / 448, 1.0F / (448 * 512));
  set(layer, ROW_SCALES, row, scale);
  for (size_t i = first; i < end; i++) {
    float value = (float)get(layer, NORMED, i);
    set(layer, QUANTIZED, i, layer->options & FP8_STATIC ? value * inverse : value / scale);
  }
}

/* The expected residual comes from weftAllReduce. The expected norm is that of a first call without fp8, once
 * it has been checked against float64. The expected fp8 is worked out from that. */
static void learn_results(const struct layer *layer) {
  const struct team *team = layer->team;
  size_t count = LAYER_ROWS * layer->hidden;
  struct layer unquantized = *layer;
  unquantized.options &= ~(FP8_STATIC | FP8_BY_ROW);
  struct norm_call call = norm_place(&unquantized, LAYER_ROWS, 0);
  struct buffer sum = arena_take(&team->batch->arena, LAYER_ROWS * layer->row_bytes, 0);
  call.order = 0;
  norm_fill(&call);
  buffer_poison(sum);
  batch_stage(team->batch);
  CHECK_WEFT(weftAllReduce(call.buffers[SUMMAND].device, sum.device, count, layer->type, weftSum, team->comm,
                           team->batch->arena.streams[0]));
  norm_issue(&call);
  collect(team);
  for (size_t i = 0; i < count; i++) {
    double value = decode(layer->type, sum.host, i);
    set(layer, NEW_RESIDUAL, i, layer->options & NO_RESIDUAL ? value : value + get(layer, RESIDUAL, i));
  }
  memcpy(layer->rows[NORMED], call.buffers[NORMED].host, sum.bytes);
  norm_verify(&call);
  for (size_t row = 0; row < LAYER_ROWS; row++)
    check_against_float64(layer, row);
  if (width_of(layer, QUANTIZED)) {
    for (size_t row = 0; row < LAYER_ROWS; row++)
      quantize_row(layer, row);
    memcpy(layer->rows[NORMED], sum.host, sum.bytes);
  }
  batch_clear(team->batch);
}

void layer_open(struct layer *layer, struct team *team, weftDataType_t type, size_t hidden,
                unsigned options) {
  *layer = (struct layer){.team = team,
                          .type = type,
                          .options = options,
                          .hidden = hidden,
                          .row_bytes = hidden * formats[type].bytes,
                          .epsilon = draw(team, 2) ? 1e-5f : 1e-6f};
  for (enum operand operand = 0; operand < OPERANDS; operand++) {
    layer->rows[operand] = calloc(LAYER_ROWS * hidden, formats[type_of(layer, operand)].bytes);
    if (!layer->rows[operand])
      die("no memory for rows of %zu elements", hidden);
  }
  invent_inputs(layer);
  learn_results(layer);
}

void layer_close(struct layer *layer) {
  for (enum operand operand = 0; operand < OPERANDS; operand++)
    free(layer->rows[operand]);
}

/* ---- Among other collectives ---- */

/* Everything together stays below half the batch, so submit never finishes it. */
void mix_open(struct mix *mix, const struct rank *self, struct team *team) {
  static const size_t widths[NORM_TYPES] = {1001, 4096, 1280};
  static const unsigned options[NORM_TYPES] = {FP8_BY_ROW, 0, NO_RESIDUAL | PLUS_ONE | FP8_STATIC};
  size_t share = self->options->max_bytes / 4 / MIX_CALLS;
  mix->team = team;
  for (int i = 0; i < NORM_TYPES; i++)
    layer_open(&mix->layers[i], team, norm_types[i], widths[i], options[i]);
  for (int i = 0; i < MIX_CALLS; i++) {
    const struct layer *layer = &mix->layers[i % NORM_TYPES];
    size_t rows = 1 + draw(team, 1 + share / layer->row_bytes);
    mix->calls[i] = norm_place(layer, rows, draw(team, NORM_FORMS));
    submit(team, random_collective(team, share));
  }
}

void mix_stage(struct mix *mix) {
  struct batch *batch = mix->team->batch;
  for (int i = 0; i < MIX_CALLS; i++) {
    mix->calls[i].order = hash(mix->calls[i].order, 0);
    batch->calls[i].seed = hash(batch->calls[i].seed, 0);
    norm_fill(&mix->calls[i]);
  }
  batch_stage(batch);
}

/* In threes, so that fused calls follow both each other and the rest. */
void mix_issue(const struct mix *mix) {
  for (int i = 0; i < MIX_CALLS; i++) {
    norm_issue(&mix->calls[i]);
    if (i % 3 == 2)
      batch_issue(mix->team->batch, i - 2, 3);
  }
}

void mix_verify(const struct mix *mix) {
  collect(mix->team);
  for (int i = 0; i < MIX_CALLS; i++)
    norm_verify(&mix->calls[i]);
}

void mix_close(struct mix *mix) {
  batch_clear(mix->team->batch);
  for (int i = 0; i < NORM_TYPES; i++)
    layer_close(&mix->layers[i]);
}
