/* A product in two passes: prepare the rows (norm, rotation, rounding), then multiply tiles. */
#include "linear.h"

#include <math.h>

#include "../vendor.h"

enum {
  /* A block of prepared rows stays in the second-level cache while the weights stream past. */
  BLOCK_BYTES = 160 << 10,
  FEWEST_BLOCK_ROWS = 48,
  MOST_BLOCK_ROWS = 256,
  /* Tiles of every instruction set divide this. */
  BLOCK_ROW_MULTIPLE = 12,
  STREAMED_TASK_BYTES = 512 << 10,
  MOST_TASK_COLUMNS = 1024,
  /* With fewer than this, threads get unequal shares, so the rows are divided too. */
  PANELS_PER_THREAD = 4,
  /* Fewer weights than this are read before another thread could join in. */
  SMALLEST_SHARE = 1 << 15,
  FEW_THREADS = 16
};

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

static void prepare_row(const linear_job *job, int64_t row, int thread) {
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

static bool needs_preparing(const linear_job *job) {
  return takes_int8(job->op->weight) || job->op->norm.width;
}

/* Adds the job's parts to a layout, and points to them unless `memory` is NULL. */
static void place_prepared(linear_job *job, char *memory, size_t *size) {
  if (!needs_preparing(job)) {
    job->prepared = (char *)job->x.floats;
    job->prepared_stride = job->x.stride * sizeof(float);
    return;
  }
  int64_t rows = job->x.rows;
  bool is_int8 = job->op->weight->layout.encoding == TOLKA_INT8;
  job->prepared_stride = padded_bytes(prepared_bytes(job->op->weight));
  size_t prepared = place(size, rows * job->prepared_stride);
  size_t summaries = place(size, is_int8 * rows * sizeof(row_summary));
  size_t spills = place(size, rows * spill_room(job->op->weight) * sizeof(spill));
  if (!memory) return;
  job->prepared = memory + prepared;
  if (is_int8) {
    job->summaries = (row_summary *)(memory + summaries);
    job->spills = (spill *)(memory + spills);
  }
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

static void multiply_tile(const linear_job *job, int32_t task, int thread) {
  const tolka_linear *op = job->op;
  const kernel_table *kernels = job->session->kernels;
  int64_t row = task / job->column_tasks * (int64_t)job->block_rows;
  int64_t part = task % job->column_tasks;
  int32_t first = first_panel(job, part), panels = first_panel(job, part + 1) - first;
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
  } else {
    multiply(parts.product, rows, op->weight, first, panels);
    rows.after = NULL;
    if (op->gate) multiply(parts.gate, rows, op->gate, first, panels);
    kernels->finish(&parts, rows.count, columns);
  }
  for (int64_t i = row; job->peaks && i < row + rows.count; i++)
    job->peaks[i * job->column_tasks + part] =
        largest(kernels, row_of(job->output, i) + column, columns);
}

static void multiply_vendor_tile(const linear_job *job, int32_t task, int thread) {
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

static int32_t choose_block_rows(int32_t rows, const tolka_weight *matrix, int64_t wanted_blocks) {
  int64_t row_bytes = prepared_bytes(matrix);
  int64_t blocks =
      divide_up(rows, clamp(BLOCK_BYTES / row_bytes, FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS));
  blocks = most(blocks, least(wanted_blocks, rows / FEWEST_BLOCK_ROWS));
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

/* How many threads the product can feed. A weight costs about as much to read as to use 4 times. */
static int64_t fed_threads(const linear_job *job) {
  int64_t weights = (int64_t)job->output.width * job->x.width;
  int64_t passes = divide_up(job->x.rows, 4) * (job->op->gate ? 2 : 1);
  double shares = (double)weights * (double)passes / SMALLEST_SHARE;
  /* Each more thread adds to the cost of starting all, and saves less than the one before. */
  if (shares > FEW_THREADS) shares = sqrt(FEW_THREADS * shares);
  return shares < job->session->threads ? most(1, (int64_t)shares) : job->session->threads;
}

/* Returns the number of tasks. */
static int64_t plan_tiles(linear_job *job, int64_t threads) {
  const tolka_weight *matrix = job->op->weight;
  int32_t rows = job->x.rows, panel = job->session->kernels->panel_width;
  job->panels = (int32_t)divide_up(job->output.width, panel);
  job->block_rows =
      choose_block_rows(rows, matrix, divide_up(PANELS_PER_THREAD * threads, job->panels));
  int64_t task_panels = MAX_PANEL / panel;
  if (rows <= STREAMED_ROWS)
    task_panels = clamp(STREAMED_TASK_BYTES / matrix->panel_bytes, 2, MOST_TASK_COLUMNS / panel);
  job->tile_width = (int32_t)task_panels * panel;
  /* A multiple of the threads, so that each gets the same share of a small product. */
  job->column_tasks =
      (int32_t)least(job->panels, round_up(divide_up(job->panels, task_panels), threads));
  if (matrix->vendor) {
    job->column_tasks = matrix->vendor->panel_count;
    job->tile_width = (int32_t)padded_floats(vendor_panel_width(matrix));
  }
  return divide_up(rows, job->block_rows) * job->column_tasks;
}

typedef struct {
  const linear_job *jobs;
  int32_t count;
} job_list;

/* The job that has this one of all the jobs' rows or tasks. */
static const linear_job *job_with(const job_list *list, int pass, int64_t index) {
  int32_t low = 0, high = list->count;
  while (high - low > 1) {
    int32_t middle = low + (high - low) / 2;
    *(list->jobs[middle].first[pass] <= index ? &low : &high) = middle;
  }
  return &list->jobs[low];
}

static void prepare_any_row(const void *list, int64_t row, int thread) {
  const linear_job *job = job_with(list, PREPARING, row);
  prepare_row(job, row - job->first[PREPARING], thread);
}

static void multiply_any_tile(const void *list, int32_t task, int thread) {
  const linear_job *job = job_with(list, MULTIPLYING, task);
  task -= job->first[MULTIPLYING];
  (job->op->weight->vendor ? multiply_vendor_tile : multiply_tile)(job, task, thread);
}

tolka_status apply_linears(tolka_session *session, linear_job *jobs, int32_t count) {
  atomic_bool vendor_failed = false;
  int64_t rows = 0, tasks = 0, all_fed = 0, depth = 0, tile_floats = 0;
  size_t size = 0;
  for (linear_job *job = jobs; job < jobs + count; job++) {
    TRY(check_linear(job->op, job->output, job->x, job->residual));
    job->session = session;
    job->vendor_failed = &vendor_failed;
    job->first[PREPARING] = (int32_t)rows;
    job->first[MULTIPLYING] = (int32_t)tasks;
    if (!job->x.rows) continue;
    int64_t fed = fed_threads(job);
    all_fed += fed;
    rows += needs_preparing(job) ? job->x.rows : 0;
    tasks += plan_tiles(job, fed);
    REQUIRE(most(rows, tasks) <= INT32_MAX, "A product of %d rows is too large", job->x.rows);
    depth = most(depth, job->op->weight->depth);
    tile_floats = most(tile_floats, 2 * job->block_rows * job->tile_width);
    place_prepared(job, NULL, &size);
  }
  TRY(reserve_per_thread(session, most(depth, tile_floats) * sizeof(float)));
  TRY(scratch_reserve(&session->shared, size));
  size = 0;
  for (int32_t i = 0; i < count; i++) place_prepared(&jobs[i], session->shared.data, &size);
  job_list list = {jobs, count};
  for_each_row(session, (int32_t)rows, 2 * depth, prepare_any_row, &list);
  pool_run(all_fed > 1 ? session->pool : NULL, (int32_t)tasks, multiply_any_tile, &list);
  return vendor_failed ? fail(TOLKA_OUT_OF_MEMORY, "The vendor's library failed to multiply")
                       : TOLKA_OK;
}

OP(linear, tolka_linear) {
  linear_job job = {op, floats_in(step, op->output), floats_in(step, op->x),
                    .residual = floats_in(step, op->residual)};
  return apply_linears(session, &job, 1);
}
