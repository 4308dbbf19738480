/* `Linear` on given memory, for ops that are made of products. */
#ifndef TOLKA_LINEAR_H
#define TOLKA_LINEAR_H

#include <stdatomic.h>

#include "ops.h"

enum { PREPARING, MULTIPLYING, PASSES };

typedef struct {
  const tolka_linear *op;
  view output, x, residual;
  float *peaks; /* If not NULL, this gets each tile's largest value, as [row][column task]. */
  /* The caller leaves the rest at zero. */
  tolka_session *session;
  char *prepared;
  int64_t prepared_stride;
  row_summary *summaries;
  spill *spills;
  int32_t block_rows, panels, column_tasks, tile_width;
  int32_t first[PASSES]; /* Where its rows and its tasks begin among those of all the jobs. */
  atomic_bool *vendor_failed;
} linear_job;

/* Of a tile that is not a vendor's. */
static inline int32_t first_panel(const linear_job *job, int64_t column_task) {
  return (int32_t)(job->panels * column_task / job->column_tasks);
}

/* Its first column, or the end of the last tile. */
static inline int32_t tile_start(const linear_job *job, int64_t column_task) {
  int64_t panel = first_panel(job, column_task);
  return (int32_t)least(panel * job->session->kernels->panel_width, job->output.width);
}

/* The threads share these products as they would one, so none may read another's output. */
tolka_status apply_linears(tolka_session *session, linear_job *jobs, int32_t count);

#endif
