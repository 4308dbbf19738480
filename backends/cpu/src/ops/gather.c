/* Ops that read the rows that their indices name. */
#include "ops.h"

typedef struct {
  const kernel_table *kernels;
  view output, x, indices;
  const float *weight;
} taps_job;

static void gather_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const taps_job *job = argument;
  float *output = row_of(job->output, row);
  for (int32_t tap = 0; tap < job->indices.width; tap++, output += job->x.width) {
    int32_t index = int_row_of(job->indices, row)[tap];
    if (index < 0)
      memset(output, 0, job->x.width * sizeof(float));
    else
      memcpy(output, row_of(job->x, index), job->x.width * sizeof(float));
  }
}

OP(gather, tolka_gather) {
  taps_job job = {session->kernels, floats_in(step, op->output), floats_in(step, op->x),
                  ints_in(step, op->indices), NULL};
  REQUIRE_SHAPES(job.x.rows >= 0 &&
                 has_shape(job.output, job.indices.rows, (int64_t)job.indices.width * job.x.width));
  TRY(check_indices(job.indices, -1, job.x.rows));
  for_each_row(session, job.output.rows, job.output.width, gather_row, &job);
  return TOLKA_OK;
}

static void convolve_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const taps_job *job = argument;
  int32_t width = job->x.width;
  float *output = memset(row_of(job->output, row), 0, width * sizeof(float));
  for (int64_t tap = 0; tap < job->indices.width; tap++) {
    int32_t index = int_row_of(job->indices, row)[tap];
    if (index >= 0)
      job->kernels->add_product(output, row_of(job->x, index), job->weight + tap * width, width);
  }
}

OP(depthwise_convolution, tolka_depthwise_convolution) {
  taps_job job = {session->kernels, floats_in(step, op->output), floats_in(step, op->x),
                  ints_in(step, op->indices), floats_of(op->weight)};
  REQUIRE_SHAPES(has_shape(job.output, job.indices.rows, job.x.width) &&
                 is_array(op->weight, job.indices.width, job.x.width));
  TRY(check_indices(job.indices, -1, job.x.rows));
  for_each_row(session, job.output.rows, (int64_t)job.x.width * job.indices.width, convolve_row,
               &job);
  return TOLKA_OK;
}
