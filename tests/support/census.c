#include "support/census.h"

#include <dirent.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "support/check.h"

int count_entries(const char *folder) {
  DIR *listing = opendir(folder);
  if (!listing)
    die("cannot list %s", folder);
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(listing));)
    count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
  closedir(listing);
  return count;
}

static int count_shared_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  if (!maps)
    die("cannot read /proc/self/maps");
  int count = 0;
  for (char line[512]; fgets(line, sizeof line, maps);)
    count += strstr(line, " rw-s ") != NULL;
  fclose(maps);
  return count;
}

/* The first progress thread starts a spare in its own time, so the two count as one. */
static int count_threads(void) {
  glob_t names;
  if (glob("/proc/self/task/*/comm", 0, NULL, &names))
    die("cannot list the threads");
  int count = (int)names.gl_pathc, progress_threads = 0;
  for (int i = 0; i < count; i++) {
    char name[32] = "";
    FILE *file = fopen(names.gl_pathv[i], "r");
    progress_threads += file && fgets(name, sizeof name, file) && !strcmp(name, "weft-progress\n");
    if (file)
      fclose(file);
  }
  globfree(&names);
  return count - (progress_threads > 1);
}

struct census census_take(void) {
  return (struct census){count_entries("/proc/self/fd"), count_threads(), count_shared_mappings()};
}

static bool has_grown(struct census before, struct census after) {
  return after.descriptors > before.descriptors || after.threads > before.threads ||
         after.shared_mappings > before.shared_mappings;
}

bool check_census(struct census before, double seconds) {
  struct census after;
  for (double deadline = now() + seconds; has_grown(before, after = census_take()) && now() < deadline;)
    sleep_us(500);
  return check(!has_grown(before, after), "descriptors %d to %d, threads %d to %d, shared mappings %d to %d",
               before.descriptors, after.descriptors, before.threads, after.threads, before.shared_mappings,
               after.shared_mappings);
}
