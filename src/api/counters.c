/* Reading a communicator's counters. */
#include "collectives/traits.h"
#include "comm/checks.h"
#include "comm/describe.h"

_Static_assert(WEFT_RECENT_CALLS < WEFT_CALL_RECORDS, "the oldest record is the next to be overwritten");
_Static_assert(sizeof((weftRecentCall_t){0}).text >= WEFT_RECORD_TEXT_BYTES, "a call's description fits");

/* The caller's array, which may be too short for all that is found. */
struct listing {
  void *items;
  size_t capacity, count;
};

typedef void lister(const struct weftComm *comm, const struct weft_snapshot *snapshot,
                    struct listing *listing);

static weftResult_t take_snapshot(struct weftComm *comm, struct weft_snapshot *snapshot) {
  weftResult_t result = weft_comm_fetch_counters(comm);
  if (result)
    return result;
  if (weft_comm_pin(comm))
    weft_snapshot_take(snapshot, comm->engine.readable_lane, comm->engine.readable_counters);
  else
    result = weft_comm_error(comm);
  weft_comm_unpin(comm);
  return result;
}

static weftResult_t query(weftComm_t comm, lister *list, struct listing listing, size_t *count) {
  weftResult_t result = weft_check_pointer(count, "count");
  if (!result && listing.capacity)
    result = weft_check_pointer(listing.items, "the array");
  if (!result)
    result = weft_comm_acquire_connected(comm);
  if (result)
    return result;
  struct weft_snapshot snapshot = {0};
  result = take_snapshot(comm, &snapshot);
  if (!result) {
    list(comm, &snapshot, &listing);
    *count = listing.count;
  }
  weft_comm_drop(comm);
  return result;
}

static void list_counters(const struct weftComm *comm, const struct weft_snapshot *snapshot,
                          struct listing *listing) {
  (void)comm;
  for (int kind = 0; kind < WEFT_KINDS; kind++) {
    for (int size_class = 0; size_class < WEFT_SIZE_CLASS_COUNT; size_class++) {
      const struct weft_call_total *total = &snapshot->counters.totals[kind][size_class];
      if (total->calls && listing->count++ < listing->capacity)
        ((weftCounter_t *)listing->items)[listing->count - 1] =
            (weftCounter_t){weft_traits_of(kind)->function, weft_size_class_limit(size_class), total->calls,
                            total->bytes, total->ns};
    }
  }
}

weftResult_t weftCommGetCounters(weftComm_t comm, weftCounter_t *counters, size_t capacity, size_t *count) {
  return weft_api_result(__func__,
                         query(comm, list_counters, (struct listing){counters, capacity, 0}, count));
}

static void count_zero_copy(const struct weftComm *comm, const struct weft_snapshot *snapshot,
                            struct listing *listing) {
  (void)comm;
  *(uint64_t *)listing->items = snapshot->counters.zero_copy_calls;
}

weftResult_t weftCommGetZeroCopyCalls(weftComm_t comm, uint64_t *calls) {
  weftResult_t result = weft_check_pointer(calls, "calls");
  if (!result)
    result = query(comm, count_zero_copy, (struct listing){calls, 1, 0}, &(size_t){0});
  return weft_api_result(__func__, result);
}

static void list_calls(const struct weftComm *comm, const struct weft_snapshot *snapshot,
                       struct listing *listing) {
  for (unsigned age = 0; age <= WEFT_RECENT_CALLS && listing->count < WEFT_RECENT_CALLS; age++) {
    const struct weft_call_record *record = weft_snapshot_record(snapshot, age);
    if (!record || listing->count++ >= listing->capacity)
      continue;
    weftRecentCall_t *call = (weftRecentCall_t *)listing->items + listing->count - 1;
    call->running = record->ns == WEFT_STILL_RUNNING;
    call->nanoseconds = call->running ? 0 : record->ns;
    call->collective = weft_describe_record(&comm->members, record, call->text);
  }
}

weftResult_t weftCommGetRecentCalls(weftComm_t comm, weftRecentCall_t *calls, size_t capacity,
                                    size_t *count) {
  return weft_api_result(__func__, query(comm, list_calls, (struct listing){calls, capacity, 0}, count));
}
