#include "rma/zero_copy.h"

#include "rma/window.h"

struct search {
  struct weft_call *call;
  weftStream_t stream;
  bool found;
};

static bool find_buffer(struct weftComm *comm, const void *buffer, uint64_t bytes, weftStream_t stream,
                        struct weft_shared_buffer *shared) {
  const struct weftWindow *window = weft_window_find(comm, buffer, bytes, &shared->offset);
  if (!window || !window->row)
    return comm->sharing && weft_sharing_find(comm->sharing, buffer, bytes, stream, shared);
  shared->bases = window->row;
  return !comm->engine.ops->tie_row(&comm->engine, window->row, stream);
}

/* Peers read the input of a reduction, and write the output of all but a reduce-scatter. */
static weftResult_t find_buffers(weftComm_t comm, void *argument) {
  struct search *search = argument;
  struct weft_call *call = search->call;
  bool reads = call->kind != WEFT_ALL_GATHER, writes = call->kind != WEFT_REDUCE_SCATTER;
  uint64_t bytes =
      call->bytes + (reads && writes ? 0 : (comm->members.nranks - 1) * (call->bytes + call->gap));
  search->found = (!reads || find_buffer(comm, call->send, bytes, search->stream, &call->shared_send)) &&
                  (!writes || find_buffer(comm, call->recv, bytes, search->stream, &call->shared_recv));
  return weftSuccess;
}

bool weft_take_zero_copy(struct weftComm *comm, const struct weft_call *staged, weftStream_t stream,
                         struct weft_call *call) {
  struct weft_zero_copy_plan plan;
  if ((!comm->onesided && !weft_sharing_is_possible(comm->sharing)) ||
      !weft_select_zero_copy(&plan, &comm->members.layout, comm->members.fabric, staged))
    return false;
  *call = *staged;
  call->zero_copy = plan;
  struct search search = {call, stream, false};
  weft_comm_within(comm, find_buffers, &search);
  return search.found;
}
