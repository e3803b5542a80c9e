// The fused norm by rows: a kernel that follows the allreduce's on its stream. Block b takes rows b,
// b + gridDim.x and so on, and each thread has the same vectors of every row.
#define WEFT_MATH WEFT_MATH_NONE
#define WEFT_TILING WEFT_TILING_WIDE

#include <iterator>

#include "collectives/cuda/norm_rows.cuh"

#define NORM_KERNEL static __global__ __launch_bounds__(WEFT_NORM_THREADS, 1) void

constexpr int WARPS = WEFT_NORM_THREADS / WEFT_WARP;
constexpr uint32_t STRIDE = WEFT_NORM_THREADS * sizeof(vector); // between a thread's vectors of one row

// The vectors of the sums that a thread holds at once. An fp32 residual takes twice the registers for each.
__host__ __device__ constexpr int held_vectors(bool fp32_residual) {
  return fp32_residual ? 2 : 4;
}

template <int Count, typename Function>
WEFT_INLINE void unrolled(Function function) {
#pragma unroll
  for (int i = 0; i < Count; i++)
    function(i);
}

WEFT_INLINE uint32_t own_offset(int index) {
  return threadIdx.x * sizeof(vector) + index * STRIDE;
}

// Every lane's flag is set by the time that a failed allreduce has ended.
WEFT_INLINE bool has_failed(const weft_norm_args &args) {
  return *static_cast<const volatile uint32_t *>(&args.state->lanes[0].failed);
}

// It follows a barrier, and takes only the block's own rows, so no other store can land on top of it.
WEFT_COLD void poison_rows(const weft_norm_args *args) {
  const weft_norm *norm = &args->norm;
  for (uint64_t row = blockIdx.x; row < norm->rows; row += gridDim.x) {
    poison(args->sums + row * norm->row_bytes, norm->row_bytes, 0, 1);
#pragma unroll 1
    for (int i = 0; i < WEFT_NORM_OUTPUTS; i++) {
      struct weft_norm_output output = weft_norm_output(norm, i);
      poison(output.at + row * output.row_bytes, output.row_bytes, 0, 1);
    }
  }
}

// Of numbers that are not negative.
WEFT_INLINE float warp_max(float value) {
#pragma unroll
  for (int distance = WEFT_WARP / 2; distance; distance /= 2)
    value = fmaxf(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  return value;
}

// From each warp's largest magnitude, after a barrier.
WEFT_INLINE float publish_row_scale(const weft_norm &norm, uint64_t row, const float (&peaks)[WARPS]) {
  float scale = weft_row_scale(warp_max(peaks[threadIdx.x % WARPS]));
  if (threadIdx.x == 0)
    norm.row_scales[row] = scale;
  return scale;
}

// Aligned rows of at most `Vectors` for each thread. A pass takes as many rows as the registers hold, and its
// loads are in flight while the pass before it finishes.
template <typename Format, bool Fp32Residual, int Vectors>
NORM_KERNEL held_rows_kernel(const __grid_constant__ weft_norm_args args) {
  using steps = norm_steps<Format>;
  using access = row_access<Format, Fp32Residual, true>;
  constexpr int ROWS = held_vectors(Fp32Residual) / Vectors;
  // Passes alternate between two sets of parts, so that one barrier serves for both writing and reading.
  __shared__ float parts[2][ROWS][Vectors * WARPS], peaks[ROWS][WARPS];
  const weft_norm &norm = args.norm;
  vector sums[ROWS][Vectors], outputs[ROWS][Vectors];
  typename access::residual residuals[ROWS][Vectors], held[ROWS][Vectors];
  typename access::raw_weights raw_weights[Vectors];
  typename steps::values weights[Vectors];

  auto each_vector = [&](uint64_t first, auto function) WEFT_INLINE_LAMBDA {
    unrolled<ROWS>([&](int r) {
      unrolled<Vectors>([&](int v) { function(r, v, access(args, first + r * gridDim.x)); });
    });
  };
  auto load_residuals = [&](uint64_t first) WEFT_INLINE_LAMBDA {
    each_vector(first, [&](int r, int v, access row) { residuals[r][v] = row.load_residual(own_offset(v)); });
  };
  auto load_sums = [&](uint64_t first) WEFT_INLINE_LAMBDA {
    each_vector(first, [&](int r, int v, access row) { sums[r][v] = row.load_sums(own_offset(v)); });
  };

  // The allreduce writes none of these, and admits this kernel only after its own wait. So whichever kernel
  // wrote them has ended.
  load_residuals(blockIdx.x);
  unrolled<Vectors>([&](int v) { raw_weights[v] = access(args, 0).load_weights(own_offset(v)); });
  float scale = norm.scale ? __ldcg(norm.scale) : 1;
  prefetch_arguments(args);
  await_previous_kernel();
  admit_next_kernel();
  load_sums(blockIdx.x);
  bool failed = has_failed(args);
  unrolled<Vectors>([&](int v) { weights[v] = access::widen_weights(norm, raw_weights[v]); });
  float inverse_scale = 1 / scale;

  unsigned warp = threadIdx.x / WEFT_WARP, thread = threadIdx.x % WEFT_WARP, set = 0;
#pragma unroll 1
  for (uint64_t first = blockIdx.x; first < norm.rows; first += ROWS * gridDim.x, set ^= 1) {
    auto each_row = [&](auto function) WEFT_INLINE_LAMBDA {
      unrolled<ROWS>([&](int r) {
        if (uint64_t row = first + r * gridDim.x; r == 0 || row < norm.rows)
          function(r, access(args, row));
      });
    };
    each_row([&](int r, access row) {
      unrolled<Vectors>([&](int v) {
        held[r][v] = row.add_residual(own_offset(v), sums[r][v], residuals[r][v]);
        parts[set][r][v * WARPS + warp] = steps::part_squares(access::widen(held[r][v]));
      });
    });
    if (uint64_t next = first + ROWS * gridDim.x; next < norm.rows)
      load_residuals(next), load_sums(next);
    if (__syncthreads_or(failed))
      return poison_rows(&args);

    each_row([&](int r, access row) {
      float squares = 0;
#pragma unroll
      for (int part = 0; part < Vectors * WARPS; part += WEFT_WARP)
        squares += part + thread < Vectors * WARPS ? parts[set][r][part + thread] : 0;
      float factor = steps::factor(norm, squares), peak = 0;
      unrolled<Vectors>(
          [&](int v) { outputs[r][v] = steps::output(access::widen(held[r][v]), factor, weights[v]); });
      if (norm.row_scales) {
        unrolled<Vectors>([&](int v) { peak = access::raise_peak(peak, outputs[r][v]); });
        peaks[r][warp] = warp_max(peak);
      } else {
        unrolled<Vectors>([&](int v) { row.store_output(own_offset(v), outputs[r][v], inverse_scale); });
      }
    });
    if (!norm.row_scales)
      continue;
    __syncthreads();
    each_row([&](int r, access row) {
      float row_scale = publish_row_scale(norm, row.number, peaks[r]);
      unrolled<Vectors>(
          [&](int v) { row.store_fp8(own_offset(v), steps::divide_to_fp8(outputs[r][v], row_scale)); });
    });
  }
}

// Rows of any length and alignment, one at a time. Each thread reads its vectors again for the output.
template <typename Format, bool Fp32Residual>
NORM_KERNEL any_rows_kernel(const __grid_constant__ weft_norm_args args) {
  using steps = norm_steps<Format>;
  using access = row_access<Format, Fp32Residual, false>;
  __shared__ float parts[WEFT_MAX_HIDDEN * sizeof(float) / WEFT_ROW_BYTES], peaks[WARPS];
  const weft_norm &norm = args.norm;
  await_previous_kernel();
  admit_next_kernel();
  bool failed = has_failed(args);
  float inverse_scale = norm.scale ? 1 / *norm.scale : 1;
  auto each_offset = [&](auto function) WEFT_INLINE_LAMBDA {
#pragma unroll 1
    for (uint32_t offset = own_offset(0); offset - thread_offset() < norm.row_bytes; offset += STRIDE)
      function(offset);
  };

  for (access row(args, blockIdx.x); row.number < norm.rows; row.number += gridDim.x) {
    each_offset([&](uint32_t offset) {
      auto x = row.add_residual(offset, row.load_sums(offset), row.load_residual(offset));
      parts[offset / WEFT_ROW_BYTES] = steps::part_squares(access::widen(x));
    });
    if (__syncthreads_or(failed))
      return poison_rows(&args);
    float squares = 0;
    for (unsigned part = threadIdx.x % WEFT_WARP; part * WEFT_ROW_BYTES < norm.row_bytes; part += WEFT_WARP)
      squares += parts[part];
    float factor = steps::factor(norm, squares), peak = 0;
    auto output_at = [&](uint32_t offset) WEFT_INLINE_LAMBDA {
      auto weights = row.load_weights(offset);
      return steps::output(row.reload(offset), factor, access::widen_weights(norm, weights));
    };

    if (norm.row_scales) {
      each_offset([&](uint32_t offset) { peak = access::raise_peak(peak, output_at(offset)); });
      peaks[threadIdx.x / WEFT_WARP] = warp_max(peak);
    }
    __syncthreads(); // also: the parts have been read, so the next row's may be written
    float row_scale = norm.row_scales ? publish_row_scale(norm, row.number, peaks) : 0;
    each_offset([&](uint32_t offset) {
      vector output = output_at(offset);
      if (norm.row_scales)
        row.store_fp8(offset, steps::divide_to_fp8(output, row_scale));
      else
        row.store_output(offset, output, inverse_scale);
    });
  }
}

template <typename Format, bool Fp32Residual, int Vectors = 1>
static const void *kernel_for(uint32_t row_bytes, bool aligned) {
  if constexpr (Vectors > held_vectors(Fp32Residual))
    return reinterpret_cast<const void *>(any_rows_kernel<Format, Fp32Residual>);
  else if (aligned && row_bytes <= Vectors * STRIDE)
    return reinterpret_cast<const void *>(held_rows_kernel<Format, Fp32Residual, Vectors>);
  else
    return kernel_for<Format, Fp32Residual, 2 * Vectors>(row_bytes, aligned);
}

template <typename Format>
static const void *kernel_for_halves(weft_norm_key key) {
  return key.fp32_residual ? kernel_for<Format, true>(key.row_bytes, key.aligned)
                           : kernel_for<Format, false>(key.row_bytes, key.aligned);
}

const void *weft_norm_kernel(weft_norm_key key) {
  switch (key.type) {
  case weftBfloat16: return kernel_for_halves<bfloat16_format>(key);
  case weftFloat16: return kernel_for_halves<float16_format>(key);
  default: return kernel_for<native_format<float>, false>(key.row_bytes, key.aligned);
  }
}

const void *weft_norm_kernel_at(int index) {
  constexpr weftDataType_t types[] = {weftBfloat16, weftFloat16, weftFloat32};
  constexpr int WIDTHS = held_vectors(false) + 1; // the last is too wide to be held
  if (index >= 2 * WIDTHS * static_cast<int>(std::size(types)))
    return nullptr;
  return weft_norm_kernel(
      {types[index / (2 * WIDTHS)], (index / 2 % WIDTHS + 1) * STRIDE, index % 2 != 0, true});
}
