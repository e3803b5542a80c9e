/* The peers' memory that this rank has mapped at their request.
 *
 * Only an owner knows when its offers have all been taken up. One that dies or fails may leave an offer that
 * a later call of ours finds. So memory stays mapped until its owner says otherwise, or our lanes can run no
 * more. */
#ifndef WEFT_SHARING_IMPORTS_H
#define WEFT_SHARING_IMPORTS_H

#include "sharing/worker.h"

struct weft_imports {
  struct weft_worker worker;
  struct weft_owner *arriving; /* guarded by the worker's lock */
  struct weft_owner *owners;   /* the worker's own */
};

void weft_imports_init(struct weft_imports *imports, struct weft_engine *engine);

/* Takes `socket`, over which `rank` will send requests. It does not block, and makes no CUDA call. */
void weft_imports_accept(struct weft_imports *imports, int rank, int socket);

/* Inside `within`, once no lane can touch a peer's memory. Unmaps it all, and turns owners away until the
 * resume. */
void weft_imports_stop(struct weft_imports *imports);
void weft_imports_resume(struct weft_imports *imports);

#endif
