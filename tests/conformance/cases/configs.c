/* Collectives with a weftCollConfig_t, and a communicator's properties. */
#include <stdlib.h>

#include "cases/traffic.h"

/* The config must last until the batch is issued. */
static const weftCollConfig_t *capped_at(int max_ctas) {
  static _Thread_local weftCollConfig_t configs[8];
  configs[max_ctas] = (weftCollConfig_t)WEFT_COLLCONFIG_INITIALIZER;
  if (max_ctas)
    configs[max_ctas].maxCTAs = max_ctas;
  return &configs[max_ctas];
}

/* The same call follows without a config, so that a plan that is kept from one to the next would show. */
static void any_cap(struct rank *self, struct team *world) {
  for (int kind = 0; kind < COLLECTIVE_KINDS; kind++) {
    for (int i = 0; i < repetitions(self, 4); i++) {
      struct call call = random_call(world, kind, random_size(world, capped(self, 2 << 20)));
      call.config = capped_at((int)draw(world, 8));
      submit(world, call);
      call.config = NULL;
      submit(world, call);
    }
  }
}

static void capped_on_windows(struct rank *self, struct team *world) {
  static const enum kind kinds[] = {ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER};
  struct arena *arena = &world->batch->arena, original = borrow_shareable_arena(self, arena->capacity);
  weftWindow_t window = open_window(self, world, arena->device, arena->capacity, WEFT_WIN_BEST_EFFORT);
  for (size_t i = 0; i < LENGTH(kinds); i++) {
    struct call call = {.kind = kinds[i], .type = weftFloat32, .config = capped_at((int)i + 1)};
    call.count = count_for(world, &call, capped(self, 4 << 20) / 2) / 4 * 4;
    submit(world, call);
  }
  finish(world);
  close_window(self, world, window);
  restore_arena(self, original);
}

static void caps_differ(struct rank *self, struct team *world) {
  (void)world;
#ifdef __SANITIZE_THREAD__
  /* The ranks cut the staging differently, and race on it until they find that out and poison the output. */
  if (self->options->threads && getenv("WEFT_TEST_LANES")) {
    skip("ThreadSanitizer would report reads whose results are thrown away");
    return;
  }
#endif
  struct team team;
  team_open(self, &team, NULL);
  struct arena *arena = &team.batch->arena;
  struct buffer buffer = arena_take(arena, capped(self, 1 << 20) / 4 * 4, 0);
  buffer_poison(buffer);
  arena->engine->upload(arena);
  weftResult_t result =
      weftAllReduceConfig(buffer.device, buffer.device, buffer.bytes / 4, weftInt32, weftSum, team.comm,
                          arena->streams[0], capped_at(team.rank ? 2 : 1));
  arena->engine->download(arena);
  check(has_failed(&team), "the ranks' maxCTAs differ, but the call succeeded");
  check_says(weftGetLastError(team.comm), "maxCTAs 1");
  /* A call that starts after a peer's failure has been heard of is refused, and touches nothing. */
  check(bytes_are(buffer.host, buffer.bytes, 0xFF) || (result && buffer_is_untouched(buffer)),
        "the output of a mismatched call is not all 0xFF");
  batch_clear(team.batch);
  abandon(self, &team);
}

static void bad_configs(struct rank *self, struct team *world) {
  weftCollConfig_t configs[] = {{0}, WEFT_COLLCONFIG_INITIALIZER};
  configs[1].maxCTAs = 0;
  for (size_t i = 0; i < LENGTH(configs); i++)
    check_result(weftAllReduceConfig(NULL, NULL, 0, weftInt32, weftSum, world->comm, NULL, &configs[i]),
                 weftInvalidArgument, "a bad config");
  exercise(self, world);
}

static weftCommProperties_t properties_of(const struct team *team) {
  weftCommProperties_t properties = WEFT_COMM_PROPERTIES_INITIALIZER;
  CHECK_WEFT(weftCommQueryProperties(team->comm, &properties));
  return properties;
}

static void properties(struct rank *self, struct team *world) {
  weftCommProperties_t own = properties_of(world);
  int device = 0, islands = 0;
  CHECK_WEFT(weftCommCuDevice(world->comm, &device));
  check(own.rank == world->rank && own.nRanks == world->size && own.cudaDev == device,
        "rank %d of %d on device %d", own.rank, own.nRanks, own.cudaDev);
  check(device >= 0 || own.nvmlDev == -1, "a host rank has NVML number %d", own.nvmlDev);
  for (int rank = 0; rank < world->size; rank++)
    islands = world->island[rank] >= islands ? world->island[rank] + 1 : islands;
  if (getenv("WEFT_TEST_SOCKETS")) /* whose islands still map each other */
    islands = 1;
  check(device < 0 ? own.nLsaTeams == islands : own.nLsaTeams >= islands, "%d LSA teams in %d islands",
        own.nLsaTeams, islands);

  uint64_t first = own.commHash;
  ranks_share(self, 0, &first, sizeof first);
  check(own.commHash == first, "the ranks' hashes differ");
  struct team other;
  team_open(self, &other, NULL);
  check(properties_of(&other).commHash != first, "two communicators have the same hash");
  team_close(self, &other);
}

const struct test_case config_cases[] = {
    {.name = "config-caps", .run = any_cap},
    {.name = "config-windows", .run = capped_on_windows},
    {.name = "config-mismatch", .run = caps_differ, .needs = NEEDS_PEER},
    {.name = "config-refused", .run = bad_configs},
    {.name = "properties", .run = properties},
    {0},
};
