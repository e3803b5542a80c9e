/* One row of the fused call, which each engine computes in its own way. C that cc and nvcc both compile.
 *
 *   new_residual = round(values + residual)
 *   values       = round(new_residual / sqrt(mean(new_residual^2) + epsilon) * weight)
 *
 * in fp32. A part is WEFT_ROW_BYTES of a row. Each engine sums the squares within each part and then over
 * the parts, in an order that depends only on the row's length. */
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
  uint32_t row_bytes; /* of the sum */
  float epsilon;
  unsigned variant; /* of enum weft_norm_option */
};

struct weft_norm_row {
  char *values;
  const char *residual, *weight;
  char *new_residual; /* may be `residual` */
  uint32_t bytes;
  float epsilon;
};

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
