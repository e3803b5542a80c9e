/* Keeps a process's eager GPU calls apart from its mapping and unmapping of peers' memory.
 *
 * CUDA may make a mapping wait for the process's kernels, and hold up its launches meanwhile. That is a
 * deadlock if such a kernel waits for one of those launches. So a mapping begins only while no call is
 * running, and no call is launched until it has ended. A graph's launch does not pass through here. */
#ifndef WEFT_ENGINE_MAPPING_LOCK_H
#define WEFT_ENGINE_MAPPING_LOCK_H

#include <stdbool.h>

/* From before a call's first kernel is launched until `is_idle` below would see it. Any number of threads may
 * launch at once. */
void weft_launch_begin(void);
void weft_launch_end(void);

/* Never waits. It fails beside a launch or another mapping, or if `is_idle` finds a call that has not ended.
 * Launches wait for `is_idle`, so that must not wait either. */
bool weft_mapping_try_begin(bool (*is_idle)(void));
void weft_mapping_end(void);

#endif
