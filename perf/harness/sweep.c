#include "harness/sweep.h"

#include "output/text.h"

static void run_test(struct rank *rank, struct results *results, const struct test *test) {
  struct result result = measure(rank, test);
  results_add(results, &result);
  if (prints(rank))
    report_result(rank, &result);
}

static void sweep_sizes_once(struct rank *rank, struct results *results, struct test test) {
  const struct options *options = &rank->job->options;
  if (test.collective->input == NO_DATA) {
    run_test(rank, results, &test);
    return;
  }
  for (size_t size = options->min_bytes; size <= options->max_bytes; size = next_size(options, size)) {
    test_set_size(&test, size, rank->team.nranks);
    run_test(rank, results, &test);
  }
}

static void sweep_sizes(struct rank *rank, struct results *results, struct test test) {
  int cycles = rank->job->options.cycles;
  for (int64_t done = 0; done < cycles || cycles == FOR_EVER; done++) {
    sweep_sizes_once(rank, results, test);
    if (cycles == FOR_EVER)
      results->count = 0; /* no summary will come, so memory need not grow */
  }
}

static void sweep_roots(struct rank *rank, struct results *results, struct test test) {
  int chosen = rank->job->options.root;
  if (test.collective->root == NO_ROOT) {
    sweep_sizes(rank, results, test);
    return;
  }
  for (test.root = 0; test.root < rank->team.nranks; test.root++)
    if (chosen == EVERY_ROOT || chosen == test.root)
      sweep_sizes(rank, results, test);
}

static void sweep_ops(struct rank *rank, struct results *results, struct test test) {
  unsigned chosen = test.collective->reduces ? rank->job->options.ops : 1U << OP_NONE;
  for (test.op = 0; test.op <= OP_NONE; test.op++)
    if (is_chosen(chosen, test.op))
      sweep_roots(rank, results, test);
}

static void sweep_types(struct rank *rank, struct results *results, const struct collective *collective) {
  struct test test = {.collective = collective, .type = weftUint8, .op = OP_NONE, .root = -1};
  if (collective->input == NO_DATA) {
    sweep_sizes(rank, results, test);
    return;
  }
  for (test.type = 0; test.type < weftNumTypes; test.type++)
    if (is_chosen(rank->job->options.types, test.type))
      sweep_ops(rank, results, test);
}

static void print_summary(const struct rank *rank, const char *title, const struct results *results,
                          size_t first) {
  struct summary summary = summarize(results, first, rank->team.nranks);
  report_summary(rank, title, &summary);
}

static void sweep_collective(struct rank *rank, struct results *results,
                             const struct collective *collective) {
  size_t first = results->count;
  for (int i = 0; i < rank->job->nlibraries; i++)
    keep_buffers_shared(rank, &rank->sessions[i], collective);
  if (prints(rank))
    report_columns(rank, collective);
  sweep_types(rank, results, collective);
  if (prints(rank))
    print_summary(rank, NULL, results, first);
}

struct results sweep(struct rank *rank) {
  unsigned chosen = rank->job->options.collectives;
  struct results results = {0};
  bool shows_memory = rank->job->options.show.memory;
  double used_before = shows_memory ? gpu_bytes_used(rank) : 0;
  if (prints(rank))
    report_setup(rank);
  for (int i = 0; i < NUM_COLLECTIVES; i++)
    if (is_chosen(chosen, i))
      sweep_collective(rank, &results, &collectives[i]);
  if (prints(rank) && __builtin_popcount(chosen) > 1)
    print_summary(rank, "All collectives", &results, 0);
  double growth = shows_memory ? gpu_bytes_since(rank, used_before) : 0;
  if (prints(rank) && shows_memory)
    report_memory(rank, growth);
  return results;
}
