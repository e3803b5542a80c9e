#include "comm/suspend.h"

#include "comm/control.h"

static void set_suspended(struct weftComm *comm, bool suspended) {
  pthread_rwlock_wrlock(&comm->life.connection_lock);
  comm->engine.suspended = suspended;
  pthread_rwlock_unlock(&comm->life.connection_lock);
  weft_comm_change(comm, suspended ? WEFT_COMM_READY : WEFT_COMM_SUSPENDED,
                   suspended ? WEFT_COMM_SUSPENDED : WEFT_COMM_READY);
}

/* A rank matches only after its calls have ended, so once all have matched, nobody writes to a peer's
 * buffers. */
weftResult_t weft_comm_suspend(struct weftComm *comm, void *unused) {
  (void)unused;
  struct weft_engine *engine = &comm->engine;
  weftResult_t result = weft_control_settle(comm);
  if (!result)
    result = weft_comm_require(comm, WEFT_COMM_READY);
  if (!result)
    result = weft_control_match(comm, "weftCommSuspend");
  if (!result)
    result = weft_control_agree(comm, engine->ops->save_buffers(engine));
  if (result)
    return result;
  set_suspended(comm, true);
  result = weft_control_fail(comm, engine->ops->release_buffers(engine));
  if (!result)
    weft_sharing_suspend(comm->sharing);
  /* Memory goes back to the driver only once every peer has unmapped it. */
  return result ? result : weft_control_agree(comm, weftSuccess);
}

weftResult_t weft_comm_resume(struct weftComm *comm, void *unused) {
  (void)unused;
  struct weft_engine *engine = &comm->engine;
  /* A graph that was replayed meanwhile must find the lanes still marked, as it does on the other ranks. */
  weftResult_t result = weft_control_settle(comm);
  if (!result)
    result = weft_comm_require(comm, WEFT_COMM_SUSPENDED);
  if (!result)
    result = weft_control_match(comm, "weftCommResume");
  if (result)
    return result;
  result = weft_control_agree(comm, engine->ops->reserve_buffers(engine));
  if (!result)
    result = weft_control_fail(comm, engine->ops->restore_buffers(engine));
  weft_sharing_resume_imports(comm->sharing);
  if (!result) /* no rank writes to a peer before that peer's buffers are refilled */
    result = weft_control_agree(comm, weftSuccess);
  if (result) {
    engine->ops->release_buffers(engine);
    return result;
  }
  set_suspended(comm, false);
  weft_sharing_resume_exports(comm->sharing);
  return weftSuccess;
}
