/* How ranks find each other and stay in touch: a rendezvous at the id's address, then a full mesh of control
 * connections that the process's control thread reads for as long as the communicator lives.
 *
 * One thread at a time uses the exchanges below. weft_boot_fail and weft_boot_cancel may come from any. */
#ifndef WEFT_BOOTSTRAP_BOOTSTRAP_H
#define WEFT_BOOTSTRAP_BOOTSTRAP_H

#include "base/settings.h"

struct weft_boot;
struct weft_contact;

/* Called on the control thread once the rank has joined; it serves all communicators, so none may block. Any
 * may be NULL. */
struct weft_boot_events {
  void *context;
  /* A peer died, or published a failure. `message` is complete and names the rank. */
  void (*failed)(void *context, weftResult_t code, const char *message);
  /* A peer said goodbye after `calls` collectives. Everything that it sent has landed. */
  void (*left)(void *context, int peer, uint64_t calls);
  /* Every 50 ms, or up to 200 ms in a process with many communicators. */
  void (*tick)(void *context);
  /* A peer has gone without a goodbye. With this set, a death is not `failed` too. `message` names the rank,
   * and lasts until weft_boot_close. */
  void (*died)(void *context, int peer, const char *message);
  /* A peer called weft_boot_send_note. */
  void (*noted)(void *context, int peer, const uint8_t *bytes, size_t length);
  /* A peer called weft_local_dial. This takes `socket`. */
  void (*dialled)(void *context, int peer, int socket);
};

/* Makes an id, and hosts its rendezvous on the control thread. If `settings->id` is set, returns that address
 * with an identity of its own, and starts nothing. */
weftResult_t weft_boot_make_id(weftUniqueId *id, const struct weft_settings *settings);

/* Makes an id that outlives this process: rank 0 will listen, on this host, at `port` (0: one now free). */
weftResult_t weft_boot_make_rank0_id(weftUniqueId *id, const struct weft_settings *settings, uint16_t port);

/* If this process made `id` and its rendezvous is not over, tells the ranks that are there the cause and ends
 * it. Otherwise does nothing. Waits for no peer, and keeps the thread's error message. */
void weft_boot_withdraw_id(const char *id, weftResult_t code, const char *cause);

/* Tells the ranks that join at `id` that this rank's init was refused, for the reason in `code` and the
 * thread's error message. `nranks` and `rank` may be invalid, and `id` malformed, or NULL for
 * WEFT_ID's. Where rank 0 hosts the rendezvous, it may wait a few seconds for the others to come. Returns
 * `code`, and keeps the message. */
weftResult_t weft_boot_refuse(const char *id, int nranks, int rank, weftResult_t code);

/* Parses `id` and allocates; waits for nobody. Copies `settings` and `events`. */
weftResult_t weft_boot_create(struct weft_boot **boot, const char *id, int nranks, int rank,
                              const struct weft_settings *settings, const struct weft_boot_events *events);

/* Meets the other ranks and builds the mesh. */
weftResult_t weft_boot_join(struct weft_boot *boot);

/* Every wait from here on ends at the settings' deadline, on weft_boot_cancel, and when the rank waited for
 * has died or left. The collective ones also end when any rank has published a failure. */

/* Collective. `all` takes nranks * bytes, in rank order. */
weftResult_t weft_boot_allgather(struct weft_boot *boot, const void *mine, void *all, size_t bytes);

/* Between two ranks, in order, apart from the collective traffic. A send does not wait for its receive. These
 * work after a failure too, which is how survivors regroup. */
weftResult_t weft_boot_send(struct weft_boot *boot, int peer, const void *data, size_t bytes);
weftResult_t weft_boot_recv(struct weft_boot *boot, int peer, void *data, size_t bytes);

/* Collective. Opens a fresh TCP connection to each rank in `wanted`, which must want this one too: token
 * checked, non-blocking, no delay. `sockets[peer]` is -1 where none was wanted. Close with weft_fd_close. */
weftResult_t weft_boot_connect(struct weft_boot *boot, const bool *wanted, int *sockets);

/* Collective. Hands `fd` over a Unix socket to each rank in `wanted`, which must want this one too, and takes
 * theirs. `fds[peer]` is -1 where none was wanted or the peer cannot be reached this way, which is no error.
 * An `fd` of -1 arrives as -1. Close with weft_fd_close. */
weftResult_t weft_boot_swap_fds(struct weft_boot *boot, const bool *wanted, int fd, int *fds);

/* Once the rank has joined: see local.h. */
struct weft_contact weft_boot_contact(const struct weft_boot *boot, int peer);

/* Tells every peer that this rank has failed, and why; they see "rank N: message". Only the first counts.
 * Never blocks, and may be called from an event. */
void weft_boot_fail(struct weft_boot *boot, weftResult_t code, const char *message);

/* Ends this rank's present and future waits, which return `code` (an error) and `message`. A cancelled
 * weft_boot_join passes both on to the ranks that are joining. Only the first call counts. */
void weft_boot_cancel(struct weft_boot *boot, weftResult_t code, const char *message);

/* For init's waits on other things than the control connections: fails once this rank has been cancelled or
 * any rank has published a failure. */
weftResult_t weft_boot_check(struct weft_boot *boot);

/* Tells every peer that this rank leaves in good order. Without it, they take the close for a death. */
void weft_boot_goodbye(struct weft_boot *boot, uint64_t calls);

/* Whether `peer` has said goodbye or its control connection has ended, even if no event has told of that yet.
 * From any thread. */
bool weft_boot_peer_has_gone(struct weft_boot *boot, int peer);

/* Sends what is queued, and frees. No event comes after it. Takes NULL. */
void weft_boot_close(struct weft_boot *boot);

#endif
