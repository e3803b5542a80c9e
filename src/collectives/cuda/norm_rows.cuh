// How a thread of norm.cu's kernels loads and stores its vectors of one row, for each variant of the norm.
#ifndef WEFT_COLLECTIVES_CUDA_NORM_ROWS_CUH
#define WEFT_COLLECTIVES_CUDA_NORM_ROWS_CUH

#include "collectives/cuda/kernels.h"
#include "device/cuda/column.cuh"
#include "device/cuda/lane.cuh"
#include "device/cuda/norm.cuh"

// A row's vectors go to the same threads whether or not it is `Aligned`: aligned in every operand, and a
// whole number of vectors. Past the end of a row or of the batch, loads give zeros and stores do nothing.
template <typename Format, bool Fp32Residual, bool Aligned>
struct row_access {
  using steps = norm_steps<Format>;
  using math = typename steps::math;
  using values = typename steps::values;
  static constexpr int RESIDUAL_RATIO = Fp32Residual ? 2 : 1;
  using residual = array<vector, RESIDUAL_RATIO>;
  using raw_weights = array<vector, 2>; // the second is for fp32 weights beside 16-bit data

  const weft_norm &norm;
  char *sums;
  uint64_t number;

  __device__ __forceinline__ row_access(const weft_norm_args &args, uint64_t row)
      : norm(args.norm), sums(args.sums), number(row) {}

  // `left` counts the bytes from `at` to the end of the row. Some loads precede await_previous_kernel, so
  // none may be served from L1.
  WEFT_INLINE vector load(const char *at, int left, bool wanted) {
    if constexpr (Aligned)
      return vector_load(at, wanted);
    if (!wanted || left <= 0)
      return {};
    unsigned bytes = min(left, VECTOR_BYTES), spare = VECTOR_BYTES - bytes;
    vector v = vector_load_unaligned(at, bytes);
    return spare ? vector_window(vector_window({0, 0}, v, bytes), {0, 0}, spare) : v;
  }

  WEFT_INLINE void store(char *at, int left, vector v) {
    if (Aligned || (left >= VECTOR_BYTES && !misalignment(at)))
      vector_store(at, v);
    else if (left > 0)
      vector_store_ragged(at, v, min(left, VECTOR_BYTES));
  }

  __device__ __forceinline__ int left(uint32_t offset) const {
    return norm.row_bytes - offset;
  }

  __device__ __forceinline__ bool has(uint32_t offset) const {
    return (offset < norm.row_bytes) & (number < norm.rows);
  }

  __device__ __forceinline__ uint64_t in_batch(uint32_t offset) const {
    return number * norm.row_bytes + offset;
  }

  __device__ __forceinline__ vector load_sums(uint32_t offset) const {
    return load(sums + in_batch(offset), left(offset), has(offset));
  }

  __device__ __forceinline__ residual load_residual_from(const char *rows, uint32_t offset) const {
    residual found;
#pragma unroll
    for (int i = 0; i < RESIDUAL_RATIO; i++)
      found.at[i] = load(rows + in_batch(offset) * RESIDUAL_RATIO + i * VECTOR_BYTES,
                         left(offset) * RESIDUAL_RATIO - i * VECTOR_BYTES, has(offset) & (rows != nullptr));
    return found;
  }

  __device__ __forceinline__ residual load_residual(uint32_t offset) const {
    return load_residual_from(norm.residual, offset);
  }

  __device__ __forceinline__ raw_weights load_weights(uint32_t offset) const {
    int ratio = steps::ELEMENT_BYTES == sizeof(float) ? 1 : weft_weight_ratio(&norm);
    const char *at = norm.weight + offset * ratio;
    return {load(at, left(offset) * ratio, has(offset)),
            load(at + VECTOR_BYTES, left(offset) * ratio - VECTOR_BYTES, has(offset) & (ratio == 2))};
  }

  WEFT_INLINE values widen_weights(const weft_norm &norm, raw_weights raw) {
    return steps::biased(norm, weft_weight_ratio(&norm) == 2 ? bits_as<values>(raw) : math::widen(raw.at[0]));
  }

  WEFT_INLINE values widen(residual x) {
    return Fp32Residual ? bits_as<values>(x) : math::widen(x.at[0]);
  }

  // Returns the new residual, and stores it if the caller wants it.
  __device__ __forceinline__ residual add_residual(uint32_t offset, vector sum, residual old) const {
    residual x;
    if constexpr (Fp32Residual)
      x = bits_as<residual>(norm.residual ? math::plus(math::widen(sum), widen(old)) : math::widen(sum));
    else
      x = {norm.residual ? steps::add(sum, old.at[0]) : sum};
#pragma unroll
    for (int i = 0; i < RESIDUAL_RATIO; i++)
      if (norm.new_residual && offset < norm.row_bytes)
        store(norm.new_residual + in_batch(offset) * RESIDUAL_RATIO + i * VECTOR_BYTES,
              left(offset) * RESIDUAL_RATIO - i * VECTOR_BYTES, x.at[i]);
    return x;
  }

  // What add_residual has returned to this thread. The sums still hold it if there is no new residual.
  __device__ __forceinline__ values reload(uint32_t offset) const {
    return widen(load_residual_from(norm.new_residual ? norm.new_residual : sums, offset));
  }

  // NaNs are passed over.
  WEFT_INLINE float raise_peak(float peak, vector output) {
    for (float x : math::widen(output).at)
      peak = fmaxf(peak, fabsf(x));
    return peak;
  }

  __device__ __forceinline__ void store_fp8(uint32_t offset, typename steps::fp8_vector v) const {
    char *at = norm.quantized + in_batch(offset) / steps::ELEMENT_BYTES;
    if (offset >= norm.row_bytes)
      return;
    __builtin_assume(__isGlobal(at));
    if constexpr (Aligned)
      *reinterpret_cast<decltype(v) *>(at) = v;
    else
      vector_store_ragged(at, {v, 0}, min(left(offset), VECTOR_BYTES) / steps::ELEMENT_BYTES);
  }

  // For every variant but that with row scales.
  __device__ __forceinline__ void store_output(uint32_t offset, vector output, float inverse_scale) const {
    if (norm.scale)
      store_fp8(offset, steps::multiply_to_fp8(output, inverse_scale));
    else if (offset < norm.row_bytes)
      store(sums + in_batch(offset), left(offset), output);
  }
};

#endif
