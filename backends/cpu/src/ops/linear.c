/* A product in two passes: prepare the rows (norm, rotation, rounding), then multiply tiles. */
#include <stdatomic.h>

#include "../vendor.h"
#include "ops.h"

enum {
  /* A block of prepared rows stays in the second-level cache while the weights stream past. */
  BLOCK_BYTES = 160 << 10,
  FEWEST_BLOCK_ROWS = 48,
  MOST_BLOCK_ROWS = 256,
  /* Tiles of every instruction set divide this. */
  BLOCK_ROW_MULTIPLE = 12,
  STREAMED_TASK_BYTES = 512 << 10,
  MOST_TASK_COLUMNS = 1024,
  /* Products below this many multiplications are over before another thread could join in. */
  SMALLEST_SHARED_PRODUCT = 1 << 16
};

typedef struct {
  tolka_session *session;
  const tolka_linear *op;
  view output, x, residual;
  char *prepared;
  int64_t prepared_stride;
  row_summary *summaries;
  spill *spills;
  int32_t block_rows, panels, column_tasks, tile_width;
  atomic_bool *vendor_failed;
} linear_job;

static bool takes_int8(const tolka_weight *matrix) { return matrix->layout.encoding >= TOLKA_INT8; }

static bool take_same_rows(const tolka_weight *a, const tolka_weight *b) {
  if (vendor_panel_width(a) != vendor_panel_width(b)) return false;
  if (!takes_int8(a) && !takes_int8(b)) return true;
  return a->layout.encoding == b->layout.encoding && !a->layout.rotated == !b->layout.rotated;
}

static int64_t prepared_bytes(const tolka_weight *matrix) {
  int64_t depth = matrix->depth;
  if (matrix->long_runs) return depth + depth / RUN * QUAD;
  if (matrix->layout.encoding != TOLKA_INT4) return takes_int8(matrix) ? depth : 4 * depth;
  return depth + depth / TOLKA_INT4_GROUP * sizeof(group_summary);
}

/* Two for each quad, and a cache line that keeps the rows' lists in different cache sets. */
static int64_t spill_room(const tolka_weight *matrix) {
  return matrix->long_runs ? 2 * matrix->depth / QUAD + CACHE_LINE / sizeof(spill) : 0;
}

float row_to_round(const kernel_table *kernels, const tolka_linear *op, float *work, const float *x,
                   int32_t width) {
  if (op->norm.width) {
    kernels->normalize(work, x, width, &op->norm);
    x = work;
  }
  if (op->weight->layout.rotated) return kernels->rotate_blocks(work, x, width);
  memmove(work, x, width * sizeof(float));
  memset(work + width, 0, (op->weight->depth - width) * sizeof(float));
  return 0;
}

static void prepare_row(const void *argument, int64_t row, int thread) {
  const linear_job *job = argument;
  const kernel_table *kernels = job->session->kernels;
  const tolka_normalization *norm = &job->op->norm;
  const float *x = row_of(job->x, row);
  const tolka_weight *matrix = job->op->weight;
  int32_t width = job->x.width, depth = matrix->depth;
  char *prepared = job->prepared + row * job->prepared_stride;
  if (!takes_int8(matrix)) {
    kernels->normalize((float *)prepared, x, width, norm);
    return;
  }
  float *work = (float *)thread_memory(job->session, thread);
  float peak = row_to_round(kernels, job->op, work, x, width);
  if (matrix->layout.encoding == TOLKA_INT4) {
    kernels->round_groups((int8_t *)prepared, work, depth);
    return;
  }
  row_summary *summary = &job->summaries[row];
  summary->scale = kernels->round_to_int8((int8_t *)prepared, work, depth, peak);
  summary->spills = job->spills + row * spill_room(matrix);
  if (matrix->vendor)
    make_unsigned(prepared, depth);
  else
    kernels->summarize(summary, (int8_t *)prepared, depth);
}

static tolka_status prepare(linear_job *job) {
  tolka_session *session = job->session;
  int64_t rows = job->x.rows, depth = job->op->weight->depth;
  bool is_int8 = job->op->weight->layout.encoding == TOLKA_INT8;
  if (!takes_int8(job->op->weight) && !job->op->norm.width) {
    job->prepared = (char *)job->x.floats;
    job->prepared_stride = job->x.stride * sizeof(float);
    return TOLKA_OK;
  }
  job->prepared_stride = padded_bytes(prepared_bytes(job->op->weight));
  size_t size = 0;
  place(&size, rows * job->prepared_stride);
  size_t summaries = place(&size, is_int8 * rows * sizeof(row_summary));
  size_t spills = place(&size, rows * spill_room(job->op->weight) * sizeof(spill));
  TRY(scratch_reserve(&session->shared, size));
  job->prepared = session->shared.data;
  if (is_int8) {
    job->summaries = (row_summary *)(session->shared.data + summaries);
    job->spills = (spill *)(session->shared.data + spills);
  }
  for_each_row(session, job->x.rows, 2 * depth, prepare_row, job);
  return TOLKA_OK;
}

static inline packed_rows block_at(const linear_job *job, int64_t row) {
  return (packed_rows){job->prepared + row * job->prepared_stride, job->prepared_stride,
                       job->summaries ? job->summaries + row : NULL,
                       (int32_t)least(job->block_rows, job->x.rows - row), NULL};
}

static inline bool is_bare_product(const linear_job *job) {
  return !job->op->bias && !job->op->activation && !job->op->gate && !job->residual.floats;
}

/* For the tile at `row` and `column`. */
static inline epilogue epilogue_at(const linear_job *job, int64_t row, int32_t column, int thread) {
  int64_t width = job->tile_width;
  const tolka_linear *op = job->op;
  epilogue parts = {.output = {row_of(job->output, row) + column, job->output.stride},
                    .product = {(float *)thread_memory(job->session, thread), width},
                    .activation = op->activation};
  if (op->gate) parts.gate = (tile){parts.product.data + job->block_rows * width, width};
  if (op->bias) parts.bias = floats_of(op->bias) + column;
  if (op->gate_bias) parts.gate_bias = floats_of(op->gate_bias) + column;
  if (job->residual.floats)
    parts.residual = (tile){row_of(job->residual, row) + column, job->residual.stride};
  return parts;
}

static void multiply_tile(const void *argument, int32_t task, int thread) {
  const linear_job *job = argument;
  const tolka_linear *op = job->op;
  const kernel_table *kernels = job->session->kernels;
  int64_t row = task / job->column_tasks * (int64_t)job->block_rows;
  int64_t part = task % job->column_tasks;
  int32_t first = (int32_t)(job->panels * part / job->column_tasks);
  int32_t panels = (int32_t)(job->panels * (part + 1) / job->column_tasks) - first;
  int32_t column = first * kernels->panel_width, padded = panels * kernels->panel_width;
  int32_t columns = (int32_t)least(padded, job->output.width - column);
  packed_rows rows = block_at(job, row);
  void (*multiply)(tile, packed_rows, const tolka_weight *, int32_t, int32_t) =
      job->summaries           ? kernels->multiply_int8
      : takes_int8(op->weight) ? kernels->multiply_int4
                               : kernels->multiply_floats;

  epilogue parts = epilogue_at(job, row, column, thread);
  rows.after = &parts;
  if (is_bare_product(job) && columns == padded) {
    multiply(parts.output, rows, op->weight, first, panels);
    return;
  }
  multiply(parts.product, rows, op->weight, first, panels);
  rows.after = NULL;
  if (op->gate) multiply(parts.gate, rows, op->gate, first, panels);
  kernels->finish(&parts, rows.count, columns);
}

static void multiply_vendor_tile(const void *argument, int32_t task, int thread) {
  const linear_job *job = argument;
  const tolka_linear *op = job->op;
  int64_t row = task / job->column_tasks * (int64_t)job->block_rows;
  int32_t panel = task % job->column_tasks, width = vendor_panel_width(op->weight);
  int32_t column = panel * width, columns = (int32_t)least(width, job->output.width - column);
  packed_rows rows = block_at(job, row);
  epilogue parts = epilogue_at(job, row, column, thread);
  bool is_bare = is_bare_product(job);
  if (!multiply_by_vendor(is_bare ? parts.output : parts.product, rows, op->weight, panel) ||
      (op->gate && !multiply_by_vendor(parts.gate, rows, op->gate, panel)))
    atomic_store(job->vendor_failed, true);
  else if (!is_bare)
    job->session->kernels->finish(&parts, rows.count, columns);
}

static int32_t choose_block_rows(int32_t rows, const tolka_weight *matrix) {
  int64_t row_bytes = prepared_bytes(matrix);
  int64_t blocks =
      divide_up(rows, clamp(BLOCK_BYTES / row_bytes, FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS));
  return (int32_t)round_up(divide_up(rows, blocks), BLOCK_ROW_MULTIPLE);
}

tolka_status check_linear(const tolka_linear *op, view output, view x, view residual) {
  int32_t width = output.width;
  REQUIRE_SHAPES(has_shape(output, x.rows, width) && is_matrix(op->weight, width, x.width));
  REQUIRE_SHAPES(!op->gate ||
                 (is_matrix(op->gate, width, x.width) && take_same_rows(op->gate, op->weight)));
  REQUIRE_SHAPES(is_vector_or_absent(op->bias, width) && is_vector_or_absent(op->gate_bias, width));
  REQUIRE_SHAPES(!op->norm.width || norm_fits(&op->norm, x.width));
  REQUIRE_SHAPES(!op->residual.value || same_shape(residual, output));
  return TOLKA_OK;
}

tolka_status apply_linear(tolka_session *session, const tolka_linear *op, view output, view x,
                          view residual) {
  TRY(check_linear(op, output, x, residual));
  if (!x.rows) return TOLKA_OK;

  int32_t width = output.width, panel = session->kernels->panel_width;
  linear_job job = {session,
                    op,
                    output,
                    x,
                    residual,
                    .block_rows = choose_block_rows(x.rows, op->weight),
                    .panels = (int32_t)divide_up(width, panel)};
  int64_t task_panels = MAX_PANEL / panel;
  if (x.rows <= STREAMED_ROWS)
    task_panels =
        clamp(STREAMED_TASK_BYTES / op->weight->panel_bytes, 2, MOST_TASK_COLUMNS / panel);
  job.tile_width = (int32_t)task_panels * panel;
  /* A multiple of the threads, so that each gets the same share of a small product. */
  job.column_tasks =
      (int32_t)least(job.panels, round_up(divide_up(job.panels, task_panels), session->threads));
  void (*multiply)(const void *, int32_t, int) = multiply_tile;
  atomic_bool vendor_failed = false;
  if (op->weight->vendor) {
    job.column_tasks = op->weight->vendor->panel_count;
    job.vendor_failed = &vendor_failed;
    job.tile_width = (int32_t)padded_floats(vendor_panel_width(op->weight));
    multiply = multiply_vendor_tile;
  }
  int64_t tasks = divide_up(x.rows, job.block_rows) * job.column_tasks;
  REQUIRE(tasks <= INT32_MAX, "A product of %d rows is too large", x.rows);
  int64_t work_floats = most(op->weight->depth, 2 * job.block_rows * job.tile_width);
  TRY(reserve_per_thread(session, work_floats * sizeof(float)));
  TRY(prepare(&job));
  if ((int64_t)x.rows * width < SMALLEST_SHARED_PRODUCT / x.width)
    for (int32_t task = 0; task < tasks; task++) multiply(&job, task, 0);
  else
    pool_run(session->pool, (int32_t)tasks, multiply, &job);
  return vendor_failed ? fail(TOLKA_OUT_OF_MEMORY, "The vendor's library failed to multiply")
                       : TOLKA_OK;
}

OP(linear, tolka_linear) {
  return apply_linear(session, op, floats_in(step, op->output), floats_in(step, op->x),
                      floats_in(step, op->residual));
}
