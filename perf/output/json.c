#include "output/json.h"

#include "cli/json_writer.h"
#include "harness/fail.h"

#include <errno.h>
#include <string.h>
#include <time.h>

enum { FORMAT_VERSION = 1 };

static const char *const library_keys[MAX_LIBRARIES] = {"weft", "peer"};
static const char *const placement_keys[NUM_PLACEMENTS] = {"out_of_place", "in_place"};

FILE *json_open(const char *path) {
  FILE *file = fopen(path, "we");
  if (!file)
    fail_usage("--json: cannot write %s: %s", path, strerror(errno));
  return file;
}

static void write_number_if(struct json *json, const char *key, double value, bool known) {
  json_number(json, key, known ? value : NAN);
}

static void write_wrong(struct json *json, const struct rank *rank, uint64_t wrong) {
  if (rank->job->options.checks)
    json_integer(json, "wrong", (int64_t)wrong);
  else
    json_null(json, "wrong");
}

static void write_date(struct json *json) {
  char date[32];
  struct tm utc;
  time_t now = time(NULL);
  strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
  json_string(json, "date", date);
}

static void write_settings(struct json *json, const struct job *job) {
  const struct options *options = &job->options;
  json_begin_object(json, "settings");
  json_string(json, "memory", job->engine->name);
  json_integer(json, "threads", ranks_per_process(options));
  json_integer(json, "samples", options->samples);
  json_integer(json, "checks", options->checks);
  json_integer(json, "graph_launches", options->graph_launches);
  json_integer(json, "offset", (int64_t)options->offset);
  json_integer(json, "unalign", options->unalign);
  json_integer(json, "agg_iters", options->calls_per_iter);
  json_integer(json, "average", options->average);
  json_integer(json, "blocking", options->blocking);
  json_bool(json, "registered", options->registration != UNREGISTERED);
  json_bool(json, "windows", options->registration == IN_WINDOWS);
  json_end_object(json);
}

static void write_rank(struct json *json, const struct rank *rank, int index) {
  const struct rank_info *info = &rank->everyone[index];
  int nranks = rank->team.nranks;
  json_begin_object(json, NULL);
  json_string(json, "host", info->host);
  json_string(json, "device_name", info->device.name);
  json_integer(json, "device", info->device.ordinal);
  json_begin_array(json, "channels");
  for (int to = 0; to < nranks; to++)
    json_string(json, NULL, weftGetChannelString(rank->channels[index * nranks + to]));
  json_end_array(json);
  json_end_object(json);
}

static void write_library(struct json *json, const char *key, const struct session *session) {
  if (!session->library) {
    json_null(json, key);
    return;
  }
  json_begin_object(json, key);
  json_string(json, "name", session->library->name);
  json_string(json, "version", session->library->version);
  json_number(json, "init_ms", 1e3 * session->init_seconds);
  json_integer(json, "init_gpu_bytes", llround(session->init_gpu_bytes));
  json_end_object(json);
}

static void write_measurement(struct json *json, const char *key, const struct rank *rank,
                              const struct test *test, const struct measurement *measurement) {
  if (!measurement->ran) {
    json_null(json, key);
    return;
  }
  json_begin_object(json, key);
  json_number(json, "time_us", 1e6 * measurement->seconds);
  json_number(json, "algbw", algorithm_bandwidth(test, measurement->seconds));
  json_number(json, "busbw", bus_bandwidth(test, measurement->seconds, rank->team.nranks));
  write_wrong(json, rank, measurement->wrong);
  if (measurement->variant)
    json_string(json, "variant", measurement->variant);
  if (rank->job->options.show.cpu_time)
    json_number(json, "cpu_time_us", 1e6 * measurement->cpu_seconds);
  if (rank->job->options.show.iterations) {
    json_number(json, "i_min_us", 1e6 * measurement->iterations.least);
    json_number(json, "i_max_us", 1e6 * measurement->iterations.most);
    json_number(json, "i_p99_us", 1e6 * measurement->iterations.p99);
  }
  json_end_object(json);
}

static void write_result(struct json *json, const struct rank *rank, const struct result *result) {
  const struct test *test = &result->test;
  json_begin_object(json, NULL);
  json_string(json, "collective", test->collective->name);
  json_integer(json, "bytes", (int64_t)test->bytes);
  json_integer(json, "count", (int64_t)test->count);
  json_string(json, "type", types[test->type].name);
  json_string(json, "op", op_names[test->op]);
  json_integer(json, "root", test->root);
  json_integer(json, "iters", result->iters);
  for (int placement = 0; placement < NUM_PLACEMENTS; placement++) {
    const struct measurement *pair = result->measurements[placement];
    json_begin_object(json, placement_keys[placement]);
    for (int library = 0; library < MAX_LIBRARIES; library++)
      write_measurement(json, library_keys[library], rank, test, &pair[library]);
    write_number_if(json, "ratio", peer_ratio(pair), pair[PEER].ran);
    json_end_object(json);
  }
  json_end_object(json);
}

static void write_figure(struct json *json, const struct rank *rank, const struct figure *figure) {
  json_begin_object(json, NULL);
  json_string(json, "benchmark", figure->benchmark);
  json_string(json, "what", figure->what);
  json_integer(json, "bytes", (int64_t)figure->bytes);
  json_number(json, "time_us", 1e6 * figure->time);
  write_number_if(json, "p50_us", 1e6 * figure->p50, figure->p50 > 0);
  write_number_if(json, "p99_us", 1e6 * figure->p99, figure->p99 > 0);
  json_string(json, "baseline", figure->baseline);
  write_number_if(json, "baseline_us", 1e6 * figure->baseline_time, figure->baseline);
  write_number_if(json, "ratio", figure_ratio(figure), figure->baseline);
  write_wrong(json, rank, figure->wrong);
  if (figure->variant)
    json_string(json, "variant", figure->variant);
  json_end_object(json);
}

static void write_summary(struct json *json, const struct summary *summary) {
  json_begin_object(json, "summary");
  json_integer(json, "wrong", (int64_t)(summary->wrong[WEFT] + summary->wrong[PEER]));
  json_number(json, "mean_busbw", summary->mean_busbw);
  write_number_if(json, "geomean_ratio", summary->geomean_ratio, summary->ratios);
  write_number_if(json, "worst_ratio", summary->worst_ratio, summary->ratios);
  json_end_object(json);
}

void json_write_and_close(FILE *file, const struct rank *rank, const struct results *results,
                          const struct figures *figures) {
  struct json json = {.out = file, .one_line_from = 3};
  struct summary summary = summarize(results, 0, rank->team.nranks);
  summary.wrong[WEFT] += figures_wrong(figures);

  json_begin_object(&json, NULL);
  json_string(&json, "format", "weft-perf");
  json_integer(&json, "version", FORMAT_VERSION);
  write_date(&json);
  write_settings(&json, rank->job);
  json_begin_array(&json, "ranks");
  for (int i = 0; i < rank->team.nranks; i++)
    write_rank(&json, rank, i);
  json_end_array(&json);
  for (int library = 0; library < MAX_LIBRARIES; library++)
    write_library(&json, library_keys[library], &rank->sessions[library]);
  json_begin_array(&json, "results");
  for (size_t i = 0; i < results->count; i++)
    write_result(&json, rank, &results->items[i]);
  json_end_array(&json);
  json_begin_array(&json, "benchmarks");
  for (size_t i = 0; i < figures->count; i++)
    write_figure(&json, rank, &figures->items[i]);
  json_end_array(&json);
  write_summary(&json, &summary);
  json_end_object(&json);

  bool failed = ferror(file);
  if (fclose(file) != 0 || failed)
    fail("--json: cannot write %s: %s", rank->job->options.json, strerror(errno));
}
