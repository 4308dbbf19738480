/* An int8 output layer that computes only the logits that the Select after it does not ban, as with
 * a vocabulary map or a grammar. The sums are the same integers as in the whole product.
 *
 * In a packed matrix a token's weights are spread over many cache lines. So the session keeps plain
 * copies of those that it has needed. */
#include "head.h"

enum {
  /* The whole product reads each weight once for many rows, and is about this much faster for each
   * logit. */
  LEAST_SAVING = 5,
  MOST_COPIED_BYTES = 32 << 20,
  TOKENS_AT_ONCE = 16,
  WORD_BITS = 64
};

typedef struct {
  tolka_session *session;
  const tolka_linear *op;
  view x;
  allowed_row *rows;
  /* Each group's first row, and then the end. A group is a few rows with one list, as beams are. */
  int32_t *groups, group_count;
  int32_t *tokens, token_count; /* All lists. */
  int32_t *places;              /* Of each token's copy, from 1. */
  int8_t *copies;
} shortlist_job;

static void ban_range(uint64_t *banned, int32_t first, int32_t end) {
  for (int32_t word = first / WORD_BITS; first < end; first = ++word * WORD_BITS) {
    int32_t count = (int32_t)least(end - first, WORD_BITS - first % WORD_BITS);
    banned[word] |= ~(uint64_t)0 >> (WORD_BITS - count) << first % WORD_BITS;
  }
}

/* The number of tokens, or -1 if there are more than `longest`. Select reports faulty edits. */
static int32_t list_tokens(int32_t *tokens, int32_t longest, view edits, int32_t size,
                           uint64_t *banned) {
  int32_t words = (int32_t)divide_up(size, WORD_BITS), count = 0;
  memset(banned, 0, words * sizeof *banned);
  ban_range(banned, size, words * WORD_BITS);
  for (int32_t index = 0; index < edits.rows; index++) {
    const int32_t *edit = int_row_of(edits, index);
    if (edit[EDIT_FIRST] < 0 || edit[EDIT_END] > size) return -1;
    /* It reads the whole row, so bans after it save nothing. */
    if (edit[EDIT_KIND] == TOLKA_EDIT_PREFER) break;
    if (edit[EDIT_KIND] == TOLKA_EDIT_BAN) ban_range(banned, edit[EDIT_FIRST], edit[EDIT_END]);
  }
  for (int32_t word = 0; word < words; word++)
    for (uint64_t left = ~banned[word]; left; left &= left - 1) {
      if (count == longest) return -1;
      tokens[count++] = word * WORD_BITS + __builtin_ctzll(left);
    }
  return count;
}

static bool edit_alike(view a, view b) {
  for (int32_t i = 0; a.rows == b.rows && i < a.rows; i++)
    if (memcmp(int_row_of(a, i) + EDIT_KIND, int_row_of(b, i) + EDIT_KIND, 3 * sizeof(int32_t)))
      return false;
  return a.rows == b.rows;
}

/* False if a row's list is too long. */
static bool list_rows(shortlist_job *job, view edits, int32_t longest, uint64_t *banned,
                      float *logits) {
  view earlier = {.rows = -1};
  for (int32_t row = 0, first = 0; row < job->x.rows; row++) {
    int32_t end = first_edit(edits, row + 1);
    view own = {{.ints = int_row_of(edits, first)}, end - first, edits.width, edits.stride};
    allowed_row *listed = &job->rows[row];
    bool is_alike = edit_alike(own, earlier);
    if (is_alike) {
      *listed = listed[-1];
    } else {
      int32_t *tokens = job->tokens + job->token_count;
      listed->tokens = tokens;
      listed->count = list_tokens(tokens, longest, own, job->op->weight->layout.rows, banned);
      if (listed->count < 0) return false;
      job->token_count += listed->count;
    }
    if (!is_alike || row - job->groups[job->group_count - 1] == LISTED_TILE)
      job->groups[job->group_count++] = row;
    listed->logits = logits;
    logits += listed->count;
    earlier = own;
    first = end;
  }
  job->groups[job->group_count] = job->x.rows;
  return true;
}

/* Add the rows that the session lacks. False if there is no room for them. */
static bool copy_missing(const shortlist_job *job, int64_t room) {
  const tolka_weight *matrix = job->op->weight;
  row_copies *kept = &job->session->copies;
  for (const int32_t *token = job->tokens; token < job->tokens + job->token_count; token++) {
    if (job->places[*token]) continue;
    if (kept->count == room) return false;
    char *copy = (char *)job->copies + (int64_t)kept->count * matrix->depth;
    read_encoded_row(job->session->kernels, copy, matrix, *token);
    job->places[*token] = ++kept->count;
  }
  return true;
}

/* Clears `is_done` if these tokens alone are too many to keep. */
static tolka_status copy_weights(shortlist_job *job, bool *is_done) {
  const tolka_weight *matrix = job->op->weight;
  row_copies *kept = &job->session->copies;
  int64_t size = matrix->layout.rows, room = least(size, MOST_COPIED_BYTES / matrix->depth);
  size_t bytes = 0;
  place(&bytes, size * sizeof(int32_t));
  size_t copies_at = place(&bytes, room * matrix->depth);
  if (kept->matrix != matrix) {
    kept->matrix = NULL;
    TRY(scratch_reserve(&kept->memory, bytes));
  }
  job->places = (int32_t *)kept->memory.data;
  job->copies = (int8_t *)kept->memory.data + copies_at;
  if (kept->matrix && copy_missing(job, room)) return TOLKA_OK;
  memset(job->places, 0, size * sizeof *job->places);
  kept->matrix = matrix;
  kept->count = 0;
  *is_done = copy_missing(job, room);
  return TOLKA_OK;
}

/* As the whole product rounds it. Returns the scale. */
static float round_row(const shortlist_job *job, int16_t *output, int32_t row, float *work) {
  const kernel_table *kernels = job->session->kernels;
  int32_t depth = job->op->weight->depth;
  float peak = row_to_round(kernels, job->op, work, row_of(job->x, row), job->x.width);
  int8_t *rounded = (int8_t *)(work + depth);
  float scale = kernels->round_to_int8(rounded, work, depth, peak);
  for (int32_t k = 0; k < depth; k++) output[k] = rounded[k];
  return scale;
}

static void multiply_group(const void *argument, int64_t group, int thread) {
  const shortlist_job *job = argument;
  const tolka_weight *matrix = job->op->weight;
  int32_t first = job->groups[group], rows = job->groups[group + 1] - first;
  const allowed_row *listed = job->rows + first;
  const float *bias = floats_of(job->op->bias);
  int64_t depth = matrix->depth;
  float *work = (float *)thread_memory(job->session, thread), scales[LISTED_TILE];
  int16_t *x = (int16_t *)(work + 2 * depth);
  for (int32_t i = 0; i < rows; i++) scales[i] = round_row(job, x + i * depth, first + i, work);

  for (int32_t start = 0; start < listed->count; start += TOKENS_AT_ONCE) {
    const int32_t *tokens = listed->tokens + start;
    int32_t count = (int32_t)least(TOKENS_AT_ONCE, listed->count - start);
    int32_t padded = (int32_t)round_up(count, LISTED_TILE), sums[TOKENS_AT_ONCE * LISTED_TILE];
    const int8_t *weights[TOKENS_AT_ONCE];
    for (int32_t i = 0; i < padded; i++) {
      weights[i] = job->copies + (job->places[tokens[least(i, count - 1)]] - 1) * depth;
      prefetch_bytes(weights[i], depth);
    }
    job->session->kernels->multiply_listed(sums, weights, padded, x, rows, matrix->depth);
    for (int32_t row = 0; row < rows; row++)
      for (int32_t i = 0; i < count; i++) {
        float logit = (float)sums[i * rows + row] * matrix->scales[tokens[i]] * scales[row];
        listed[row].logits[start + i] = bias ? logit + bias[tokens[i]] : logit;
      }
  }
}

tolka_status run_shortlisted(tolka_session *session, const tolka_step *step, const tolka_linear *op,
                             const tolka_select *select, bool *is_done) {
  view edits = ints_in(step, select->edits);
  view output = floats_in(step, op->output), x = floats_in(step, op->x);
  int64_t longest = output.width / LEAST_SAVING, depth = op->weight->depth;
  if (op->weight->layout.encoding != TOLKA_INT8 || op->weight->vendor || op->gate ||
      op->activation || op->residual.value || edits.width != EDIT_FIELDS || !x.rows ||
      edits.rows < x.rows || x.rows * longest > INT32_MAX)
    return TOLKA_OK;

  size_t bytes = 0;
  place(&bytes, divide_up(output.width, WORD_BITS) * sizeof(uint64_t));
  size_t rows_at = place(&bytes, x.rows * sizeof(allowed_row));
  size_t groups_at = place(&bytes, (x.rows + 1) * sizeof(int32_t));
  size_t tokens_at = place(&bytes, x.rows * longest * sizeof(int32_t));
  TRY(scratch_reserve(&session->shared, bytes));
  char *memory = session->shared.data;
  shortlist_job job = {session,
                       op,
                       x,
                       (allowed_row *)(memory + rows_at),
                       (int32_t *)(memory + groups_at),
                       .tokens = (int32_t *)(memory + tokens_at)};
  /* The lists' logits lie one after another in the room for the whole rows. */
  *is_done = list_rows(&job, edits, (int32_t)longest, (uint64_t *)memory, output.floats);
  if (*is_done) TRY(copy_weights(&job, is_done));
  if (!*is_done) return TOLKA_OK;
  TRY(reserve_per_thread(session, depth * (2 * sizeof(float) + LISTED_TILE * sizeof(int16_t))));
  int64_t floats_per_group = job.token_count / job.group_count * depth / 4;
  for_each_row(session, job.group_count, 1 + floats_per_group, multiply_group, &job);
  return select_among(session, step, select, job.rows, NULL);
}
