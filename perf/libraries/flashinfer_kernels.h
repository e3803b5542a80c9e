/* What weft-perf loads for --against flashinfer:PATH. scripts/build-flashinfer makes that library from
 * flashinfer_kernels.cu. It holds one rank a process, and takes bf16 sums only. */
#ifndef PERF_LIBRARIES_FLASHINFER_KERNELS_H
#define PERF_LIBRARIES_FLASHINFER_KERNELS_H

#include <stdbool.h>
#include <weft.h>

#ifdef __cplusplus
extern "C" {
#endif

struct flashinfer_setup {
  int rank, nranks;
  int ranks_on_gpu; /* this one too */
  int most_blocks;  /* 0: each kernel launches as many as it does in an engine */
  void *input;      /* the start of an allocation, from which every plain allreduce reads */
  void (*gather)(const void *mine, void *all, size_t bytes); /* over the ranks, on the host */
};

struct flashinfer_call {
  const void *input;
  void *output;
  int rows, hidden;
  const weftNorm_t *norm; /* NULL for a plain allreduce; else with a residual, and at most a static scale */
  weftStream_t stream;
};

/* A function that returns a string returns NULL on success, and otherwise what went wrong. */
struct flashinfer_kernels {
  const char *version;
  weftMemory_t memory;
  size_t most_bytes;           /* of a call's input */
  const char *const *variants; /* ends with NULL */

  const char *(*open)(const struct flashinfer_setup *); /* collective */
  const char *(*close)(void);                           /* collective */

  /* Whether the variant takes such a call, with every block of every rank on this GPU resident at once. */
  bool (*fits)(int variant, const struct flashinfer_call *);
  const char *(*launch)(int variant, const struct flashinfer_call *);
};

/* The number changes with these structs, so that a library from other sources is refused. */
#define FLASHINFER_SYMBOL "weft_perf_flashinfer_1"
__attribute__((visibility("default"))) extern const struct flashinfer_kernels weft_perf_flashinfer_1;

#ifdef __cplusplus
}
#endif

#endif
