#include "comm/status/report.h"

#include "bootstrap/handshake.h"

/* One list of fields serves both directions: exactly one of these is set. */
struct codec {
  struct weft_writer *out;
  struct weft_reader *in;
};

static uint64_t pass_number(struct codec codec, uint64_t value, size_t bytes) {
  uint64_t read = 0;
  for (size_t i = 0; i < bytes; i++) {
    if (codec.out)
      weft_put_u8(codec.out, (uint8_t)(value >> 8 * i));
    else
      read |= (uint64_t)weft_get_u8(codec.in) << 8 * i;
  }
  return codec.out ? value : read;
}

static void pass_text(struct codec codec, char *text, size_t size) {
  if (codec.out)
    weft_put_string(codec.out, text);
  else
    weft_get_string(codec.in, text, size);
}

#define NUMBER(field) ((field) = (__typeof__(field))pass_number(codec, field, sizeof(field)))
#define TEXT(field) pass_text(codec, field, sizeof(field))

static void pass_peer(struct codec codec, struct weft_reported_peer *peer, bool has_directory) {
  NUMBER(peer->waited_ns);
  NUMBER(peer->is_awaited);
  if (!has_directory)
    return;
  TEXT(peer->host);
  NUMBER(peer->pid);
  NUMBER(peer->pid_namespace);
  NUMBER(peer->is_near);
  NUMBER(peer->state);
  NUMBER(peer->channel);
}

static void pass_total(struct codec codec, struct weft_call_total *total) {
  if (!pass_number(codec, total->calls != 0, 1))
    return;
  NUMBER(total->calls);
  NUMBER(total->bytes);
  NUMBER(total->ns);
}

static void pass_report(struct codec codec, struct weft_status_report *report) {
  NUMBER(report->communicator);
  NUMBER(report->rank);
  TEXT(report->host);
  NUMBER(report->pid);
  NUMBER(report->gpu);
  NUMBER(report->now);
  TEXT(report->state);
  TEXT(report->failure);
  TEXT(report->refused);
  NUMBER(report->refused_ago_ns);
  NUMBER(report->kind);
  TEXT(report->name);
  TEXT(report->call);
  NUMBER(report->number);
  NUMBER(report->waited_ns);
  TEXT(report->elsewhere);
  NUMBER(report->has_counters);
  NUMBER(report->collectives);
  NUMBER(report->zero_copy_calls);
  NUMBER(report->launches);
  TEXT(report->last_call);
  for (int kind = 0; kind < WEFT_KINDS; kind++)
    for (int size_class = 0; size_class < WEFT_SIZE_CLASS_COUNT; size_class++)
      pass_total(codec, &report->totals[kind][size_class]);
  NUMBER(report->has_directory);
  for (int rank = 0; rank < report->nranks; rank++)
    pass_peer(codec, &report->peers[rank], report->has_directory);
}

struct weft_status_report *weft_report_new(int nranks) {
  struct weft_status_report *report = weft_calloc(1, sizeof *report + nranks * sizeof *report->peers);
  if (report)
    report->nranks = (uint16_t)nranks;
  return report;
}

void weft_report_encode(struct weft_writer *out, struct weft_status_report *report) {
  weft_put_u16(out, WEFT_WIRE_VERSION);
  weft_put_u16(out, report->nranks);
  pass_report((struct codec){.out = out}, report);
}

struct weft_status_report *weft_report_decode(struct weft_reader *in) {
  int version = weft_get_u16(in), nranks = weft_get_u16(in);
  struct weft_status_report *report =
      version == WEFT_WIRE_VERSION && nranks <= WEFT_MAX_RANKS ? weft_report_new(nranks) : NULL;
  if (!report)
    return NULL;
  pass_report((struct codec){.in = in}, report);
  if (weft_reader_done(in) && report->rank < nranks && report->kind < WEFT_WAIT_KINDS)
    return report;
  free(report);
  return NULL;
}
