/* Causing faults, and timing how long the ranks take to notice them. */
#ifndef FAULTS_FAULTS_H
#define FAULTS_FAULTS_H

#include <stdatomic.h>

#include "support/census.h"
#include "support/ranks.h"

enum { LEAST_RANKS = 3, MOST_RANKS = 8 };

/* Memory that the ranks share with each other and with the main process. Each case finds it zeroed. */
extern struct shared {
  int variant;                      /* which of the case's variants this is */
  _Atomic double fault_at, slowest; /* when the last fault was, and the longest that a rank took to notice */
  atomic_int poisoned, wrong;       /* counts of outputs */
  atomic_int hangs;
  atomic_int callers;        /* how many ranks have made the call under test */
  atomic_bool finished;      /* a case may set it, for a rank that no barrier reaches */
  atomic_bool abort_gave_up; /* an abort took so long that it may have left data unconfirmed */
} * shared;

/* Puts a description of the variant in the place of the case's name, in this rank's reports. */
void name_variant(const struct rank *self, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Collective. check_no_leak checks that the process holds no more than it did at the census. */
struct census census_of_ranks(struct rank *self);
void check_no_leak(struct rank *self, struct census before);

/* The seconds that a prompt answer may take. Weft promises 1 s, but a loaded machine cannot be held to that.
 */
double patience(const struct rank *self);

/* mark_fault starts a clock that all ranks share, and check_prompt checks that it is within `patience`. */
void mark_fault(void);
void check_prompt(const struct rank *self, const char *what);

/* Sends `signal` to a rank's process after a delay, from a new thread. */
struct delayed_signal {
  struct rank *self;
  int victim, signal;
  unsigned delay_us;
  pthread_t thread;
};
void delayed_signal_start(struct delayed_signal *delayed);

/* Ends this rank's process, as a program does that forgets to free its communicators. */
_Noreturn void exit_without_destroy(struct rank *self);

/* Kills this rank's process. The case still fails if a check on this thread has. */
_Noreturn void die_abruptly(struct rank *self);

/* Sends SIGSTOP to another rank's process, and waits until it has stopped. */
void stop_rank(const struct rank *self, int victim);

/* The kernel's letter for the state of a thread: S if it sleeps, T if it is stopped, and so on. */
char thread_state(pid_t tid);

#endif
