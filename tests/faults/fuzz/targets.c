/* FUZZ_TARGET names the parser. */
#include <stdlib.h>
#include <string.h>

#include "bootstrap/id.h"
#include "bootstrap/message.h"
#include "fuzz.h"
#include "topology/topology.h"

static void fuzz_id(const uint8_t *data, size_t size) {
  struct weft_id id, again;
  char text[WEFT_UNIQUE_ID_BYTES];
  if (weft_id_parse(&id, (const char *)data, size) || !id.has_token || id.name[0])
    return;
  weft_id_format(&id, text);
  require(!weft_id_parse(&again, text, strlen(text)));
  require(again.port == id.port && !memcmp(&again.token, &id.token, sizeof id.token));
}

/* A fuzzer that forges a signature has found a flaw. libFuzzer sees the operands of each comparison and
 * copies them into its input, so the previous step's signature, and with it the expected one, changes with
 * the input. */
static void fuzz_handshake(const uint8_t *data, size_t size) {
  struct weft_key key = weft_key_from_text("not known to the fuzzer");
  for (enum weft_step step = WEFT_HELLO; size >= WEFT_HANDSHAKE_BYTES && step <= WEFT_CONFIRM; step++) {
    struct weft_handshake previous = {.signature = weft_siphash(&key, data, size)};
    require(!weft_handshake_parse(&previous, step, &key, data));
  }
}

static void fuzz_header(const uint8_t *data, size_t size) {
  enum weft_frame_kind kind;
  size_t length;
  if (size >= WEFT_HEADER_BYTES && weft_header_parse(data, &kind, &length))
    require(kind < WEFT_FRAME_KINDS && length <= WEFT_MAX_PAYLOAD_BYTES);
}

static void fuzz_peer_info(const uint8_t *data, size_t size) {
  struct weft_reader in = weft_reader_on(data, size);
  struct weft_peer_info info;
  weft_get_peer_info(&in, &info);
  if (!weft_reader_done(&in))
    return;
  require(info.rank >= 0 && info.rank < info.nranks && info.nranks <= WEFT_MAX_RANKS);
  require(info.addresses.count >= 1 && info.addresses.count <= WEFT_MAX_ADDRESSES);
  require(memchr(info.host, 0, sizeof info.host));
}

static void fuzz_failure(const uint8_t *data, size_t size) {
  struct weft_failure failure = {0};
  if (weft_failure_parse(&failure, data, size))
    require(failure.code != weftSuccess && failure.code != weftInProgress &&
            memchr(failure.text, 0, sizeof failure.text));
}

/* The bytes are laid over a sound endpoint's, from the offset that the first gives. */
static void fuzz_endpoint(const uint8_t *data, size_t size) {
  uint8_t bytes[WEFT_ENDPOINT_BYTES];
  struct weft_endpoint endpoint = {.memory = weftMemoryHost};
  if (size == 0 || data[0] + size - 1 > sizeof bytes)
    return;
  weft_endpoint_encode(&endpoint, bytes);
  memcpy(bytes + data[0], data + 1, size - 1);
  if (weft_endpoint_decode(&endpoint, bytes))
    return;
  require(endpoint.port_count <= WEFT_MAX_PORTS && memchr(endpoint.host_name, 0, sizeof endpoint.host_name));
  weft_endpoint_encode(&endpoint, bytes);
  require(!weft_endpoint_decode(&endpoint, bytes));
}

static const struct target {
  const char *name;
  void (*run)(const uint8_t *data, size_t size);
} targets[] = {{"id", fuzz_id},
               {"handshake", fuzz_handshake},
               {"header", fuzz_header},
               {"peer-info", fuzz_peer_info},
               {"failure", fuzz_failure},
               {"endpoint", fuzz_endpoint},
               {"frames", fuzz_frames},
               {"tuning", fuzz_tuning},
               {0}};

static const struct target *chosen_target(void) {
  const char *name = getenv("FUZZ_TARGET");
  const struct target *target = targets;
  while (name && target->name && strcmp(target->name, name) != 0)
    target++;
  require(name && target->name);
  return target;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const struct target *target;
  if (!target)
    target = chosen_target();
  target->run(data, size);
  return 0;
}
