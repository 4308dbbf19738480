#include "head.h"

#include <math.h>

enum {
  /* Below these, a thread for each row does as well. */
  THREADS_PER_ROW = 4,
  FEWEST_TOKENS = 1 << 14,
  MOST_RANKED_TILES = 32
};

static float *peaks_of(const tiled_head *head, int64_t row) {
  return head->product.peaks + row * head->product.column_tasks;
}

/* The last tile that starts at or before a column. */
static int32_t tile_with(const linear_job *product, int32_t column) {
  int64_t panel = column / product->session->kernels->panel_width;
  return (int32_t)(((panel + 1) * product->column_tasks - 1) / product->panels);
}

void note_edit(const tiled_head *head, int64_t row, int32_t first, int32_t end) {
  if (first == end) return;
  for (int32_t i = tile_with(&head->product, first); i <= tile_with(&head->product, end - 1); i++)
    peaks_of(head, row)[i] = INFINITY; /* To be found again. */
}

bool rank_by_tiles(const tiled_head *head, int64_t row, int32_t *ids, float *values, int32_t k,
                   float *work) {
  const linear_job *product = &head->product;
  const kernel_table *kernels = product->session->kernels;
  if (k > least(MOST_RANKED_TILES, product->column_tasks / 2)) return false;
  const float *logits = row_of(product->output, row);
  float *peaks = peaks_of(head, row);
  for (int32_t i = 0; i < product->column_tasks; i++) {
    if (peaks[i] != INFINITY) continue;
    int32_t start = tile_start(product, i);
    peaks[i] = largest(kernels, logits + start, tile_start(product, i + 1) - start);
  }

  /* The best tokens lie in the best tiles. Those keep their order, which decides among equals. */
  kernels->top(ids, values, k, peaks, product->column_tasks);
  int32_t tiles[MOST_RANKED_TILES], starts[MOST_RANKED_TILES + 1] = {0};
  for (int32_t i = 0, to; i < k; tiles[to] = ids[i++])
    for (to = i; to && tiles[to - 1] > ids[i]; to--) tiles[to] = tiles[to - 1];
  for (int32_t i = 0; i < k; i++) {
    int32_t start = tile_start(product, tiles[i]),
            count = tile_start(product, tiles[i] + 1) - start;
    memcpy(work + starts[i], logits + start, count * sizeof *work);
    starts[i + 1] = starts[i] + count;
  }
  kernels->top(ids, values, k, work, starts[k]);
  for (int32_t i = 0; i < k; i++) {
    int32_t in = 0;
    while (starts[in + 1] <= ids[i]) in++;
    ids[i] += tile_start(product, tiles[in]) - starts[in];
  }
  return true;
}

typedef struct {
  const kernel_table *kernels;
  const float *logits;
  float peak, *sums;
  int32_t count;
} sum_job;

static void sum_part(const void *argument, int64_t part, int thread) {
  (void)thread;
  const sum_job *job = argument;
  int64_t length = job->kernels->short_sum, start = part * length;
  job->sums[part] = job->kernels->sum_exp(
      NULL, job->logits + start, (int32_t)least(length, job->count - start), job->peak, 1, NULL);
}

float shared_sum_exp(const tiled_head *head, int64_t row, float peak) {
  tolka_session *session = head->product.session;
  const kernel_table *kernels = session->kernels;
  int32_t size = head->product.output.width, whole = size / kernels->lanes * kernels->lanes;
  sum_job job = {kernels, row_of(head->product.output, row), peak, head->short_sums, whole};
  int32_t parts = (int32_t)divide_up(whole, kernels->short_sum);
  for_each_row(session, parts, kernels->short_sum, sum_part, &job);
  double total = 0;
  for (int32_t i = 0; i < parts; i++) total += job.sums[i];
  return (float)(total + kernels->sum_exp(NULL, job.logits + whole, size - whole, peak, 1, NULL));
}

static tolka_status run_tiled(tolka_session *session, const tolka_step *step,
                              const tolka_linear *op, const tolka_select *select, bool *is_done) {
  tiled_head head = {.product = {op, floats_in(step, op->output), floats_in(step, op->x),
                                 .residual = floats_in(step, op->residual)}};
  int32_t rows = head.product.output.rows, size = head.product.output.width;
  *is_done = session->threads > 1 && rows <= most(1, session->threads / THREADS_PER_ROW) &&
             size >= FEWEST_TOKENS && !op->weight->vendor && !select->edited_logits.value;
  if (!*is_done) return TOLKA_OK;
  int64_t peaks = rows * divide_up(size, session->kernels->panel_width);
  int64_t sums = divide_up(size, session->kernels->short_sum);
  TRY(scratch_reserve(&session->outer, (peaks + sums) * sizeof(float)));
  head.product.peaks = (float *)session->outer.data;
  head.short_sums = head.product.peaks + peaks;
  TRY(apply_linears(session, &head.product, 1));
  return select_among(session, step, select, NULL, &head);
}

static bool feeds_only_select(const tolka_step *step, int32_t index) {
  const tolka_program *program = step->program;
  if (program->ops[index].kind != TOLKA_OP_LINEAR || index + 1 == program->op_count) return false;
  const tolka_op *next = &program->ops[index + 1];
  tolka_operand output = program->ops[index].linear.output;
  return next->kind == TOLKA_OP_SELECT && !memcmp(&next->select.logits, &output, sizeof output) &&
         output.value > program->bound_count && output.value <= program->value_count &&
         program->values[output.value - 1].last_op == index + 1;
}

tolka_status run_head(tolka_session *session, const tolka_step *step, int32_t index,
                      bool *is_done) {
  *is_done = false;
  if (!feeds_only_select(step, index)) return TOLKA_OK;
  const tolka_linear *op = &step->program->ops[index].linear;
  const tolka_select *select = &step->program->ops[index + 1].select;
  TRY(check_linear(op, floats_in(step, op->output), floats_in(step, op->x),
                   floats_in(step, op->residual)));
  TRY(run_shortlisted(session, step, op, select, is_done));
  return *is_done ? TOLKA_OK : run_tiled(session, step, op, select, is_done);
}
