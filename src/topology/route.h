/* The choice of a channel for each pair of ranks, and the islands that follow from it. */
#ifndef WEFT_TOPOLOGY_ROUTE_H
#define WEFT_TOPOLOGY_ROUTE_H

#include "topology/endpoint.h"

/* Fastest first. */
enum weft_link_class {
  WEFT_LINK_SAME_GPU,
  WEFT_LINK_NVLINK,
  WEFT_LINK_PCIE,
  WEFT_LINK_HOST_MEMORY,
  WEFT_LINK_NETWORK
};

struct weft_route {
  weftChannel_t kind; /* weftNumChannels when none is left */
  enum weft_link_class link;
  const char *reason; /* static: why this kind, and why no better one */
};

/* The best kind between two different ranks that both allow and that is not among `refused_kinds`, the
 * WEFT_CHANNEL_BITs of those that failed their proof. Pure and symmetric; never weftChannelSelf. */
struct weft_route weft_route_choose(const struct weft_endpoint *a, const struct weft_endpoint *b,
                                    unsigned refused_kinds);

/* The lowest NVLink rate among the ranks. One that could not find its own has no say. */
int weft_slowest_nvlink(const struct weft_endpoint *endpoints, int nranks);

/* True for self, p2p and shm. */
bool weft_kind_is_mapped(weftChannel_t kind);
const char *weft_kind_name(weftChannel_t kind);

/* In rank order, each rank joins the first island to all of whose members it is mapped. `kinds` is the
 * symmetric nranks x nranks matrix of weftChannel_t. Returns the number of islands. */
int weft_islands(int nranks, const uint8_t *kinds, uint8_t *island_of);

/* Whether the ranks on `rank`'s machine, with `threads` each, outnumber its CPUs. Spinning there only delays
 * the peer. */
bool weft_is_crowded(const struct weft_endpoint *endpoints, int nranks, int rank, int threads);

#endif
