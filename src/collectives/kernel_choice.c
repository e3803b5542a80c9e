#include "collectives/kernel_choice.h"

#include "collectives/algorithms/table.h"
#include "collectives/traits.h"

static enum weft_math math_of(const struct weft_call *call, int nranks, int nislands) {
  if (!call->bytes || !weft_traits_of(call->kind)->reduces)
    return WEFT_MATH_NONE;
  if (call->plan.packs)
    return WEFT_MATH_PACKED;
  if (call->op != weftSum || (nislands == 1 && nranks > WEFT_FIXED_SOURCES))
    return WEFT_MATH_ANY;
  switch (call->type) {
  case weftBfloat16: return WEFT_MATH_BF16;
  case weftFloat16: return WEFT_MATH_FP16;
  case weftFloat32: return WEFT_MATH_FP32;
  default: return WEFT_MATH_ANY;
  }
}

static bool is_aligned(const struct weft_call *call) {
  return ((uintptr_t)call->send | (uintptr_t)call->recv | call->bytes | call->gap) % WEFT_VECTOR_BYTES == 0;
}

static bool tiling_fits(enum weft_tiling tiling, const struct weft_call *call) {
  if (tiling == WEFT_TILING_QUICK) /* only the wide kernels can make an offer */
    return call->kind == WEFT_ALL_REDUCE && !call->zero_copy.piece_bytes;
  if (call->plan.masked)
    return tiling == WEFT_TILING_MASKED;
  return tiling == (call->plan.narrow ? WEFT_TILING_NARROW : WEFT_TILING_WIDE);
}

static bool ranks_fit(const struct weft_kernel_row *row, const struct weft_call *call, int nranks) {
  bool realigns =
      row->tiling == WEFT_TILING_QUICK && call->plan.narrow && call->epilogue != WEFT_NORM_IN_PARTS;
  return !row->ranks || (row->ranks == nranks && (realigns || is_aligned(call)));
}

static bool find_row(struct weft_kernel_key *key, enum weft_math math, const struct weft_call *call,
                     int nranks, int nislands) {
  const struct weft_algorithm_entry *entry = &weft_algorithms[call->plan.algorithm];
  for (int i = 0; i < entry->nkernels; i++) {
    const struct weft_kernel_row *row = &entry->kernels[i];
    if (row->maths >> math & 1 && row->protocol == weft_protocol_of(&call->plan, nislands) &&
        tiling_fits(row->tiling, call) && ranks_fit(row, call, nranks)) {
      *key = (struct weft_kernel_key){call->plan.algorithm, i, row->tiling, math};
      return true;
    }
  }
  return false;
}

bool weft_choose_kernel(struct weft_kernel_key *key, const struct weft_call *call, int nranks, int nislands) {
  enum weft_math math = math_of(call, nranks, nislands);
  if (find_row(key, math, call, nranks, nislands))
    return true;
  /* The general kernels can do any exact sum, but not the norm in parts. */
  return math != WEFT_MATH_NONE && math != WEFT_MATH_PACKED && call->epilogue != WEFT_NORM_IN_PARTS &&
         find_row(key, WEFT_MATH_ANY, call, nranks, nislands);
}

bool weft_takes_quick_kernel(const struct weft_call *call, int nranks) {
  struct weft_kernel_key key;
  return weft_choose_kernel(&key, call, nranks, 1) && key.tiling == WEFT_TILING_QUICK;
}

/* The workers that cuda/quick/blocks.cuh gives each peer: one for each row of a lane's piece, as far as a
 * narrow lane has them. Returns 0 for a call that cannot take that path. */
static int count_quick_workers(struct weft_tables tables, int nranks) {
  const struct weft_call *call = tables.compound->calls;
  if (tables.compound->form != WEFT_BLOCKS || !call->bytes || call->op == WEFT_PREMUL_SUM || nranks == 1)
    return 0;
  uint64_t bits = (uintptr_t)call->send | (uintptr_t)call->recv;
  for (const struct weft_slice *slice = tables.slices; slice < tables.slices + nranks; slice++)
    bits |= slice->bytes ? slice->offset | slice->bytes : 0;
  uint64_t rows = weft_div_up(call->plan.slot_bytes, WEFT_ROW_BYTES);
  return bits % WEFT_VECTOR_BYTES ? 0 : (int)weft_min(rows, WEFT_MAX_NARROW_WORKERS / (nranks - 1));
}

struct weft_compound_key weft_choose_compound_kernel(struct weft_tables tables, int nranks) {
  const struct weft_compound *compound = tables.compound;
  const struct weft_plan *plan = &compound->calls->plan;
  struct weft_compound_key key = {
      .tiling = WEFT_TILING_NARROW, .math = math_of(compound->calls, nranks, 1), .workers = plan->workers};
  bool all_packets = plan->packets && compound->ncalls == 1, has_masked = plan->masked;
  for (int i = 0; compound->nmembers > 1 && i < compound->nmembers; i++) {
    struct weft_call call = weft_call_of(&tables.members[i]);
    enum weft_math math = math_of(&call, nranks, 1);
    if (math != WEFT_MATH_NONE && math != key.math)
      key.math = key.math == WEFT_MATH_NONE ? math : WEFT_MATH_ANY;
    if (compound->form == WEFT_SIDE_BY_SIDE)
      key.workers = (int)weft_max(key.workers, call.plan.workers);
    all_packets &= call.plan.packets, has_masked |= call.plan.masked;
  }
  /* Only bf16 sums have kernels of their own, and only where the GPU sets the pace. */
  if (key.math != WEFT_MATH_NONE && (key.math != WEFT_MATH_BF16 || has_masked || compound->across))
    key.math = WEFT_MATH_ANY;
  bool may_be_narrow = all_packets && weft_table_bytes(compound) <= WEFT_SHORT_TABLE_BYTES;
  key.quick_workers_per_peer = may_be_narrow && !has_masked ? count_quick_workers(tables, nranks) : 0;
  if (all_packets && has_masked)
    key.tiling = WEFT_TILING_MASKED;
  else if (key.quick_workers_per_peer)
    key.workers = key.quick_workers_per_peer * (nranks - 1);
  else if (!may_be_narrow || !plan->narrow)
    key.tiling = WEFT_TILING_WIDE, key.workers = WEFT_WIDE_WORKERS;
  key.all_links = key.tiling == WEFT_TILING_WIDE && (has_masked || compound->across);
  return key;
}
