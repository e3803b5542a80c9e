/* A rank's state, shared by the files behind bootstrap.h.
 *
 * The control thread reads every socket, stores what arrives under `lock`, and signals `wakeup`. The one
 * thread that waits checks under the same lock, and sleeps on `wakeup`. Of each pair of ranks, the higher
 * dials. */
#ifndef WEFT_BOOTSTRAP_STATE_H
#define WEFT_BOOTSTRAP_STATE_H

#include <pthread.h>

#include "bootstrap/bootstrap.h"
#include "bootstrap/call_description.h"
#include "bootstrap/id.h"
#include "bootstrap/link.h"
#include "bootstrap/listener.h"

/* A connection that a peer opened for one collective call, or -1 if it could not. */
struct weft_arrival {
  struct weft_arrival *next;
  uint32_t round;
  int fd;
};

struct weft_peer {
  struct weft_peer_info info; /* once dialled, it lists only the address that won */
  struct weft_link link;
  struct weft_watch watch;
  struct weft_boot *boot;
  struct weft_frames collective, direct, notes;
  struct weft_arrival *arrivals;
  struct weft_arrival *dialled; /* for the event of that name */
  bool linked, hung_up, ended;  /* its link has opened; has sent its last byte; has closed */
  struct weft_failure failure;  /* what it published, or how it died */
  bool left;
  uint64_t calls; /* from its goodbye */
  bool failure_reported, leaving_reported;
  bool death_unreported;
};

/* A rank's connection to the rendezvous, and what has come over it. */
struct weft_rendezvous_client {
  struct weft_link link;
  bool admitted, has_peer_list, done;
  struct weft_failure failure; /* why the rendezvous failed */
  struct weft_failure lost;    /* how the connection ended */
  struct weft_failure refusal; /* of a rank that may yet try again */
  struct weft_failure missing; /* the answer to WEFT_FRAME_MISSING */
};

struct weft_boot {
  int rank, nranks;
  struct weft_settings settings;
  struct weft_boot_events events;
  struct weft_id id;
  struct weft_interfaces interfaces; /* those that it listens on */
  pid_t pid;                         /* of the process that made it */
  uint64_t warn_at; /* when to log what init waits for; WEFT_NEVER once that or init is done */
  uint32_t round;   /* calls so far that opened connections */
  int wakeup;

  /* The loop's lock guards these. */
  struct weft_timer timer; /* while it runs, this rank holds the loop */
  struct weft_service service;
  struct weft_watch rendezvous_watch;
  bool raises_events; /* from joining to closing */
  bool has_events;    /* some peer has events to raise */
  uint64_t check_hosts_at;

  pthread_mutex_t lock; /* guards all below */
  bool said_goodbye;
  struct weft_failure cancelled;        /* what weft_boot_cancel was given */
  uint64_t sent_at;                     /* when queued bytes last went, while closing */
  struct weft_failure listener_failure; /* why it last could not accept a connection */
  struct weft_boot_call call;           /* the open one; zeroed during init, when every rank is a member */
  struct weft_failure interrupted;      /* ends that call's waits */
  uint64_t call_number;
  bool matching;            /* the members' descriptions of that call have not all come */
  bool member_revoked;      /* it has failed because a member's communicator was revoked */
  uint64_t waiting_since;   /* 0 unless the rank's thread is joining, or waits for `missing` */
  const bool *missing;      /* by rank */
  bool has_lost_connection; /* one that its dialler takes for made */
  struct weft_failure own_failure;
  struct weft_failure published; /* the first failure that any rank published, this one included */
  struct weft_rendezvous_client rendezvous;
  struct weft_peer peers[];
};

#endif
