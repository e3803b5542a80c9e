/* Further connections between pairs of ranks: TCP ones for the caller, and Unix ones to pass descriptors. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "bootstrap/exchange.h"
#include "bootstrap/local.h"
#include "bootstrap/wait.h"

struct call {
  struct weft_boot *boot;
  uint32_t round;
  uint64_t deadline;
  bool missing[WEFT_MAX_RANKS]; /* the ranks now waited for */
  int *fds;                     /* by rank */
};

static struct call begin(struct weft_boot *boot, int *fds) {
  for (int peer = 0; peer < boot->nranks; peer++)
    fds[peer] = -1;
  pthread_mutex_lock(&boot->lock);
  if (!boot->has_lost_connection) /* if the shortage lasts, the listener reports it again */
    boot->listener_failure.code = weftSuccess;
  pthread_mutex_unlock(&boot->lock);
  return (struct call){
      .boot = boot, .round = ++boot->round, .deadline = weft_deadline(boot->settings.timeout_ns), .fds = fds};
}

static weftResult_t end(const struct call *call, weftResult_t result, const char *what) {
  for (int peer = 0; peer < call->boot->nranks && result != weftSuccess; peer++)
    weft_fd_close(&call->fds[peer]);
  return result == weftInProgress ? weft_fail_late(call->boot, call->missing, what) : result;
}

static struct weft_wait wait_on(struct call *call, weft_check_fn *check) {
  return (struct weft_wait){call->boot, check, call, call->deadline};
}

static weftResult_t check_ranks(struct weft_boot *boot, void *argument) {
  const struct call *call = argument;
  return weft_check_collective(boot, call->missing);
}

static bool take_arrival(struct weft_peer *peer, uint32_t round, int *fd) {
  for (struct weft_arrival **place = &peer->arrivals; *place; place = &(*place)->next) {
    struct weft_arrival *arrival = *place;
    if (arrival->round == round) {
      *fd = arrival->fd;
      *place = arrival->next;
      free(arrival);
      return true;
    }
  }
  return false;
}

static weftResult_t check_arrivals(struct weft_boot *boot, void *argument) {
  struct call *call = argument;
  bool complete = true;
  for (int peer = 0; peer < boot->nranks; peer++) {
    call->missing[peer] =
        call->missing[peer] && !take_arrival(&boot->peers[peer], call->round, &call->fds[peer]);
    complete &= !call->missing[peer];
  }
  if (complete)
    return weftSuccess;
  weftResult_t result = check_ranks(boot, call);
  if (result != weftInProgress)
    return result;
  boot->has_lost_connection = false; /* this call reports it */
  return weft_check_failure(&boot->listener_failure);
}

static weftResult_t dial_lower_ranks(struct call *call, const bool *wanted) {
  struct weft_boot *boot = call->boot;
  struct weft_target targets[WEFT_MAX_RANKS];
  int count = 0;
  for (int peer = 0; peer < boot->rank; peer++) {
    call->missing[peer] = wanted[peer];
    if (wanted[peer])
      targets[count++] =
          (struct weft_target){.name = (uint16_t)peer, .addresses = &boot->peers[peer].info.addresses};
  }
  struct weft_wait wait = wait_on(call, check_ranks);
  weftResult_t result = weft_dial_peers(&wait, call->round, targets, count);
  for (int i = 0; i < count; i++) {
    call->fds[targets[i].name] = targets[i].fd;
    call->missing[targets[i].name] = targets[i].unreachable;
  }
  return result;
}

weftResult_t weft_boot_connect(struct weft_boot *boot, const bool *wanted, int *sockets) {
  struct call call = begin(boot, sockets);
  weftResult_t result = dial_lower_ranks(&call, wanted);
  if (result == weftSuccess) {
    for (int peer = boot->rank + 1; peer < boot->nranks; peer++)
      call.missing[peer] = wanted[peer];
    struct weft_wait wait = wait_on(&call, check_arrivals);
    result = weft_wait(&wait);
  }
  /* Else a dialler could leave at once, and its goodbye overtake the connection it had just confirmed. */
  if (result == weftSuccess)
    result = weft_barrier_with(boot, wanted, call.deadline);
  return end(&call, result, "a connection");
}

/* Leaves the socket, or -1 if there is no way to the peer, in call->fds[peer]. */
static weftResult_t dial_locally(struct call *call, int peer) {
  struct weft_boot *boot = call->boot;
  struct weft_addresses local = {1, {weft_address_local(boot->peers[peer].info.local_name)}};
  struct weft_target target = {.name = (uint16_t)peer, .addresses = &local};
  struct weft_wait wait = wait_on(call, check_ranks);
  weftResult_t result = weft_dial_peers(&wait, call->round, &target, 1);
  call->fds[peer] = target.fd;
  if (result != weftRemoteError || !target.unreachable)
    return result;
  uint8_t bytes[sizeof call->round];
  struct weft_writer out = weft_writer_on(bytes, sizeof bytes);
  weft_put_u32(&out, call->round);
  pthread_mutex_lock(&boot->lock);
  result = weft_link_send(&boot->peers[peer].link, WEFT_FRAME_UNREACHABLE, bytes, sizeof bytes);
  pthread_mutex_unlock(&boot->lock);
  return result;
}

static weftResult_t swap_over(struct call *call, int peer, int socket, int fd) {
  struct weft_wait wait = wait_on(call, check_ranks);
  weftResult_t result = weft_local_send(socket, NULL, 0, fd);
  if (result == weftSuccess)
    result = weft_wait_readable(&wait, socket);
  if (result != weftSuccess)
    return result;
  result = weft_local_receive(socket, NULL, 0, &call->fds[peer]);
  return result == weftInProgress ? weft_wait(&wait) : result; /* the control connection will say why */
}

static weftResult_t swap_with(struct call *call, int peer, int fd) {
  struct weft_wait arrival = wait_on(call, check_arrivals);
  call->missing[peer] = true;
  weftResult_t result = peer < call->boot->rank ? dial_locally(call, peer) : weft_wait(&arrival);
  int socket = call->fds[peer];
  call->fds[peer] = -1;
  call->missing[peer] = true;
  if (socket >= 0)
    result = swap_over(call, peer, socket, fd);
  weft_fd_close(&socket);
  call->missing[peer] = result != weftSuccess;
  return result;
}

/* One pair at a time, since the kernel limits a user's descriptors in flight. Every rank goes up through its
 * peers, so the lowest unfinished pair always has both its ranks. */
weftResult_t weft_boot_swap_fds(struct weft_boot *boot, const bool *wanted, int fd, int *fds) {
  struct call call = begin(boot, fds);
  weftResult_t result = weftSuccess;
  for (int peer = 0; peer < boot->nranks && result == weftSuccess; peer++)
    if (wanted[peer] && peer != boot->rank)
      result = swap_with(&call, peer, fd);
  return end(&call, result, "a descriptor");
}

struct weft_contact weft_boot_contact(const struct weft_boot *boot, int peer) {
  const struct weft_peer_info *info = &boot->peers[peer].info;
  return (struct weft_contact){info->key, info->local_name, (uint16_t)peer};
}
