#include "sharing/worker.h"

#include <stdlib.h>

#include "base/fd.h"
#include "base/thread.h"
#include "bootstrap/socket.h"

static atomic_bool exiting;

static void note_exit(void) {
  exiting = true;
}

/* Handlers run in reverse order, and CUDA has registered its own by now. */
static void watch_exit(void) {
  atexit(note_exit);
}

bool weft_process_is_exiting(void) {
  return exiting;
}

bool weft_worker_must_stop(const struct weft_worker *worker) {
  return worker->stopped || exiting;
}

void weft_worker_init(struct weft_worker *worker, const char *name, struct weft_engine *engine,
                      void (*serve)(void *), void *context) {
  *worker =
      (struct weft_worker){.name = name, .engine = engine, .serve = serve, .context = context, .wakeup = -1};
  pthread_mutex_init(&worker->lock, NULL);
  pthread_cond_init(&worker->ended, NULL);
}

void weft_worker_destroy(struct weft_worker *worker) {
  pthread_cond_destroy(&worker->ended);
  pthread_mutex_destroy(&worker->lock);
}

static weftResult_t serve(weftComm_t unused, void *argument) {
  (void)unused;
  struct weft_worker *worker = argument;
  worker->serve(worker->context);
  return weftSuccess;
}

/* Work may have come since `serve` last looked. */
static void *run(void *argument) {
  struct weft_worker *worker = argument;
  for (bool again = true; again;) {
    weftResult_t result = worker->engine->ops->within(worker->engine, serve, NULL, worker);
    pthread_mutex_lock(&worker->lock);
    again = worker->running = !result && worker->notified && !weft_worker_must_stop(worker);
    if (!again) {
      weft_fd_close(&worker->wakeup);
      pthread_cond_broadcast(&worker->ended);
    }
    pthread_mutex_unlock(&worker->lock);
  }
  return NULL;
}

bool weft_worker_notify(struct weft_worker *worker) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (weft_worker_must_stop(worker))
    return false;
  worker->notified = true;
  if (worker->running) {
    weft_wakeup_signal(worker->wakeup);
    return true;
  }
  pthread_once(&once, watch_exit);
  pthread_t thread;
  worker->running =
      !weft_wakeup_open(&worker->wakeup) && !weft_thread_start(&thread, worker->name, run, worker);
  if (worker->running) {
    pthread_detach(thread);
  } else {
    weft_fd_close(&worker->wakeup);
    weft_log_once(WEFT_LOG_INFO, "calls on shared buffers are staged: %s", weft_error_message());
  }
  return worker->running;
}

void weft_worker_stop(struct weft_worker *worker) {
  pthread_mutex_lock(&worker->lock);
  worker->stopped = true;
  if (worker->running)
    weft_wakeup_signal(worker->wakeup);
  while (worker->running)
    pthread_cond_wait(&worker->ended, &worker->lock);
  pthread_mutex_unlock(&worker->lock);
}
