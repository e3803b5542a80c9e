/* Calls, and what the lanes report of them, in words. */
#ifndef WEFT_COMM_DESCRIBE_H
#define WEFT_COMM_DESCRIBE_H

#include "comm/peers.h"

const char *weft_type_name(weftDataType_t type);

enum { WEFT_CALL_TEXT_BYTES = 160 };
void weft_describe_call(struct weft_signature signature, char text[WEFT_CALL_TEXT_BYTES]);

/* A call and its number: "weftBarrier() as collective 7". */
enum { WEFT_WAIT_TEXT_BYTES = WEFT_CONTROL_TEXT_BYTES + 32 };
void weft_describe_wait(const struct weft_rank_wait *wait, char text[WEFT_WAIT_TEXT_BYTES]);

/* Returns the collective's number, or 0 for sends and receives. */
enum { WEFT_RECORD_TEXT_BYTES = WEFT_CALL_TEXT_BYTES + 32 };
uint64_t weft_describe_record(const struct weft_membership *members, const struct weft_call_record *record,
                              char text[WEFT_RECORD_TEXT_BYTES]);

/* Each words a lane's or a one-sided wait's report, and returns the error that it amounts to. */
weftResult_t weft_describe_report(const struct weft_peers *peers, const struct weft_report *report,
                                  enum weft_fault fault, char message[WEFT_MESSAGE_BYTES]);
weftResult_t weft_describe_rma_report(const struct weft_peers *peers, uint64_t report,
                                      char message[WEFT_MESSAGE_BYTES]);

#endif
