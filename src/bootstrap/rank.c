/* A rank's life from create to close. */
#include "bootstrap/bootstrap.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "bootstrap/control.h"
#include "bootstrap/socket.h"

static weftResult_t check_rank(int nranks, int rank) {
  if (nranks < 1 || nranks > WEFT_MAX_RANKS)
    return weft_fail(weftInvalidArgument, "nranks is %d; a communicator has 1 to %d ranks", nranks,
                     WEFT_MAX_RANKS);
  if (rank < 0 || rank >= nranks)
    return weft_fail(weftInvalidArgument, "rank is %d; with %d ranks it must be 0 to %d", rank, nranks,
                     nranks - 1);
  return weftSuccess;
}

weftResult_t weft_boot_create(struct weft_boot **boot, const char *id, int nranks, int rank,
                              const struct weft_settings *settings, const struct weft_boot_events *events) {
  *boot = NULL;
  weftResult_t result = check_rank(nranks, rank);
  if (result != weftSuccess)
    return result;
  struct weft_boot *made = weft_calloc(1, sizeof *made + nranks * sizeof made->peers[0]);
  if (!made)
    return weftSystemError;
  made->rank = rank;
  made->nranks = nranks;
  made->settings = *settings;
  if (events)
    made->events = *events;
  made->pid = getpid();
  made->warn_at = WEFT_NEVER;
  made->wakeup = made->rendezvous.link.fd = -1;
  for (int peer = 0; peer < nranks; peer++)
    made->peers[peer].link.fd = -1;
  pthread_mutex_init(&made->lock, NULL);
  result = weft_id_parse(&made->id, id, strlen(id));
  if (!made->id.has_token)
    made->id.token = weft_key_from_text(settings->token);
  if (result == weftSuccess)
    result = weft_wakeup_open(&made->wakeup);
  if (result == weftSuccess)
    *boot = made;
  else
    weft_boot_close(made);
  return result;
}

void weft_boot_fail(struct weft_boot *boot, weftResult_t code, const char *message) {
  pthread_mutex_lock(&boot->lock);
  if (boot->own_failure.code == weftSuccess) {
    weft_failure_set(&boot->own_failure, code, "%s", message);
    weft_failure_set(&boot->published, code, "%s", message);
    for (int peer = 0; peer < boot->nranks; peer++)
      weft_control_tell_failure(boot, &boot->peers[peer].link);
    weft_wakeup_signal(boot->wakeup);
  }
  pthread_mutex_unlock(&boot->lock);
}

void weft_boot_cancel(struct weft_boot *boot, weftResult_t code, const char *message) {
  pthread_mutex_lock(&boot->lock);
  weft_failure_set(&boot->cancelled, code, "%s", message);
  weft_wakeup_signal(boot->wakeup); /* under the lock: once a waiter sees the flag, it may close the wakeup */
  pthread_mutex_unlock(&boot->lock);
}

void weft_boot_goodbye(struct weft_boot *boot, uint64_t calls) {
  uint8_t bytes[sizeof calls];
  struct weft_writer out = weft_writer_on(bytes, sizeof bytes);
  weft_put_u64(&out, calls);
  pthread_mutex_lock(&boot->lock);
  for (int peer = 0; peer < boot->nranks && !boot->said_goodbye; peer++)
    weft_link_tell(&boot->peers[peer].link, WEFT_FRAME_GOODBYE, bytes, sizeof bytes);
  boot->said_goodbye = true;
  pthread_mutex_unlock(&boot->lock);
}

static void close_arrivals(struct weft_arrival *arrival) {
  for (struct weft_arrival *next; arrival; arrival = next) {
    next = arrival->next;
    weft_fd_close(&arrival->fd);
    free(arrival);
  }
}

static void forget_peer(struct weft_peer *peer) {
  weft_link_close(&peer->link);
  weft_frames_clear(&peer->collective);
  weft_frames_clear(&peer->direct);
  weft_frames_clear(&peer->notes);
  close_arrivals(peer->arrivals);
  close_arrivals(peer->dialled);
}

void weft_boot_close(struct weft_boot *boot) {
  if (!boot || boot->pid != getpid()) /* a forked child has none of its descriptors or its thread */
    return;
  weft_control_stop(boot);
  for (int peer = 0; peer < boot->nranks; peer++)
    forget_peer(&boot->peers[peer]);
  weft_fd_close(&boot->wakeup);
  pthread_mutex_destroy(&boot->lock);
  free(boot);
}
