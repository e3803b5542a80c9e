/* norm.h on the CPU. */
#ifndef WEFT_DEVICE_HOST_NORM_H
#define WEFT_DEVICE_HOST_NORM_H

#include "device/host/control.h"
#include "device/norm.h"

struct weft_host_norm {
  const struct weft_norm *norm;
  char *sums;
  weftDataType_t type; /* theirs: fp16, bf16 or fp32 */
  weft_reduce_fn *reduce;
};

void weft_host_normalize(const struct weft_host_norm *job, uint64_t row);

/* The same for the `count` parts that this lane holds, at `offsets`, in any variant but that with row scales.
 * It publishes their sums of squares and waits for those of the rest of their rows. False if the lane fails.
 */
bool weft_host_normalize_parts(struct lane lane, const struct weft_host_norm *job, const uint32_t *offsets,
                               int count);

#endif
