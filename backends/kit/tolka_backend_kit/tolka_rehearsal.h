/* How `tolka profile` learns what more threads would give. Private to Tolka, and optional. */
#ifndef TOLKA_REHEARSAL_H
#define TOLKA_REHEARSAL_H

#include "tolka_backend.h"

/* A region is a set of tasks that threads share, and at whose end they meet. */
typedef struct {
  int32_t threads;
  int64_t regions, tasks;
  double step_seconds, task_seconds;
  double region_seconds; /* What the regions would take on that many threads. */
} tolka_rehearsal;

/* From now on the session divides its work as for `totals->threads`, does it all on the calling
 * thread, and adds to `totals`. NULL ends that. */
tolka_status tolka_rehearse(tolka_session *session, tolka_rehearsal *totals);

#endif
