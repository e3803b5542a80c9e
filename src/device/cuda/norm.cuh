// norm.h's arithmetic on the GPU, on one thread's vector of a row. The squares are summed within each part by
// a warp, and over the parts by a warp again, whichever threads hold them. So the bits are the same whether a
// block takes whole rows or each warp its own part of one.
#ifndef WEFT_DEVICE_CUDA_NORM_CUH
#define WEFT_DEVICE_CUDA_NORM_CUH

#include "device/cuda/arithmetic.cuh"
#include "device/cuda/control.cuh"
#include "device/norm.h"

// In the same order in every thread.
WEFT_INLINE float warp_sum(float value) {
#pragma unroll
  for (int distance = WEFT_WARP / 2; distance; distance /= 2)
    value += __shfl_xor_sync(WHOLE_WARP, value, distance);
  return value;
}

template <typename Pair>
WEFT_INLINE vector add_pairs(vector a, vector b) {
  using words = array<uint32_t, 4>;
  words sums = bits_as<words>(a), others = bits_as<words>(b);
#pragma unroll
  for (int i = 0; i < 4; i++)
    sums.at[i] = bits_as<uint32_t>(__hadd2(bits_as<Pair>(sums.at[i]), bits_as<Pair>(others.at[i])));
  return bits_as<vector>(sums);
}

// Older GPUs have no instruction for this, and one copy of the software's conversion is enough.
#if __CUDA_ARCH__ >= 890
WEFT_INLINE
#else
WEFT_COLD
#endif
uint16_t pair_to_fp8(float first, float second) {
  return float8_format<__NV_E4M3>::narrow({first, second});
}

template <typename Format>
struct norm_steps {
  using math = arithmetic<Format>;
  using values = typename math::values;
  using fp8_vector = std::conditional_t<math::COUNT == 8, uint64_t, uint32_t>;
  static constexpr unsigned ELEMENT_BYTES = sizeof(vector) / math::COUNT;

  // A sum of two halves rounds alike with or without a stop at fp32.
  WEFT_INLINE vector add(vector sum, vector residual) {
    if constexpr (std::is_same_v<Format, bfloat16_format>)
      return add_pairs<__nv_bfloat162>(sum, residual);
    else if constexpr (std::is_same_v<Format, float16_format>)
      return add_pairs<__half2>(sum, residual);
    else
      return math::narrow(math::plus(math::widen(sum), math::widen(residual)));
  }

  WEFT_INLINE float part_squares(values part) {
    float squares = 0;
    for (float x : part.at)
      squares = fmaf(x, x, squares);
    return warp_sum(squares);
  }

  // `squares` is this thread's sum of every 32nd part.
  WEFT_INLINE float factor(const weft_norm &norm, float squares) {
    return rsqrtf(__fdividef(warp_sum(squares), static_cast<float>(norm.hidden)) + norm.epsilon);
  }

  WEFT_INLINE values biased(const weft_norm &norm, values weights) {
    float bias = weft_weight_bias(&norm);
    return math::each(weights, weights, [=](float w, float) { return w + bias; });
  }

  WEFT_INLINE vector output(values x, float factor, values weights) {
    return math::narrow(math::each(x, weights, [=](float a, float w) { return a * factor * w; }));
  }

  WEFT_INLINE fp8_vector to_fp8(values v) {
    array<uint16_t, math::PAIRS> pairs;
#pragma unroll
    for (int i = 0; i < math::PAIRS; i++)
      pairs.at[i] = pair_to_fp8(v.at[2 * i], v.at[2 * i + 1]);
    return bits_as<fp8_vector>(pairs);
  }

  WEFT_INLINE fp8_vector multiply_to_fp8(vector output, float inverse_scale) {
    return to_fp8(math::scale(math::widen(output), inverse_scale));
  }

  // Not inlined, since exact divisions are long.
  WEFT_COLD fp8_vector divide_to_fp8(vector output, float scale) {
    values v = math::widen(output);
    return to_fp8(math::each(v, v, [=](float x, float) { return x / scale; }));
  }
};

#endif
