#include "collectives/cuda/specializations.cuh"

template <weft_math Math>
static const void *with_math(weft_kernel_key key) {
  if constexpr (Math != WEFT_MATH_NONE && Math != WEFT_MATH_ANY)
    if (key.tiling == WEFT_TILING_QUICK)
      return specialized_kernel<Math, WEFT_TILING_QUICK>(key);
  if (key.tiling == WEFT_TILING_MASKED)
    return specialized_kernel<Math, WEFT_TILING_MASKED>(key);
  return key.tiling == WEFT_TILING_WIDE ? specialized_kernel<Math, WEFT_TILING_WIDE>(key)
                                        : specialized_kernel<Math, WEFT_TILING_NARROW>(key);
}

const void *weft_collective_kernel(weft_kernel_key key) {
  switch (key.math) {
  case WEFT_MATH_NONE: return with_math<WEFT_MATH_NONE>(key);
  case WEFT_MATH_ANY: return with_math<WEFT_MATH_ANY>(key);
  case WEFT_MATH_BF16: return with_math<WEFT_MATH_BF16>(key);
  case WEFT_MATH_FP16: return with_math<WEFT_MATH_FP16>(key);
  case WEFT_MATH_FP32: return with_math<WEFT_MATH_FP32>(key);
  case WEFT_MATH_PACKED: return specialized_kernel<WEFT_MATH_PACKED, WEFT_TILING_WIDE>(key);
  case WEFT_MATHS: break;
  }
  return nullptr;
}

template <weft_math Math>
static const void *compound_with_math(weft_tiling tiling, bool all_links) {
  if constexpr (Math == WEFT_MATH_NONE || Math == WEFT_MATH_ANY)
    if (tiling == WEFT_TILING_MASKED)
      return specialized_compound_kernel<Math, WEFT_TILING_MASKED>(all_links);
  if (tiling == WEFT_TILING_NARROW)
    return specialized_compound_kernel<Math, WEFT_TILING_NARROW>(all_links);
  return tiling == WEFT_TILING_WIDE ? specialized_compound_kernel<Math, WEFT_TILING_WIDE>(all_links)
                                    : nullptr;
}

const void *weft_compound_kernel(weft_math math, weft_tiling tiling, bool all_links) {
  switch (math) {
  case WEFT_MATH_NONE: return compound_with_math<WEFT_MATH_NONE>(tiling, all_links);
  case WEFT_MATH_ANY: return compound_with_math<WEFT_MATH_ANY>(tiling, all_links);
  case WEFT_MATH_BF16: return compound_with_math<WEFT_MATH_BF16>(tiling, all_links);
  default: return nullptr;
  }
}
