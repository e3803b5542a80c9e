/* All the arithmetic is in integers, so that ranks on any processor choose alike. */
#include "collectives/network_cost.h"

#include "collectives/algorithms/table.h"
#include "collectives/link_rules.h"
#include "device/wire.h"
#include "transport/layout.h"

struct network {
  uint64_t rate;          /* in GB/s, which is bytes a nanosecond */
  uint64_t latency_ns;    /* from a lane's descriptor until the peer's lane sees the signal */
  uint64_t lane_rate;     /* what one lane is counted on to send into it, and to take from it */
  uint64_t descriptor_ns; /* of the progress thread's time */
};

/* A network that carries tcp may be several times faster than this, so it is given lanes to spare. */
static const struct network rdma = {47, 7000, 6, 250}, tcp = {5, 20000, 1, 3000};

/* What the busiest rank does in a call. */
struct traffic {
  uint64_t island_bytes, network_bytes; /* that it sends */
  uint64_t island_hops, network_hops;   /* that a byte takes, one after another */
  uint64_t descriptors;                 /* that one lane posts for one chunk */
};

static struct traffic exchange_traffic(const struct weft_layout *layout, uint64_t bytes) {
  uint64_t remote = layout->nranks - layout->smallest_island;
  return (struct traffic){(layout->largest_island - 1) * bytes, remote * bytes, 0, 1, 2 * remote};
}

static struct traffic traffic_of(enum weft_algorithm algorithm, const struct weft_plan_request *request) {
  const struct weft_layout *layout = request->layout;
  uint64_t size = layout->largest_island, has_members = size > 1;
  uint64_t served = weft_div_up(layout->nranks, layout->smallest_island) - 1;
  uint64_t ways = goes_in(request->kind) + goes_out(request->kind);
  uint64_t bytes = request->bytes * (ways == 1 ? layout->nranks : 1);
  uint64_t scattered = bytes - bytes / size, crossing = bytes - bytes / layout->nislands;
  switch (algorithm) {
  case WEFT_ONE_SHOT: return (struct traffic){(size - 1) * bytes, served * bytes, has_members, 1, 2 * served};
  case WEFT_HIERARCHICAL: return (struct traffic){2 * scattered, served * bytes / size, 2, 1, 2 * served};
  case WEFT_EXCHANGE: return exchange_traffic(layout, request->bytes);
  default:
    return (struct traffic){ways * scattered, ways * crossing / layout->smallest_island, ways * has_members,
                            ways, (ways + 1) * served};
  }
}

/* The time for all the bytes, where each kind of link has the lanes to itself. */
struct load {
  uint64_t island_ns, network_ns, lanes_ns;
};

static struct load load_of(struct traffic traffic, struct weft_gpu_link link, struct network network,
                           uint64_t lanes, uint64_t lane_rate) {
  uint64_t lane_ns = traffic.island_bytes / lane_rate + traffic.network_bytes / network.lane_rate;
  return (struct load){traffic.island_bytes / link.rate, traffic.network_bytes / network.rate,
                       lane_ns / lanes};
}

static uint64_t slowest_part(struct load load) {
  return weft_max(weft_max(load.island_ns, load.network_ns), load.lanes_ns);
}

/* Within one chunk, the network cannot start before the lanes have finished. */
static uint64_t in_sequence(struct load load) {
  return weft_max(load.island_ns, load.lanes_ns) + load.network_ns;
}

/* A round of pairwise.h takes a signal in the island, or its share of one's way through the network's lanes.
 */
static uint64_t pairwise_cost(const struct weft_plan *plan, const struct weft_plan_request *request,
                              struct load load, uint64_t island_signal_ns, struct network network) {
  struct pairwise_schedule when =
      pairwise_schedule_of(request->kind, request->layout->nislands, plan->chunks);
  uint64_t rail_signal_ns = 3 * WEFT_FENCE_NS + network.latency_ns + load.network_ns / when.steps;
  uint64_t round_ns = weft_max(weft_max(island_signal_ns, WEFT_FENCE_NS),
                               weft_max(rail_signal_ns / WEFT_RAIL_LAG, 3 * network.descriptor_ns));
  return weft_max(when.steps * round_ns, slowest_part(load)) + (when.rounds - when.steps) * round_ns;
}

uint64_t weft_network_cost(const struct weft_plan *plan, const struct weft_plan_request *request) {
  const struct weft_layout *layout = request->layout;
  bool uses_tcp = plan->algorithm == WEFT_EXCHANGE ? layout->uses_tcp : layout->rails_use_tcp;
  struct network network = uses_tcp ? tcp : rdma;
  struct weft_gpu_link link = layout->nvlink_rate ? WEFT_NVLINK_AT(layout->nvlink_rate) : WEFT_PCIE_LINK;
  struct traffic traffic = traffic_of(plan->algorithm, request);
  if (request->wire_unit)
    traffic.network_bytes = traffic.network_bytes / request->wire_unit * WEFT_WIRE_UNIT_BYTES;

  bool packets = plan->algorithm == WEFT_HIERARCHICAL, pairwise = plan->algorithm == WEFT_PAIRWISE;
  struct load load = load_of(traffic, link, network, plan->lanes - (pairwise ? WEFT_NETWORK_LANES : 0),
                             packets ? WEFT_PACKET_LANE_RATE : WEFT_STAGED_LANE_RATE);
  uint64_t island_hop_ns = packets ? WEFT_PACKET_HOP_NS + link.latency_ns : weft_signal_ns(link);
  if (pairwise)
    return pairwise_cost(plan, request, load, traffic.island_hops ? island_hop_ns : 0, network);

  /* One progress thread posts the descriptors of all the lanes. */
  uint64_t posting_ns = plan->lanes * traffic.descriptors * network.descriptor_ns;
  uint64_t network_hop_ns = WEFT_FENCE_NS + network.latency_ns + posting_ns;
  uint64_t first_chunk_ns = traffic.island_hops * island_hop_ns + traffic.network_hops * network_hop_ns +
                            in_sequence(load) / plan->chunks;
  /* A lane posts a round only once the peers' last has come, so whatever the lag it has one on the network.
   */
  uint64_t lane_round_ns = network_hop_ns + load.network_ns / plan->chunks / plan->lanes;
  uint64_t round_ns = weft_max(slowest_part(load) / plan->chunks, lane_round_ns);
  return first_chunk_ns + (plan->chunks - 1) * round_ns;
}
