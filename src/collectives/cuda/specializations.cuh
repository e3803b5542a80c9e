// What each copy of instances.cu or compound.cu defines, and lookup.cu chooses among.
#ifndef WEFT_COLLECTIVES_CUDA_SPECIALIZATIONS_CUH
#define WEFT_COLLECTIVES_CUDA_SPECIALIZATIONS_CUH

#include "collectives/cuda/kernels.h"

// NULL if the key's row has no kernel with this arithmetic and tiling.
template <weft_math Math, weft_tiling Tiling>
const void *specialized_kernel(weft_kernel_key key);

template <weft_math Math, weft_tiling Tiling>
const void *specialized_compound_kernel(bool all_links);

#endif
