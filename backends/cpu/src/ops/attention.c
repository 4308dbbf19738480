/* Attention, a block of queries at a time: all scores of the block, a softmax per row, the mix.
 * The query heads that share a key head, and the beams that share a memory, are rows of one block,
 * so each key is read once for them all. */
#include "cache.h"

enum { MOST_BLOCK_ROWS = 48, FEWEST_BLOCK_ROWS = 12, BLOCK_SCORES = 96 << 10 };

/* Some consecutive tokens of one sequence, and one key head. */
typedef struct {
  int32_t sequence, head, first_row, tokens;
} block;

typedef struct {
  tolka_session *session;
  const tolka_attention *op;
  view output, queries, keys, values;
  cache_view cache, memory;
  const int32_t *row_offsets;
  int32_t sequences, key_heads, group;
  tolka_encoding encoding;
  const block *blocks;
  /* Each thread's memory. */
  size_t queries_at, mixed_at, sums_at, keys_at, values_at, work_at, scores_at;
} attention_job;

typedef struct {
  int32_t first, end;
} span;

static int32_t own_count(const attention_job *job, int32_t sequence) {
  if (job->op->cache.store) return entry_count(&job->cache, sequence);
  return job->op->keys.value ? job->row_offsets[sequence + 1] - job->row_offsets[sequence] : 0;
}

/* The own keys that a query sees, where `position` is the index of its own. */
static span visible(const tolka_attention *op, int32_t position, int32_t count) {
  if (!count) return (span){0, 0};
  int64_t reach = op->window ? op->window : INT32_MAX;
  return (span){(int32_t)most(0, position + 1 - reach),
                (int32_t)least(count, position + (op->causal ? 1 : reach))};
}

static const float *relative_row(const tolka_attention *op, const tolka_weight *table,
                                 int64_t distance) {
  int64_t row = clamp(distance + op->relative_left, 0, table->layout.rows - 1);
  return floats_of(table) + row * op->head_width;
}

/* In these three, `scores[0]` is for the key at `distance` from the query. */
static void add_relative_keys(const tolka_attention *op, float *scores, int32_t count,
                              int64_t distance, const float *query) {
  const float *previous = NULL;
  float product = 0;
  for (int32_t i = 0; i < count; i++) {
    const float *key = relative_row(op, op->relative_keys, distance + i);
    if (key != previous) {
      float parts[8] = {0};
      for (int32_t k = 0; k < op->head_width; k++) parts[k % 8] += query[k] * key[k];
      product = 0;
      for (int k = 0; k < 8; k++) product += parts[k];
    }
    scores[i] += product;
    previous = key;
  }
}

static void add_relative_values(const attention_job *job, float *mixed, const float *scores,
                                int32_t count, int64_t distance) {
  const tolka_attention *op = job->op;
  for (int32_t i = 0; i < count;) {
    const float *value = relative_row(op, op->relative_values, distance + i);
    float weight = 0;
    for (; i < count && relative_row(op, op->relative_values, distance + i) == value; i++)
      weight += scores[i];
    job->session->kernels->add_scaled(mixed, mixed, value, weight, op->head_width);
  }
}

static void add_position_terms(const tolka_attention *op, float *restrict scores, int32_t count,
                               int32_t distance, int64_t head) {
  if (op->position_bias) {
    int64_t columns = op->position_bias->layout.columns, column = distance + columns / 2;
    const float *restrict bias = floats_of(op->position_bias) + head * columns;
    int64_t i = 0;
    for (int64_t end = least(count, -column); i < end; i++) scores[i] += bias[0];
    for (int64_t end = least(count, columns - column); i < end; i++) scores[i] += bias[column + i];
    for (; i < count; i++) scores[i] += bias[columns - 1];
  }
  if (op->slopes) {
    float slope = floats_of(op->slopes)[head];
    for (int32_t i = 0; i < count; i++) scores[i] -= slope * __builtin_fabsf((float)(distance + i));
  }
}

/* The memory's entries, then the own ones in `own`. Returns how many the former are. */
static int32_t list_keys(const attention_job *job, block part, span own, const char **keys,
                         const char **values) {
  int32_t remembered = 0;
  if (job->op->memory.store) {
    int32_t source = job->op->cache.store || job->op->keys.value
                         ? sequence_of(&job->memory, part.first_row)
                         : part.sequence;
    remembered = entry_count(&job->memory, source);
    list_entries(&job->memory, source, part.head, 0, remembered, keys, values);
  }
  keys += remembered;
  values += remembered;
  if (job->op->cache.store) {
    list_entries(&job->cache, part.sequence, part.head, own.first, own.end, keys, values);
    return remembered;
  }
  int64_t column = (int64_t)part.head * job->op->head_width;
  for (int32_t i = own.first; i < own.end; i++) {
    int64_t row = job->row_offsets[part.sequence] + i;
    *keys++ = (const char *)(row_of(job->keys, row) + column);
    *values++ = (const char *)(row_of(job->values, row) + column);
  }
  return remembered;
}

static void attend(const void *argument, int32_t task, int thread) {
  const attention_job *job = argument;
  const tolka_attention *op = job->op;
  const kernel_table *kernels = job->session->kernels;
  block part = job->blocks[task];
  char *memory = thread_memory(job->session, thread);
  int32_t width = op->head_width, group = job->group, rows = part.tokens * group;
  int32_t own = own_count(job, part.sequence);
  int32_t position = own - (job->row_offsets[part.sequence + 1] - part.first_row);
  span all = {visible(op, position, own).first, visible(op, position + part.tokens - 1, own).end};

  const char **keys = (const char **)(memory + job->keys_at);
  const char **values = (const char **)(memory + job->values_at);
  int32_t remembered = list_keys(job, part, all, keys, values);
  int32_t count = remembered + all.end - all.first;
  tile queries = {(float *)(memory + job->queries_at), width};
  tile mixed = {(float *)(memory + job->mixed_at), width};
  tile scores = {(float *)(memory + job->scores_at), padded_floats(count + KEY_TILE)};
  float *sums = (float *)(memory + job->sums_at);
  int64_t column = (int64_t)part.head * group * width;

  for (int32_t token = 0; token < part.tokens; token++)
    kernels->activate(queries.data + (int64_t)token * group * width,
                      row_of(job->queries, part.first_row + token) + column, group * width,
                      TOLKA_IDENTITY, op->scale, 1);
  kernels->score(scores, queries, rows, (entries){keys, count, width, job->encoding},
                 (float *)(memory + job->work_at));

  for (int32_t token = 0, row = 0; token < part.tokens; token++) {
    span seen = visible(op, position + token, own);
    /* With a memory, a block is one token, so no own key is hidden between the two kinds. */
    int32_t hidden = seen.first - all.first, shown = seen.end - seen.first;
    int32_t distance = seen.first - position - token, total = remembered + shown;
    for (int32_t member = 0; member < group; member++, row++) {
      float *whole = scores.data + row * scores.stride, *used = whole + hidden;
      if (op->relative_keys)
        add_relative_keys(op, used + remembered, shown, distance, queries.data + row * width);
      if (op->softcap != 0)
        kernels->activate(used, used, total, TOLKA_TANH, 1 / op->softcap, op->softcap);
      add_position_terms(op, used + remembered, shown, distance, part.head * group + member);
      sums[row] = total ? kernels->exponentiate(used, total) : 1;
      if (hidden) memset(whole, 0, hidden * sizeof(float));
      if (hidden + total < count) memset(used + total, 0, (count - hidden - total) * sizeof(float));
    }
  }

  kernels->mix(mixed, scores, rows, (entries){values, count, width, job->encoding});
  for (int32_t token = 0, row = 0; token < part.tokens; token++)
    for (int64_t member = 0; member < group; member++, row++) {
      float *result = mixed.data + row * width;
      if (op->relative_values)
        add_relative_values(job, result, scores.data + row * scores.stride + remembered,
                            count - remembered, all.first - position - token);
      kernels->activate(row_of(job->output, part.first_row + token) + column + member * width,
                        result, width, TOLKA_IDENTITY, 1 / sums[row], 1);
    }
}

static tolka_status open_keys(attention_job *job, const tolka_step *step) {
  const tolka_attention *op = job->op;
  int32_t rows = job->queries.rows;
  if (op->memory.store) {
    TRY(open_cache(job->session, step, &op->memory, rows, &job->memory));
    REQUIRE_SHAPES(op->memory.head_width == op->head_width);
    job->row_offsets = job->memory.row_offsets;
    job->sequences = job->memory.sequences;
    job->key_heads = job->memory.heads;
    job->encoding = job->memory.encoding;
  }
  if (op->cache.store) {
    TRY(open_cache(job->session, step, &op->cache, rows, &job->cache));
    REQUIRE_SHAPES(op->cache.head_width == op->head_width);
    job->row_offsets = job->cache.row_offsets;
    job->sequences = job->cache.sequences;
    job->key_heads = job->cache.heads;
    job->encoding = job->cache.encoding;
    for (int32_t i = 0; i < job->sequences; i++)
      REQUIRE(job->row_offsets[i + 1] - job->row_offsets[i] <= entry_count(&job->cache, i),
              "A sequence has more queries than keys");
  } else if (op->keys.value) {
    view offsets = ints_in(step, op->offsets);
    TRY(check_offsets(offsets, rows));
    job->row_offsets = offsets.ints;
    job->sequences = offsets.rows - 1;
    job->key_heads = job->keys.width / op->head_width;
    job->encoding = TOLKA_FLOAT32;
    REQUIRE_SHAPES(job->keys.rows == rows && same_shape(job->values, job->keys));
  }
  REQUIRE_SHAPES(job->key_heads > 0 && (!op->memory.store || job->memory.heads == job->key_heads));
  REQUIRE_SHAPES(!job->memory.pages || job->memory.encoding == job->encoding);
  return TOLKA_OK;
}

static tolka_status check_position_terms(const tolka_attention *op, int32_t heads) {
  const tolka_weight *bias = op->position_bias, *keys = op->relative_keys;
  const tolka_weight *values = op->relative_values;
  REQUIRE_SHAPES(op->window >= 0 && is_vector_or_absent(op->slopes, heads));
  REQUIRE_SHAPES(!bias || is_array(bias, heads, bias->layout.columns));
  REQUIRE_SHAPES(!keys || is_array(keys, keys->layout.rows, op->head_width));
  REQUIRE_SHAPES(!values || is_array(values, values->layout.rows, op->head_width));
  return TOLKA_OK;
}

static int64_t most_keys(const attention_job *job) {
  int64_t own = 0, remembered = 0;
  for (int32_t i = 0; i < job->sequences; i++) own = most(own, own_count(job, i));
  for (int32_t i = 0; i < job->memory.sequences; i++)
    remembered = most(remembered, entry_count(&job->memory, i));
  return own + remembered;
}

/* Blocks of one head follow one another, so that its keys are still in the cache. */
static tolka_status list_blocks(attention_job *job, int32_t block_tokens, int32_t *count) {
  int64_t limit = (job->queries.rows / block_tokens + (int64_t)job->sequences) * job->key_heads;
  REQUIRE(limit <= INT32_MAX, "Attention over %d rows is too large", job->queries.rows);
  TRY(scratch_reserve(&job->session->shared, limit * sizeof(block)));
  block *blocks = (block *)job->session->shared.data;
  *count = 0;
  for (int32_t sequence = 0; sequence < job->sequences; sequence++)
    for (int32_t head = 0, end = job->row_offsets[sequence + 1]; head < job->key_heads; head++)
      for (int32_t row = job->row_offsets[sequence]; row < end; row += block_tokens)
        blocks[(*count)++] = (block){sequence, head, row, (int32_t)least(block_tokens, end - row)};
  job->blocks = blocks;
  return TOLKA_OK;
}

OP(attention, tolka_attention) {
  attention_job job = {session,
                       op,
                       floats_in(step, op->output),
                       floats_in(step, op->queries),
                       floats_in(step, op->keys),
                       floats_in(step, op->values),
                       .blocks = NULL};
  int64_t width = op->head_width;
  REQUIRE_SHAPES(same_shape(job.output, job.queries) && width > 0);
  TRY(open_keys(&job, step));
  job.group = (int32_t)(job.queries.width / width / job.key_heads);
  REQUIRE_SHAPES(job.group > 0 && job.queries.width == job.group * job.key_heads * width);
  TRY(check_position_terms(op, job.group * job.key_heads));

  int64_t keys = most_keys(&job);
  REQUIRE(keys < 1 << 30, "Attention over %lld keys is too large", (long long)keys);
  int64_t fitting = clamp(BLOCK_SCORES / (keys + 1) / 6 * 6, FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS);
  bool is_merged = op->memory.store && (op->cache.store || op->keys.value);
  int32_t block_tokens = is_merged ? 1 : (int32_t)most(1, fitting / job.group), count = 0;
  int64_t rows = (int64_t)block_tokens * job.group;
  size_t size = 0;
  job.queries_at = place(&size, rows * width * sizeof(float));
  job.mixed_at = place(&size, rows * width * sizeof(float));
  job.sums_at = place(&size, rows * sizeof(float));
  job.work_at = place(&size, round_up(width, MAX_LANES) * KEY_TILE * sizeof(float));
  job.keys_at = place(&size, keys * sizeof(char *));
  job.values_at = place(&size, keys * sizeof(char *));
  job.scores_at = place(&size, rows * padded_floats(keys + KEY_TILE) * sizeof(float));
  TRY(reserve_per_thread(session, size));
  TRY(list_blocks(&job, block_tokens, &count));
  pool_run(session->pool, count, attend, &job);
  return TOLKA_OK;
}
