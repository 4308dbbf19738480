/* Every task of every job runs exactly once, and its writes are seen, also across sleeps. */
#include <stdlib.h>
#include <unistd.h>

#include "pool.c"

enum { MOST_TASKS = 150 };
static int counts[MOST_TASKS];

static void add(const void *job, int32_t task, int thread) {
  (void)thread;
  counts[task] += *(const int *)job;
}

int main(void) {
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
