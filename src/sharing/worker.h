/* A thread that runs only while it has work. It runs inside the engine's `within`, so it may make CUDA calls
 * that block, and cannot invalidate another thread's capture. */
#ifndef WEFT_SHARING_WORKER_H
#define WEFT_SHARING_WORKER_H

#include <pthread.h>

#include "engine/engine.h"

struct weft_worker {
  const char *name;
  struct weft_engine *engine;
  void (*serve)(void *context); /* returns once it has no work, or must stop */
  void *context;

  pthread_mutex_t lock; /* guards the rest, and whatever its owner says */
  pthread_cond_t ended;
  bool running;
  int wakeup;           /* while it runs: ends its polls */
  atomic_bool notified; /* `serve` clears this before it looks for work */
  atomic_bool stopped;  /* its owner may clear this to allow a thread again */
};

void weft_worker_init(struct weft_worker *worker, const char *name, struct weft_engine *engine,
                      void (*serve)(void *), void *context);
void weft_worker_destroy(struct weft_worker *worker);

/* With the lock: there is new work. False if the worker is stopped, or no thread can be started. */
bool weft_worker_notify(struct weft_worker *worker);

/* Without the lock. Waits for the thread to end. */
void weft_worker_stop(struct weft_worker *worker);

bool weft_worker_must_stop(const struct weft_worker *worker);

/* Once this is true CUDA may be torn down at any moment, and a worker must leave it alone. */
bool weft_process_is_exiting(void);

#endif
