/* The fused norm, which each engine computes in its own way. C that cc and nvcc both compile. For each row of
 * an allreduce's sums,
 *
 *   new_residual = round(sum + residual)
 *   output       = round(new_residual / sqrt(mean(new_residual^2) + epsilon) * weight)
 *
 * in fp32. The output replaces the sum, unless it is quantized. A part is WEFT_ROW_BYTES of a row of sums.
 * Each engine adds up the squares within each part and then over the parts, in an order that depends only on
 * the row's length. Offsets count bytes of the sums, whatever the other operands' types. */
#ifndef WEFT_DEVICE_NORM_H
#define WEFT_DEVICE_NORM_H

#include <stdbool.h>

#include "device/signature.h"

/* The fused norm's own arguments. */
struct weft_norm {
  const char *residual; /* NULL for none */
  char *new_residual;   /* may be `residual`, or NULL without one */
  const char *weight;
  char *quantized;    /* NULL unless the output is fp8, with one of the next two */
  const float *scale; /* for all rows */
  float *row_scales;
  uint64_t rows;
  uint32_t hidden, row_bytes; /* a row of sums, in elements and in bytes */
  float epsilon;
  unsigned variant; /* of enum weft_norm_option */
};

/* The bytes of the residual or the weight for each byte of the sums. */
WEFT_INLINE unsigned weft_residual_ratio(const struct weft_norm *norm) {
  return norm->variant & WEFT_NORM_FP32_RESIDUAL ? 2 : 1;
}

WEFT_INLINE unsigned weft_weight_ratio(const struct weft_norm *norm) {
  return norm->variant & WEFT_NORM_FP32_WEIGHT ? 2 : 1;
}

/* What is added to each weight. Adding -0 changes no number, not even a zero's sign. */
WEFT_INLINE float weft_weight_bias(const struct weft_norm *norm) {
  return norm->variant & WEFT_NORM_PLUS_ONE ? 1.0F : -0.0F;
}

#define WEFT_FP8_MAX 448.0F

/* The scale of a row whose largest magnitude is `peak`. It has the floor that vLLM and FlashInfer give it. */
WEFT_INLINE float weft_row_scale(float peak) {
  float scale = peak / WEFT_FP8_MAX, least = 1 / (WEFT_FP8_MAX * 512);
  return scale > least ? scale : least;
}

/* What the norm writes besides the sums' own buffer. A failure poisons these too. */
enum { WEFT_NORM_OUTPUTS = 3 };

struct weft_norm_output {
  char *at;
  uint32_t row_bytes; /* 0 if the call has no such output */
};

WEFT_INLINE struct weft_norm_output weft_norm_output(const struct weft_norm *norm, int index) {
  struct weft_norm_output output = {norm->new_residual, norm->row_bytes * weft_residual_ratio(norm)};
  if (index == 1)
    output.at = norm->quantized, output.row_bytes = norm->hidden;
  if (index == 2)
    output.at = (char *)norm->row_scales, output.row_bytes = sizeof(float);
  if (!output.at)
    output.row_bytes = 0;
  return output;
}

#define NO_PART UINT32_MAX

/* For the norm in parts, whoever holds a part publishes its sum of squares in two words of the lanes' state.
 * The second is the call's `number`, and the first is this. With the number in both, the words need no fence,
 * and cannot be taken for an earlier call's. */
WEFT_INLINE uint64_t part_sum_word(uint64_t number, uint32_t sum_bits) {
  return number << 32 | sum_bits;
}

WEFT_INLINE bool is_part_sum_late(uint64_t number, uint64_t first, uint64_t second) {
  return (second != number) | (first >> 32 != (uint32_t)number);
}

/* Exact below 2^20. On a GPU it takes a fifth of an integer division's instructions. */
WEFT_INLINE unsigned small_quotient(unsigned dividend, unsigned divisor) {
#ifdef __CUDACC__
  return (unsigned)__fdividef((float)dividend + 0.5F, (float)divisor);
#else
  return dividend / divisor;
#endif
}

#endif
