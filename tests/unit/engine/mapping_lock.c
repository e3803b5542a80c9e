/* A count of running calls stands for the GPU. */
#include "engine/mapping_lock.h"

#include <criterion/criterion.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/thread.h"

enum { GPU, OTHER_GPU, TURNS = 2000 };

static atomic_int running, launches;

static bool is_idle(void) {
  return running == 0;
}

Test(mapping_lock, a_mapping_begins_only_with_no_launch_call_or_other_mapping) {
  weft_launch_begin(GPU);
  cr_expect_not(weft_mapping_try_begin(GPU, is_idle));
  running = 1;
  weft_launch_end(GPU);
  cr_expect_not(weft_mapping_try_begin(GPU, is_idle));
  running = 0;
  cr_assert(weft_mapping_try_begin(GPU, is_idle));
  cr_expect_not(weft_mapping_try_begin(GPU, is_idle));
  weft_mapping_end(GPU);
}

static bool miss_a_launch(void) {
  weft_launch_begin(GPU);
  weft_launch_end(GPU);
  return true;
}

Test(mapping_lock, a_launch_during_the_check_goes_ahead_of_the_mapping, .timeout = 60) {
  cr_expect_not(weft_mapping_try_begin(GPU, miss_a_launch));
}

Test(mapping_lock, a_mapping_holds_up_no_launch_on_another_gpu, .timeout = 60) {
  cr_assert(weft_mapping_try_begin(OTHER_GPU, miss_a_launch));
  cr_expect(weft_mapping_try_begin(GPU, is_idle));
}

static void *keep_calling(void *stop) {
  while (!*(atomic_bool *)stop) {
    weft_launch_begin(GPU);
    running++;
    launches++;
    weft_launch_end(GPU);
    sched_yield();
    running--;
    sched_yield();
  }
  return NULL;
}

Test(mapping_lock, no_call_starts_between_the_check_and_the_end_of_a_mapping, .timeout = 60) {
  atomic_bool stop = false;
  pthread_t caller;
  cr_assert_eq(weft_thread_start(&caller, "caller", keep_calling, &stop), weftSuccess);
  int overlaps = 0;
  for (int mappings = 0; mappings < TURNS || launches < TURNS; sched_yield()) {
    if (!weft_mapping_try_begin(GPU, is_idle))
      continue;
    int before = launches;
    sched_yield();
    overlaps += running || launches != before;
    weft_mapping_end(GPU);
    mappings++;
  }
  stop = true;
  pthread_join(caller, NULL);
  cr_expect_eq(overlaps, 0);
}
