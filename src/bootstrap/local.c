#include "bootstrap/local.h"

#include <errno.h>
#include <string.h>

#include "base/fd.h"
#include "bootstrap/socket.h"

weftResult_t weft_local_dial(struct weft_dial dial, int own_rank, const struct weft_contact *peer,
                             int *socket) {
  struct weft_addresses local = {1, {weft_address_local(peer->local_name)}};
  struct weft_target target = {.name = peer->rank, .key = &peer->key, .addresses = &local, .fd = -1};
  dial.hello =
      (struct weft_handshake){.version = WEFT_WIRE_VERSION, .from = own_rank, .round = WEFT_ANY_TIME_ROUND};
  weftResult_t result = weft_dial(&dial, &target, 1);
  *socket = target.fd;
  return result;
}

/* The caller's bytes follow one that says whether a descriptor comes with them. */
struct envelope {
  struct msghdr message;
  struct iovec parts[2];
  uint8_t has_fd;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void wrap(struct envelope *envelope, const void *data, size_t bytes) {
  memset(envelope, 0, sizeof *envelope);
  envelope->parts[0] = (struct iovec){&envelope->has_fd, 1};
  envelope->parts[1] = (struct iovec){(void *)data, bytes};
  envelope->message = (struct msghdr){.msg_iov = envelope->parts,
                                      .msg_iovlen = 2,
                                      .msg_control = envelope->control,
                                      .msg_controllen = sizeof envelope->control};
}

weftResult_t weft_local_send(int socket, const void *data, size_t bytes, int fd) {
  struct envelope envelope;
  wrap(&envelope, data, bytes);
  envelope.has_fd = fd >= 0;
  struct cmsghdr *header = (struct cmsghdr *)envelope.control;
  *header =
      (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(header), &fd, sizeof fd);
  if (!envelope.has_fd)
    envelope.message.msg_controllen = 0;
  if (sendmsg(socket, &envelope.message, MSG_NOSIGNAL) == (ssize_t)bytes + 1 || errno == EPIPE ||
      errno == ECONNRESET)
    return weftSuccess;
  if (errno == ETOOMANYREFS) /* descriptors in flight count against the same limit */
    errno = EMFILE;
  return weft_fail_open("pass a descriptor");
}

weftResult_t weft_local_receive(int socket, void *data, size_t bytes, int *fd) {
  struct envelope envelope;
  wrap(&envelope, data, bytes);
  *fd = -1;
  ssize_t received = recvmsg(socket, &envelope.message, MSG_CMSG_CLOEXEC);
  if (received < 0 && errno != ECONNRESET)
    return weft_fail_open("receive a descriptor");
  const struct cmsghdr *header = received > 0 ? CMSG_FIRSTHDR(&envelope.message) : NULL;
  if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof *fd)) {
    memcpy(fd, CMSG_DATA(header), sizeof *fd);
    *fd = weft_fd_adopt(*fd);
  }
  if (received != (ssize_t)bytes + 1) {
    weft_fd_close(fd);
    return weftInProgress;
  }
  if (*fd >= 0 || !envelope.has_fd)
    return weftSuccess;
  errno = EMFILE; /* the kernel drops a descriptor for which we have no room */
  return weft_fail_open("receive a descriptor");
}
