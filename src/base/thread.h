/* The library's own threads: named, and with every signal blocked so that none takes the program's. */
#ifndef WEFT_BASE_THREAD_H
#define WEFT_BASE_THREAD_H

#include <pthread.h>

#include "weft.h"

weftResult_t weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* A number for the calling thread, never 0. One of the library's has that of the thread that started it. */
unsigned weft_thread_number(void);

/* ThreadSanitizer's own. It overlooks what a thread reads and writes between the two. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);
#endif

/* The body of a busy-wait loop. */
static inline void weft_cpu_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

#endif
