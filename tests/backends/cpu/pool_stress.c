/* Every task of every job runs exactly once, and its writes are seen, also across sleeps. */
#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "pool.c"

enum { MOST_TASKS = 150 };
static int counts[MOST_TASKS];

static void add(const void *job, int32_t task, int thread) {
  (void)thread;
  counts[task] += *(const int *)job;
}

/* Ends only if every task has a thread of its own. */
static void meet(const void *job, int32_t task, int thread) {
  atomic_int *missing = (atomic_int *)job;
  (void)task, (void)thread;
  for (--*missing; *missing;) usleep(100);
}

static void check_that_only_threads_with_tasks_start_or_wake(void) {
  thread_pool *pool;
  assert(pool_create(40, &pool) == TOLKA_OK);
  const int sizes[] = {3, 30, 30, 2, 7};
  for (int job = 0, largest = 0; job < 5; job++) {
    atomic_int missing = sizes[job];
    /* This starts the threads, so that the next job finds them all asleep. */
    pool_run(pool, sizes[job], add, &(int){0});
    for (int i = 1; i < pool->started; i++)
      while (!pool->members[i].is_asleep) usleep(100);
    pool_run(pool, sizes[job], meet, &missing);
    largest = (int)most(largest, sizes[job]);
    assert(pool->started == largest);
    for (int i = sizes[job]; i < largest; i++) assert(pool->members[i].is_asleep);
  }
  pool_destroy(pool);
}

int main(void) {
  check_that_only_threads_with_tasks_start_or_wake();
  for (int threads = 1; threads <= 64; threads += threads < 4 ? 1 : threads) {
    thread_pool *pool;
    if (pool_create(threads, &pool)) return 1;
    for (int job = 1; job < (threads <= 4 ? 10000 : 300); job++) {
      int tasks = rand() % MOST_TASKS;
      pool_run(pool, tasks, add, &job);
      for (int i = 0; i < MOST_TASKS; i++) {
        if (counts[i] != (i < tasks ? job : 0)) return 2;
        counts[i] = 0;
      }
      if (job % (threads <= 4 ? 1000 : 100) == 0) usleep(5000);
    }
    pool_destroy(pool);
  }
  return 0;
}
