/* The accounts of a rehearsal, on a clock that only the tasks move. */
#include <assert.h>

#define running_seconds pretended_seconds
#include "pool.c"

static double elapsed;

double pretended_seconds(void) { return elapsed; }

/* The first task takes the job's time, and each other one a second. */
static void spend(const void *job, int32_t task, int thread) {
  assert(thread == 0);
  elapsed += task ? 1 : *(const double *)job;
}

static double on_16_threads(int32_t tasks, double first) {
  thread_pool *pool;
  tolka_rehearsal totals = {.threads = 16};
  assert(pool_create(2, &pool) == TOLKA_OK);
  pool_rehearse(pool, &totals);
  pool_run(pool, tasks, spend, &first);
  pool_destroy(pool);
  assert(totals.regions == 1 && totals.tasks == tasks && totals.task_seconds == first + tasks - 1);
  return totals.region_seconds;
}

int main(void) {
  assert(on_16_threads(2, 1) == 1);
  assert(on_16_threads(17, 1) == 2);
  assert(on_16_threads(64, 1) == 4);
  /* The others steal the rest of a slow task's range. */
  assert(on_16_threads(64, 10) == 10);
  return 0;
}
