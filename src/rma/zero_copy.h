/* Whether a collective's buffers let it go without the staging. */
#ifndef WEFT_RMA_ZERO_COPY_H
#define WEFT_RMA_ZERO_COPY_H

#include "collectives/call.h"

/* Makes `call` the zero-copy form of `staged`, if its buffers allow that and it is faster. With calls.lock
 * held. */
bool weft_take_zero_copy(struct weftComm *comm, const struct weft_call *staged, weftStream_t stream,
                         struct weft_call *call);

#endif
