/* Ranks that make different calls, and data that could be taken for the protocol's own. */

#include <signal.h>
#include <string.h>

#include "cases/cases.h"

static const struct mismatch {
  struct call_args usual, odd;
  const char *usual_words, *odd_words;
} mismatches[] = {
    {{ALL_REDUCE, .count = 100}, {ALL_REDUCE, .count = 101}, "count 100,", "count 101,"},
    {{ALL_REDUCE, .count = 100}, {ALL_REDUCE, .count = 300000}, "count 100,", "count 300000,"},
    {{ALL_GATHER, .count = 300000}, {ALL_GATHER, .count = 100}, "(1200000 bytes)", "(400 bytes)"},
    {{ALL_REDUCE, .count = 100}, {ALL_REDUCE, .count = 0}, "count 100,", "count 0,"},
    {{ALL_REDUCE, .count = 100}, {ALL_REDUCE, 100, .is_signed = true}, " uint32", " int32"},
    {{REDUCE_SCATTER, .count = 300000}, {REDUCE_SCATTER, 300000, .op = weftMax}, "sum)", "max)"},
    {{BROADCAST, .count = 100}, {BROADCAST, 100, .root = 1}, "root 0", "root 1"},
    {{REDUCE, .count = 300000}, {REDUCE, 300000, .root = 2}, "root 0", "root 2"},
    {{ALL_TO_ALL, .count = 100}, {ALL_GATHER, .count = 100}, "weftAlltoAll(", "weftAllGather("},
    {{.kind = BARRIER}, {BROADCAST, .count = 300000}, "weftBarrier(", "weftBroadcast("},
};

static void calls_differ(struct rank *self) {
  for (size_t i = 0; i < LENGTH(mismatches); i++) {
    const struct mismatch *mismatch = &mismatches[i];
    weftComm_t comm = join(self, NULL);
    bool is_odd = self->rank == (int)i % self->size;
    mark_fault();
    check_result(attempt(self, comm, is_odd ? mismatch->odd : mismatch->usual), weftInvalidUsage,
                 mismatch->odd_words);
    check_prompt(self, "finding a mismatch");
    check_says(weftGetLastError(comm), "%s", mismatch->usual_words);
    check_says(weftGetLastError(comm), "%s", mismatch->odd_words);
    leave(self, comm);
  }
}

/* A fused norm in bf16, or with a `hidden` of 0 a plain allreduce of `rows` elements. */
struct norm_call {
  size_t rows, hidden;
  float epsilon;
  const char *words;
};

static weftResult_t attempt_norm(struct rank *self, weftComm_t comm, struct norm_call call) {
  struct arena *arena = self->arena;
  size_t bytes = call.rows * (call.hidden ? call.hidden : 1) * sizeof(uint16_t);
  arena->used = 0;
  struct buffer data = arena_take(arena, bytes, 0), residual = arena_take(arena, bytes, 0),
                weight = arena_take(arena, bytes, 0);
  memset(data.host, 0, bytes);
  arena->engine->upload(arena);
  weftResult_t result =
      call.hidden ? weftAllReduceResidualRmsNorm(data.device, data.device, residual.device, residual.device,
                                                 weight.device, call.rows, call.hidden, call.epsilon,
                                                 weftBfloat16, comm, arena->streams[0])
                  : weftAllReduce(data.device, data.device, call.rows, weftBfloat16, weftSum, comm,
                                  arena->streams[0]);
  arena->engine->download(arena);
  if (!result && self->options->memory == weftMemoryCuda)
    CHECK_WEFT(weftCommGetAsyncError(comm, &result));
  return result;
}

static void norms_differ(struct rank *self) {
  static const struct norm_call pairs[][2] = {
      {{2, 4096, 1e-5F, "Norm(rows 2, hidden 4096, epsilon 1e-05, bfloat16)"},
       {1, 8192, 1e-5F, "rows 1, hidden 8192,"}},
      {{1, 256, 1e-5F, "epsilon 1e-05,"}, {1, 256, 1e-6F, "epsilon 1e-06,"}},
      {{1, 256, 1, "epsilon 1,"}, {1, 256, 0x1.000002p0F, "epsilon 1.00000012,"}},
      {{1, 256, 0.5F, "epsilon 0.5,"}, {1, 256, 2, "epsilon 2,"}},
      {{1, 256, 0, "rows 1, hidden 256, epsilon 0,"}, {256, 0, 0, "weftAllReduce(count 256, bfloat16, sum)"}},
  };
  for (size_t i = 0; i < LENGTH(pairs); i++) {
    weftComm_t comm = join(self, NULL);
    check_result(attempt_norm(self, comm, (struct norm_call){1, 256, self->rank ? 0.0F : -0.0F, NULL}),
                 weftSuccess, "epsilons of 0 and -0");
    ranks_barrier(self); /* or the mismatch could fail a rank that is still in that call */
    bool is_odd = self->rank == (int)i % self->size;
    check_result(attempt_norm(self, comm, pairs[i][is_odd]), weftInvalidUsage, pairs[i][1].words);
    check_says(weftGetLastError(comm), "%s", pairs[i][0].words);
    check_says(weftGetLastError(comm), "%s", pairs[i][1].words);
    leave(self, comm);
  }
}

/* Options of a fused norm on bf16 rows, and how a mismatch describes them. */
struct norm_variant {
  bool no_residual, fp32_residual, fp32_weight, plus_one, static_scale, row_scales;
  const char *words;
};

static void check_poisoned(struct buffer output, const char *name) {
  size_t at = 0;
  while (at < output.bytes && output.host[at] == 0xff)
    at++;
  check(at == output.bytes, "byte %zu of %s is not poisoned", at, name);
}

/* The call is due to fail. */
static weftResult_t attempt_variant(struct rank *self, weftComm_t comm, size_t hidden,
                                    struct norm_variant variant) {
  enum { ROWS = 3 };
  struct arena *arena = self->arena;
  size_t count = ROWS * hidden;
  arena->used = 0;
  struct buffer data = arena_take(arena, count * 2, 0),
                residual = arena_take(arena, count * (variant.fp32_residual ? 4 : 2), 0),
                weight = arena_take(arena, hidden * 4, 0), quantized = arena_take(arena, count, 0),
                scales = arena_take(arena, ROWS * sizeof(float), 0);
  struct buffer all[] = {data, residual, weight, quantized, scales};
  for (size_t i = 0; i < LENGTH(all); i++)
    memset(all[i].host, 0x3c, all[i].bytes);
  weftNorm_t norm = WEFT_NORM_INITIALIZER;
  norm.residual = variant.no_residual ? NULL : residual.device;
  norm.newResidual = residual.device;
  norm.weight = weight.device;
  norm.residualType = variant.fp32_residual ? weftFloat32 : weftBfloat16;
  norm.weightType = variant.fp32_weight ? weftFloat32 : weftBfloat16;
  norm.weightPlusOne = variant.plus_one;
  norm.quantized = variant.static_scale || variant.row_scales ? quantized.device : NULL;
  norm.scale = variant.static_scale ? (void *)scales.device : NULL;
  norm.rowScales = variant.row_scales ? (void *)scales.device : NULL;
  arena->engine->upload(arena);
  weftResult_t result = weftAllReduceRmsNorm(data.device, data.device, ROWS, hidden, weftBfloat16, &norm,
                                             comm, arena->streams[0]);
  arena->engine->download(arena);
  if (result && data.host[0] == 0x3c) /* it was refused, since two other ranks had found the mismatch */
    return result;
  if (!result && self->options->memory == weftMemoryCuda)
    CHECK_WEFT(weftCommGetAsyncError(comm, &result));
  check_poisoned(data, "recvbuff");
  check_poisoned(residual, "newResidual");
  if (norm.quantized)
    check_poisoned(quantized, "quantized");
  if (norm.rowScales)
    check_poisoned(scales, "rowScales");
  return result;
}

/* On a GPU, the short rows go in parts where the variant allows, and the ragged ones by rows. */
static void norm_variants_differ(struct rank *self) {
  static const struct norm_variant
      plain = {.words = "epsilon 0, bfloat16)"},
      odd[] = {
          {.no_residual = true,
           .words = "weftAllReduceRmsNorm(rows 3, hidden 256, epsilon 0, bfloat16, no residual)"},
          {.plus_one = true, .words = "bfloat16, 1 + weight)"},
          {.static_scale = true, .words = "bfloat16, fp8 scale)"},
          {.fp32_weight = true, .words = "bfloat16, fp32 weight)"},
          {.fp32_residual = true, .row_scales = true, .words = "bfloat16, fp32 residual, fp8 row scales)"}};
  for (size_t i = 0; i < LENGTH(odd); i++) {
    weftComm_t comm = join(self, NULL);
    bool is_odd = self->rank == (int)i % self->size;
    check_result(attempt_variant(self, comm, i % 2 ? 1001 : 256, is_odd ? odd[i] : plain), weftInvalidUsage,
                 odd[i].words);
    check_says(weftGetLastError(comm), "%s", plain.words);
    check_says(weftGetLastError(comm), "%s", odd[i].words);
    leave(self, comm);
  }
}

/* A send that fits its slots may succeed. */
static void sizes_differ(struct rank *self) {
  static const size_t sizes[][2] = {
      {SMALL, SMALL + 1}, {LARGE, SMALL}, {SMALL, LARGE}, {0, SMALL}, {SMALL, 0}};
  int receiver = self->size - 1;
  for (size_t i = 0; i < LENGTH(sizes); i++) {
    weftComm_t comm = join(self, NULL);
    mark_fault();
    if (self->rank == 0)
      attempt(self, comm, (struct call_args){SEND, sizes[i][0], .root = receiver});
    if (self->rank == receiver) {
      check_result(attempt(self, comm, (struct call_args){RECV, sizes[i][1], .root = 0}), weftInvalidUsage,
                   "a receive of another size");
      check_says(weftGetLastError(comm), "weftSend(%zu bytes)", 4 * sizes[i][0]);
      check_says(weftGetLastError(comm), "weftRecv(%zu bytes)", 4 * sizes[i][1]);
    }
    check_prompt(self, "finding a mismatch");
    leave(self, comm);
  }
}

/* Rank 1 is stopped while the last rank finds a mismatch and rank 0 answers it with an abort. So it hears
 * of both at once, and must report the mismatch rather than the abort. */
static void cause_outlasts_abort(struct rank *self) {
  weftComm_t comm = join(self, NULL);
  int finder = self->size - 1;
  if (self->rank == 0) {
    kill(job_pid(self->job, 1), SIGSTOP);
    attempt(self, comm, (struct call_args){SEND, SMALL, .root = finder});
  }
  struct call_args args = {RECV, SMALL + 1, .root = self->rank == finder ? 0 : finder};
  check_result(attempt(self, comm, args), weftInvalidUsage, "a receive");
  check_says(weftGetLastError(comm), "weftSend(%d bytes)", 4 * SMALL);
  if (self->rank == 0) {
    CHECK_WEFT(weftCommAbort(comm));
    kill(job_pid(self->job, 1), SIGCONT);
    comm = NULL;
  }
  leave(self, comm);
}

enum { PATTERNS = 1 << 16, RUN = 8, MINUS_ZERO = 0x8000 };

/* Rank 0 has every pattern, in runs as wide as a packet, and the others have -0.0, which changes no sum. */
static void sum_patterns(struct rank *self, weftComm_t comm, weftDataType_t type, unsigned infinity,
                         size_t first, size_t count) {
  struct arena *arena = self->arena;
  arena->used = 0;
  struct buffer buffer = arena_take(arena, count * sizeof(uint16_t), 0);
  uint16_t *values = (uint16_t *)buffer.host;
  for (size_t i = 0; i < count; i++)
    values[i] = self->rank ? MINUS_ZERO : first + i / RUN;
  arena->engine->upload(arena);
  CHECK_WEFT(weftAllReduce(buffer.device, buffer.device, count, type, weftSum, comm, arena->streams[0]));
  arena->engine->download(arena);
  for (size_t i = 0; i < count; i++) {
    unsigned pattern = first + i / RUN;
    bool is_nan = (pattern & ~MINUS_ZERO) > infinity;
    check(is_nan ? (values[i] & ~MINUS_ZERO & 0xffffu) > infinity : values[i] == pattern,
          "%#x + -0.0 is %#x in type %d", pattern, values[i], type);
  }
}

static void special_values(struct rank *self) {
  enum { SLICE = 1024 };
  weftComm_t comm = join(self, NULL);
  sum_patterns(self, comm, weftFloat16, 0x7c00, 0, PATTERNS * RUN);
  sum_patterns(self, comm, weftBfloat16, 0x7f80, 0, PATTERNS * RUN);
  for (size_t first = 0; first < PATTERNS; first += SLICE)
    sum_patterns(self, comm, weftBfloat16, 0x7f80, first, SLICE * RUN);
  leave(self, comm);
}

const struct test_case mismatch_cases[] = {
    {"mismatch", .run_fresh = calls_differ},
    {"norm-mismatch", .run_fresh = norms_differ},
    {"norm-variant-mismatch", .run_fresh = norm_variants_differ},
    {"message-mismatch", .run_fresh = sizes_differ},
    {"mismatch-abort", .run_fresh = cause_outlasts_abort, .needs = NEEDS_PROCESSES | NEEDS_HOST},
    {"special-values", .run_fresh = special_values},
    {0},
};
