/* The collectives with a count and an offset for each rank. */
#include "cases/cases.h"

static const enum kind kinds[] = {ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL};
enum { VARIABLE_KINDS = sizeof kinds / sizeof *kinds };

/* Other calls come between them, since each kind must leave the sequence numbers right for the others. */
static void random_counts(struct rank *self, struct team *world) {
  for (int i = 0; i < repetitions(self, 150); i++) {
    size_t limit = self->options->max_bytes / (i % 4 ? 64 : 2);
    struct call call = random_variable(world, kinds[i % VARIABLE_KINDS],
                                       i % 4 ? random_size(world, limit) : draw(world, limit));
    if (call.kind == REDUCE_SCATTER && call.op == weftSum && !draw(world, 4))
      call.scaling = draw(world, 2) ? HOST_SCALAR : DEVICE_SCALAR;
    if (call.kind != REDUCE_SCATTER && !draw(world, 4))
      call.pattern = RESERVED_SPRINKLED;
    call.delay_us = draw(world, 8 * (size_t)world->size) == (size_t)world->rank ? 300 : 0;
    submit(world, call);
    if (!draw(world, 3))
      submit(world, random_collective(world, self->options->max_bytes / 64));
  }
}

/* These have kernels of their own. */
static void float_sums(struct rank *self, struct team *world) {
  static const weftDataType_t types[] = {weftBfloat16, weftFloat16, weftFloat32};
  for (size_t bytes = 1000, i = 0; bytes <= self->options->max_bytes / 2; bytes *= 2, i++) {
    struct call call = random_variable(world, REDUCE_SCATTER, 0);
    call.type = types[i % 3], call.op = weftSum;
    call.count = count_for(world, &call, bytes);
    submit(world, call);
  }
}

/* Aligned blocks in packets have a path of their own on a GPU, which takes several rows at a time. */
static void aligned_blocks(struct rank *self, struct team *world) {
  static const size_t block_bytes[] = {16, 528, 4080, 40 << 10, 120 << 10, 500 << 10};
  static const enum pattern reserved[] = {RESERVED_SPRINKLED, RESERVED_FULL, RESERVED_ALONE, RESERVED_SHARED};
  enum { FORMS = 4, VARIANTS = 5 };
  for (size_t i = 0; i < sizeof block_bytes / sizeof *block_bytes * FORMS * VARIANTS; i++) {
    size_t form = i % FORMS, variant = i / FORMS % VARIANTS, bytes = block_bytes[i / FORMS / VARIANTS];
    if (bytes * world->size > self->options->max_bytes)
      break;
    struct call call = random_variable(world, form % 2 ? REDUCE_SCATTER : ALL_GATHER, 0);
    bool is_odd_rank = draw(world, world->size) == (size_t)world->rank;
    call.by_root = form >= 2;
    call.type = variant == 1 ? weftInt64 : weftBfloat16, call.op = weftSum;
    call.count_unit = 16 / formats[call.type].bytes, call.count = bytes / formats[call.type].bytes;
    call.spread = variant == 0 ? ANY_COUNTS : variant == 1 ? HALF_EMPTY : ALL_EQUAL;
    if (variant == 1 || variant == 2)
      call.pattern = reserved[draw(world, sizeof reserved / sizeof *reserved)];
    call.misaligned = variant == 3 && is_odd_rank;
    call.delay_us = variant == 4 && is_odd_rank ? 2000 : 0;
    submit(world, call);
    if (variant == 4)
      finish(world);
  }
}

static void in_a_group(struct rank *self, struct team *world) {
  for (int round = 0; round < repetitions(self, 5); round++) {
    submit_group_start(world);
    for (int i = 0; i < 2 * VARIABLE_KINDS; i++)
      submit(world, random_variable(world, kinds[i % VARIABLE_KINDS],
                                    random_size(world, self->options->max_bytes / 16)));
    submit_ring(world, 1000, 0);
    submit_group_end(world);
  }
}

static void check_refused(weftResult_t result, const char *words) {
  check_result(result, weftInvalidArgument, words);
  check_says(weftGetLastError(NULL), "%s", words);
}

static void refusals(struct rank *self, struct team *world) {
  weftComm_t comm = world->comm;
  size_t ones[WEFT_MAX_RANKS], zeros[WEFT_MAX_RANKS] = {0}, huge[WEFT_MAX_RANKS] = {SIZE_MAX};
  for (int rank = 0; rank < world->size; rank++)
    ones[rank] = 1;
  char *a = (char *)world->batch->arena.device, *b = a + 4096;
  check_refused(weftAllGatherV(a, b, NULL, NULL, weftInt32, comm, NULL), "weftAllGatherV: counts is NULL");
  check_refused(weftAlltoAllV(a, NULL, NULL, b, ones, NULL, weftInt32, comm, NULL), "sendcounts is NULL");
  check_refused(weftAllGatherV(a, b, huge, NULL, weftInt32, comm, NULL), "counts[0] is 18446744073709551615");
  check_refused(weftAlltoAllV(a, ones, NULL, b, ones, huge, weftInt32, comm, NULL), "recvoffsets[0] is 1844");
  check_refused(weftAllGatherV(NULL, b, ones, NULL, weftInt32, comm, NULL), "sendbuff is NULL");
  check_refused(weftReduceScatterV(a, b + 1, ones, NULL, weftInt32, weftSum, comm, NULL), "not aligned");
  check_refused(weftReduceScatterV(a, b, ones, NULL, weftInt32, (weftRedOp_t)99, comm, NULL), "op is 99");
  check_refused(weftAllGatherV(a, b, ones, NULL, weftNumTypes, comm, NULL), "datatype is");
  check_refused(weftAlltoAllV(a, ones, NULL, b, zeros, NULL, weftInt32, comm, NULL),
                "to itself, but expects 0");
  if (world->size > 1) {
    char *next = a + (size_t)4 * ((self->rank + 1) % world->size);
    huge[0] = huge[1] = (size_t)1 << 44;
    check_refused(weftAllGatherV(a, b, huge, NULL, weftInt32, comm, NULL), "counts add up to more than");
    check_refused(weftAllGatherV(a, b, ones, zeros, weftInt32, comm, NULL), "overlap in recvbuff");
    check_refused(weftAllGatherV(next, a, ones, NULL, weftInt32, comm, NULL), "not as in place");
    check_refused(weftReduceScatterV(a, next, ones, NULL, weftInt32, weftSum, comm, NULL), "not as in place");
    check_refused(weftAlltoAllV(a, ones, NULL, a + 4, ones, NULL, weftInt32, comm, NULL), "not as in place");
  }
  exercise(self, world);
}

const struct test_case variable_cases[] = {
    {"variable-random", random_counts, 0},   {"variable-sums", float_sums, 0},
    {"variable-aligned", aligned_blocks, 0}, {"variable-in-group", in_a_group, 0},
    {"variable-refusals", refusals, 0},      {0},
};
