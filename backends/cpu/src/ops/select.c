/* From a row of logits to the few numbers that decoding needs. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "head.h"

enum { TOP_K, TOP_P, TEMPERATURE, UNIFORM, SAMPLING_FIELDS };

typedef struct {
  tolka_session *session;
  view logits, edits, amounts, targets, sampling;
  view edited, top_ids, top_log_probs, target_log_probs, sample_ids, sample_log_probs;
  const allowed_row *allowed;
  const tiled_head *head;
  bool wants_only_top;
  int32_t k;
  size_t copy_at, shortlist_at, ids_at, values_at;
} select_job;

static void ban(float *logits, int32_t first, int32_t end) {
  for (int32_t i = first; i < end; i++) logits[i] = -FLT_MAX;
}

static void prefer(const kernel_table *kernels, float *logits, int32_t size, int32_t first,
                   int32_t end) {
  if (first == end) return;
  float peak = largest(kernels, logits + first, end - first);
  float inside = peak + logf(kernels->sum_exp(NULL, logits + first, end - first, peak, 1, NULL));
  if (inside > fmaxf(largest(kernels, logits, first), largest(kernels, logits + end, size - end))) {
    ban(logits, 0, first);
    ban(logits, end, size);
  }
}

static void apply_edit(const select_job *job, float *logits, int32_t index, int32_t first,
                       int32_t end) {
  const int32_t *edit = int_row_of(job->edits, index);
  float amount = *row_of(job->amounts, index);
  switch ((tolka_edit)edit[EDIT_KIND]) {
    case TOLKA_EDIT_BAN: ban(logits, first, end); break;
    case TOLKA_EDIT_ADD:
      for (int32_t i = first; i < end; i++) logits[i] += amount;
      break;
    case TOLKA_EDIT_PENALIZE:
      for (int32_t i = first; i < end; i++)
        logits[i] = logits[i] < 0 ? logits[i] * amount : logits[i] / amount;
      break;
    case TOLKA_EDIT_PREFER: prefer(job->session->kernels, logits, job->logits.width, first, end);
  }
}

/* How many of these ascending numbers are below `limit`. */
static int32_t count_below(const int32_t *numbers, int64_t stride, int32_t count, int64_t limit) {
  int32_t low = 0, high = count;
  while (low < high) {
    int32_t middle = low + (high - low) / 2;
    if (numbers[middle * stride] < limit)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

int32_t first_edit(view edits, int64_t row) {
  return count_below(edits.ints, edits.stride, edits.rows, row);
}

static const float *edited_row(const select_job *job, int64_t row, float *copy) {
  int32_t first = first_edit(job->edits, row), end = first_edit(job->edits, row + 1);
  if (job->edited.rows >= 0)
    copy = row_of(job->edited, row);
  else if (first == end || job->head) /* Nothing else reads a fused head's logits. */
    copy = row_of(job->logits, row);
  if (job->allowed) {
    allowed_row own = job->allowed[row];
    ban(copy, 0, job->logits.width);
    for (int32_t i = 0; i < own.count; i++) copy[own.tokens[i]] = own.logits[i];
  } else if (copy != row_of(job->logits, row)) {
    memcpy(copy, row_of(job->logits, row), job->logits.width * sizeof(float));
  }
  for (int32_t index = first; index < end; index++) {
    const int32_t *edit = int_row_of(job->edits, index);
    apply_edit(job, copy, index, edit[EDIT_FIRST], edit[EDIT_END]);
    bool is_whole = edit[EDIT_KIND] == TOLKA_EDIT_PREFER;
    if (job->head)
      note_edit(job->head, row, is_whole ? 0 : edit[EDIT_FIRST],
                is_whole ? job->logits.width : edit[EDIT_END]);
  }
  return copy;
}

/* The largest threshold from which the weights still sum to `wanted`. Bisecting the floats takes
 * 32 passes, which is quicker than sorting. */
static float threshold_for(const kernel_table *kernels, const float *weights, const float *logits,
                           int32_t size, float wanted) {
  int64_t low = ordered_bits(-INFINITY), high = ordered_bits(INFINITY);
  float threshold = -INFINITY;
  while (high - low > 1) {
    int64_t middle = low + (high - low) / 2;
    int32_t bits = flip_negative((int32_t)middle);
    float trial;
    memcpy(&trial, &bits, sizeof trial);
    if (kernels->sum_from(weights, logits, size, trial) >= wanted) {
      low = middle;
      threshold = trial;
    } else {
      high = middle;
    }
  }
  return threshold;
}

typedef struct {
  float logit;
  int32_t id;
} ranked_token;

static int compare_ranks(const void *first, const void *second) {
  const ranked_token *a = first, *b = second;
  return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit) : a->id - b->id;
}

/* As `top`, and quick for any `k`. `found` has room for `size`. */
static void rank_best(const kernel_table *kernels, int32_t *ids, float *values, int32_t k,
                      const float *logits, int32_t size, ranked_token *found) {
  int32_t count = 0;
  if (k > MOST_SORTED) {
    float last = threshold_for(kernels, NULL, logits, size, (float)k);
    for (int32_t i = 0; i < size; i++)
      if (logits[i] > last) found[count++] = (ranked_token){logits[i], i};
    qsort(found, count, sizeof *found, compare_ranks);
    for (int32_t i = 0; count < k && i < size; i++)
      if (logits[i] == last) found[count++] = (ranked_token){logits[i], i};
  }
  if (count < k) /* Also if too many are NaN. */
    kernels->top(ids, values, k, logits, size);
  else
    for (int32_t i = 0; i < k; i++) ids[i] = found[i].id, values[i] = found[i].logit;
}

/* The tokens that may still be drawn, in the order of their ids. */
typedef struct {
  int32_t *ids, count;
  float *logits, *weights;
} shortlist;

/* One or two passes over the row rule out most tokens, and the rest sees only a short list. */
static int32_t draw(const kernel_table *kernels, const float *logits, int32_t size, int32_t best,
                    const float *settings, shortlist kept) {
  if (!(settings[TEMPERATURE] > 0)) return best;
  float scale = fminf(1 / settings[TEMPERATURE], FLT_MAX), peak = logits[best];
  float threshold = -INFINITY, total = 0;
  bool has_top_k = settings[TOP_K] > 0 && settings[TOP_K] < (float)size;
  if (has_top_k && settings[TOP_K] <= MOST_SORTED) {
    int32_t k = (int32_t)ceilf(settings[TOP_K]);
    kernels->top(kept.ids, kept.logits, k, logits, size);
    threshold = kept.logits[k - 1];
  } else if (has_top_k) {
    threshold = threshold_for(kernels, NULL, logits, size, settings[TOP_K]);
  } else if (settings[TOP_P] < 1) {
    /* All tokens below this weigh less together than half of what the nucleus leaves out. */
    total = kernels->sum_exp(NULL, logits, size, peak, scale, NULL);
    threshold = peak + logf((1 - settings[TOP_P]) / (2 * (float)size)) / scale;
  }
  kept.count = kernels->list_from(kept.ids, logits, size, threshold);
  for (int32_t i = 0; i < kept.count; i++) kept.logits[i] = logits[kept.ids[i]];
  kernels->sum_exp(kept.weights, kept.logits, kept.count, peak, scale, NULL);
  if (settings[TOP_P] < 1) {
    if (has_top_k) total = kernels->sum_from(kept.weights, kept.logits, kept.count, threshold);
    float wanted = fmaxf(settings[TOP_P] * total, FLT_MIN);
    threshold = threshold_for(kernels, kept.weights, kept.logits, kept.count, wanted);
  }
  double left = (double)settings[UNIFORM] *
                kernels->sum_from(kept.weights, kept.logits, kept.count, threshold);
  int32_t token = best;
  for (int32_t i = 0; i < kept.count && left >= 0; i++)
    if (kept.logits[i] >= threshold && kept.weights[i] > 0) {
      token = kept.ids[i];
      left -= kept.weights[i];
    }
  return token;
}

static void write_top(const select_job *job, int64_t row, const int32_t *ids, const float *values,
                      float log_sum) {
  for (int32_t i = 0; i < job->top_ids.width; i++) int_row_of(job->top_ids, row)[i] = ids[i];
  for (int32_t i = 0; i < job->top_log_probs.width; i++)
    row_of(job->top_log_probs, row)[i] = values[i] - values[0] - log_sum;
}

/* The best tokens from the allowed logits alone. False if the banned ones could show. */
static bool select_listed(const select_job *job, int64_t row, int32_t *ids, float *values,
                          float *logits, void *spare) {
  const kernel_table *kernels = job->session->kernels;
  const int32_t *tokens = job->allowed[row].tokens;
  int32_t count = job->allowed[row].count;
  if (count < job->k) return false;
  memcpy(logits, job->allowed[row].logits, count * sizeof *logits);
  int32_t first = first_edit(job->edits, row), end = first_edit(job->edits, row + 1);
  for (int32_t index = first, has_banned = false; index < end; index++) {
    const int32_t *edit = int_row_of(job->edits, index);
    has_banned |= edit[EDIT_KIND] == TOLKA_EDIT_BAN;
    if (edit[EDIT_KIND] == TOLKA_EDIT_BAN) continue;
    float amount = *row_of(job->amounts, index);
    bool is_mild = amount < 1e6f && (edit[EDIT_KIND] == TOLKA_EDIT_ADD || amount > 1e-6f);
    if (edit[EDIT_KIND] == TOLKA_EDIT_PREFER || (has_banned && !is_mild)) return false;
    apply_edit(job, logits, index, count_below(tokens, 1, count, edit[EDIT_FIRST]),
               count_below(tokens, 1, count, edit[EDIT_END]));
  }
  rank_best(kernels, ids, values, job->k, logits, count, spare);
  if (!(values[job->k - 1] > -1e20f)) return false;
  for (int32_t i = 0; i < job->k; i++) ids[i] = tokens[ids[i]];
  kernels->sum_exp(logits, logits, count, values[0], 1, NULL);
  write_top(job, row, ids, values,
            logf(kernels->sum_listed(tokens, logits, count, job->logits.width)));
  return true;
}

static void select_row(const void *argument, int64_t row, int thread) {
  const select_job *job = argument;
  const kernel_table *kernels = job->session->kernels;
  char *memory = thread_memory(job->session, thread);
  int32_t size = job->logits.width, *ids = (int32_t *)(memory + job->ids_at);
  float *values = (float *)(memory + job->values_at);
  float *copy = (float *)(memory + job->copy_at);
  void *spare = memory + job->shortlist_at;
  if (job->allowed && job->wants_only_top && select_listed(job, row, ids, values, copy, spare))
    return;
  const float *logits = edited_row(job, row, copy);
  if (!job->head || !rank_by_tiles(job->head, row, ids, values, job->k, copy))
    rank_best(kernels, ids, values, job->k, logits, size, spare);
  const float *next =
      row + 1 < job->logits.rows && !job->allowed ? row_of(job->logits, row + 1) : NULL;
  float peak = values[0];
  float log_sum = logf(job->head ? shared_sum_exp(job->head, row, peak)
                                 : kernels->sum_exp(NULL, logits, size, peak, 1, next));
  write_top(job, row, ids, values, log_sum);
  if (job->target_log_probs.width)
    *row_of(job->target_log_probs, row) = logits[*int_row_of(job->targets, row)] - peak - log_sum;
  if (!job->sample_ids.width && !job->sample_log_probs.width) return;
  float *list = spare;
  shortlist kept = {(int32_t *)list, 0, list + size, list + 2 * (int64_t)size};
  int32_t token = draw(kernels, logits, size, ids[0], row_of(job->sampling, row), kept);
  if (job->sample_ids.width) *int_row_of(job->sample_ids, row) = token;
  if (job->sample_log_probs.width)
    *row_of(job->sample_log_probs, row) = logits[token] - peak - log_sum;
}

static tolka_status check_edits(const select_job *job) {
  for (int32_t i = 0, row = 0; i < job->edits.rows; i++) {
    const int32_t *edit = int_row_of(job->edits, i);
    REQUIRE(edit[EDIT_ROW] >= row && edit[EDIT_ROW] < job->logits.rows &&
                (uint32_t)edit[EDIT_KIND] <= TOLKA_EDIT_PREFER && edit[EDIT_FIRST] >= 0 &&
                edit[EDIT_FIRST] <= edit[EDIT_END] && edit[EDIT_END] <= job->logits.width,
            "An edit of the logits is out of range");
    row = edit[EDIT_ROW];
  }
  return TOLKA_OK;
}

static bool fits_if_wanted(view output, int32_t rows, int32_t width) {
  return output.rows < 0 || has_shape(output, rows, width);
}

OP(select, tolka_select) { return select_among(session, step, op, NULL, NULL); }

tolka_status select_among(tolka_session *session, const tolka_step *step, const tolka_select *op,
                          const allowed_row *allowed, const tiled_head *head) {
  select_job job = {session,
                    .logits = floats_in(step, op->logits),
                    .edits = ints_in(step, op->edits),
                    .amounts = floats_in(step, op->amounts),
                    .targets = ints_in(step, op->targets),
                    .sampling = floats_in(step, op->sampling),
                    .edited = floats_in(step, op->edited_logits),
                    .top_ids = ints_in(step, op->top_ids),
                    .top_log_probs = floats_in(step, op->top_log_probs),
                    .target_log_probs = floats_in(step, op->target_log_probs),
                    .sample_ids = ints_in(step, op->sample_ids),
                    .sample_log_probs = floats_in(step, op->sample_log_probs)};
  int32_t rows = job.logits.rows, size = job.logits.width;
  int32_t k = (int32_t)most(job.top_ids.width, job.top_log_probs.width);
  job.k = (int32_t)most(1, k);
  REQUIRE_SHAPES(job.k <= size && job.edits.width == EDIT_FIELDS &&
                 has_shape(job.amounts, job.edits.rows, 1) && has_shape(job.targets, rows, 1) &&
                 has_shape(job.sampling, rows, SAMPLING_FIELDS));
  REQUIRE_SHAPES(
      fits_if_wanted(job.edited, rows, size) && fits_if_wanted(job.top_ids, rows, k) &&
      fits_if_wanted(job.top_log_probs, rows, k) && fits_if_wanted(job.target_log_probs, rows, 1) &&
      fits_if_wanted(job.sample_ids, rows, 1) && fits_if_wanted(job.sample_log_probs, rows, 1));
  TRY(check_edits(&job));
  if (job.target_log_probs.width) TRY(check_indices(job.targets, 0, size));
  job.allowed = allowed;
  job.head = head;
  job.wants_only_top = job.edited.rows < 0 && !job.target_log_probs.width &&
                       !job.sample_ids.width && !job.sample_log_probs.width;
  size_t bytes = 0;
  job.ids_at = place(&bytes, job.k * sizeof(int32_t));
  job.values_at = place(&bytes, job.k * sizeof(float));
  job.copy_at = place(&bytes, size * sizeof(float));
  job.shortlist_at = place(&bytes, 3 * sizeof(float) * size);
  TRY(reserve_per_thread(session, bytes));
  if (head)
    for (int32_t row = 0; row < rows; row++) select_row(&job, row, 0);
  else
    for_each_row(session, rows, size, select_row, &job);
  return TOLKA_OK;
}
