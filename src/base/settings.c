#include "base/settings.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/syntax.h"
#include "base/text.h"

#define RANGE(low, high)                                                                                     \
  (&(const struct weft_syntax){weft_parse_int, "an integer from " #low " to " #high, NULL, low, high})

static const struct weft_syntax text = {
    .parse = weft_parse_text, .accepted = "text", .max = WEFT_SETTING_BYTES - 1};
static const struct weft_syntax path = {
    .parse = weft_parse_text, .accepted = "a path", .max = WEFT_PATH_BYTES - 1};
static const struct weft_syntax counter = {.parse = weft_parse_counter,
                                           .accepted = "a 64-bit integer, as 7, 0xfffffff0 or -5"};
static const struct weft_syntax cta_cap = {.parse = weft_parse_cap,
                                           .accepted = "an integer of 1 or more, or auto",
                                           .words = WEFT_WORDS({"auto", 0}),
                                           .min = 1,
                                           .max = WEFT_CTA_LIMIT};

static const struct weft_syntax flag = {.parse = weft_parse_flag,
                                        .accepted = "0 or 1 (or false, true, no, yes, off, on)",
                                        .words = WEFT_WORDS({"0", 0}, {"1", 1}, {"false", 0}, {"true", 1},
                                                            {"no", 0}, {"yes", 1}, {"off", 0}, {"on", 1})};

/* The last four are found in NCCL_DEBUG. NCCL ranks ABORT above INFO. */
static const struct weft_syntax level = {
    .parse = weft_parse_word,
    .accepted = "NONE, VERSION, WARN, INFO or TRACE",
    .words = WEFT_WORDS({"none", WEFT_LOG_NONE}, {"version", WEFT_LOG_VERSION}, {"warn", WEFT_LOG_WARN},
                        {"info", WEFT_LOG_INFO}, {"trace", WEFT_LOG_TRACE}, {"abort", WEFT_LOG_INFO},
                        {"attn", WEFT_LOG_WARN}, {"error", WEFT_LOG_WARN}, {"off", WEFT_LOG_NONE})};

static const struct weft_syntax memory = {
    .parse = weft_parse_word,
    .accepted = "cuda, host or auto",
    .words = WEFT_WORDS({"cuda", weftMemoryCuda}, {"host", weftMemoryHost}, {"auto", weftMemoryDefault})};

static const struct weft_syntax wire = {
    .parse = weft_parse_word,
    .accepted = "exact (or off) or int8",
    .words = WEFT_WORDS({"exact", WEFT_WIRE_EXACT}, {"off", WEFT_WIRE_EXACT}, {"none", WEFT_WIRE_EXACT},
                        {"0", WEFT_WIRE_EXACT}, {"int8", WEFT_WIRE_INT8})};

static const struct weft_syntax family = {.parse = weft_parse_word,
                                          .accepted = "AF_INET (or ipv4), AF_INET6 (or ipv6) or any",
                                          .words = WEFT_WORDS({"AF_INET", AF_INET}, {"ipv4", AF_INET},
                                                              {"AF_INET6", AF_INET6}, {"ipv6", AF_INET6},
                                                              {"any", AF_UNSPEC})};

static const struct weft_syntax isa = {
    .parse = weft_parse_word,
    .accepted = "portable, avx2, avx512 or best",
    .words = WEFT_WORDS({"portable", WEFT_ISA_PORTABLE}, {"avx2", WEFT_ISA_AVX2}, {"avx512", WEFT_ISA_AVX512},
                        {"best", WEFT_ISA_BEST})};

static const struct weft_syntax kinds = {
    .parse = weft_parse_set,
    .accepted = "one or more of p2p, shm, rdma and tcp, as shm,tcp, or all but some, as ^rdma",
    .words =
        WEFT_WORDS({"p2p", WEFT_CHANNEL_BIT(weftChannelP2p)}, {"shm", WEFT_CHANNEL_BIT(weftChannelShm)},
                   {"rdma", WEFT_CHANNEL_BIT(weftChannelRdma)}, {"tcp", WEFT_CHANNEL_BIT(weftChannelTcp)})};

/* The words after SYS are NCCL's for paths that Weft does not tell apart, and then its old numbers. */
static const struct weft_syntax p2p_level = {
    .parse = weft_parse_word,
    .accepted = "LOC, NVL, PIX, PXB, PHB, SYS or auto",
    .words = WEFT_WORDS(
        {"auto", WEFT_PATH_AUTO}, {"LOC", WEFT_PATH_LOC}, {"NVL", WEFT_PATH_NVL}, {"PIX", WEFT_PATH_PIX},
        {"PXB", WEFT_PATH_PXB}, {"PHB", WEFT_PATH_PHB}, {"SYS", WEFT_PATH_SYS}, {"NVB", WEFT_PATH_NVL},
        {"C2C", WEFT_PATH_NVL}, {"P2C", WEFT_PATH_PXB}, {"PXN", WEFT_PATH_PXB}, {"0", WEFT_PATH_LOC},
        {"1", WEFT_PATH_PIX}, {"2", WEFT_PATH_PXB}, {"3", WEFT_PATH_PHB}, {"4", WEFT_PATH_SYS})};

static const struct weft_syntax copy_engines = {
    .parse = weft_parse_word,
    .accepted = "on, off or auto",
    .words = WEFT_WORDS(
        {"auto", WEFT_COPY_ENGINES_AUTO}, {"on", WEFT_COPY_ENGINES_ON}, {"off", WEFT_COPY_ENGINES_OFF},
        {"1", WEFT_COPY_ENGINES_ON}, {"0", WEFT_COPY_ENGINES_OFF}, {"true", WEFT_COPY_ENGINES_ON},
        {"false", WEFT_COPY_ENGINES_OFF}, {"yes", WEFT_COPY_ENGINES_ON}, {"no", WEFT_COPY_ENGINES_OFF})};

static const struct weft_syntax islands = {
    .parse = weft_parse_word,
    .accepted = "host, socket, switch, nvlink or auto",
    .words =
        WEFT_WORDS({"auto", WEFT_ISLANDS_AUTO}, {"host", WEFT_ISLANDS_HOST}, {"socket", WEFT_ISLANDS_SOCKET},
                   {"switch", WEFT_ISLANDS_SWITCH}, {"nvlink", WEFT_ISLANDS_NVLINK})};

static const struct weft_syntax quirks = {.parse = weft_parse_set,
                                          .accepted = "one or more of no-vmm, two-addresses and stalled-p2p",
                                          .words = WEFT_WORDS({"no-vmm", WEFT_QUIRK_NO_VMM},
                                                              {"two-addresses", WEFT_QUIRK_TWO_ADDRESSES},
                                                              {"stalled-p2p", WEFT_QUIRK_STALLED_P2P})};

static const struct weft_syntax duration = {
    .parse = weft_parse_quantity,
    .accepted = "seconds, as 600, 0.5, 30s, 250ms, 10m or 2h, or 0 for none",
    .words = WEFT_WORDS({"", WEFT_NS_PER_S}, {"s", WEFT_NS_PER_S}, {"ms", WEFT_NS_PER_MS},
                        {"m", 60 * WEFT_NS_PER_S}, {"min", 60 * WEFT_NS_PER_S}, {"h", 3600 * WEFT_NS_PER_S})};

static bool parse_port_range(const struct weft_syntax *syntax, const char *value, void *field) {
  char copy[WEFT_SETTING_BYTES], *rest = copy;
  snprintf(copy, sizeof copy, "%s", value);
  char *first = weft_trim(strsep(&rest, "-:"));
  int low, high;
  if (!weft_parse_int(syntax, first, &low) ||
      !weft_parse_int(syntax, rest ? weft_trim(rest) : first, &high) || low > high)
    return false;
  *(struct weft_port_range *)field = (struct weft_port_range){(uint16_t)low, (uint16_t)high};
  return true;
}

static const struct weft_syntax ports = {.parse = parse_port_range,
                                         .accepted = "LOW-HIGH, with ports from 1 to 65535, as 29600-29700",
                                         .min = 1,
                                         .max = UINT16_MAX};

#define FIELD(name) offsetof(struct weft_settings, name)

const struct weft_setting weft_setting_table[] = {
    {"WEFT_DEBUG", "NCCL_DEBUG", FIELD(debug), &level, "WARN", "How much is logged."},
    {"WEFT_DEBUG_FILE", "NCCL_DEBUG_FILE", FIELD(debug_file), &path, "",
     "The file that takes the log in place of stderr."},
    {"WEFT_TIMEOUT", NULL, FIELD(timeout_ns), &duration, "600", "How long init or a call waits for a peer."},
    {"WEFT_WARN_AFTER", NULL, FIELD(warn_after_ns), &duration, "60",
     "How long a wait lasts before it is logged."},
    {"WEFT_COUNTERS", NULL, FIELD(counters), &flag, "1", "Whether calls are counted and timed."},
    {"WEFT_MEMORY", NULL, FIELD(memory), &memory, "auto", "The memory that a communicator works on."},
    {"WEFT_COMM_BLOCKING", "NCCL_COMM_BLOCKING", FIELD(blocking), &flag, "1",
     "Whether init and split wait until they are complete."},
    {"WEFT_TRANSPORTS", NULL, FIELD(transports), &kinds, "p2p,shm,rdma,tcp",
     "The kinds of channel that this rank allows."},
    {"WEFT_P2P_LEVEL", "NCCL_P2P_LEVEL", FIELD(p2p_level), &p2p_level, "auto",
     "The longest path over which GPUs use peer access."},
    {"WEFT_ISLANDS", NULL, FIELD(islands), &islands, "auto",
     "Which ranks of a host reduce among themselves first."},
    {"WEFT_COPY_ENGINES", NULL, FIELD(copy_engines), &copy_engines, "auto",
     "Whether copy engines carry GPUs' large calls through host memory."},
    {"WEFT_MAX_CTAS", "NCCL_MAX_CTAS", FIELD(max_ctas), &cta_cap, "auto",
     "The most thread blocks that a call launches."},
    {"WEFT_STAGING", NULL, FIELD(staging_bytes), &weft_size_syntax, "0",
     "A rank's staging memory for each communicator."},
    {"WEFT_GRAPH_REGISTER", "NCCL_GRAPH_REGISTER", FIELD(graph_register), &flag, "1",
     "Whether captured calls share their buffers with the peers."},
    {"WEFT_GRAPH_WAKE", NULL, FIELD(graph_wake), &flag, "1",
     "Whether a graph with calls over a network gets a host node that wakes the progress threads."},
    {"WEFT_LOCAL_REGISTER", "NCCL_LOCAL_REGISTER", FIELD(local_register), &flag, "1",
     "Whether weftCommRegister shares its buffer with the peers."},
    {"WEFT_PLUGINS", NULL, FIELD(plugins), &flag, "0",
     "Whether the plugins for vLLM and SGLang take effect."},
    {"WEFT_TUNING_FILE", NULL, FIELD(tuning_file), &text, "",
     "A selection table to try before the built-in one."},
    {"WEFT_WIRE", NULL, FIELD(wire), &wire, "exact", "The format in which sums cross PCIe and networks."},
    {"WEFT_WIRE_MIN_BYTES", NULL, FIELD(wire_min_bytes), &weft_size_syntax, "256K",
     "The size from which WEFT_WIRE applies."},
    {"WEFT_ID", "NCCL_COMM_ID", FIELD(id), &text, "", "Where the ranks meet."},
    {"WEFT_TOKEN", NULL, FIELD(token), &text, "", "The secret that admits ranks to a bare host:port."},
    {"WEFT_HOST_ID", "NCCL_HOSTID", FIELD(host_id), &text, "", "Overrides the host's identity."},
    {"WEFT_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", FIELD(socket_ifname), &text, "",
     "The network interfaces to use."},
    {"WEFT_SOCKET_FAMILY", "NCCL_SOCKET_FAMILY", FIELD(socket_family), &family, "any",
     "The version of IP to use."},
    {"WEFT_PORT_RANGE", NULL, FIELD(port_range), &ports, "", "The TCP ports on which Weft may listen."},
    {"WEFT_IB_HCA", "NCCL_IB_HCA", FIELD(ib_hca), &text, "", "The verbs devices and ports to use."},
    {"WEFT_IB_GID_INDEX", "NCCL_IB_GID_INDEX", FIELD(ib_gid_index), RANGE(-1, 255), "-1",
     "The entry of the port's GID table to use."},
    {"WEFT_IB_TC", "NCCL_IB_TC", FIELD(ib_tc), RANGE(0, 255), "0", "The traffic class of rdma packets."},
    {"WEFT_IB_SL", "NCCL_IB_SL", FIELD(ib_sl), RANGE(0, 15), "0", "The service level of rdma packets."},
    {"WEFT_IB_TIMEOUT", "NCCL_IB_TIMEOUT", FIELD(ib_timeout), RANGE(0, 31), "18",
     "How long a NIC waits for an acknowledgement."},
    {"WEFT_IB_QUEUE_DEPTH", NULL, FIELD(ib_queue_depth), RANGE(2, 65536), "256",
     "Work requests in a send queue."},
    {"WEFT_IB_CQ_DEPTH", NULL, FIELD(ib_cq_depth), RANGE(2, 4194304), "4096",
     "Entries in a completion queue."},
    {"WEFT_GDR", NULL, FIELD(gdr), &flag, "0", "Whether the NIC reaches GPU memory directly."},
    {"WEFT_TEST_SEQUENCE", NULL, FIELD(test_sequence), &counter, "0", "Every counter's first value."},
    {"WEFT_TEST_LANES", NULL, FIELD(test_lanes), RANGE(1, 64), "1", "Threads in a host call."},
    {"WEFT_TEST_PCIE", NULL, FIELD(test_pcie), &flag, "0",
     "Whether host ranks take the protocols of GPUs that meet in host memory."},
    {"WEFT_TEST_QUEUE", NULL, FIELD(test_queue), &flag, "0",
     "Whether host calls post through the descriptor queue."},
    {"WEFT_TEST_STRIPES", NULL, FIELD(test_stripes), RANGE(-1, 7), "-1",
     "Further connections and threads for each tcp pair."},
    {"WEFT_TEST_BAD_PROOF", NULL, FIELD(test_bad_proof), &kinds, "",
     "The kinds of channel whose proof fails on this rank."},
    {"WEFT_TEST_SILENCE", NULL, FIELD(test_silence_ns), &duration, "40",
     "How long a host may be silent before it counts as dead."},
    {"WEFT_TEST_QUIRKS", NULL, FIELD(test_quirks), &quirks, "",
     "Ways in which the GPU acts like another machine's."},
    {"WEFT_TEST_SOCKETS", NULL, FIELD(test_sockets), &text, "",
     "The socket on which each rank claims to be."},
    {"WEFT_TEST_ISA", NULL, FIELD(test_isa), &isa, "best", "The instruction set of host reductions."},
    {0}};

const size_t weft_setting_count = sizeof weft_setting_table / sizeof *weft_setting_table - 1;

const struct weft_setting *weft_setting_named(const char *name) {
  for (const struct weft_setting *row = weft_setting_table; row->name; row++)
    if (strcmp(row->name, name) == 0)
      return row;
  return NULL;
}

const char *weft_setting_word(const char *name, int value) {
  const struct weft_word *word = weft_setting_named(name)->syntax->words;
  while (word->text && word->value != value)
    word++;
  return word->text;
}
