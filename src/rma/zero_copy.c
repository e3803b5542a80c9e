#include "rma/zero_copy.h"

#include "rma/window.h"

static bool find_in_windows(const struct weftComm *comm, const void *buffer, uint64_t bytes,
                            struct weft_shared_buffer *shared) {
  const struct weftWindow *window = weft_window_find(comm, buffer, bytes, &shared->offset);
  shared->bases = window ? window->row : NULL;
  return shared->bases;
}

bool weft_take_zero_copy(const struct weftComm *comm, const struct weft_call *staged,
                         struct weft_call *call) {
  struct weft_zero_copy_plan plan;
  if (!comm->onesided || !weft_select_zero_copy(&plan, &comm->members.layout, comm->members.fabric, staged))
    return false;
  *call = *staged;
  call->zero_copy = plan;
  /* Peers read the input of a reduction, and write the output of all but a reduce-scatter. */
  bool reads = call->kind != WEFT_ALL_GATHER, writes = call->kind != WEFT_REDUCE_SCATTER;
  uint64_t bytes = call->bytes * (reads && writes ? 1 : comm->members.nranks);
  return (!reads || find_in_windows(comm, call->send, bytes, &call->shared_send)) &&
         (!writes || find_in_windows(comm, call->recv, bytes, &call->shared_recv));
}
