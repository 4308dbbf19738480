/* Ops that make each row of their result from the same row of their operands. */
#include <math.h>

#include "ops.h"

typedef struct {
  tolka_session *session;
  const void *op;
  view output, a, b;
} row_job;

static tolka_status run_rows(row_job job, row_function function, int cost) {
  for_each_row(job.session, job.output.rows, (int64_t)cost * job.output.width, function, &job);
  return TOLKA_OK;
}

static void embed_row(const void *argument, int64_t row, int thread) {
  const row_job *job = argument;
  const tolka_embed *op = job->op;
  bool is_kept = !op->keep.value || *int_row_of(job->b, row);
  unpack_row(job->session->kernels, row_of(job->output, row), op->table, *int_row_of(job->a, row),
             is_kept ? op->scale : 0, (float *)thread_memory(job->session, thread));
}

OP(embed, tolka_embed) {
  view output = floats_in(step, op->output), ids = ints_in(step, op->ids);
  view keep = ints_in(step, op->keep);
  REQUIRE_SHAPES(op->table && is_matrix(op->table, op->table->layout.rows, output.width));
  REQUIRE_SHAPES(has_shape(ids, output.rows, 1) && (!op->keep.value || same_shape(keep, ids)));
  TRY(check_indices(ids, 0, op->table->layout.rows));
  TRY(reserve_per_thread(session, 2 * sizeof(float) * op->table->depth));
  return run_rows((row_job){session, op, output, ids, keep}, embed_row, 4);
}

static void norm_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const row_job *job = argument;
  const tolka_norm *op = job->op;
  job->session->kernels->normalize(row_of(job->output, row), row_of(job->a, row), job->a.width,
                                   &op->norm);
}

OP(norm, tolka_norm) {
  view output = floats_in(step, op->output), x = floats_in(step, op->x);
  REQUIRE_SHAPES(same_shape(output, x) && norm_fits(&op->norm, x.width));
  return run_rows((row_job){session, op, output, x, x}, norm_row, 1);
}

static void activate_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const row_job *job = argument;
  const tolka_activate *op = job->op;
  job->session->kernels->activate(row_of(job->output, row), row_of(job->a, row), job->a.width,
                                  op->activation, op->input_scale, op->output_scale);
}

OP(activate, tolka_activate) {
  view output = floats_in(step, op->output), x = floats_in(step, op->x);
  REQUIRE_SHAPES(same_shape(output, x));
  return run_rows((row_job){session, op, output, x, x}, activate_row, 1);
}

static row_job binary_job(tolka_session *session, const tolka_step *step, const tolka_binary *op) {
  return (row_job){session, op, floats_in(step, op->output), floats_in(step, op->a),
                   floats_in(step, op->b)};
}

static void add_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const row_job *job = argument;
  job->session->kernels->add_scaled(row_of(job->output, row), row_of(job->a, row),
                                    row_of(job->b, row), 1, job->a.width);
}

OP(add, tolka_binary) {
  row_job job = binary_job(session, step, op);
  REQUIRE_SHAPES(same_shape(job.output, job.a) && same_shape(job.a, job.b));
  return run_rows(job, add_row, 1);
}

static void multiply_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const row_job *job = argument;
  float *output = memset(row_of(job->output, row), 0, job->a.width * sizeof(float));
  job->session->kernels->add_product(output, row_of(job->a, row), row_of(job->b, row),
                                     job->a.width);
}

OP(multiply, tolka_binary) {
  row_job job = binary_job(session, step, op);
  REQUIRE_SHAPES(same_shape(job.output, job.a) && same_shape(job.a, job.b));
  return run_rows(job, multiply_row, 1);
}

static void concatenate_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const row_job *job = argument;
  float *output = row_of(job->output, row);
  memcpy(output, row_of(job->a, row), job->a.width * sizeof(float));
  memcpy(output + job->a.width, row_of(job->b, row), job->b.width * sizeof(float));
}

OP(concatenate, tolka_binary) {
  row_job job = binary_job(session, step, op);
  REQUIRE_SHAPES(job.a.rows == job.b.rows &&
                 has_shape(job.output, job.a.rows, (int64_t)job.a.width + job.b.width));
  return run_rows(job, concatenate_row, 1);
}

static void sinusoid_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const row_job *job = argument;
  const tolka_sinusoid *op = job->op;
  bool is_long = op->lengths.value && *int_row_of(job->b, row) > op->long_above;
  const float *frequencies = floats_of(is_long ? op->long_frequencies : op->frequencies);
  float position = (float)((int64_t)*int_row_of(job->a, row) + op->shift);
  float *output = row_of(job->output, row);
  for (int32_t i = 0, half = job->output.width / 2; i < half; i++) {
    float angle = position * frequencies[i];
    output[i] = sinf(angle) * op->scale;
    output[half + i] = cosf(angle) * op->scale;
  }
}

OP(sinusoid, tolka_sinusoid) {
  view output = floats_in(step, op->output), positions = ints_in(step, op->positions);
  view lengths = ints_in(step, op->lengths);
  int32_t half = output.width / 2;
  REQUIRE_SHAPES(has_shape(positions, output.rows, 1) && output.width == 2 * half &&
                 is_array(op->frequencies, half, 1));
  REQUIRE_SHAPES(!op->lengths.value ||
                 (same_shape(lengths, positions) && is_array(op->long_frequencies, half, 1)));
  return run_rows((row_job){session, op, output, positions, lengths}, sinusoid_row, 16);
}

static void rotary_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const row_job *job = argument;
  const tolka_rotary *op = job->op;
  job->session->kernels->rotary(row_of(job->output, row), row_of(job->a, row), job->a.width,
                                row_of(job->b, row), job->b.width / 2, op->head_width,
                                op->interleaved);
}

OP(rotary, tolka_rotary) {
  view output = floats_in(step, op->output), x = floats_in(step, op->x);
  view angles = floats_in(step, op->angles);
  REQUIRE_SHAPES(same_shape(output, x) && angles.rows == x.rows && op->head_width > 0 &&
                 x.width % op->head_width == 0 && angles.width <= op->head_width);
  return run_rows((row_job){session, op, output, x, angles}, rotary_row, 1);
}
