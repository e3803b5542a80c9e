/* Sharing callers' buffers with the peers of one island, with no collective call and no wait.
 *
 * A region is a range of this rank's addresses that a captured graph or a registration uses. It has an
 * address row (engine/rows.h) from the start, which stays zero until every peer has mapped the memory. One
 * worker asks the peers to, and another maps what they ask for. Neither runs while it has nothing to look
 * after.
 *
 * Whatever goes wrong here only leaves calls staged. Any thread may call these, and NULL stands for a
 * communicator whose ranks cannot all map each other. */
#ifndef WEFT_SHARING_SHARING_H
#define WEFT_SHARING_SHARING_H

#include <pthread.h>

#include "engine/engine.h"

struct weft_boot;
struct weft_sharer;

/* Once the engine is prepared. `calls_lock` is held from weft_sharing_find until that call is launched. */
weftResult_t weft_sharing_create(struct weft_sharer **sharing, struct weft_engine *engine,
                                 struct weft_boot *boot, pthread_mutex_t *calls_lock);

/* For the control connections' `dialled` event. Takes `socket`. */
void weft_sharing_accept(struct weft_sharer *sharing, int rank, int socket);

/* Whether a call on any stream could find a region. It is cheap enough for every call. */
bool weft_sharing_is_possible(const struct weft_sharer *sharing);

/* ---- These run inside the engine's `within` ---- */

/* Returns a number for weft_sharing_deregister, or 0 if the memory cannot be shared. */
uint64_t weft_sharing_register(struct weft_sharer *sharing, const void *buffer, size_t bytes);

/* Finds the registered region that holds the buffer. If `stream` is being captured, it may instead make one,
 * and the graph keeps it. */
bool weft_sharing_find(struct weft_sharer *sharing, const void *buffer, size_t bytes, weftStream_t stream,
                       struct weft_shared_buffer *shared);

/* Once no rank runs a call: unmaps all the peers' memory. Only once no rank is suspended are the regions
 * shared again, so a resume takes two steps, with a barrier between them. */
void weft_sharing_suspend(struct weft_sharer *sharing);
void weft_sharing_resume_imports(struct weft_sharer *sharing);
void weft_sharing_resume_exports(struct weft_sharer *sharing);

/* The first once this rank's calls have ended, and the second once the engine has closed. */
void weft_sharing_close_exports(struct weft_sharer *sharing);
void weft_sharing_close_imports(struct weft_sharer *sharing);

/* ---- These need no device ---- */

/* Takes 0. The peers unmap the memory soon after its last user has gone. */
void weft_sharing_deregister(struct weft_sharer *sharing, uint64_t id);

void weft_sharing_free(struct weft_sharer *sharing);

#endif
