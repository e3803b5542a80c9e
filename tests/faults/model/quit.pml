/* A rank that gives up in the middle of a zero-copy allreduce in place: src/collectives/zero_copy/zero_copy.h.
 *
 * Three ranks have exchanged their offers. Each sums its own block of all the buffers, and stores that in all of
 * them. Rank 0 may give up before it starts or while it waits for the others, and then poisons its buffer. The
 * abort may take any time to reach them. A rank that succeeds must hold three right sums.
 *
 *   -DLATE_QUIT    the poison may be seen before the quit word
 *   -DSIGNAL_ALL   a rank signals even if it has seen the quit word, and only fails itself */
#define RANKS 3
#define AT(rank, block) buffers[(rank) * RANKS + (block)]

mtype = { INPUT, SUM, GARBAGE };

mtype buffers[RANKS * RANKS] = INPUT;
bool done[RANKS], quit;

proctype rank(byte me) {
  mtype sum = SUM;
  byte i;
  bool saw_quit;
  if :: me == 0 -> goto give_up :: true fi;
  for (i : 0 .. RANKS - 1) {
    sum = (AT(i, me) == INPUT -> sum : GARBAGE)
  }
  for (i : 0 .. RANKS - 1) {
    AT(i, me) = sum
  }
  saw_quit = quit;
#ifdef SIGNAL_ALL
  done[me] = true;
#else
  done[me] = !saw_quit;
#endif
  if
  :: !saw_quit && done[0] && done[1] && done[2] -> assert(AT(me, 0) == SUM && AT(me, 1) == SUM && AT(me, 2) == SUM)
  :: me == 0 -> goto give_up
  :: me != 0 && quit /* the abort */
  fi;
  goto finished;

give_up:
  skip; /* Spin would jump past the start of a loop that had the label */
#ifndef LATE_QUIT
  quit = true;
#endif
  for (i : 0 .. RANKS - 1) {
    AT(0, i) = GARBAGE
  }
  quit = true;
finished:
}

init {
  atomic { run rank(0); run rank(1); run rank(2) }
}
