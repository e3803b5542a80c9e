#include <inttypes.h>

#include "cli/json_writer.h"
#include "cli/status/output.h"
#include "cli/status/verdict.h"
#include "collectives/traits.h"
#include "topology/route.h"

static void text_or_null(struct json *json, const char *key, const char *text) {
  json_string(json, key, text[0] ? text : NULL);
}

static void count_or_null(struct json *json, const char *key, uint64_t count, bool is_known) {
  if (is_known)
    json_integer(json, key, (int64_t)count);
  else
    json_null(json, key);
}

static void write_call(struct json *json, const struct weft_status_report *report) {
  if (!report->kind) {
    json_null(json, "call");
    return;
  }
  json_begin_object(json, "call");
  json_string(json, "name", report->name);
  json_string(json, "text", report->call);
  count_or_null(json, "collective", report->number, report->number);
  json_integer(json, "waited_ns", (int64_t)report->waited_ns);
  json_begin_array(json, "waits_for");
  for (int rank = 0; rank < report->nranks; rank++)
    if (report->peers[rank].is_awaited)
      json_integer(json, NULL, rank);
  json_end_array(json);
  json_end_object(json);
}

static void write_counters(struct json *json, const struct weft_status_report *report) {
  json_begin_array(json, "counters");
  for (int i = 0; i < WEFT_KINDS * WEFT_SIZE_CLASS_COUNT; i++) {
    int kind = i / WEFT_SIZE_CLASS_COUNT, size_class = i % WEFT_SIZE_CLASS_COUNT;
    const struct weft_call_total *total = &report->totals[kind][size_class];
    if (!total->calls)
      continue;
    json_begin_object(json, NULL);
    json_string(json, "function", weft_traits_of(kind)->function);
    json_integer(json, "max_bytes", (int64_t)weft_size_class_limit(size_class));
    json_integer(json, "calls", (int64_t)total->calls);
    json_integer(json, "bytes", (int64_t)total->bytes);
    json_integer(json, "ns", (int64_t)total->ns);
    json_end_object(json);
  }
  json_end_array(json);
}

static void write_report(struct json *json, const struct weft_status_report *report) {
  count_or_null(json, "device", report->gpu - 1, report->gpu);
  count_or_null(json, "collectives", report->collectives, report->has_counters);
  count_or_null(json, "zero_copy_calls", report->zero_copy_calls, report->has_counters);
  write_call(json, report);
  text_or_null(json, "last_call", report->last_call);
  text_or_null(json, "other_communicator_call", report->elsewhere);
  text_or_null(json, "refused", report->refused);
  text_or_null(json, "error", report->failure);
  json_begin_array(json, "waited_ns");
  for (int rank = 0; rank < report->nranks; rank++)
    json_integer(json, NULL, (int64_t)report->peers[rank].waited_ns);
  json_end_array(json);
  write_counters(json, report);
}

static void write_rank(struct json *json, const struct job *job, int number) {
  const struct rank *rank = &job->ranks[number];
  const struct weft_reported_peer *peer = directory_entry(job, number);
  json_begin_object(json, NULL);
  json_integer(json, "rank", number);
  json_string(json, "host", host_of(job, number));
  count_or_null(json, "pid", pid_of(job, number), pid_of(job, number));
  json_string(json, "state", state_of(job, number));
  json_string(json, "channel",
              peer && peer->channel < weftNumChannels ? weft_kind_name(peer->channel) : NULL);
  json_number(json, "late_share", rank->late_share);
  count_or_null(json, "late_ns_per_call", (uint64_t)rank->late_ns_per_call, rank->late_ns_per_call > 0);
  if (rank->report)
    write_report(json, rank->report);
  json_end_object(json);
}

static void write_job(struct json *json, const struct job *job, uint64_t stuck_ns) {
  char id[24];
  snprintf(id, sizeof id, "%016" PRIx64, job->id);
  json_begin_object(json, NULL);
  json_string(json, "id", id);
  json_begin_array(json, "ranks");
  for (int rank = 0; rank < job->nranks; rank++)
    write_rank(json, job, rank);
  json_end_array(json);

  struct verdict verdict;
  judge(&verdict, job, stuck_ns);
  json_begin_object(json, "verdict");
  json_string(json, "code", verdict.code);
  json_begin_array(json, "ranks");
  for (int rank = 0; rank < job->nranks; rank++)
    if (verdict.blamed[rank])
      json_integer(json, NULL, rank);
  json_end_array(json);
  json_string(json, "text", verdict.text);
  json_end_object(json);
  json_end_object(json);
}

void print_status_json(const struct survey *survey, uint64_t stuck_ns, bool on_one_line) {
  enum { RANK_DEPTH = 5 };
  struct json json = {.out = stdout, .one_line_from = on_one_line ? 1 : RANK_DEPTH};
  json_begin_object(&json, NULL);
  json_string(&json, "format", "weft-status");
  json_integer(&json, "version", 1);
  json_begin_array(&json, "processes");
  for (const struct contact *contact = survey->contacts; contact; contact = contact->next) {
    json_begin_object(&json, NULL);
    json_integer(&json, "pid", contact->process->pid);
    json_string(&json, "name", contact->process->name);
    text_or_null(&json, "problem", contact->problem);
    json_end_object(&json);
  }
  json_end_array(&json);
  json_begin_array(&json, "communicators");
  for (const struct job *job = survey->jobs; job; job = job->next)
    write_job(&json, job, stuck_ns);
  json_end_array(&json);
  json_end_object(&json);
}
