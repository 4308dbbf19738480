#include "chain.h"

#include <stdatomic.h>
#include <stdio.h>

#include "platform.h"
#include "weights.h"

enum {
  /* Every band reads all of a matrix, which is cheap only from the last-level cache. */
  LARGEST_CHAINED_MATRIX = 4 << 20,
  BAND_BYTES = 256 << 10,
  MOST_BAND_ROWS = 256,
  FEWEST_TAIL_ROWS = 4
};

/* Float matrices take more bytes, and their products leave less else to save. */
static bool is_small(const tolka_weight *matrix) {
  return matrix && !matrix->vendor && matrix->layout.encoding >= TOLKA_INT8 &&
         (int64_t)matrix->layout.rows * matrix->layout.columns <= LARGEST_CHAINED_MATRIX;
}

/* The index of the value that an op writes or stores, or -1 if it cannot be part of a chain. */
static int32_t chained_output(const tolka_program *program, int32_t index) {
  const tolka_op *op = &program->ops[index];
  tolka_operand output = {0};
  switch (op->kind) {
    case TOLKA_OP_LINEAR: output = is_small(op->linear.weight) ? op->linear.output : output; break;
    case TOLKA_OP_EMBED: output = op->embed.output; break;
    case TOLKA_OP_NORM: output = op->norm.output; break;
    case TOLKA_OP_ACTIVATE: output = op->activate.output; break;
    case TOLKA_OP_ADD: output = op->add.output; break;
    case TOLKA_OP_MULTIPLY: output = op->multiply.output; break;
    case TOLKA_OP_CONCATENATE: output = op->concatenate.output; break;
    case TOLKA_OP_SINUSOID: output = op->sinusoid.output; break;
    case TOLKA_OP_ROTARY: output = op->rotary.output; break;
    case TOLKA_OP_STORE: output = op->store.keys; break;
    default: break;
  }
  return output.value > 0 && output.value <= program->value_count ? output.value - 1 : -1;
}

static int32_t chained_row_set(const tolka_program *program, int32_t index) {
  int32_t output = chained_output(program, index);
  return output < 0 ? -1 : program->values[output].row_set;
}

static chain plan_chain(tolka_step *step, int32_t first) {
  const tolka_program *program = step->program;
  chain plan = {first + 1, chained_row_set(program, first), 0};
  if (plan.row_set < 0) return plan;
  /* It ends with a store, or all layers' keys of a source would crowd each band. */
  while (program->ops[plan.end - 1].kind != TOLKA_OP_STORE && plan.end < program->op_count &&
         chained_row_set(program, plan.end) == plan.row_set)
    plan.end++;
  for (int32_t i = first; i < plan.end && program->ops[i].kind != TOLKA_OP_STORE; i++) {
    int32_t output = chained_output(program, i);
    const tolka_value *value = &program->values[output];
    if (output < program->bound_count || value->last_op >= plan.end) continue;
    step->band_offsets[output] = plan.row_floats;
    plan.row_floats += padded_floats(value->width);
  }
  return plan;
}

void plan_chains(tolka_step *step) {
  for (int32_t i = 0; i < step->program->value_count; i++) step->band_offsets[i] = -1;
  for (int32_t i = 0; i < step->program->op_count; i = step->chains[i].end)
    step->chains[i] = plan_chain(step, i);
}

/* A message belongs to the thread that failed, so the first to fail leaves a copy. */
typedef struct {
  atomic_int status;
  char message[MESSAGE_BYTES];
} band_failure;

typedef struct {
  tolka_session *session;
  const tolka_step *step;
  int32_t first, end, rows, bands;
  int64_t row_floats; /* 0 if all values lie in the arena. */
  /* Thread 0 does the timing. */
  double *seconds, *idle_since;
  band_failure *failure;
} band_job;

static void run_band(const void *argument, int32_t task, int thread) {
  const band_job *job = argument;
  tolka_session *own = &job->session->band_sessions[thread];
  own->caches = job->session->caches;
  own->cache_count = job->session->cache_count;
  int32_t first_row = (int32_t)((int64_t)job->rows * task / job->bands);
  int32_t rows = (int32_t)((int64_t)job->rows * (task + 1) / job->bands) - first_row;
  double *seconds = thread ? NULL : job->seconds;
  tolka_step part = *job->step;
  tolka_status status = scratch_reserve(&own->arena, rows * job->row_floats * sizeof(float));
  part.band = (band){first_row, rows, job->rows, job->row_floats ? (float *)own->arena.data : NULL};
  if (status == TOLKA_OK) status = run_ops(own, &part, job->first, job->end, seconds);
  if (status != TOLKA_OK &&
      atomic_compare_exchange_strong(&job->failure->status, &(int){TOLKA_OK}, status))
    snprintf(job->failure->message, MESSAGE_BYTES, "%s", last_error());
  if (seconds) *job->idle_since = monotonic_seconds();
}

/* 0 if the rows are too few. */
static int32_t count_bands(const tolka_session *session, chain plan, int32_t rows) {
  int64_t fewest = session->kernels->fewest_band_rows;
  if (rows < fewest * session->threads) return 0;
  int64_t height =
      clamp(BAND_BYTES / most(1, plan.row_floats * sizeof(float)), fewest, MOST_BAND_ROWS);
  return (int32_t)most(1, (rows + height * session->threads / 2) / (height * session->threads)) *
         session->threads;
}

/* The ops from a product to a store read no matrix, so they pay as bands of very few rows. */
static int32_t count_tail(const tolka_program *program, int32_t first, int32_t end) {
  if (program->ops[end - 1].kind != TOLKA_OP_STORE) return 0;
  int32_t count = 0;
  while (count < end - first && program->ops[end - 1 - count].kind != TOLKA_OP_LINEAR) count++;
  return count;
}

tolka_status run_chain(tolka_session *session, const tolka_step *step, int32_t first,
                       double *seconds) {
  chain plan = step->chains[first];
  int32_t rows = plan.row_set < 0 ? 0 : step->row_counts[plan.row_set];
  int32_t bands = count_bands(session, plan, rows);
  if (!bands) {
    int32_t tail = count_tail(step->program, first, plan.end);
    bands = tail > 1 ? (int32_t)least(session->threads, rows / FEWEST_TAIL_ROWS) : 0;
    if (bands < 2) return run_ops(session, step, first, plan.end, seconds);
    TRY(run_ops(session, step, first, plan.end - tail, seconds));
    first = plan.end - tail;
    plan.row_floats = 0;
  }

  double idle_since = seconds ? monotonic_seconds() : 0;
  band_failure failure = {.status = TOLKA_OK};
  band_job job = {session,         step,    first,       plan.end, rows, bands,
                  plan.row_floats, seconds, &idle_since, &failure};
  pool_run(session->pool, bands, run_band, &job);
  if (seconds) seconds[plan.end - 1] += monotonic_seconds() - idle_since;
  return failure.status == TOLKA_OK ? TOLKA_OK : fail(failure.status, "%s", failure.message);
}
