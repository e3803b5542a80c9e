#include "collectives/cuda/specializations.cuh"

template <weft_math Math>
static const void *with_math(weft_kernel_key key) {
  switch (key.tiling) {
  case WEFT_TILING_NARROW: return specialized_kernel<Math, WEFT_TILING_NARROW>(key);
  case WEFT_TILING_WIDE: return specialized_kernel<Math, WEFT_TILING_WIDE>(key);
  }
  return nullptr;
}

const void *weft_collective_kernel(weft_kernel_key key) {
  switch (key.math) {
  case WEFT_MATH_NONE: return with_math<WEFT_MATH_NONE>(key);
  case WEFT_MATH_ANY: return with_math<WEFT_MATH_ANY>(key);
  case WEFT_MATH_BF16: return with_math<WEFT_MATH_BF16>(key);
  case WEFT_MATH_FP16: return with_math<WEFT_MATH_FP16>(key);
  case WEFT_MATH_FP32: return with_math<WEFT_MATH_FP32>(key);
  case WEFT_MATHS: break;
  }
  return nullptr;
}
