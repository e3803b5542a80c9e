/* The report for programs. Keys may be added; FORMAT_VERSION rises if one goes or changes its meaning. */
#include "cli/info/report.h"
#include "cli/json_writer.h"

#include <string.h>

enum { FORMAT_VERSION = 1 };

/* Null if negative. */
static void put_count(struct json *json, const char *key, int64_t count) {
  if (count < 0)
    json_null(json, key);
  else
    json_integer(json, key, count);
}

/* Null if NULL or empty. */
static void put_text(struct json *json, const char *key, const char *text) {
  json_string(json, key, text && *text ? text : NULL);
}

typedef void put_fields(struct json *json, const struct machine *machine, int index);

static void put_objects(struct json *json, const char *key, const struct machine *machine, int count,
                        put_fields *put) {
  json_begin_array(json, key);
  for (int i = 0; i < count; i++) {
    json_begin_object(json, NULL);
    put(json, machine, i);
    json_end_object(json);
  }
  json_end_array(json);
}

static void put_software(struct json *json, const struct machine *machine) {
  char version[32];
  snprintf(version, sizeof version, "%d.%d.%d", WEFT_MAJOR, WEFT_MINOR, WEFT_PATCH);
  json_begin_object(json, "software");
  put_text(json, "weft", version);
  put_text(json, "cuda", machine->built_cuda ? cuda_version_text(machine->built_cuda).text : NULL);
  put_text(json, "driver_cuda", machine->driver_cuda ? cuda_version_text(machine->driver_cuda).text : NULL);
  json_bool(json, "verbs", machine->built_verbs);
  json_end_object(json);
}

static void put_host(struct json *json, const struct machine *machine) {
  json_begin_object(json, "host");
  put_text(json, "name", machine->host.host_name);
  put_count(json, "cpus", machine->host.host_cpus);
  put_count(json, "allowed_cpus", machine->host.cpus);
  put_count(json, "memlock_bytes",
            machine->memlock_bytes == UNLIMITED ? -1 : (int64_t)machine->memlock_bytes);
  json_begin_array(json, "addresses");
  char text[WEFT_ADDRESS_TEXT_BYTES];
  for (int i = 0; i < machine->addresses.count; i++)
    put_text(json, NULL, weft_address_host(&machine->addresses.at[i], text));
  json_end_array(json);
  json_end_object(json);
}

static void put_node(struct json *json, const struct machine *machine, int index) {
  const struct node *node = &machine->nodes[index];
  put_count(json, "node", node->index);
  put_text(json, "cpus", node->cpus);
  put_count(json, "memory_bytes", (int64_t)node->memory_bytes);
}

static void put_gpu(struct json *json, const struct machine *machine, int index) {
  const struct gpu *gpu = &machine->gpus[index];
  put_count(json, "device", index);
  put_text(json, "name", gpu->name);
  put_text(json, "uuid", uuid_text(gpu->endpoint.gpu_uuid).text);
  put_text(json, "pci", gpu->endpoint.gpu_pci);
  put_count(json, "numa_node", gpu->endpoint.numa_node);
  put_count(json, "compute_capability", gpu->endpoint.compute_capability);
  put_count(json, "sms", gpu->endpoint.sm_count);
  put_count(json, "memory_bytes", (int64_t)gpu->memory_bytes);
  put_count(json, "nvlinks", gpu->state.nvlinks);
  put_count(json, "nvlink_gb_per_s", gpu->endpoint.nvlink_rate);
  put_count(json, "processes", gpu->state.processes);
  json_bool(json, "mps", gpu->mps);
}

static void put_port(struct json *json, const struct machine *machine, int index) {
  const struct port *port = &machine->ports[index];
  bool usable = port->use == PORT_USABLE;
  put_text(json, "name", port_name(port->device, port->number).text);
  put_text(json, "state", port->state);
  put_text(json, "link_layer", link_layer_name(port));
  put_text(json, "pci", strchr(port->pci, ':') ? port->pci : NULL);
  put_count(json, "numa_node", port->numa_node);
  put_text(json, "use", port_use_name(port->use));
  put_count(json, "mtu", usable ? port->mtu : -1);
  put_count(json, "gid_index", usable ? port->gid_index : -1);
  put_text(json, "gid", port->gid);
  put_text(json, "gid_kind", port->gid_kind);
}

static void put_place(struct json *json, const struct machine *machine, int index) {
  const struct weft_endpoint *endpoint = place_endpoint(machine, index);
  put_text(json, "name", place_name(machine, index).text);
  json_begin_array(json, "ports");
  for (const struct weft_port *port = endpoint->ports; port < endpoint->ports + endpoint->port_count;
       port++) {
    json_begin_object(json, NULL);
    put_text(json, "name", port_name(port->device, port->port).text);
    put_text(json, "distance", distance_name(port->distance));
    json_end_object(json);
  }
  json_end_array(json);
}

/* The matrix, row by row. */
static void put_channel(struct json *json, const struct machine *machine, int index) {
  static const char *const links[] = {[WEFT_LINK_SAME_GPU] = "same GPU",
                                      [WEFT_LINK_NVLINK] = "NVLink",
                                      [WEFT_LINK_PCIE] = "PCIe",
                                      [WEFT_LINK_HOST_MEMORY] = "host memory",
                                      [WEFT_LINK_NETWORK] = "network"};
  int columns = place_count(machine) + 1, from = index / columns, to = index % columns;
  struct weft_route route = route_between(machine, from, to);
  put_text(json, "from", place_name(machine, from).text);
  put_text(json, "to", place_name(machine, to).text);
  put_text(json, "kind", weft_kind_name(route.kind));
  put_text(json, "link", route.kind == weftNumChannels ? NULL : links[route.link]);
  put_text(json, "reason", route.reason);
}

static void put_setting(struct json *json, const struct machine *machine, int index) {
  const struct setting *setting = &machine->settings[index];
  put_text(json, "name", setting->value.row->name);
  put_text(json, "value", setting->value.text);
  put_text(json, "source", source_name(setting));
  json_bool(json, "malformed", setting->fault[0]);
  put_text(json, "file", setting->value.file);
}

static void put_ignored(struct json *json, const struct machine *machine, int index) {
  const struct weft_ignored *ignored = &machine->ignored[index];
  put_text(json, "name", ignored->variable.name);
  put_text(json, "file", ignored->variable.file);
  put_text(json, "why", ignored->why);
}

static void put_package(struct json *json, const struct machine *machine, int index) {
  const struct package *package = &machine->packages[index];
  put_text(json, "name", package->name);
  put_text(json, "version", package->version);
  put_text(json, "served", service_name(package->service));
  put_text(json, "note", package->note);
}

static void put_problems(struct json *json, const struct problems *problems) {
  json_begin_array(json, "problems");
  for (const struct problem *problem = problems->at; problem < problems->at + problems->count; problem++) {
    json_begin_object(json, NULL);
    put_text(json, "severity", severity_name(problem->severity));
    put_text(json, "code", problem->code);
    put_text(json, "what", problem->what);
    put_text(json, "remedy", problem->remedy);
    json_end_object(json);
  }
  json_end_array(json);
}

void print_json(FILE *out, const struct machine *machine, const struct problems *problems) {
  struct json json = {.out = out};
  int places = place_count(machine);
  json_begin_object(&json, NULL);
  put_text(&json, "format", "weft-info");
  put_count(&json, "version", FORMAT_VERSION);
  put_software(&json, machine);
  put_host(&json, machine);
  put_objects(&json, "numa_nodes", machine, machine->node_count, put_node);
  put_objects(&json, "gpus", machine, machine->gpu_count, put_gpu);
  put_objects(&json, "ports", machine, machine->port_count, put_port);
  put_objects(&json, "places", machine, places, put_place);
  put_objects(&json, "channels", machine, places * (places + 1), put_channel);
  put_objects(&json, "settings", machine, machine->setting_count, put_setting);
  put_objects(&json, "ignored", machine, machine->ignored_count, put_ignored);
  put_text(&json, "python", machine->python);
  put_objects(&json, "engines", machine, machine->package_count, put_package);
  put_problems(&json, problems);
  json_end_object(&json);
}
