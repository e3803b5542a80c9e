/* Unix connections between the ranks of one host, which can carry descriptors. */
#ifndef WEFT_BOOTSTRAP_LOCAL_H
#define WEFT_BOOTSTRAP_LOCAL_H

#include "bootstrap/dial.h"

/* The handshake's round for a connection that belongs to no collective call. */
#define WEFT_ANY_TIME_ROUND UINT32_MAX

/* All that it takes to dial a rank of this host. It stays good after our own control connections close. */
struct weft_contact {
  struct weft_key key;
  uint64_t local_name;
  uint16_t rank;
};

/* At any time, and from any thread. The connection reaches the peer's `dialled` event. */
weftResult_t weft_local_dial(struct weft_dial dial, int own_rank, const struct weft_contact *peer,
                             int *socket);

/* A message is a few hundred bytes at most, so it travels whole, and both ends know its size. `fd` may be -1.
 * A send to a peer that has gone succeeds: that shows on the receiving side. */
weftResult_t weft_local_send(int socket, const void *data, size_t bytes, int fd);

/* Once the socket is readable. weftInProgress if the peer has closed it instead. `*fd` is -1 or the caller's
 * to close. */
weftResult_t weft_local_receive(int socket, void *data, size_t bytes, int *fd);

#endif
