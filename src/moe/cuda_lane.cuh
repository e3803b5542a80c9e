// The primitives of lane.h on a GPU. Include that header instead.
#ifndef WEFT_MOE_CUDA_LANE_CUH
#define WEFT_MOE_CUDA_LANE_CUH

#include "device/cuda/dependent_launch.cuh"
#include "moe/map.h"
#include "weft/detail/gpu_copy.h"
#include "weft/detail/gpu_formats.h"

enum { WARP_THREADS = 32, LANE_WARPS = WEFT_MOE_THREADS / WARP_THREADS };
constexpr unsigned WHOLE_WARP = 0xffffffff, WARP_BYTES = WARP_THREADS * sizeof(uint4);

#define FOR_THREADS(i, count) for (uint32_t i = threadIdx.x; (i) < (uint32_t)(count); (i) += WEFT_MOE_THREADS)
#define FOR_WARP(i, count) for (uint32_t i = warp_thread(); (i) < (uint32_t)(count); (i) += WARP_THREADS)

WEFT_INLINE uint32_t warp_in_lane() {
  return threadIdx.x / WARP_THREADS;
}

WEFT_INLINE uint32_t warp_thread() {
  return threadIdx.x % WARP_THREADS;
}

WEFT_INLINE uint32_t warp_or(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(WHOLE_WARP, bits);
#else
  for (int distance = 1; distance < WARP_THREADS; distance *= 2)
    bits |= __shfl_xor_sync(WHOLE_WARP, bits, distance);
  return bits;
#endif
}

WEFT_INLINE uint32_t warp_sum_before(uint32_t value, uint32_t *total) {
  uint32_t sum = value;
  for (unsigned distance = 1; distance < WARP_THREADS; distance *= 2) {
    uint32_t earlier = __shfl_up_sync(WHOLE_WARP, sum, distance);
    sum += warp_thread() >= distance ? earlier : 0;
  }
  *total = __shfl_sync(WHOLE_WARP, sum, WARP_THREADS - 1);
  return sum - value;
}

WEFT_INLINE uint32_t count_bits(uint32_t bits) {
  return __popc(bits);
}

WEFT_INLINE uint32_t lowest_bit(uint32_t bits) {
  return __ffs(static_cast<int>(bits)) - 1;
}

// The lanes share a GPU, so its scope is enough here. The last lane's release at system scope is cumulative,
// and so covers the others' stores to the peers.
WEFT_INLINE bool count_arrival(uint32_t *counter, uint32_t lanes) {
  uint32_t earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(lanes - 1)
               : "memory");
  return earlier == lanes - 1;
}

WEFT_INLINE void store_word(int32_t *word, int32_t value) {
  *word = value;
}

WEFT_INLINE void peers_are_running() {
  admit_next_kernel();
}

// Of this thread's v-th vector in a piece.
WEFT_INLINE uint32_t vector_offset(int v) {
  return v * WARP_BYTES + warp_thread() * sizeof(uint4);
}

// No row is read twice, so none is kept in L1.
WEFT_INLINE uint4 load_vector(const char *piece, int v) {
  return __ldcg(reinterpret_cast<const uint4 *>(piece + vector_offset(v)));
}

WEFT_INLINE void store_vector(char *piece, int v, uint4 vector) {
  __stcg(reinterpret_cast<uint4 *>(piece + vector_offset(v)), vector);
}

// ---- Copies ----

struct piece {
  static constexpr int VECTORS = WEFT_MOE_COPY_BYTES / WARP_BYTES;
  uint4 vectors[VECTORS];
  const char *from;
  uint32_t bytes;
  bool aligned; // otherwise `vectors` is unused, and each store reads `from` anew
};

WEFT_INLINE piece load_piece(const char *from, uint64_t offset, uint32_t bytes) {
  piece loaded = {{}, from, bytes, (reinterpret_cast<uintptr_t>(from) | offset | bytes) % sizeof(uint4) == 0};
#pragma unroll
  for (int v = 0; v < piece::VECTORS; v++)
    if (loaded.aligned && vector_offset(v) < bytes)
      loaded.vectors[v] = load_vector(from, v);
  return loaded;
}

static __device__ __noinline__ void copy_unaligned(char *to, const char *from, uint32_t bytes) {
  weft_dev_copy_share(to, from, bytes, warp_thread(), WARP_THREADS);
}

WEFT_INLINE void store_piece(const piece *loaded, char *to) {
  if (!loaded->aligned) {
    copy_unaligned(to, loaded->from, loaded->bytes);
    return;
  }
#pragma unroll
  for (int v = 0; v < piece::VECTORS; v++)
    if (vector_offset(v) < loaded->bytes)
      store_vector(to, v, loaded->vectors[v]);
}

// ---- Sums ----

// Adding to -0 gives the first term exactly, whatever its sign. A sum of nothing is +0.
WEFT_INLINE float empty_sum(uint32_t count) {
  return count ? -0.0F : 0.0F;
}

// A thread has the vectors of `Batch` terms in flight at once, since a peer's take a round trip.
template <typename Format, int Bytes, int Batch, bool Weighted>
WEFT_INLINE void sum_vectors(const moe_terms *terms, char *sum, uint32_t count, uint32_t bytes) {
  using pair = typename Format::pair;
  constexpr int VECTORS = Bytes / WARP_BYTES, PAIRS = sizeof(uint4) / sizeof(pair);
  using pairs = weft_detail::array<pair, PAIRS>;
  typename Format::wide_pair sums[VECTORS * PAIRS];
#pragma unroll
  for (auto &both : sums)
    both = {{empty_sum(count), empty_sum(count)}};

#pragma unroll 1
  for (uint32_t first = 0; first < count; first += Batch) {
    uint4 loaded[Batch][VECTORS] = {};
#pragma unroll
    for (int i = 0; i < Batch * VECTORS; i++)
      if (first + i / VECTORS < count && vector_offset(i % VECTORS) < bytes)
        loaded[i / VECTORS][i % VECTORS] = load_vector(terms->rows[first + i / VECTORS], i % VECTORS);
#pragma unroll
    for (int term = 0; term < Batch; term++) {
      if (first + term >= count)
        break;
      float weight = Weighted ? terms->weights[first + term] : 1;
#pragma unroll
      for (int i = 0; i < VECTORS * PAIRS; i++) {
        auto wide = Format::widen(weft_detail::bits_as<pairs>(loaded[term][i / PAIRS]).at[i % PAIRS]);
        sums[i].at[0] += Weighted ? weight * wide.at[0] : wide.at[0];
        sums[i].at[1] += Weighted ? weight * wide.at[1] : wide.at[1];
      }
    }
  }

#pragma unroll
  for (int v = 0; v < VECTORS; v++) {
    pairs narrow;
#pragma unroll
    for (int i = 0; i < PAIRS; i++)
      narrow.at[i] = Format::narrow(sums[v * PAIRS + i]);
    if (vector_offset(v) < bytes)
      store_vector(sum, v, weft_detail::bits_as<uint4>(narrow));
  }
}

template <typename Format, typename Element>
static __device__ __noinline__ void sum_elements(const moe_terms *terms, char *sum, uint32_t count,
                                                 uint32_t bytes, bool weighted) {
  using weft_detail::bits_as;
  FOR_WARP (i, bytes / sizeof(Element)) {
    float total = empty_sum(count);
    for (uint32_t term = 0; term < count; term++) {
      Element element = reinterpret_cast<const Element *>(terms->rows[term])[i];
      float wide = Format::widen(bits_as<typename Format::pair>(element)).at[0];
      total += weighted ? terms->weights[term] * wide : wide;
    }
    reinterpret_cast<Element *>(sum)[i] = bits_as<Element>(Format::narrow({{total, 0}}));
  }
}

// A rank has few of a token's experts, and a token has many ranks.
template <typename Format, typename Element>
WEFT_INLINE void sum_as(const moe_lane *lane, char *sum, uint32_t count, uint32_t bytes, sum_kind kind) {
  const char *callers = kind == SUM_OF_EXPERTS ? lane->call->results : sum; // all else lies in slabs
  if ((reinterpret_cast<uintptr_t>(callers) | lane->map->row_bytes) % sizeof(uint4))
    sum_elements<Format, Element>(lane->terms, sum, count, bytes, kind == SUM_OF_EXPERTS);
  else if (kind == SUM_OF_EXPERTS)
    sum_vectors<Format, WEFT_MOE_EXPERT_SUM_BYTES, 2, true>(lane->terms, sum, count, bytes);
  else
    sum_vectors<Format, WEFT_MOE_RANK_SUM_BYTES, 8, false>(lane->terms, sum, count, bytes);
}

WEFT_INLINE void sum_terms(const moe_lane *lane, char *sum, uint32_t count, uint32_t bytes, sum_kind kind) {
  __syncwarp(); // each term was written by one thread
  if (lane->map->type == weftBfloat16)
    sum_as<weft_detail::bfloat16_format, uint16_t>(lane, sum, count, bytes, kind);
  else if (lane->map->type == weftFloat16)
    sum_as<weft_detail::float16_format, uint16_t>(lane, sum, count, bytes, kind);
  else
    sum_as<weft_detail::native_format<float>, uint32_t>(lane, sum, count, bytes, kind);
  __syncwarp(); // all have read them before the next item's are written
}

#endif
