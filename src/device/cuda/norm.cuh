// norm.h on the GPU. A row's squares are summed within each 512 bytes by a warp, and those parts then by a
// warp again, whichever threads hold them. So a whole block may take a row, or each worker its own part of
// one.
#ifndef WEFT_DEVICE_CUDA_NORM_CUH
#define WEFT_DEVICE_CUDA_NORM_CUH

#include "device/cuda/arithmetic.cuh"
#include "device/cuda/column.cuh"
#include "device/norm.h"

constexpr int MOST_PARTS = WEFT_MAX_HIDDEN * sizeof(float) / WEFT_ROW_BYTES;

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

template <typename Format>
struct norm_steps {
  using math = arithmetic<Format>;

  // A sum of two halves rounds alike with or without a stop at fp32.
  WEFT_INLINE vector add(vector value, vector residual) {
    if constexpr (std::is_same_v<Format, bfloat16_format>)
      return add_pairs<__nv_bfloat162>(value, residual);
    else if constexpr (std::is_same_v<Format, float16_format>)
      return add_pairs<__half2>(value, residual);
    else
      return math::narrow(math::plus(math::widen(value), math::widen(residual)));
  }

  WEFT_INLINE float part_squares(vector v) {
    float squares = 0;
    for (float x : math::widen(v).at)
      squares = fmaf(x, x, squares);
    return warp_sum(squares);
  }

  // `squares` is this thread's sum of every 32nd part.
  WEFT_INLINE float factor(const weft_norm_row &row, float squares) {
    auto hidden = static_cast<float>(row.bytes / (sizeof(vector) / math::COUNT));
    return rsqrtf(__fdividef(warp_sum(squares), hidden) + row.epsilon);
  }

  WEFT_INLINE vector scale(vector x, float factor, vector weight) {
    return math::narrow(
        math::each(math::widen(x), math::widen(weight), [=](float a, float w) { return a * factor * w; }));
  }
};

// A row's vectors go to the same threads whether or not it is `Aligned`: aligned, and a whole number of them.
template <bool Aligned>
struct row_access {
  WEFT_INLINE vector load(const char *row, uint32_t offset, uint32_t bytes) {
    if constexpr (Aligned)
      return vector_load_own(row + offset);
    unsigned wanted = min(bytes - offset, static_cast<unsigned>(sizeof(vector))),
             spare = sizeof(vector) - wanted;
    vector v = vector_load_unaligned(row + offset, wanted);
    return spare ? vector_window(vector_window({0, 0}, v, wanted), {0, 0}, spare) : v; // zeros past the end
  }

  WEFT_INLINE void store(char *row, uint32_t offset, uint32_t bytes, vector v) {
    if constexpr (Aligned)
      vector_store(row + offset, v);
    else
      vector_store_ragged(row + offset, v, min(bytes - offset, static_cast<unsigned>(sizeof(vector))));
  }
};

// By a block of WEFT_WIDE_THREADS. `Held` vectors a thread stay in registers between the two passes; any
// further ones are read back from the new residual.
template <typename Format, bool Aligned, int Held>
WEFT_INLINE void normalize(weft_norm_row row) {
  using steps = norm_steps<Format>;
  using access = row_access<Aligned>;
  constexpr uint32_t STRIDE = WEFT_WIDE_THREADS * sizeof(vector);
  __shared__ float parts[MOST_PARTS];
  uint32_t first = threadIdx.x * sizeof(vector);
  auto load = [&](const char *from, uint32_t offset) WEFT_INLINE_LAMBDA {
    return offset < row.bytes ? access::load(from, offset, row.bytes) : vector{};
  };
  auto store = [&](char *to, uint32_t offset, vector v) WEFT_INLINE_LAMBDA {
    if (offset < row.bytes)
      access::store(to, offset, row.bytes, v);
  };
  auto add_residual = [&](uint32_t offset, vector value, vector residual) WEFT_INLINE_LAMBDA {
    vector sum = steps::add(value, residual);
    store(row.new_residual, offset, sum);
    parts[offset / WEFT_ROW_BYTES] = steps::part_squares(sum);
    return sum;
  };

  vector held[Held], residuals[Held], weights[Held];
#pragma unroll
  for (int i = 0; i < Held; i++) {
    uint32_t offset = first + i * STRIDE;
    held[i] = load(row.values, offset), residuals[i] = load(row.residual, offset),
    weights[i] = load(row.weight, offset);
  }
  __syncthreads(); // the previous row's parts have been read
#pragma unroll
  for (int i = 0; i < Held; i++)
    held[i] = add_residual(first + i * STRIDE, held[i], residuals[i]);
#pragma unroll 1
  for (uint32_t base = Held * STRIDE; base < row.bytes; base += STRIDE)
    add_residual(base + first, load(row.values, base + first), load(row.residual, base + first));
  __syncthreads();

  float squares = 0;
  for (unsigned i = threadIdx.x % WEFT_WARP; i * WEFT_ROW_BYTES < row.bytes; i += WEFT_WARP)
    squares += parts[i];
  float factor = steps::factor(row, squares);
#pragma unroll
  for (int i = 0; i < Held; i++)
    store(row.values, first + i * STRIDE, steps::scale(held[i], factor, weights[i]));
#pragma unroll 1
  for (uint32_t offset = first + Held * STRIDE; offset < row.bytes; offset += STRIDE)
    store(row.values, offset, steps::scale(load(row.new_residual, offset), factor, load(row.weight, offset)));
}

// A warp calls this for the parts that it holds, with `values` at `offsets` from `row`, which is the first of
// many aligned rows. It publishes its parts' sums of squares, and waits for those of the rest of their rows.
template <int Parts>
WEFT_INLINE void parts_normalize(lane *lane, weft_norm_row row, const uint32_t (&offsets)[Parts],
                                 vector (&values)[Parts]) {
  using steps = norm_steps<fixed_format>;
  auto each_part = [&](auto function) WEFT_INLINE_LAMBDA {
#pragma unroll
    for (int i = 0; i < Parts; i++)
      function(i, offsets[i] + thread_offset(), offsets[i] != NO_PART);
  };
  auto sum_at = [&](uint32_t offset) WEFT_INLINE_LAMBDA {
    return reinterpret_cast<char *>(lane->view->state->norm_parts[offset / WEFT_ROW_BYTES]);
  };
  uint64_t number = lane->sequence + 1;
  vector others[Parts], weights[Parts];
  uint32_t starts[Parts];
  each_part([&](int i, uint32_t own, bool held) {
    starts[i] = small_quotient(offsets[i] / WEFT_ROW_BYTES, row.bytes / WEFT_ROW_BYTES) * row.bytes;
    others[i] = vector_load_own(row.residual + own, held);
    weights[i] = vector_load_own(row.weight + (own - starts[i]), held);
  });
  each_part([&](int i, uint32_t own, bool held) {
    if (!held)
      return;
    values[i] = steps::add(values[i], others[i]);
    vector sum = {part_sum_word(number, __float_as_uint(steps::part_squares(values[i]))), number};
    if (own == offsets[i])
      vector_store_polled(sum_at(own), sum);
    vector_store(row.new_residual + own, values[i]);
  });

  float squares[Parts] = {};
#pragma unroll 1
  for (uint32_t part = threadIdx.x % WEFT_WARP * WEFT_ROW_BYTES; part < row.bytes;
       part += WEFT_WARP * WEFT_ROW_BYTES) {
    weftDevSpin_t spin = spin_start();
    bool late;
    do {
      late = false;
      each_part([&](int i, uint32_t, bool held) { others[i] = vector_load(sum_at(starts[i] + part), held); });
      each_part([&](int i, uint32_t, bool held) {
        late |= held & is_part_sum_late(number, others[i].low, others[i].high);
      });
    } while (late && keep_waiting(lane, &spin, own_position(lane)));
    each_part(
        [&](int i, uint32_t, bool) { squares[i] += __uint_as_float(static_cast<uint32_t>(others[i].low)); });
  }

  each_part([&](int i, uint32_t own, bool held) {
    if (held)
      vector_store(row.values + own, steps::scale(values[i], steps::factor(row, squares[i]), weights[i]));
  });
}

template <typename Format>
WEFT_COLD void normalize_ragged(weft_norm_row row) {
  normalize<Format, false, 1>(row);
}

WEFT_INLINE void row_normalize(weftDataType_t type, weft_norm_row row) {
  if constexpr (ANY_TYPE) {
    if (type == weftBfloat16)
      normalize_ragged<bfloat16_format>(row);
    else if (type == weftFloat16)
      normalize_ragged<float16_format>(row);
    else
      normalize_ragged<native_format<float>>(row);
  } else if (misalignment(row.values) | misalignment(row.residual) | misalignment(row.weight) |
             misalignment(row.new_residual) | row.bytes % sizeof(vector)) {
    normalize_ragged<fixed_format>(row);
  } else {
    normalize<fixed_format, true, 2>(row);
  }
}

#endif
