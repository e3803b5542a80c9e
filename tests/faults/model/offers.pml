/* Zero-copy calls and the offers that start them: src/collectives/zero_copy.
 *
 * Two ranks make five calls, and each makes an offer in any of them. An offer's word and its signature arrive in
 * either order. If both ranks have offered, each reads the other's input through the address that it was sent. Rank 0
 * may give up at any point, and then overwrites its input. A rank that succeeds must have read this call's input.
 *
 *   -DNO_PHASE     a rank takes the offer's word as soon as the signature has come
 *   -DNO_BARRIER   a rank returns without waiting for the other to have read its input
 *   -DNO_QUIT      a rank that gives up does not say so before it overwrites its input */
#define CALLS 5 /* a word is then written, left alone and written again */
#define GARBAGE 255

#define PEER (1 - me)
#define AT(owner) ((owner) * 2 + call % 2)

#ifdef NO_PHASE
#define HAS_ARRIVED true
#else
#define HAS_ARRIVED (word_phases[AT(me)] == posted_phases[AT(me)])
#endif
#ifdef NO_BARRIER
#define PEER_IS_DONE true
#else
#define PEER_IS_DONE (signals[me] > call)
#endif

byte inputs[2];               /* each rank's input, which holds the number of its call */
byte mailboxes[4], words[4];  /* a word is the number of the call whose addresses it holds */
bit offered[4], posted_phases[4], word_phases[4];
byte signals[2];
bool quit;

proctype rank(byte me) {
  byte call, seen;
  bit phases[2];
  bool offers, stores_word, posts;
  do
  :: call < CALLS ->
     if :: offers = true :: offers = false fi;
     d_step {
       inputs[me] = call + 1;
       phases[call % 2] = phases[call % 2] ^ offers;
       stores_word = offers;
       posts = true
     }
     do
     :: d_step { stores_word -> words[AT(PEER)] = call + 1; word_phases[AT(PEER)] = phases[call % 2]; stores_word = false }
     :: d_step { posts ->
          mailboxes[AT(PEER)] = call + 1;
          offered[AT(PEER)] = offers;
          posted_phases[AT(PEER)] = phases[call % 2];
          posts = false
        }
     :: !stores_word && !posts -> break
     od;
     if
     :: mailboxes[AT(me)] == call + 1 && (!offers || !offered[AT(me)] || HAS_ARRIVED)
     :: me == 0 || quit -> break
     fi;
     if
     :: offers && offered[AT(me)] ->
        seen = (words[AT(me)] == call + 1 -> inputs[PEER] : GARBAGE);
        if
        :: me == 1 && quit -> break
        :: else -> signals[PEER] = call + 1
        fi;
        if
        :: PEER_IS_DONE -> assert(seen == call + 1)
        :: me == 0 || quit -> break
        fi
     :: else
     fi;
     call++
  :: else -> goto finished
  od;
#ifndef NO_QUIT
  quit = true;
#endif
  inputs[me] = GARBAGE;
  quit = true; /* the abort, which ends the other rank's waits */
finished:
}

init {
  atomic { run rank(0); run rank(1) }
}
