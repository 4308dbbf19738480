/* All that the backend needs of the operating system. */
#ifndef TOLKA_PLATFORM_H
#define TOLKA_PLATFORM_H

#include "common.h"

#ifdef _WIN32
/* The ABI's header is also read by cffi, so it declares the entry point without this. */
#pragma clang diagnostic ignored "-Wdll-attribute-on-redeclaration"
#define TOLKA_EXPORT __declspec(dllexport)
/* Each of the system's locks is one pointer, which keeps windows.h and its macros out of here. */
typedef void *system_mutex, *system_condition, *once_guard;
#define NOT_YET_RUN NULL
typedef struct {
  void *handle, *(*function)(void *), *argument;
} thread_handle;
#else
#include <pthread.h>

#define TOLKA_EXPORT __attribute__((visibility("default")))
typedef pthread_mutex_t system_mutex;
typedef pthread_cond_t system_condition;
typedef pthread_once_t once_guard;
#define NOT_YET_RUN PTHREAD_ONCE_INIT
typedef pthread_t thread_handle;
#endif

enum {
  CPU_AVX = 1 << 0,
  CPU_AVX2 = 1 << 1, /* With FMA and F16C. */
  CPU_AVX_VNNI = 1 << 2,
  CPU_AVX512 = 1 << 3, /* F, BW, DQ and VL. */
  CPU_AVX512_VNNI = 1 << 4,
  CPU_AMX = 1 << 5, /* For int8 and bfloat16. It also needs `permit_amx`. */
  CPU_DOTPROD = 1 << 6,
  CPU_I8MM = 1 << 7
};

/* Those of the above that both the CPU and the operating system support. */
unsigned cpu_features(void);
/* Asks for the tile registers on behalf of the whole process. */
bool permit_amx(void);

/* Zeroed memory straight from the system, aligned to two cache lines or better; NULL if none. */
void *map_memory(size_t bytes);
void unmap_memory(void *memory, size_t bytes);
/* Give the system back the whole pages of a range that is never read again. */
void discard_memory(void *memory, size_t bytes);

double monotonic_seconds(void);
/* A clock that stands still while this thread is off its core, where the system can tell. */
double running_seconds(void);

/* It gets the caller's affinity. `*thread` must stay where it is until the thread is joined. */
bool start_thread(thread_handle *thread, void *(*function)(void *), void *argument);
void join_thread(thread_handle thread);
void yield_thread(void);
void run_once(once_guard *guard, void (*function)(void));

/* A place for threads to sleep until a condition holds. */
typedef struct {
  system_mutex mutex;
  system_condition condition;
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
