/* A communicator: its parts, its one state, and the queue in which its control operations take turns.
 *
 * A control operation is anything that blocks on the peers or changes the state: init, split, shrink, grow,
 * suspend, resume, finalize, an out-of-band call, and making or freeing a window or a plan. Revoke and abort
 * interrupt every operation in the queue, and the communicator is freed only once the queue is empty.
 *
 * Locks are taken in this order: calls.lock, life.connection_lock, life.lock (a child's before its parent's),
 * health.lock, and the bootstrap's. */
#ifndef WEFT_COMM_COMM_H
#define WEFT_COMM_COMM_H

#include "base/fork.h"
#include "collectives/compound_plan.h"
#include "comm/health.h"
#include "comm/operators.h"
#include "sharing/sharing.h"

#define WEFT_COMM_MAGIC 0x57454654434f4d4du

/* The state only moves down this list, except that a resume returns to WEFT_COMM_READY. A failure does not
 * change it: the health keeps that. */
enum weft_comm_state {
  WEFT_COMM_STARTING,
  WEFT_COMM_READY,
  WEFT_COMM_SUSPENDED,
  WEFT_COMM_FINALIZED,
  WEFT_COMM_REVOKED,
  WEFT_COMM_CLOSED, /* destroyed, or its init failed */
  WEFT_COMM_ABORTED,
};

/* One control operation's place in the queue. */
struct weft_turn {
  struct weft_turn *next;
  const char *_Atomic interrupted; /* why it must end early, or NULL */
  struct weft_health *child;       /* of the communicator that it is connecting, if any */
};

struct weft_life {
  atomic_int references; /* the user's, and one for each call, group entry, batch and plan */
  _Atomic enum weft_comm_state state;
  pthread_rwlock_t connection_lock; /* readers keep the channels open and mapped: see weft_comm_pin */

  pthread_mutex_t lock; /* guards changes of `state`, and the rest of this struct */
  pthread_cond_t changed;
  struct weft_turn *queue;       /* the first one is running */
  bool released;                 /* a destroy or abort has taken the user's reference */
  struct weftComm *parent;       /* while a split, shrink or grow makes this communicator: its parent, */
  struct weft_turn *parent_turn; /* and that operation in the parent's queue */
};

/* The plan of the last call of one kind, which a decode loop repeats. */
struct weft_cached_plan {
  uint64_t bytes;
  uint32_t wire_unit;
  struct weft_plan plan; /* it has no lanes before the first call */
};

struct weft_calls {
  pthread_mutex_t lock; /* held while a call runs or is launched, and while the engine's memory changes */
  _Atomic uint64_t posts_begun, posts_done; /* gates that a host communicator runs on other threads */
  struct weft_cached_plan plans[WEFT_KINDS];
  struct weft_operators operators;
  struct weft_pair_rules pair_rules; /* they have no lanes before the first variable alltoall */
  struct weft_compound_room room;    /* for the calling thread, which may have little stack */
};

/* How a communicator ends the one-sided state that a higher layer has given it. */
struct weft_rma_hooks {
  /* Waits for batches, and for the requests that unmapped peers have yet to serve. */
  weftResult_t (*drain)(struct weftComm *comm, void *deadline);
  /* Ends its use of the connections and of the lanes' status. */
  void (*stop)(struct weftComm *comm);
  /* Frees it, once the calls have ended. */
  void (*close)(struct weftComm *comm);
};

/* A handle from weftCommRegister, or memory to free with the communicator. */
struct weft_registration {
  struct weft_registration *next;
  void *owned;
  uint64_t region;            /* from weft_sharing_register */
  struct weft_region *pinned; /* from weft_comm_pin_memory */
};

struct weftComm {
  uint64_t magic;
  unsigned fork_depth;   /* of the process that made it */
  struct weftComm *next; /* in the process's list */
  struct weft_settings settings;

  struct weft_life life;
  struct weft_membership members;
  struct weft_health health;
  struct weft_engine engine;
  struct weft_calls calls;
  struct weft_sharer *sharing; /* NULL unless the ranks can map each other's buffers */

  struct weft_onesided *onesided; /* these two are NULL before the first window */
  const struct weft_rma_hooks *rma_hooks;
  struct weft_registration *registrations; /* these two are guarded by life.lock */
  weftUniqueId grow_id;                    /* from weftCommGetUniqueId, until a grow uses it */
};

/* ---- References ---- */

/* A communicator that has yet to start, on the calling thread's current device unless `device` is one. */
weftResult_t weft_comm_create(struct weftComm **comm, const struct weft_settings *settings, int device);

void weft_comm_hold(struct weftComm *comm);
void weft_comm_drop(struct weftComm *comm);

/* Holds the communicator if the handle names one, without touching it otherwise. So it is safe while another
 * thread frees the communicator. It takes a lock of the process, which collectives must not. */
weftResult_t weft_comm_acquire(struct weftComm *handle);

/* The same, and then weft_comm_check. */
weftResult_t weft_comm_acquire_connected(struct weftComm *handle);

/* Takes over the user's reference. False if another destroy or abort already has. */
bool weft_comm_release(struct weftComm *comm);

/* Stores `id` as the one for the next grow, and returns the one before. An empty id stands for none. */
weftUniqueId weft_comm_swap_grow_id(struct weftComm *comm, weftUniqueId id);

/* Makes a registration. `owned` is NULL, or memory from the engine's `allocate` that the communicator's calls
 * may still use, and that is freed with the communicator. */
struct weft_registration *weft_comm_register(struct weftComm *comm, void *owned);

/* Registers a user's buffer with the rank's NICs, with its device current. NULL where they cannot use it,
 * which only costs copies. Unpinning takes NULL, and does nothing once the communicator is closed. */
struct weft_region *weft_comm_pin_memory(struct weftComm *comm, enum weft_region_use use, void *buffer,
                                         size_t bytes);
void weft_comm_unpin_memory(struct weftComm *comm, struct weft_region *region);

/* ---- The state ---- */

static inline weftResult_t weft_comm_check_handle(const struct weftComm *comm) {
  bool is_live = comm && comm->magic == WEFT_COMM_MAGIC;
  if (is_live && comm->fork_depth == weft_fork_depth)
    return weftSuccess;
  if (is_live)
    weft_fail(weftInvalidArgument, "comm was made before a fork, and only the parent process can use it");
  else
    weft_fail(weftInvalidArgument, "comm is %s", comm ? "not a live communicator" : "NULL");
  return weftInvalidArgument;
}

static inline bool weft_comm_is_connected(const struct weftComm *comm) {
  enum weft_comm_state state = comm->life.state;
  return state > WEFT_COMM_STARTING && state < WEFT_COMM_CLOSED;
}

void weft_comm_await_init(struct weftComm *comm);

/* Checks the handle, waits for a non-blocking init to end, and checks that the communicator is connected. */
weftResult_t weft_comm_check(struct weftComm *comm);

/* Why calls have been stopped, if they have: the sticky error, a revoke or an abort. Sets the message. */
weftResult_t weft_comm_error(struct weftComm *comm);

/* Why the communicator takes no new call, unless its state is `wanted` and it has not failed. */
weftResult_t weft_comm_require(struct weftComm *comm, enum weft_comm_state wanted);

/* Changes the state if it is `from`. */
void weft_comm_change(struct weftComm *comm, enum weft_comm_state from, enum weft_comm_state to);

/* Moves the state down to `state`, unless it is there or further already. */
void weft_comm_advance(struct weftComm *comm, enum weft_comm_state state);

/* Advances the state to WEFT_COMM_ABORTED or, once init has ended, to WEFT_COMM_REVOKED. It ends every
 * running call and queued operation. */
void weft_comm_interrupt(struct weftComm *comm, enum weft_comm_state state);

/* For threads other than the caller's: keeps the channels open until weft_comm_unpin, and says whether they
 * are. Unpin whatever the result. */
bool weft_comm_pin(struct weftComm *comm);
void weft_comm_unpin(struct weftComm *comm);

/* Runs `body` where it may allocate and wait: on the communicator's device, and outside any graph capture. */
static inline weftResult_t weft_comm_within(struct weftComm *comm, weft_comm_body *body, void *argument) {
  return comm->engine.ops->within(&comm->engine, body, comm, argument);
}

/* Records a failure of this rank's own, with the thread's message. Passes `result` through, weftSuccess too.
 */
weftResult_t weft_comm_fail(struct weftComm *comm, weftResult_t result);

/* Brings the engine's readable counters up to date. On a GPU it may block, so it needs no pin. The
 * communicator must have been connected. */
weftResult_t weft_comm_fetch_counters(struct weftComm *comm);

/* Ends a call that the peers may wait for: if `result` is a refusal, the warning about their wait will show
 * the thread's message. `handle` may be invalid. Passes `result` through. */
weftResult_t weft_comm_note_result(struct weftComm *handle, weftResult_t result);

/* ---- The queue ---- */

/* `turn` is zeroed, and stays put until it is dequeued. */
void weft_comm_enqueue(struct weftComm *comm, struct weft_turn *turn);
void weft_comm_dequeue(struct weftComm *comm, struct weft_turn *turn);

/* Waits until `turn` is first. It fails if the turn is interrupted, or the communicator not connected. */
weftResult_t weft_comm_await_turn(struct weftComm *comm, const struct weft_turn *turn);

void weft_comm_await_empty_queue(struct weftComm *comm);

/* Ends the wait for a starting communicator, whose init has `turn`: it is ready unless that was interrupted.
 */
weftResult_t weft_comm_become_ready(struct weftComm *comm, const struct weft_turn *turn);

/* For the running operation: whether it has been interrupted. */
weftResult_t weft_comm_check_turn(struct weftComm *comm);

/* For the running operation: opens its call on the control connections, unless it has been interrupted. */
weftResult_t weft_comm_open_call(struct weftComm *comm, const struct weft_boot_call *call);

/* From now on, aborting `child` also interrupts `turn`, the running operation of `parent` that makes it. A
 * NULL `parent` ends that. */
void weft_comm_link_to_parent(struct weftComm *child, struct weftComm *parent, struct weft_turn *turn);

/* For the running operation: from now on, whatever fails its control call also ends the init of `child`. NULL
 * ends that. */
void weft_comm_watch_child(struct weftComm *comm, struct weft_health *child);

/* What the control connections report to. */
struct weft_boot_events weft_comm_events(struct weftComm *comm);

#endif
