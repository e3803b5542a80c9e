/* Asking every peer to map this rank's memory, or to unmap it. One thread uses this, and waits for the
 * answers. Those come from the peers' own workers, whatever their programs are doing. */
#ifndef WEFT_SHARING_EXPORTS_H
#define WEFT_SHARING_EXPORTS_H

#include "bootstrap/local.h"
#include "memory/span.h"
#include "sharing/worker.h"

#define WEFT_CHECK_PERIOD_NS (100 * WEFT_NS_PER_MS)

struct weft_exports {
  struct weft_worker *worker;
  /* Called with the worker's context before each wait, and every WEFT_CHECK_PERIOD_NS of one. False ends it.
   */
  bool (*keep_waiting)(void *context);
  uint64_t last_id;
  struct weft_importer {
    struct weft_contact contact;
    int socket; /* -1 until it is needed */
  } * peers;    /* by rank */
};

/* On success, `bases` has for each rank where it has mapped the span. Otherwise no peer keeps any of it. */
weftResult_t weft_export(struct weft_exports *exports, const struct weft_span *span, uint64_t *id,
                         uint64_t *bases);

/* Once no call of any rank can use it. */
void weft_unexport(struct weft_exports *exports, uint64_t id);

/* Closes the connections, and waits for nobody. Unless `unexport` is set, the peers keep what they have
 * mapped until their communicators end. */
void weft_exports_hang_up(struct weft_exports *exports, bool unexport);

#endif
