/* Gives a planned call its epilogue, in the fastest form that the plan allows. */
#ifndef WEFT_COLLECTIVES_EPILOGUES_ATTACH_H
#define WEFT_COLLECTIVES_EPILOGUES_ATTACH_H

#include "collectives/call.h"

/* Makes a staged allreduce of sums into the fused call, and signs it as that. */
void weft_attach_norm(struct weft_call *call, struct weft_norm norm, int nranks);

/* What chooses the GPU's kernel for the norm by rows. */
struct weft_norm_key {
  weftDataType_t type;
  uint32_t row_bytes;
  bool fp32_residual;
  bool aligned; /* every operand's rows are whole, aligned vectors */
};

struct weft_norm_key weft_norm_key_of(const struct weft_call *call);

#endif
