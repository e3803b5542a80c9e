/* The fused call's tests. A layer has a few rows whose results have been checked one element at a time. Every
 * other call is a random sequence of those rows, so it must give the same bits. */
#ifndef CASES_NORM_CALLS_H
#define CASES_NORM_CALLS_H

#include "cases/cases.h"

#define LAYER_ROWS 5
#define NORM_TYPES 3
#define MIX_CALLS 12

extern const weftDataType_t norm_types[NORM_TYPES];

/* The inputs come first. NORMED is recvbuff. */
enum operand { SUMMAND, RESIDUAL, WEIGHT, SCALE, NORMED, NEW_RESIDUAL, QUANTIZED, ROW_SCALES, OPERANDS };

/* A layer with none of these calls weftAllReduceResidualRmsNorm, and any other weftAllReduceRmsNorm. */
enum norm_option {
  NO_RESIDUAL = 1,
  NO_NEW_RESIDUAL = 2,
  FP32_RESIDUAL = 4,
  FP32_WEIGHT = 8,
  PLUS_ONE = 16,
  FP8_STATIC = 32,
  FP8_BY_ROW = 64,
};

struct layer {
  struct team *team;
  weftDataType_t type;
  unsigned options;
  size_t hidden, row_bytes;
  float epsilon;
  uint8_t *rows[OPERANDS];
};

enum norm_form { SUM_IN_PLACE = 1, RESIDUAL_IN_PLACE = 2, UNALIGNED = 4, NORM_FORMS = 8 };

struct norm_call {
  const struct layer *layer;
  size_t rows;
  unsigned form;
  uint64_t order; /* seeds the sequence of rows; 0 takes them in turn */
  struct buffer buffers[OPERANDS];
};

/* Collective. The team's batch must be empty. */
void layer_open(struct layer *layer, struct team *team, weftDataType_t type, size_t hidden, unsigned options);
void layer_close(struct layer *layer);

/* Takes buffers from the team's arena, which batch_clear gives back. */
struct norm_call norm_place(const struct layer *layer, size_t rows, unsigned form);

weftNorm_t norm_arguments(const struct norm_call *call);

/* Collective: places, fills, issues and verifies one call. */
void norm_run(const struct layer *layer, size_t rows, unsigned form);

/* The same with sendbuff and newResidual in one buffer, at these offsets in bytes. */
void norm_run_over_input(const struct layer *layer, size_t rows, size_t input_at, size_t output_at);

/* Fused calls of each type, among as many other collectives. */
struct mix {
  struct team *team;
  struct layer layers[NORM_TYPES];
  struct norm_call calls[MIX_CALLS];
};

void mix_open(struct mix *mix, const struct rank *self, struct team *team);
void mix_stage(struct mix *mix); /* new data each time */
void mix_issue(const struct mix *mix);
void mix_verify(const struct mix *mix);
void mix_close(struct mix *mix);

#endif
