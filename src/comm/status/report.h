/* What a rank tells `weft status` of itself, and how the two talk.
 *
 * A process that has a communicator listens on an abstract Unix socket whose name begins with
 * WEFT_STATUS_PREFIX. Both ends send notes, framed as on a control connection. The command sends questions,
 * each a u32 serial and a u16 rank:
 *
 *   serial 0       for a report from each of the process's communicators
 *   another one    for the report of that rank of that communicator, which the process gets from the peer
 *
 * Each answer is the u32 serial of one of the process's communicators, and a report. The first question's
 * answers are preceded by a note that holds only their number, as a u32. */
#ifndef WEFT_COMM_STATUS_REPORT_H
#define WEFT_COMM_STATUS_REPORT_H

#include <stdlib.h>

#include "bootstrap/codec.h"
#include "comm/wait_kind.h"
#include "device/counters.h"
#include "topology/endpoint.h"

#define WEFT_STATUS_PREFIX "weft-status-"

enum { WEFT_STATUS_QUESTION_BYTES = 6, WEFT_STATUS_TEXT_BYTES = 320, WEFT_STATUS_NAME_BYTES = 32 };
enum { WEFT_REPORT_BYTES = 16384 + WEFT_MAX_RANKS * (WEFT_NAME_BYTES + 32) }; /* at most */

/* What a rank knows of another without asking it. */
struct weft_reported_peer {
  uint64_t waited_ns; /* for it, since init */
  bool is_awaited;

  /* Only if the report `has_directory`. */
  char host[WEFT_NAME_BYTES];
  uint32_t pid;
  uint64_t pid_namespace;
  bool is_near;           /* on the reporting rank's host */
  uint8_t state, channel; /* a weftPeerState_t, and a weftChannel_t */
};

/* Text that does not apply is empty. */
struct weft_status_report {
  uint64_t communicator; /* its hash; during init, a digest of its id */
  uint16_t rank, nranks;
  char host[WEFT_NAME_BYTES];
  uint32_t pid;
  uint8_t gpu;  /* one more than its device, or 0 */
  uint64_t now; /* on its own clock */
  char state[WEFT_STATUS_NAME_BYTES];
  char failure[WEFT_MESSAGE_BYTES];
  char refused[WEFT_STATUS_TEXT_BYTES];
  uint64_t refused_ago_ns;

  /* The call that it is in. It waits there unless `waited_ns` is 0. */
  uint8_t kind; /* an enum weft_wait_kind */
  char name[WEFT_STATUS_NAME_BYTES], call[WEFT_STATUS_TEXT_BYTES];
  uint64_t number, waited_ns;
  char elsewhere[WEFT_STATUS_TEXT_BYTES]; /* a wait of its process in another communicator */

  bool has_counters; /* false in init, and if the GPU did not hand them over in time */
  uint64_t collectives, zero_copy_calls;
  uint32_t launches;
  char last_call[WEFT_STATUS_TEXT_BYTES];
  struct weft_call_total totals[WEFT_KINDS][WEFT_SIZE_CLASS_COUNT];

  bool has_directory;
  struct weft_reported_peer peers[]; /* by rank */
};

/* Zeroed but for `nranks`, and freed with free. NULL if there is no memory. */
struct weft_status_report *weft_report_new(int nranks);

void weft_report_encode(struct weft_writer *out, struct weft_status_report *report);

/* Safe on any bytes; NULL if they are no report. The text is as the rank sent it, and may not be printable.
 */
struct weft_status_report *weft_report_decode(struct weft_reader *in);

#endif
