/* A peer wrote the requests, so each is copied out of the ring and checked before use. */
#include "transport/rma_service/serve.h"

#include "base/thread.h"
#include "transport/proxy/net.h"
#include "transport/rma_service/wiring.h"

static bool is_within(const struct weft_rma_service *service, const struct weft_request *request,
                      const struct weft_region *region) {
  if (request->kind == WEFT_DEV_SIGNAL)
    return request->signal < WEFT_WINDOW_SIGNALS;
  return (request->kind == WEFT_DEV_PUT || request->kind == WEFT_DEV_GET) &&
         weft_range_fits(request->offset, request->value, region->bytes) &&
         weft_range_fits(request->at, request->value, service->ring_bytes);
}

/* Reads request `number`. Returns its window, or NULL if it is to be refused. */
static const struct weft_region *examine(const struct weft_rma_service *service, const struct weft_ring *ring,
                                         uint64_t number, struct weft_request *request) {
  *request = weft_ring_incoming(ring)->requests[number % WEFT_RING_SLOTS];
  const struct weft_region *region = service->regions;
  while (region && region->window != request->window)
    region = region->next;
  return region && is_within(service, request, region) ? region : NULL;
}

/* What orders this copy against the user's own accesses passes through the peer. ThreadSanitizer cannot
 * follow that into another process, so it checks only the copies made for ranks of this one. */
static void copy_for(struct weft_rma_service *service, int peer, void *to, const void *from, size_t bytes) {
#ifdef __SANITIZE_THREAD__
  const struct weft_channels_setup *channels = service->setup.channels;
  if (channels->endpoints[peer].pid != channels->endpoints[channels->rank].pid) {
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__); /* reads too */
    weft_rma_service_copy(service, to, from, bytes);
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    return;
  }
#endif
  (void)peer;
  weft_rma_service_copy(service, to, from, bytes);
}

void weft_serve_begin(struct weft_rma_service *service, struct weft_ring *ring) {
  /* Acquire: the requests below this count, and their data, have landed. */
  uint64_t issued = __atomic_load_n(&weft_ring_incoming(ring)->issued, __ATOMIC_ACQUIRE);
  if (issued - ring->served.begun > WEFT_RING_SLOTS) {
    weft_rma_service_fail(service,
                          weft_fail(weftRemoteError, "rank %d overran its ring of requests", ring->peer));
    return;
  }
  for (; ring->served.begun != issued; ring->served.begun++) {
    struct weft_request request;
    const struct weft_region *region = examine(service, ring, ring->served.begun, &request);
    if (region && request.kind == WEFT_DEV_PUT)
      copy_for(service, ring->peer, region->base + request.offset, ring->in + weft_ring_data(request.at),
               request.value);
    else if (region && request.kind == WEFT_DEV_GET)
      copy_for(service, ring->peer, ring->out + weft_ring_answers(service, request.at),
               region->base + request.offset, request.value);
  }
}

static void answer(struct weft_rma_service *service, const struct weft_ring *ring, uint64_t number) {
  struct weft_request request;
  const struct weft_region *region = examine(service, ring, number, &request);
  if (!region) {
    size_t refusal =
        offsetof(struct weft_ring_header, refusals) + number % WEFT_RING_SLOTS * sizeof(uint64_t);
    weft_ring_signal(service, ring, refusal, number + 1);
  } else if (request.kind == WEFT_DEV_GET) {
    weft_ring_put(service, ring, weft_ring_answers(service, request.at), request.value);
  } else if (request.kind == WEFT_DEV_SIGNAL) {
    /* Release: the copies of every put before it have ended. */
    __atomic_store_n(&weft_ring_inbox(service, region->slot, ring->peer)[request.signal], request.value,
                     __ATOMIC_RELEASE);
  }
}

bool weft_serve_finish(struct weft_rma_service *service, struct weft_ring *ring) {
  if (ring->served.done == ring->served.begun)
    return false;
  for (; ring->served.done != ring->served.begun; ring->served.done++)
    answer(service, ring, ring->served.done);
  weft_ring_signal(service, ring, offsetof(struct weft_ring_header, served), ring->served.done);
  return true;
}
