#include "comm/status/compose.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "collectives/traits.h"
#include "comm/describe.h"

_Static_assert((int)WEFT_WAIT_TEXT_BYTES <= WEFT_STATUS_TEXT_BYTES, "a report holds any wait's description");

static const char *const states[] = {
    [WEFT_COMM_STARTING] = "starting",   [WEFT_COMM_READY] = "ready",     [WEFT_COMM_SUSPENDED] = "suspended",
    [WEFT_COMM_FINALIZED] = "finalized", [WEFT_COMM_REVOKED] = "revoked", [WEFT_COMM_CLOSED] = "closed",
    [WEFT_COMM_ABORTED] = "aborted",
};

/* "allreduce" for "weftAllReduce", which a control call's arguments may follow. */
static void shorten(const char *function, char name[WEFT_STATUS_NAME_BYTES]) {
  const char *next = function + (strncmp(function, "weft", strlen("weft")) ? 0 : strlen("weft"));
  for (int i = 0; i < WEFT_STATUS_NAME_BYTES - 1 && isalnum((unsigned char)next[i]); i++)
    name[i] = (char)tolower((unsigned char)next[i]);
}

static const char *function_of(struct weft_signature call) {
  return weft_signature_form(call) ? "gate"
                                   : weft_traits_of(weft_signature_field(call, WEFT_FIELD_KIND))->function;
}

static void add_wait(struct weft_status_report *report, const struct weft_rank_wait *wait) {
  report->kind = wait->kind, report->number = wait->number, report->waited_ns = wait->waited_ns;
  for (int rank = 0; rank < report->nranks; rank++)
    report->peers[rank].is_awaited = wait->awaited[rank];
  weft_describe_wait(wait, report->call);
  if (wait->kind == WEFT_WAIT_ONE_SIDED)
    strcpy(report->name, "a one-sided wait");
  else if (wait->kind == WEFT_WAIT_INIT)
    strcpy(report->name, "init");
  else
    shorten(wait->kind == WEFT_WAIT_CONTROL ? wait->text : function_of(wait->call), report->name);
}

static void add_counters(struct weft_status_report *report, const struct weft_membership *members,
                         const struct weft_engine *engine) {
  struct weft_snapshot snapshot;
  weft_snapshot_take(&snapshot, engine->readable_lane, engine->readable_counters);
  report->has_counters = true;
  report->collectives = snapshot.lane.sequence - members->settings->test_sequence;
  report->zero_copy_calls = snapshot.counters.zero_copy_calls;
  report->launches = snapshot.lane.launches;
  memcpy(report->totals, snapshot.counters.totals, sizeof report->totals);
  const struct weft_call_record *last = weft_snapshot_record(&snapshot, 1);
  const struct weft_call_record *running = weft_snapshot_record(&snapshot, 0);
  if (last)
    weft_describe_record(members, last, report->last_call);
  if (!running || report->kind)
    return;
  report->number = weft_describe_record(members, running, report->call);
  report->kind = report->number ? WEFT_WAIT_COLLECTIVE : WEFT_WAIT_MESSAGE;
  shorten(function_of(running->signature), report->name);
}

static void add_peers(struct weft_status_report *report, const struct weft_peers *peers,
                      const struct weft_engine *engine) {
  const struct weft_endpoint *own = &engine->endpoints[engine->rank];
  report->has_directory = true;
  for (int rank = 0; rank < report->nranks; rank++) {
    const struct weft_endpoint *endpoint = &engine->endpoints[rank];
    struct weft_reported_peer *peer = &report->peers[rank];
    peer->waited_ns = weft_dev_load(&engine->map.status->waited_ns[engine->layout->position_of[rank]]);
    memcpy(peer->host, endpoint->host_name, sizeof peer->host);
    peer->pid = endpoint->pid, peer->pid_namespace = endpoint->pid_namespace;
    peer->is_near = weft_same_host(own, endpoint) || !strcmp(own->host_name, endpoint->host_name);
    peer->state = peers->news[rank].state;
    peer->channel = weft_layout_kind(engine->layout, engine->rank, rank);
  }
}

struct weft_status_report *weft_compose_report(struct weftComm *comm, bool has_counters) {
  struct weft_health *health = &comm->health;
  struct weft_status_report *report = weft_report_new(comm->members.nranks);
  if (!report)
    return NULL;
  enum weft_comm_state state = comm->life.state;
  report->communicator = state == WEFT_COMM_STARTING ? 0 : comm->members.hash;
  report->rank = comm->members.rank;
  gethostname(report->host, sizeof report->host - 1);
  report->pid = getpid();
  report->gpu = comm->engine.device + 1;
  if (weft_health_has_failed(health))
    memcpy(report->failure, health->message, sizeof report->failure);
  snprintf(report->state, sizeof report->state, "%s", report->failure[0] ? "failed" : states[state]);

  pthread_mutex_lock(&health->lock);
  report->now = weft_now_ns();
  weft_peers_look(&health->peers, health->engine, health->boot);
  if (health->peers.wait.kind && !report->failure[0])
    add_wait(report, &health->peers.wait);
  const struct weft_refusal *refusal = &health->peers.news[report->rank].refusal;
  if (refusal->text) {
    snprintf(report->refused, sizeof report->refused, "%s", refusal->text);
    report->refused_ago_ns = report->now - refusal->at;
  }
  if (health->engine)
    add_peers(report, &health->peers, health->engine);
  if (health->engine && has_counters)
    add_counters(report, &comm->members, health->engine);
  pthread_mutex_unlock(&health->lock);
  return report;
}

bool weft_describe_other_wait(struct weftComm *comm, char text[WEFT_STATUS_TEXT_BYTES]) {
  const struct weft_rank_wait *wait = &comm->health.peers.wait;
  pthread_mutex_lock(&comm->health.lock);
  bool waits = wait->waited_ns >= WEFT_STALL_NS && !comm->health.error;
  if (waits)
    weft_describe_wait(wait, text);
  pthread_mutex_unlock(&comm->health.lock);
  return waits;
}
