#include "engine/mapping_lock.h"

#include <stdatomic.h>

#include "base/fork.h"

/* Devices beyond this many share locks. */
enum { LOCKS = 64 };

/* A mapping takes it to write, and a launch to read. */
static struct mapping_lock {
  _Alignas(64) pthread_rwlock_t rwlock;
  atomic_uint launches; /* that have ended */
} locks[LOCKS];

__attribute__((constructor)) static void init_locks(void) {
  for (int i = 0; i < LOCKS; i++)
    pthread_rwlock_init(&locks[i].rwlock, NULL);
}

WEFT_IN_FORKED_CHILD(reset_locks) {
  init_locks();
}

static struct mapping_lock *lock_of(int device) {
  return &locks[device % LOCKS];
}

void weft_launch_begin(int device) {
  pthread_rwlock_rdlock(&lock_of(device)->rwlock);
}

void weft_launch_end(int device) {
  lock_of(device)->launches++;
  pthread_rwlock_unlock(&lock_of(device)->rwlock);
}

/* A launch that `is_idle` has missed either still holds the lock, or has been counted since. */
bool weft_mapping_try_begin(int device, bool (*is_idle)(void)) {
  struct mapping_lock *lock = lock_of(device);
  unsigned launches = lock->launches;
  if (!is_idle() || pthread_rwlock_trywrlock(&lock->rwlock))
    return false;
  if (lock->launches == launches)
    return true;
  pthread_rwlock_unlock(&lock->rwlock);
  return false;
}

void weft_mapping_end(int device) {
  pthread_rwlock_unlock(&lock_of(device)->rwlock);
}
