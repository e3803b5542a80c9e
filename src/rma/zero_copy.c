#include "rma/zero_copy.h"

#include "rma/window.h"

/* Peers' buffers are read and written in whole vectors. */
static const struct weftWindow *window_of(const struct weftComm *comm, const void *buffer, uint64_t bytes,
                                          uint64_t *offset) {
  const struct weftWindow *window = weft_window_find(comm, buffer, bytes, offset);
  return window && window->all_mapped && (uintptr_t)buffer % WEFT_VECTOR_BYTES == 0 ? window : NULL;
}

bool weft_take_zero_copy(const struct weftComm *comm, const struct weft_call *staged,
                         struct weft_call *call) {
  if (!comm->onesided)
    return false;
  struct weft_layout layout = weft_layout_for(&comm->members, staged->signature);
  struct weft_plan plan;
  if (!weft_select_on_windows(&plan, &layout, staged))
    return false;
  /* Peers read the input of a reduction, and write the output of all but a reduce-scatter. */
  struct weft_windows windows = {0};
  bool reads = staged->kind != WEFT_ALL_GATHER, writes = staged->kind != WEFT_REDUCE_SCATTER;
  uint64_t bytes = staged->bytes * (reads && writes ? 1 : comm->members.nranks);
  const struct weftWindow *send =
      reads ? window_of(comm, staged->send, bytes, &windows.descriptor[WEFT_SEND_OFFSET]) : NULL;
  const struct weftWindow *recv =
      writes ? window_of(comm, staged->recv, bytes, &windows.descriptor[WEFT_RECV_OFFSET]) : NULL;
  if ((reads && !send) || (writes && !recv))
    return false;

  windows.send = send ? send->table : NULL;
  windows.recv = recv ? recv->table : NULL;
  windows.descriptor[WEFT_WINDOW_IDS] = (uint64_t)(send ? send->id : 0) << 32 | (recv ? recv->id : 0);
  *call = *staged;
  call->windows = windows;
  if (send)
    call->shared_send = (struct weft_shared_buffer){send->row, windows.descriptor[WEFT_SEND_OFFSET]};
  if (recv)
    call->shared_recv = (struct weft_shared_buffer){recv->row, windows.descriptor[WEFT_RECV_OFFSET]};
  call->plan = plan;
  call->signature.what |= WEFT_IN_WINDOWS;
  return true;
}
