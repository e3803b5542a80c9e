/* All the arithmetic is in integers, so that ranks on any processor derive the same rows. */
#include "collectives/link_rules.h"

#include "collectives/algorithms/table.h"
#include "device/shape.h"

enum {
  KIB = 1 << 10,
  MIB = 1 << 20,
  /* A lane is slower between GPUs than within one, since its loads from a peer take a round trip longer. */
  HEADROOM_PERCENT = 20,
  LEAST_LANES = 8, /* a call has local work too, such as the fused norm's, however slow the link */
  LAG = 2,
  /* From here on an allreduce sends the fewest bytes that it can, whatever the link. */
  LARGE_ALL_REDUCE_BYTES = 256 * KIB,
};

int weft_lanes_to_fill(int rate) {
  uint64_t lanes =
      weft_div_up((uint64_t)rate * (100 + HEADROOM_PERCENT), UINT64_C(100) * WEFT_STAGED_LANE_RATE);
  return (int)weft_min(weft_max(lanes, LEAST_LANES), WEFT_MAX_LANES);
}

/* The fence waits for the data's round trip, and then the signal crosses. */
int weft_signal_ns(struct weft_gpu_link link) {
  return WEFT_FENCE_NS + 3 * link.latency_ns;
}

/* ---- What a call sends ---- */

/* The busiest link carries `copies` blocks, each one of `blocks` equal parts of the caller's count. */
struct flow {
  uint64_t hops, copies, blocks;
};

static uint64_t peers_of(struct weft_linked_gpus gpus) {
  return weft_max(gpus.nranks - 1, 1);
}

static struct flow in_one_hop(struct weft_linked_gpus gpus) {
  return (struct flow){1, peers_of(gpus), 1};
}

/* The flow that sends the fewest bytes. */
static struct flow leanest_flow(struct weft_linked_gpus gpus, enum weft_kind kind) {
  if (REDUCES >> kind & 1)
    return (struct flow){2, 2 * peers_of(gpus), gpus.nranks};
  if (kind == WEFT_BROADCAST && gpus.nranks > 2)
    return (struct flow){2, peers_of(gpus), peers_of(gpus)};
  return in_one_hop(gpus);
}

/* ---- How long it takes ---- */

/* A call's time as a line, less the launch and whatever else all calls pay. */
struct cost {
  uint64_t fixed_ns, ns_per_mib;
};

static uint64_t rate_of(struct weft_linked_gpus gpus, uint64_t lanes, uint64_t lane_rate) {
  return weft_max(weft_min(gpus.link.rate, lanes * lane_rate), 1);
}

static uint64_t ns_per_mib(struct flow flow, uint64_t rate) {
  return flow.copies * MIB / (flow.blocks * rate);
}

static uint64_t lanes_of_rounds(struct weft_linked_gpus gpus) {
  return weft_min(weft_lanes_to_fill(gpus.link.rate), gpus.lanes);
}

static struct cost as_packets(struct weft_linked_gpus gpus, struct flow flow) {
  return (struct cost){flow.hops * gpus.link.latency_ns + (flow.hops - 1) * WEFT_PACKET_HOP_NS,
                       ns_per_mib(flow, rate_of(gpus, gpus.lanes, WEFT_PACKET_LANE_RATE))};
}

static struct cost in_rounds(struct weft_linked_gpus gpus, struct flow flow) {
  return (struct cost){flow.hops * weft_signal_ns(gpus.link),
                       ns_per_mib(flow, rate_of(gpus, lanes_of_rounds(gpus), WEFT_STAGED_LANE_RATE))};
}

/* The offer crosses, a load makes its round trip, and the stores are signalled as a round's are. */
static struct cost as_zero_copy(struct weft_linked_gpus gpus, struct flow flow) {
  return (struct cost){WEFT_PACKET_HOP_NS + 3 * gpus.link.latency_ns + weft_signal_ns(gpus.link),
                       ns_per_mib(flow, rate_of(gpus, gpus.lanes, WEFT_ZERO_COPY_LANE_RATE))};
}

/* The largest size at which the way with the lower fixed cost is no slower than the other. */
static uint64_t last_win(struct cost quick, struct cost other) {
  if (quick.ns_per_mib <= other.ns_per_mib)
    return WEFT_MAX_BYTES;
  return (other.fixed_ns - quick.fixed_ns) * MIB / (quick.ns_per_mib - other.ns_per_mib);
}

uint64_t weft_packets_beat_zero_copy(struct weft_linked_gpus gpus, enum weft_kind kind) {
  struct flow flow = leanest_flow(gpus, kind);
  return last_win(as_packets(gpus, flow), as_zero_copy(gpus, flow));
}

/* ---- The rows ---- */

/* Packets are bound by latency, so they spread over all the lanes. Their planner refuses a call that does not
 * fit in the packet buffers, which then takes the next row. */
static struct weft_rule packet_row(enum weft_kind kind, int algorithm, uint64_t most_bytes,
                                   uint32_t lane_bytes) {
  return (struct weft_rule){.kinds = 1u << kind,
                            .most_ranks = WEFT_MAX_RANKS,
                            .most_bytes = most_bytes,
                            .algorithm = algorithm,
                            .most_lanes = WEFT_MAX_LANES,
                            .lane_bytes = lane_bytes};
}

/* With two ranks one-shot sends no more than two-shot. */
static struct weft_rule one_shot_row(struct weft_linked_gpus gpus) {
  uint64_t most =
      last_win(as_packets(gpus, in_one_hop(gpus)), as_packets(gpus, leanest_flow(gpus, WEFT_ALL_REDUCE)));
  most = gpus.nranks > 2 ? weft_min(most, LARGE_ALL_REDUCE_BYTES - 1) : WEFT_MAX_BYTES;
  return packet_row(WEFT_ALL_REDUCE, WEFT_ONE_SHOT, most, 2 * KIB);
}

/* A round lasts for two signals. It then hides one even while the pipeline fills or drains, when only one of
 * its two hops has data. */
static struct weft_rule round_row(struct weft_linked_gpus gpus, enum weft_kind kind, int algorithm) {
  uint64_t lanes = lanes_of_rounds(gpus);
  uint64_t round_bytes = 2 * rate_of(gpus, lanes, WEFT_STAGED_LANE_RATE) * weft_signal_ns(gpus.link);
  uint64_t slot_bytes = weft_div_up(round_bytes, lanes * leanest_flow(gpus, kind).copies);
  return (struct weft_rule){.kinds = 1u << kind,
                            .most_ranks = WEFT_MAX_RANKS,
                            .most_bytes = WEFT_MAX_BYTES,
                            .algorithm = algorithm,
                            .lag = LAG,
                            .most_lanes = (int)lanes,
                            .lane_bytes = WEFT_TILE_BYTES,
                            .slot_bytes = weft_round_up(slot_bytes, WEFT_TILE_BYTES)};
}

int weft_link_rules(struct weft_rule rows[WEFT_MOST_LINK_RULES], struct weft_linked_gpus gpus,
                    enum weft_kind kind) {
  struct flow leanest = leanest_flow(gpus, kind);
  struct cost rounds = in_rounds(gpus, leanest);
  int count = 0;
  if (kind == WEFT_ALL_REDUCE)
    rows[count++] = one_shot_row(gpus);
  if ((REDUCES | HALVES) >> kind & 1) {
    rows[count++] =
        packet_row(kind, WEFT_TWO_SHOT, last_win(as_packets(gpus, leanest), rounds), WEFT_ROW_BYTES);
    rows[count++] = round_row(gpus, kind, WEFT_TWO_SHOT);
  } else {
    rows[count++] =
        packet_row(kind, WEFT_EXCHANGE, last_win(as_packets(gpus, in_one_hop(gpus)), rounds), KIB);
    rows[count++] = round_row(gpus, kind, leanest.hops == 2 ? WEFT_TWO_SHOT : WEFT_EXCHANGE);
  }
  return count;
}
