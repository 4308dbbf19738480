/* platform.h on POSIX systems. */
#ifndef _WIN32
#define _GNU_SOURCE
#include "platform.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
/* The sanitizer guards only what its own allocator hands out. */
void *map_memory(size_t bytes) {
  void *memory;
  return posix_memalign(&memory, 2 * CACHE_LINE, bytes) ? NULL : memset(memory, 0, bytes);
}

void unmap_memory(void *memory, size_t bytes) {
  (void)bytes;
  free(memory);
}
#else
enum { HUGE_PAGE = 2 << 20 };

static size_t mapped_size(size_t bytes) {
  return bytes < HUGE_PAGE ? bytes : (size_t)round_up(bytes, HUGE_PAGE);
}

void *map_memory(size_t bytes) {
  size_t size = mapped_size(bytes), slack = size < HUGE_PAGE ? 0 : HUGE_PAGE;
  char *start = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (start == MAP_FAILED) return NULL;
  if (!slack) return start;
  /* Streaming weights through small pages spends much of its time on address translation. */
  size_t before = -(uintptr_t)start % HUGE_PAGE;
  if (before) munmap(start, before);
  munmap(start + before + size, slack - before);
#ifdef MADV_HUGEPAGE
  madvise(start + before, size, MADV_HUGEPAGE);
#endif
  return start + before;
}

void unmap_memory(void *memory, size_t bytes) {
  if (memory) munmap(memory, mapped_size(bytes));
}
#endif

void discard_memory(void *memory, size_t bytes) {
  uintptr_t page = sysconf(_SC_PAGESIZE), start = round_up((uintptr_t)memory, page);
  uintptr_t end = ((uintptr_t)memory + bytes) / page * page;
  if (start < end) madvise((void *)start, end - start, MADV_DONTNEED);
}

static double seconds_of(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double monotonic_seconds(void) { return seconds_of(CLOCK_MONOTONIC); }

double running_seconds(void) {
  static _Thread_local double last, absent;
  double now = monotonic_seconds();
  /* The thread's own clock costs a system call, so it is read only after a gap. */
  if (now - last > 5e-5) absent = now - seconds_of(CLOCK_THREAD_CPUTIME_ID);
  last = now;
  return now - absent;
}

bool start_thread(thread_handle *thread, void *(*function)(void *), void *argument) {
  /* Signals are the host's business, and must reach one of its threads. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool started = pthread_create(thread, NULL, function, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

void join_thread(thread_handle thread) { pthread_join(thread, NULL); }

void yield_thread(void) { sched_yield(); }

void run_once(once_guard *guard, void (*function)(void)) { pthread_once(guard, function); }

void sleep_place_init(sleep_place *place) {
  pthread_mutex_init(&place->mutex, NULL);
  pthread_cond_init(&place->condition, NULL);
}

void sleep_place_destroy(sleep_place *place) {
  pthread_cond_destroy(&place->condition);
  pthread_mutex_destroy(&place->mutex);
}

void sleep_until(sleep_place *place, bool (*ready)(void *), void *argument) {
  pthread_mutex_lock(&place->mutex);
  while (!ready(argument)) pthread_cond_wait(&place->condition, &place->mutex);
  pthread_mutex_unlock(&place->mutex);
}

void wake_sleepers(sleep_place *place) {
  pthread_mutex_lock(&place->mutex);
  pthread_cond_broadcast(&place->condition);
  pthread_mutex_unlock(&place->mutex);
}
#endif
