#include "bootstrap/control.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "bootstrap/local.h"
#include "bootstrap/socket.h"

#define CLOSE_WAIT_NS (400 * WEFT_NS_PER_MS) /* the most that a close waits for a peer that takes nothing */

static void lock_both(struct weft_boot *boot) {
  weft_loop_lock();
  pthread_mutex_lock(&boot->lock);
}

static void unlock_both(struct weft_boot *boot) {
  pthread_mutex_unlock(&boot->lock);
  weft_loop_unlock();
}

/* Ends each callback, which takes the rank's lock under the loop's. */
static void wake_and_unlock(struct weft_boot *boot) {
  weft_wakeup_signal(boot->wakeup);
  pthread_mutex_unlock(&boot->lock);
}

/* Takes `fd`, even on failure. */
static weftResult_t open_link(struct weft_link *link, struct weft_watch *watch, int fd) {
  weftResult_t result = weft_watch_add(watch, fd, WEFT_LINK_EVENTS);
  if (result == weftSuccess)
    link->fd = fd;
  else
    weft_fd_close(&fd);
  return result;
}

static void close_link(struct weft_link *link) {
  weft_watch_remove(link->fd);
  weft_link_close(link);
}

void weft_control_tell_failure(struct weft_boot *boot, struct weft_link *link) {
  if (boot->own_failure.code != weftSuccess)
    weft_link_tell_failure(link, WEFT_FRAME_FAILURE, &boot->own_failure);
}

/* ---- Peers ---- */

static weftResult_t add_arrival(struct weft_arrival **list, uint32_t round, int fd) {
  struct weft_arrival *arrival = weft_calloc(1, sizeof *arrival);
  if (!arrival) {
    weft_fd_close(&fd);
    return weftSystemError;
  }
  *arrival = (struct weft_arrival){.next = *list, .round = round, .fd = fd};
  *list = arrival;
  return weftSuccess;
}

static weftResult_t malformed(void) {
  return weft_fail(weftRemoteError, "malformed message");
}

static weftResult_t hear_failure(struct weft_boot *boot, int rank, const struct weft_frame *frame) {
  struct weft_failure failure;
  if (!weft_failure_parse(&failure, frame->data, frame->bytes))
    return malformed();
  weft_failure_set(&boot->peers[rank].failure, failure.code, "rank %d: %s", rank, failure.text);
  weft_failure_set(&boot->published, failure.code, "rank %d: %s", rank, failure.text);
  return weftSuccess;
}

static weftResult_t hear_notice(struct weft_boot *boot, int rank, const struct weft_frame *frame) {
  struct weft_peer *peer = &boot->peers[rank];
  struct weft_reader in = weft_reader_on(frame->data, frame->bytes);
  if (frame->kind == WEFT_FRAME_FAILURE)
    return hear_failure(boot, rank, frame);
  if (frame->kind == WEFT_FRAME_UNREACHABLE && frame->bytes == sizeof(uint32_t))
    return add_arrival(&peer->arrivals, weft_get_u32(&in), -1);
  if (frame->kind != WEFT_FRAME_GOODBYE || frame->bytes != sizeof(uint64_t))
    return malformed();
  peer->calls = weft_get_u64(&in);
  peer->left = true;
  return weftSuccess;
}

/* Takes `frame`. */
static weftResult_t hear_peer(struct weft_boot *boot, int rank, struct weft_frame *frame) {
  struct weft_peer *peer = &boot->peers[rank];
  bool is_of_call = frame->kind >= WEFT_FRAME_CALL && frame->kind <= WEFT_FRAME_CALL_FAILED;
  if (is_of_call || frame->kind == WEFT_FRAME_COLLECTIVE || frame->kind == WEFT_FRAME_DIRECT) {
    weft_frames_push(frame->kind == WEFT_FRAME_DIRECT ? &peer->direct : &peer->collective, frame);
    return weftSuccess;
  }
  if (frame->kind == WEFT_FRAME_NOTE) {
    weft_frames_push(&peer->notes, frame);
    return weftSuccess;
  }
  weftResult_t result = hear_notice(boot, rank, frame);
  free(frame);
  return result;
}

/* The thread's message says how. */
static void lose_peer(struct weft_boot *boot, int rank, weftResult_t result) {
  struct weft_peer *peer = &boot->peers[rank];
  if (result != weftRemoteError) {
    weft_failure_set(&peer->failure, result, "cannot take a message from rank %d: %s", rank,
                     weft_error_message());
  } else if (!peer->left) {
    peer->death_unreported = boot->events.died;
    peer->failure_reported |= peer->death_unreported && peer->failure.code == weftSuccess;
    weft_failure_set(&peer->failure, weftRemoteError, "rank %d (%s, pid %u) died: %s", rank, peer->info.host,
                     peer->info.pid, weft_error_message());
  }
  peer->ended = true;
  close_link(&peer->link);
}

static bool has_events(const struct weft_peer *peer) {
  return (peer->failure.code != weftSuccess && !peer->failure_reported) ||
         (peer->left && !peer->leaving_reported) || peer->death_unreported || peer->notes.first ||
         peer->dialled;
}

static void schedule_events(struct weft_boot *boot) {
  boot->has_events = true;
  weft_timer_expedite(&boot->timer);
}

static void on_peer_ready(struct weft_watch *watch) {
  struct weft_peer *peer = WEFT_CONTAINER(watch, struct weft_peer, watch);
  struct weft_boot *boot = peer->boot;
  int rank = (int)(peer - boot->peers);
  struct weft_frame *frame;
  weftResult_t result;
  pthread_mutex_lock(&boot->lock);
  if (weft_link_flush(&peer->link))
    boot->sent_at = weft_now_ns();
  do {
    result = weft_link_receive(&peer->link, &frame);
    if (frame)
      result = hear_peer(boot, rank, frame);
  } while (frame && result == weftSuccess);
  if (result != weftSuccess)
    lose_peer(boot, rank, result);
  if (has_events(peer))
    schedule_events(boot);
  wake_and_unlock(boot);
}

static weftResult_t attach(struct weft_boot *boot, int rank, int fd) {
  struct weft_peer *peer = &boot->peers[rank];
  peer->boot = boot;
  peer->watch.ready = on_peer_ready;
  weftResult_t result = open_link(&peer->link, &peer->watch, fd);
  peer->linked = result == weftSuccess;
  weft_control_tell_failure(boot, &peer->link);
  return result;
}

weftResult_t weft_control_attach(struct weft_boot *boot, int peer, int fd) {
  lock_both(boot);
  weftResult_t result = attach(boot, peer, fd);
  unlock_both(boot);
  return result;
}

/* ---- Listening ---- */

/* This fails only the calls that wait for a connection. */
static void on_shortage(struct weft_service *service, bool has_lost_one) {
  struct weft_boot *boot = WEFT_CONTAINER(service, struct weft_boot, service);
  pthread_mutex_lock(&boot->lock);
  boot->has_lost_connection |= has_lost_one;
  weft_failure_set(&boot->listener_failure, weftSystemError, "%s", weft_error_message());
  wake_and_unlock(boot);
}

static void on_accept(struct weft_service *service, int fd, const struct weft_handshake *handshake) {
  struct weft_boot *boot = WEFT_CONTAINER(service, struct weft_boot, service);
  bool may_dial = handshake->from > boot->rank && handshake->from < boot->nranks;
  weftResult_t result = weftSuccess;
  pthread_mutex_lock(&boot->lock);
  if (handshake->round == WEFT_ANY_TIME_ROUND && handshake->from < boot->nranks && boot->events.dialled) {
    add_arrival(&boot->peers[handshake->from].dialled, handshake->round, fd); /* no call waits for it */
    schedule_events(boot);
  } else if (may_dial && handshake->round > 0) {
    result = add_arrival(&boot->peers[handshake->from].arrivals, handshake->round, fd);
  } else if (may_dial && !boot->peers[handshake->from].linked) {
    result = attach(boot, handshake->from, fd);
  } else {
    weft_fd_close(&fd);
  }
  wake_and_unlock(boot);
  if (result != weftSuccess)
    on_shortage(service, true);
}

weftResult_t weft_control_listen(struct weft_boot *boot, struct weft_peer_info *info) {
  const struct weft_interfaces *preferred = &boot->interfaces;
  weftResult_t result = weft_random(info->key.bytes, sizeof info->key.bytes);
  if (result != weftSuccess)
    return result;
  weft_loop_lock();
  boot->service = (struct weft_service){.key = info->key,
                                        .name = (uint16_t)boot->rank,
                                        .silence_ns = boot->settings.test_silence_ns,
                                        .accept = on_accept,
                                        .shortage = on_shortage};
  result = weft_service_open(&boot->service, preferred, boot->settings.port_range);
  for (int i = 0; i < preferred->count && result == weftSuccess; i++) {
    const struct weft_listening *listening = weft_service_listening(&boot->service);
    weft_addresses_add_from(&info->addresses, &listening->bound, &preferred->at[i].address);
    weft_addresses_add_from(&info->addresses, &listening->addresses, &preferred->at[i].address);
    info->local_name = listening->local_name;
  }
  weft_loop_unlock();
  return result;
}

/* ---- The rendezvous ---- */

static weftResult_t hear_peer_list(struct weft_boot *boot, const struct weft_frame *frame) {
  struct weft_reader in = weft_reader_on(frame->data, frame->bytes);
  if (boot->rendezvous.has_peer_list)
    return malformed();
  for (int rank = 0; rank < boot->nranks; rank++)
    weft_get_peer_info(&in, &boot->peers[rank].info);
  boot->rendezvous.has_peer_list = weft_reader_done(&in);
  return boot->rendezvous.has_peer_list ? weftSuccess : malformed();
}

static weftResult_t hear_rendezvous(struct weft_boot *boot, const struct weft_frame *frame) {
  struct weft_rendezvous_client *client = &boot->rendezvous;
  switch (frame->kind) {
  case WEFT_FRAME_ADMITTED: client->admitted = true; return weftSuccess;
  case WEFT_FRAME_PEER_LIST: return hear_peer_list(boot, frame);
  case WEFT_FRAME_DONE: client->done = true; return weftSuccess;
  case WEFT_FRAME_REFUSAL:
    return weft_failure_parse(&client->refusal, frame->data, frame->bytes) ? weftSuccess : malformed();
  case WEFT_FRAME_MISSING:
    return weft_failure_parse(&client->missing, frame->data, frame->bytes) ? weftSuccess : malformed();
  case WEFT_FRAME_FAILURE:
    return weft_failure_parse(&client->failure, frame->data, frame->bytes) ? weftSuccess : malformed();
  default: return malformed();
  }
}

/* The thread's message says how. */
static void lose_rendezvous(struct weft_boot *boot, weftResult_t result) {
  weft_failure_set(&boot->rendezvous.lost, result, "%s", weft_error_message());
  close_link(&boot->rendezvous.link);
}

static void on_rendezvous_ready(struct weft_watch *watch) {
  struct weft_boot *boot = WEFT_CONTAINER(watch, struct weft_boot, rendezvous_watch);
  struct weft_frame *frame;
  weftResult_t result;
  pthread_mutex_lock(&boot->lock);
  weft_link_flush(&boot->rendezvous.link);
  while ((result = weft_link_receive(&boot->rendezvous.link, &frame)) == weftSuccess && frame) {
    result = hear_rendezvous(boot, frame);
    free(frame);
    if (result != weftSuccess)
      break;
  }
  if (result != weftSuccess)
    lose_rendezvous(boot, result);
  wake_and_unlock(boot);
}

/* ---- Events ---- */

/* Events run without the lock, as they may publish a failure. Only this thread writes their arguments. */
static void report(struct weft_boot *boot, int rank) {
  const struct weft_boot_events *events = &boot->events;
  struct weft_peer *peer = &boot->peers[rank];
  bool failed = peer->failure.code != weftSuccess && !peer->failure_reported;
  bool left = peer->left && !peer->leaving_reported;
  bool died = peer->death_unreported;
  struct weft_frames notes = peer->notes;
  struct weft_arrival *dialled = peer->dialled;
  if (!has_events(peer))
    return;
  peer->dialled = NULL;
  peer->death_unreported = false;
  peer->notes = (struct weft_frames){0};
  peer->failure_reported |= failed;
  peer->leaving_reported |= left;
  pthread_mutex_unlock(&boot->lock);
  if (failed && events->failed)
    events->failed(events->context, peer->failure.code, peer->failure.text);
  if (left && events->left)
    events->left(events->context, rank, peer->calls);
  if (died)
    events->died(events->context, rank, peer->failure.text);
  for (struct weft_frame *note; (note = weft_frames_pop(&notes)); free(note))
    if (events->noted)
      events->noted(events->context, rank, note->data, note->bytes);
  for (struct weft_arrival *next; dialled; dialled = next) {
    next = dialled->next;
    events->dialled(events->context, rank, dialled->fd);
    free(dialled);
  }
  pthread_mutex_lock(&boot->lock);
}

static void raise_events(struct weft_timer *timer) {
  struct weft_boot *boot = WEFT_CONTAINER(timer, struct weft_boot, timer);
  pthread_mutex_lock(&boot->lock);
  for (int rank = 0; rank < boot->nranks; rank++)
    report(boot, rank);
  pthread_mutex_unlock(&boot->lock);
}

static void raise_tick(struct weft_timer *timer) {
  const struct weft_boot_events *events = &WEFT_CONTAINER(timer, struct weft_boot, timer)->events;
  events->tick(events->context);
}

static void check_hosts(struct weft_boot *boot, uint64_t now) {
  uint64_t silence_ns = boot->settings.test_silence_ns;
  boot->check_hosts_at = now + silence_ns / WEFT_CHECKS_PER_SILENCE;
  pthread_mutex_lock(&boot->lock);
  if (weft_link_check_host(&boot->rendezvous.link, silence_ns, now) != weftSuccess) {
    lose_rendezvous(boot, weftRemoteError);
    weft_wakeup_signal(boot->wakeup);
  }
  for (int rank = 0; rank < boot->nranks; rank++)
    if (weft_link_check_host(&boot->peers[rank].link, silence_ns, now) != weftSuccess) {
      lose_peer(boot, rank, weftRemoteError);
      schedule_events(boot);
      weft_wakeup_signal(boot->wakeup);
    }
  pthread_mutex_unlock(&boot->lock);
}

/* An idle rank's tick touches none of its peers, since a process may have hundreds of ranks. Events wait
 * until the rank has joined: before that, the rendezvous's failure is the one cause, and a peer's close its
 * effect. */
static void on_timer(struct weft_timer *timer, bool is_tick) {
  struct weft_boot *boot = WEFT_CONTAINER(timer, struct weft_boot, timer);
  uint64_t now = weft_now_ns();
  if (now >= boot->check_hosts_at)
    check_hosts(boot, now);
  if (boot->raises_events && boot->has_events) {
    boot->has_events = false;
    weft_timer_call_unlocked(timer, raise_events);
  }
  if (boot->raises_events && is_tick && boot->events.tick)
    weft_timer_call_unlocked(timer, raise_tick);
}

/* ---- Starting and stopping ---- */

weftResult_t weft_control_enter_rendezvous(struct weft_boot *boot, int fd) {
  lock_both(boot);
  weftResult_t result = boot->timer.started ? weftSuccess : weft_loop_hold();
  if (result == weftSuccess) {
    boot->timer.run = on_timer;
    boot->rendezvous_watch.ready = on_rendezvous_ready;
    weft_timer_start(&boot->timer);
    result = open_link(&boot->rendezvous.link, &boot->rendezvous_watch, fd);
  } else {
    weft_fd_close(&fd);
  }
  unlock_both(boot);
  return result;
}

void weft_control_leave_rendezvous(struct weft_boot *boot) {
  lock_both(boot);
  close_link(&boot->rendezvous.link);
  boot->rendezvous = (struct weft_rendezvous_client){.link.fd = -1};
  unlock_both(boot);
}

void weft_control_mark_joined(struct weft_boot *boot) {
  weft_loop_lock();
  boot->raises_events = true;
  schedule_events(boot);
  weft_loop_unlock();
}

/* Ends the stream to each peer that has been sent everything. Returns whether any has yet to end its own. */
static bool hang_up(struct weft_boot *boot) {
  bool any_open = false;
  for (int rank = 0; rank < boot->nranks; rank++) {
    struct weft_link *link = &boot->peers[rank].link;
    if (link->fd >= 0 && !link->unsent.first && !boot->peers[rank].hung_up) {
      shutdown(link->fd, SHUT_WR);
      boot->peers[rank].hung_up = true;
    }
    any_open |= link->fd >= 0;
  }
  return any_open;
}

/* Closing a socket while data still comes in resets it, which drops whatever the kernel had yet to deliver:
 * the goodbye, say. So the control thread reads on until the peer has seen our end and closed too. It is the
 * closing thread that waits for this. */
static void part(struct weft_boot *boot) {
  pthread_mutex_lock(&boot->lock);
  boot->sent_at = weft_now_ns();
  while (hang_up(boot) && weft_now_ns() < boot->sent_at + CLOSE_WAIT_NS) {
    uint64_t until = boot->sent_at + CLOSE_WAIT_NS;
    pthread_mutex_unlock(&boot->lock);
    weft_poll(&(struct pollfd){boot->wakeup, POLLIN, 0}, 1, until);
    weft_wakeup_clear(boot->wakeup);
    pthread_mutex_lock(&boot->lock);
  }
  pthread_mutex_unlock(&boot->lock);
}

void weft_control_stop(struct weft_boot *boot) {
  if (!boot->timer.started)
    return;
  weft_loop_lock();
  boot->raises_events = false;
  weft_loop_unlock();
  part(boot);
  weft_loop_lock();
  weft_timer_stop(&boot->timer);
  weft_service_close(&boot->service);
  for (int rank = 0; rank < boot->nranks; rank++)
    close_link(&boot->peers[rank].link);
  weft_loop_release();
  weft_loop_unlock();
}
