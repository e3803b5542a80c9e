#include "engine/mapping_lock.h"

#include "base/fork.h"

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

WEFT_IN_FORKED_CHILD(reset_mapping_lock) {
  pthread_rwlock_init(&lock, NULL);
}

void weft_launch_begin(void) {
  pthread_rwlock_rdlock(&lock);
}

void weft_launch_end(void) {
  pthread_rwlock_unlock(&lock);
}

bool weft_mapping_try_begin(bool (*is_idle)(void)) {
  if (pthread_rwlock_trywrlock(&lock))
    return false;
  if (is_idle())
    return true;
  pthread_rwlock_unlock(&lock);
  return false;
}

void weft_mapping_end(void) {
  pthread_rwlock_unlock(&lock);
}
