/* norm.h's two forms on the CPU. */
#ifndef WEFT_COLLECTIVES_EPILOGUES_HOST_NORM_H
#define WEFT_COLLECTIVES_EPILOGUES_HOST_NORM_H

#include "collectives/epilogues/norm.h"
#include "device/host/norm.h"

WEFT_INLINE struct weft_host_norm host_norm_of(const struct lane *lane, const struct weft_call *call) {
  return (struct weft_host_norm){&call->norm, call->recv, call->type, lane->host->reduce};
}

WEFT_INLINE void norm_in_parts(struct lane *lane, const struct weft_call *call, unsigned properties) {
  struct weft_host_norm job = host_norm_of(lane, call);
  uint32_t offsets[WEFT_LANE_PARTS];
  int count = 0;
  for (unsigned i = 0; i < WEFT_LANE_PARTS; i++) {
    offsets[count] = part_of_lane(lane, call, properties, i);
    count += offsets[count] != NO_PART;
  }
  lane->failed = lane->failed || !weft_host_normalize_parts(*lane, &job, offsets, count);
}

/* Returns once every lane of this call has stored its share of the sum; false if the lane has failed. */
WEFT_INLINE bool await_other_lanes(struct lane *lane) {
  uint64_t *arrivals = lane->view->state->arrivals;
  if (lane->failed || lane->count == 1)
    return !lane->failed;
  /* Release and acquire: they show each lane the others' stores. */
  __atomic_store_n(&arrivals[lane->id], lane->sequence + 1, __ATOMIC_RELEASE);
  for (int other = 0; other < lane->count; other++) {
    weftDevSpin_t spin = spin_start();
    while (!weft_dev_has_reached(__atomic_load_n(&arrivals[other], __ATOMIC_ACQUIRE), lane->sequence + 1) &&
           keep_waiting(lane, &spin, own_position(lane))) {
    }
  }
  return !lane->failed;
}

WEFT_INLINE void norm_by_rows(struct lane *lane, const struct weft_call *call) {
  struct weft_host_norm job = host_norm_of(lane, call);
  if (await_other_lanes(lane))
    for (uint64_t row = lane->id; row < call->norm.rows; row += lane->count)
      weft_host_normalize(&job, row);
}

#endif
