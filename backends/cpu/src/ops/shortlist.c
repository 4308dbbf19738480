/* An int8 output layer that computes only the logits that the Select after it does not ban, as with
 * a vocabulary map or a grammar. The sums are the same integers as in the whole product.
 *
 * In a packed matrix a token's weights are spread over many cache lines. So the session keeps plain
 * copies of those that it has needed. */
#include "ops.h"

enum {
  /* The whole product reads each weight once for many rows, and is about this much faster for each
   * logit. */
  LEAST_SAVING = 5,
  MOST_COPIED_BYTES = 32 << 20,
  WORD_BITS = 64
};

typedef struct {
  tolka_session *session;
  const tolka_linear *op;
  view output, x;
  const int32_t *offsets, *tokens; /* Each row's shortlist. */
  const int32_t *places;           /* Of each token's copy, from 1. */
  const int8_t *copies;
} shortlist_job;

static void ban_range(uint64_t *banned, int32_t first, int32_t end) {
  for (int32_t word = first / WORD_BITS; first < end; first = ++word * WORD_BITS) {
    int32_t count = (int32_t)least(end - first, WORD_BITS - first % WORD_BITS);
    banned[word] |= ~(uint64_t)0 >> (WORD_BITS - count) << first % WORD_BITS;
  }
}

/* False if a row has more than `longest` tokens left. Select reports edits out of range. */
static bool list_tokens(view edits, view output, int32_t longest, uint64_t *banned,
                        int32_t *offsets, int32_t *tokens) {
  int32_t size = output.width, words = (int32_t)divide_up(size, WORD_BITS), index = 0, count = 0;
  for (int32_t row = 0; row < output.rows; row++) {
    memset(banned, 0, words * sizeof *banned);
    ban_range(banned, size, words * WORD_BITS);
    /* PREFER reads the whole row, so bans after it save nothing. */
    bool is_read = false;
    for (; index < edits.rows && int_row_of(edits, index)[EDIT_ROW] == row; index++) {
      const int32_t *edit = int_row_of(edits, index);
      if (edit[EDIT_FIRST] < 0 || edit[EDIT_END] > size) return false;
      is_read |= edit[EDIT_KIND] == TOLKA_EDIT_PREFER;
      if (edit[EDIT_KIND] == TOLKA_EDIT_BAN && !is_read)
        ban_range(banned, edit[EDIT_FIRST], edit[EDIT_END]);
    }
    offsets[row] = count;
    for (int32_t word = 0; word < words; word++)
      for (uint64_t left = ~banned[word]; left; left &= left - 1) {
        if (count - offsets[row] == longest) return false;
        tokens[count++] = word * WORD_BITS + __builtin_ctzll(left);
      }
  }
  offsets[output.rows] = count;
  return true;
}

/* Clears `is_done` if these tokens alone are too many to keep. */
static tolka_status copy_weights(shortlist_job *job, bool *is_done) {
  const tolka_weight *matrix = job->op->weight;
  row_copies *kept = &job->session->copies;
  int32_t size = matrix->layout.rows, count = job->offsets[job->x.rows];
  int64_t depth = matrix->depth, room = least(size, MOST_COPIED_BYTES / depth);
  size_t bytes = 0;
  place(&bytes, size * sizeof(int32_t));
  size_t copies_at = place(&bytes, room * depth);
  if (kept->matrix != matrix) {
    kept->matrix = NULL;
    TRY(scratch_reserve(&kept->memory, bytes));
  }
  int32_t *places = (int32_t *)kept->memory.data;
  for (int32_t i = 0, starts = 0; i < count || kept->matrix != matrix;) {
    if (kept->matrix != matrix) {
      memset(places, 0, size * sizeof *places);
      kept->matrix = matrix;
      kept->count = i = 0;
      starts++;
    } else if (places[job->tokens[i]]) {
      i++;
    } else if (kept->count < room) {
      char *copy = kept->memory.data + copies_at + kept->count * depth;
      read_encoded_row(job->session->kernels, copy, matrix, job->tokens[i]);
      places[job->tokens[i]] = ++kept->count;
    } else if (starts) {
      *is_done = false;
      break;
    } else {
      kept->matrix = NULL;
    }
  }
  job->places = places;
  job->copies = (const int8_t *)kept->memory.data + copies_at;
  return TOLKA_OK;
}

static void multiply_row(const void *argument, int64_t row, int thread) {
  enum { AHEAD = 4 };
  const shortlist_job *job = argument;
  const kernel_table *kernels = job->session->kernels;
  const tolka_linear *op = job->op;
  const float *x = row_of(job->x, row), *bias = floats_of(op->bias);
  int64_t depth = op->weight->depth;
  float *work = (float *)thread_memory(job->session, thread), *logits = row_of(job->output, row);
  if (op->norm.width) {
    kernels->normalize(work, x, job->x.width, &op->norm);
    x = work;
  }
  float peak = kernels->rotate_blocks(work, x, job->x.width);
  int8_t *rounded = (int8_t *)(work + depth);
  float scale = kernels->round_to_int8(rounded, work, (int32_t)depth, peak);
  int16_t *widened = (int16_t *)work;
  for (int64_t k = 0; k < depth; k++) widened[k] = rounded[k];

  for (int32_t i = job->offsets[row], end = job->offsets[row + 1]; i < end; i++) {
    const int8_t *later =
        job->copies + (job->places[job->tokens[least(i + AHEAD, end - 1)]] - 1) * depth;
    for (int64_t k = 0; k < depth; k += CACHE_LINE) __builtin_prefetch(later + k);
    int32_t token = job->tokens[i];
    int32_t sum =
        kernels->dot_int8(job->copies + (job->places[token] - 1) * depth, widened, (int32_t)depth);
    float logit = (float)sum * op->weight->scales[token] * scale;
    logits[token] = bias ? logit + bias[token] : logit;
  }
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

tolka_status run_shortlisted(tolka_session *session, const tolka_step *step, int32_t index,
                             bool *is_done) {
  *is_done = false;
  if (!feeds_only_select(step, index)) return TOLKA_OK;
  const tolka_linear *op = &step->program->ops[index].linear;
  view edits = ints_in(step, step->program->ops[index + 1].select.edits);
  shortlist_job job = {session, op, .output = floats_in(step, op->output),
                       .x = floats_in(step, op->x)};
  TRY(check_linear(op, job.output, job.x, floats_in(step, op->residual)));
  if (op->weight->layout.encoding != TOLKA_INT8 || op->weight->vendor || op->gate ||
      op->activation || op->residual.value || edits.width != EDIT_FIELDS || !job.x.rows ||
      edits.rows < job.x.rows)
    return TOLKA_OK;

  int32_t longest = job.output.width / LEAST_SAVING;
  if ((int64_t)job.x.rows * longest > INT32_MAX) return TOLKA_OK;
  size_t bytes = 0;
  place(&bytes, divide_up(job.output.width, WORD_BITS) * sizeof(uint64_t));
  size_t offsets_at = place(&bytes, (job.x.rows + 1) * sizeof(int32_t));
  size_t tokens_at = place(&bytes, (size_t)job.x.rows * longest * sizeof(int32_t));
  TRY(scratch_reserve(&session->shared, bytes));
  int32_t *offsets = (int32_t *)(session->shared.data + offsets_at);
  int32_t *tokens = (int32_t *)(session->shared.data + tokens_at);
  *is_done =
      list_tokens(edits, job.output, longest, (uint64_t *)session->shared.data, offsets, tokens);
  job.offsets = offsets;
  job.tokens = tokens;
  if (*is_done) TRY(copy_weights(&job, is_done));
  if (!*is_done) return TOLKA_OK;
  TRY(reserve_per_thread(session, 2 * op->weight->depth * sizeof(float)));
  int64_t floats_per_row = (int64_t)offsets[job.x.rows] / job.x.rows * op->weight->depth / 4;
  for_each_row(session, job.x.rows, 1 + floats_per_row, multiply_row, &job);
  return select_among(session, step, &step->program->ops[index + 1].select,
                      (token_lists){offsets, tokens});
}
