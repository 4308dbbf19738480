/* A thread pool for jobs that last microseconds. */
#ifndef TOLKA_POOL_H
#define TOLKA_POOL_H

#include "../../kit/tolka_backend_kit/tolka_rehearsal.h"

typedef struct thread_pool thread_pool;
typedef void (*task_function)(const void *job, int32_t task, int thread);

/* The thread that calls `pool_run` is thread 0. It starts each of the others when a job first has
 * a task for it, so they run on the cores that it may use. */
tolka_status pool_create(int threads, thread_pool **pool);
void pool_destroy(thread_pool *pool);

/* Run tasks 0 to `count`, and return when all are done. With no pool, the caller runs them. */
void pool_run(thread_pool *pool, int32_t count, task_function function, const void *job);

enum { MOST_REHEARSED_THREADS = 256 };
/* Until this is called with NULL, the caller runs all tasks and accounts for them in `totals`. */
void pool_rehearse(thread_pool *pool, tolka_rehearsal *totals);

#endif
