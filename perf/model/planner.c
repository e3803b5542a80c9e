/* Runs the library's planner for a described machine, on behalf of planner.py.
 *
 * usage: perf-planner FABRIC NVLINK_RATE ISLAND HOSTS STAGING
 *
 * Each host has one island of GPUs. A line of input is COLLECTIVE BYTES, and then perhaps a line of a tuning
 * table to plan the call by. A line of output is ALGORITHM LAG LANES SLOT_BYTES CHUNKS ROUNDS. */
#include "collectives/select.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t number(const char *text) {
  return strtoull(text, NULL, 10);
}

static enum weft_fabric fabric_named(const char *name) {
  int fabric = 0;
  while (fabric < WEFT_FABRICS - 1 && strcmp(weft_fabric_name(fabric), name) != 0)
    fabric++;
  return fabric;
}

static void lay_out(struct weft_layout *layout, int rate, int island, int hosts, uint64_t staging) {
  static uint8_t kinds[WEFT_MAX_RANKS * WEFT_MAX_RANKS];
  int nranks = island * hosts;
  for (int a = 0; a < nranks; a++) {
    for (int b = 0; b < nranks; b++)
      kinds[a * nranks + b] = a / island == b / island ? weftChannelP2p : weftChannelRdma;
    kinds[a * nranks + a] = weftChannelSelf;
  }
  weft_layout_plan(layout, nranks, kinds, staging, weft_select_own_lanes(rate), rate > 0);
  layout->nvlink_rate = rate;
}

static weftResult_t answer(const struct weft_layout *layout, enum weft_fabric fabric, char *line) {
  enum weft_kind kind;
  struct weft_tuning *tuned = NULL;
  char table[256];
  weftResult_t result = weft_parse_collective(strtok(line, " "), &kind);
  uint64_t bytes = number(strtok(NULL, " "));
  const char *row = strtok(NULL, "\n");
  if (!result && row)
    result =
        weft_tuning_parse(&tuned, "row", table, snprintf(table, sizeof table, "weft-tuning 1\n%.200s", row));
  if (result)
    return result;
  struct weft_plan plan = weft_select(layout, fabric, tuned, kind, bytes);
  printf("%s %d %d %u %u %u\n", weft_algorithm_name(plan.algorithm), plan.lag, plan.lanes, plan.slot_bytes,
         plan.chunks, plan.rounds);
  free(tuned);
  return weftSuccess;
}

int main(int argc, char **argv) {
  if (argc != 6)
    return EXIT_FAILURE;
  struct weft_layout layout;
  lay_out(&layout, (int)number(argv[2]), (int)number(argv[3]), (int)number(argv[4]), number(argv[5]));
  for (char line[256]; fgets(line, sizeof line, stdin);) {
    if (answer(&layout, fabric_named(argv[1]), line)) {
      fprintf(stderr, "perf-planner: %s\n", weft_error_message());
      return EXIT_FAILURE;
    }
  }
  return EXIT_SUCCESS;
}
