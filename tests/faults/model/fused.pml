/* Agreeing to fuse a group: src/collectives/fused.h.
 *
 * Two ranks make the same six calls, and each cuts them into groups of one to three as it likes. A group's digest is
 * its length, and arrives before or after its signature. A rank must read just the data that its peer has written for
 * the same calls, so both must have fused them, or neither. In fused calls either rank's block may be empty. It then
 * sends nothing, and its peer waits for no data, so only a signature can show that it has read the peer's offer.
 *
 *   -DNO_PHASE              a rank takes the digest as soon as the signature has come
 *   -DFIRST_HALF            fused calls always move their data as the first of them
 *   -DNO_SECOND_HANDSHAKE   an even number of fused calls swap no signatures under the last one's number */
#define CALLS 6

#define PEER (1 - me)
#define AT(owner, number) ((owner) * 2 + (number) % 2)
#define OWN AT(me, call)

#ifdef NO_PHASE
#define HAS_ARRIVED true
#else
#define HAS_ARRIVED (digest_phases[OWN] == posted_phases[OWN])
#endif
#ifdef FIRST_HALF
#define MOVER call
#else
#define MOVER (fused % 2 -> call : call + fused - 1)
#endif
#ifdef NO_SECOND_HANDSHAKE
#define SHAKES_AGAIN false
#else
#define SHAKES_AGAIN (fused % 2 == 0)
#endif
#define SENDS(rank) (!(empty_blocks[call] >> (rank) & 1))

byte mailboxes[4], digests[4];
bit offered[4], posted_phases[4], digest_phases[4];
byte slots[4]; /* each holds a call's number and how many were fused with it */
bit filled[4];
byte empty_blocks[CALLS]; /* a bit for each rank, which the first to fuse these calls chooses for both */
bit chosen[CALLS];

proctype rank(byte me) {
  byte call, left, length, fused;
  bit phases[2];
  bool stores_digest, posts;
  do
  :: call < CALLS ->
     if
     :: left > 0 -> length = 1 /* the rest of a group that runs in turn */
     :: left == 0 ->
        if :: length = 1 :: call + 2 <= CALLS -> length = 2 :: call + 3 <= CALLS -> length = 3 fi;
        left = length
     fi;
     d_step { stores_digest = length > 1; phases[call % 2] = phases[call % 2] ^ stores_digest; posts = true }
     do
     :: d_step { stores_digest ->
          digests[AT(PEER, call)] = length;
          digest_phases[AT(PEER, call)] = phases[call % 2];
          stores_digest = false
        }
     :: d_step { posts ->
          mailboxes[AT(PEER, call)] = call + 1;
          offered[AT(PEER, call)] = length > 1;
          posted_phases[AT(PEER, call)] = phases[call % 2];
          posts = false
        }
     :: !stores_digest && !posts -> break
     od;
     fused = 1;
     if
     :: length > 1 ->
        d_step {
          mailboxes[OWN] == call + 1 && (!offered[OWN] || HAS_ARRIVED) ->
          fused = (offered[OWN] && digests[OWN] == length -> length : 1)
        }
     :: else
     fi;
     atomic {
       if
       :: fused > 1 && !chosen[call] ->
          chosen[call] = true;
          if
          :: skip
          :: empty_blocks[call] = 1
          :: empty_blocks[call] = 2
          :: empty_blocks[call] = 3
          fi
       :: else
       fi
     }
     d_step {
       if
       :: SENDS(me) ->
          assert(!filled[AT(PEER, MOVER)]);
          slots[AT(PEER, MOVER)] = 4 * call + fused;
          filled[AT(PEER, MOVER)] = true
       :: else
       fi;
       if
       :: SHAKES_AGAIN -> mailboxes[AT(PEER, MOVER)] = MOVER + 1
       :: else
       fi
     }
     d_step {
       (!SENDS(PEER) || filled[AT(me, MOVER)]) &&
         (fused > 1 && !SHAKES_AGAIN || mailboxes[AT(me, MOVER)] == MOVER + 1) ->
       if
       :: SENDS(PEER) ->
          assert(slots[AT(me, MOVER)] == 4 * call + fused);
          filled[AT(me, MOVER)] = false
       :: else
       fi;
       call = call + fused;
       left = left - fused
     }
  :: else -> break
  od
}

init {
  atomic { run rank(0); run rank(1) }
}
