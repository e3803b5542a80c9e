/* Keeps a process's eager calls on a GPU apart from its mapping and unmapping of peers' memory there.
 *
 * CUDA may make a mapping wait for the process's kernels, and hold up its launches meanwhile. That is a
 * deadlock if such a kernel waits for one of those launches. So a mapping begins only while no call is
 * running, and no call is launched until it has ended. A graph's launch does not pass through here. */
#ifndef WEFT_ENGINE_MAPPING_LOCK_H
#define WEFT_ENGINE_MAPPING_LOCK_H

#include <stdbool.h>

/* From before a call's first kernel is launched until `is_idle` below would see it. Any number of threads may
 * launch at once. */
void weft_launch_begin(int device);
void weft_launch_end(int device);

/* Fails beside a launch or another mapping, or if `is_idle` finds a call that has not ended. Launches go on
 * while `is_idle` runs, since its CUDA calls may block behind another thread's cudaFree. */
bool weft_mapping_try_begin(int device, bool (*is_idle)(void));
void weft_mapping_end(int device);

#endif
