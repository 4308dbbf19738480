/* All that the backend needs of the operating system. */
#ifndef TOLKA_PLATFORM_H
#define TOLKA_PLATFORM_H

#include <pthread.h>

#include "common.h"

#define TOLKA_EXPORT __attribute__((visibility("default")))

/* Zeroed memory straight from the system, aligned to a cache line or better; NULL if none. */
void *map_memory(size_t bytes);
void unmap_memory(void *memory, size_t bytes);
/* Give the system back the whole pages of a range that is never read again. */
void discard_memory(void *memory, size_t bytes);

double monotonic_seconds(void);

typedef pthread_t thread_handle;
bool start_thread(thread_handle *thread, void *(*function)(void *), void *argument);
void join_thread(thread_handle thread);
void yield_thread(void);

/* A place for threads to sleep until a condition holds. */
typedef struct {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
} sleep_place;

void sleep_place_init(sleep_place *place);
void sleep_place_destroy(sleep_place *place);
void sleep_until(sleep_place *place, bool (*ready)(void *), void *argument);
void wake_sleepers(sleep_place *place);

static inline void spin_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

#endif
