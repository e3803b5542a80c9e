// The loads and stores that only the lanes need, beside those of weft/detail/gpu.h. Whatever a peer or the
// host may touch is at system scope, also when the peer shares this GPU.
#ifndef WEFT_DEVICE_CUDA_MEMORY_CUH
#define WEFT_DEVICE_CUDA_MEMORY_CUH

#include "base/inline.h"
#include "weft/detail/primitives.h"

#define WEFT_COLD static __device__ __noinline__
#define WEFT_INLINE_LAMBDA __attribute__((always_inline))

// Sixteen bytes. The model makes a vector access two accesses of eight, in either order.
struct vector {
  uint64_t low, high;
};

// Loads `v` from `at` if it is `wanted`. That is a predicate, since a branch would keep the load from being
// in flight with the others. Any further operands are %4 and on.
#define WEFT_LOAD_IF(wanted, v, at, instruction, ...)                                                        \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p " instruction "; }"                                 \
               : "+l"((v).low), "+l"((v).high)                                                               \
               : "l"(at), "r"(+(wanted)), ##__VA_ARGS__                                                      \
               : "memory")

// Never served from L1, where an earlier round's bytes could linger. Like the others, it gives zeros unless
// `wanted`.
WEFT_INLINE vector vector_load(const char *at, bool wanted = true) {
  vector v = {};
  WEFT_LOAD_IF(wanted, v, at, "ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2]");
  return v;
}

// From the caller's buffer, which L1 may serve.
WEFT_INLINE vector vector_load_own(const char *at, bool wanted = true) {
  vector v = {};
  WEFT_LOAD_IF(wanted, v, at, "ld.global.v2.u64 {%0, %1}, [%2]");
  return v;
}

// A long message would push the staging out of L2, so its lines are marked as the first to go.
WEFT_INLINE uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

WEFT_INLINE vector vector_load_streaming(const char *at, bool wanted) {
  vector v = {};
  WEFT_LOAD_IF(wanted, v, at, "ld.relaxed.sys.global.L2::cache_hint.v2.u64 {%0, %1}, [%2], %4",
               "l"(evict_first()));
  return v;
}

WEFT_INLINE void vector_store_streaming(char *at, vector v) {
  asm volatile("st.global.L2::cache_hint.v2.u64 [%0], {%1, %2}, %3;" ::"l"(at), "l"(v.low), "l"(v.high),
               "l"(evict_first())
               : "memory");
}

WEFT_INLINE void vector_prefetch(const char *at) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(at) : "memory");
}

WEFT_INLINE void vector_store(char *at, vector v) {
  asm volatile("st.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(v.low), "l"(v.high) : "memory");
}

// For bytes that a peer polls.
WEFT_INLINE void vector_store_polled(char *at, vector v) {
  weft_dev_store_pair(reinterpret_cast<uint64_t *>(at), v.low, v.high);
}

WEFT_INLINE unsigned misalignment(const char *at) {
  return reinterpret_cast<uintptr_t>(at) % sizeof(vector);
}

// Sixteen of the 32 bytes in `first` and `second`, from byte `shift` (0 to 15) on.
WEFT_INLINE vector vector_window(vector first, vector second, unsigned shift) {
  bool upper = shift >= 8;
  uint64_t a = upper ? first.high : first.low;
  uint64_t b = upper ? second.low : first.high;
  uint64_t c = upper ? second.high : second.low;
  unsigned bits = shift % 8 * 8;
  return {a >> bits | b << 1 << (63 - bits), b >> bits | c << 1 << (63 - bits)};
}

// Reads the aligned vectors that hold the `wanted` bytes. Their other bytes lie on the same page, and end up
// only in padding.
WEFT_INLINE vector vector_load_unaligned(const char *at, unsigned wanted) {
  unsigned shift = misalignment(at);
  vector first = vector_load(at - shift), second = {0, 0};
  if (shift + wanted > sizeof(vector))
    second = vector_load(at - shift + sizeof(vector));
  return vector_window(first, second, shift);
}

template <typename Piece>
WEFT_INLINE void store_piece(bool wanted, char *&at, vector &v, unsigned &bytes) {
  if (wanted) {
    *reinterpret_cast<Piece *>(at) = static_cast<Piece>(v.low);
    v = vector_window(v, {0, 0}, sizeof(Piece));
    at += sizeof(Piece), bytes -= sizeof(Piece);
  }
}

template <typename Piece>
WEFT_INLINE void store_to_align(char *&at, vector &v, unsigned &bytes) {
  store_piece<Piece>(misalignment(at) & sizeof(Piece) && bytes >= sizeof(Piece), at, v, bytes);
}

// Stores exactly the first `bytes` (at most 16), in the widest pieces that the address allows.
WEFT_INLINE void vector_store_pieces(char *at, vector v, unsigned bytes) {
  __builtin_assume(__isGlobal(at));
  store_to_align<uint8_t>(at, v, bytes);
  store_to_align<uint16_t>(at, v, bytes);
  store_to_align<uint32_t>(at, v, bytes);
  store_piece<uint64_t>(bytes >= 8, at, v, bytes);
  store_piece<uint64_t>(bytes >= 8, at, v, bytes);
  store_piece<uint32_t>(bytes >= 4, at, v, bytes);
  store_piece<uint16_t>(bytes >= 2, at, v, bytes);
  store_piece<uint8_t>(bytes >= 1, at, v, bytes);
}

WEFT_COLD void vector_store_ragged(char *at, vector v, unsigned bytes) {
  vector_store_pieces(at, v, bytes);
}

#endif
