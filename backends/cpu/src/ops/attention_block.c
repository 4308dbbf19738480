/* One block of attention: the scores of a chunk, a softmax per row, the mix, and the merging. */
#include <math.h>

#include "attention.h"

enum { FEW_KEYS = 128 };

typedef struct {
  int32_t first, end;
} span;

int32_t own_count(const attention_job *job, int32_t sequence) {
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

/* A block's keys are numbered through the memory's entries, and then its own. */
typedef struct {
  int32_t source, remembered;
  int32_t position, own_count; /* The first query's own key, and how many the sequence has. */
  span own;
} key_plan;

static key_plan plan_keys(const attention_job *job, block part) {
  const tolka_attention *op = job->op;
  key_plan plan = {.own_count = own_count(job, part.sequence)};
  plan.position = plan.own_count - (job->row_offsets[part.sequence + 1] - part.first_row);
  plan.own = (span){visible(op, plan.position, plan.own_count).first,
                    visible(op, plan.position + part.tokens - 1, plan.own_count).end};
  if (op->memory.store) {
    bool has_own = op->cache.store || op->keys.value;
    plan.source = has_own ? sequence_of(&job->memory, part.first_row) : part.sequence;
    plan.remembered = entry_count(&job->memory, plan.source);
  }
  return plan;
}

static int32_t planned_count(key_plan plan) {
  return plan.remembered + plan.own.end - plan.own.first;
}

int32_t key_count(const attention_job *job, block part) {
  return planned_count(plan_keys(job, part));
}

static tolka_encoding encoding_of(const attention_job *job, int32_t sequence) {
  if (job->op->cache.store) return job->cache.encoding;
  if (job->op->memory.store) return job->memory.encoding;
  return own_count(job, sequence) >= job->shortest_rounded ? TOLKA_INT16 : TOLKA_FLOAT32;
}

void round_block(const void *argument, int32_t task, int thread) {
  (void)thread;
  const attention_job *job = argument;
  const kernel_table *kernels = job->session->kernels;
  block part = job->blocks[task];
  if (part.chunk || encoding_of(job, part.sequence) != TOLKA_INT16) return;
  int32_t width = job->op->head_width;
  int64_t rows = job->keys.rows, column = (int64_t)part.head * width;
  for (int64_t row = part.first_row; row < part.first_row + part.tokens; row++) {
    int64_t key = 2 * part.head * rows + row, value = key + rows;
    job->rounded_scales[key] =
        kernels->round_key(job->rounded + key * width, row_of(job->keys, row) + column, width);
    job->rounded_scales[value] = kernels->round_value(job->rounded + value * width,
                                                      row_of(job->values, row) + column, width);
  }
}

static void list_operands(const attention_job *job, block part, span own, entry_list *list) {
  int64_t width = job->op->head_width, column = part.head * width, rows = job->keys.rows;
  int64_t first = job->row_offsets[part.sequence] + own.first, count = own.end - own.first;
  const char **keys = list->keys.rows + list->keys.count;
  const char **values = list->values.rows + list->keys.count;
  if (list->keys.encoding == TOLKA_FLOAT32) {
    for (int64_t i = 0; i < count; i++) {
      keys[i] = (const char *)(row_of(job->keys, first + i) + column);
      values[i] = (const char *)(row_of(job->values, first + i) + column);
    }
  } else {
    int64_t key = 2 * part.head * rows + first, value = key + rows;
    for (int64_t i = 0; i < count; i++) {
      keys[i] = (const char *)(job->rounded + (key + i) * width);
      values[i] = (const char *)(job->rounded + (value + i) * width);
    }
    size_t bytes = count * sizeof(float);
    memcpy(list->keys.scales + list->keys.count, job->rounded_scales + key, bytes);
    memcpy(list->values.scales + list->keys.count, job->rounded_scales + value, bytes);
  }
  list->values.count = list->keys.count += (int32_t)count;
}

/* A block of few keys is over too soon for its own prefetches to help, so the block before it
 * fetches them. */
static bool has_few_keys(key_plan plan) { return planned_count(plan) <= FEW_KEYS; }

/* How far the entries of the next block lie beyond this one's, if it is the next head's. Else 0. */
static int64_t next_head_offset(const attention_job *job, block part) {
  const tolka_attention *op = job->op;
  int32_t tokens = job->row_offsets[part.sequence + 1] - job->row_offsets[part.sequence];
  if (part.tokens < tokens || part.head + 1 == job->key_heads) return 0;
  if (op->cache.store) return job->cache.head_bytes;
  if (!op->keys.value) return job->memory.head_bytes;
  return op->memory.store || job->rounds ? 0 : op->head_width * sizeof(float);
}

static entry_list list_chunk(const attention_job *job, block part, key_plan plan, span chunk,
                             char *memory) {
  entry_list list = empty_list(memory + job->entries_at, job->chunk_keys, job->op->head_width,
                               encoding_of(job, part.sequence));
  if (has_few_keys(plan)) {
    list.keys.are_fetched = list.values.are_fetched = true;
    list.keys.next_head = list.values.next_head = next_head_offset(job, part);
  }
  if (chunk.first < plan.remembered)
    list_entries(&job->memory, plan.source, part.head, chunk.first,
                 (int32_t)least(chunk.end, plan.remembered), &list);
  if (chunk.end <= plan.remembered) return list;
  int32_t shift = plan.own.first - plan.remembered;
  span own = {(int32_t)most(chunk.first, plan.remembered) + shift, chunk.end + shift};
  if (job->op->cache.store)
    list_entries(&job->cache, part.sequence, part.head, own.first, own.end, &list);
  else
    list_operands(job, part, own, &list);
  return list;
}

/* Attention over some of the keys, not yet divided by its sum. That is 0 if a row saw none. */
typedef struct {
  softmax_total *totals;
  tile mixed;
} partial;

static partial partial_at(char *memory, int32_t rows, int32_t width) {
  return (partial){(softmax_total *)memory,
                   {(float *)(memory + rows * sizeof(softmax_total)), width}};
}

/* What one token sees of a chunk, counted from the chunk's start. */
typedef struct {
  int32_t first, first_own, end;
  int32_t distance; /* From the token to the key at `first_own`. */
} sight;

static sight sight_of(const tolka_attention *op, key_plan plan, span chunk, int32_t token) {
  span seen = visible(op, plan.position + token, plan.own_count);
  int32_t shift = plan.remembered - plan.own.first - chunk.first, count = chunk.end - chunk.first;
  int32_t first_own = (int32_t)clamp(seen.first + shift, 0, count);
  /* With a memory, a block is one token, so no own key is hidden between the two kinds. */
  return (sight){plan.remembered ? 0 : first_own, first_own,
                 (int32_t)clamp(seen.end + shift, first_own, count),
                 first_own - shift - plan.position - token};
}

static void attend_chunk(const attention_job *job, block part, key_plan plan, int32_t index,
                         char *memory, partial result) {
  const tolka_attention *op = job->op;
  const kernel_table *kernels = job->session->kernels;
  int32_t width = op->head_width, group = job->group, rows = part.tokens * group;
  int32_t start = index * job->chunk_keys;
  int32_t count = (int32_t)least(job->chunk_keys, planned_count(plan) - start);
  span chunk = {start, start + count};
  entry_list list = list_chunk(job, part, plan, chunk, memory);
  tile queries = {(float *)(memory + job->queries_at), width};
  tile scores = {(float *)(memory + job->scores_at), padded_floats(count + KEY_TILE)};
  kernels->score(scores, queries, rows, list.keys, memory + job->work_at);

  for (int32_t token = 0, row = 0; token < part.tokens; token++) {
    sight seen = sight_of(op, plan, chunk, token);
    int32_t total = seen.end - seen.first, own = seen.end - seen.first_own;
    for (int32_t member = 0; member < group; member++, row++) {
      float *whole = scores.data + row * scores.stride, *used = whole + seen.first;
      if (op->relative_keys)
        add_relative_keys(op, whole + seen.first_own, own, seen.distance,
                          queries.data + row * width);
      if (op->softcap != 0)
        kernels->activate(used, used, total, TOLKA_TANH, 1 / op->softcap, op->softcap);
      add_position_terms(op, whole + seen.first_own, own, seen.distance,
                         part.head * group + member);
      result.totals[row] = total ? kernels->exponentiate(used, total) : (softmax_total){0, 0};
      if (seen.first) memset(whole, 0, seen.first * sizeof(float));
      if (seen.end < count) memset(whole + seen.end, 0, (count - seen.end) * sizeof(float));
    }
  }

  /* Rounded weights need chunks: beside the largest of very many, the rest would round to zero. */
  if (kernels->mix_rounded && list.values.encoding == TOLKA_INT16 && is_chunked(op))
    kernels->mix_rounded(result.mixed, scores, rows, list.values, memory + job->work_at);
  else
    kernels->mix(result.mixed, scores, rows, list.values);
  for (int32_t row = 0; op->relative_values && row < rows; row++) {
    sight seen = sight_of(op, plan, chunk, row / group);
    add_relative_values(job, result.mixed.data + row * width,
                        scores.data + row * scores.stride + seen.first_own,
                        seen.end - seen.first_own, seen.distance);
  }
}

/* Every row has seen a key of the first chunk. */
static void merge(const attention_job *job, int32_t rows, partial all, partial next) {
  const kernel_table *kernels = job->session->kernels;
  int32_t width = job->op->head_width;
  for (int64_t row = 0; row < rows; row++) {
    softmax_total *a = &all.totals[row], b = next.totals[row];
    if (b.sum == 0) continue;
    float *mixed = all.mixed.data + row * width, *other = next.mixed.data + row * width;
    if (b.peak > a->peak) {
      float factor = expf(a->peak - b.peak);
      kernels->add_scaled(mixed, other, mixed, factor, width);
      *a = (softmax_total){b.peak, b.sum + a->sum * factor};
    } else {
      float factor = expf(b.peak - a->peak);
      kernels->add_scaled(mixed, mixed, other, factor, width);
      a->sum += b.sum * factor;
    }
  }
}

/* Turns the sums into their reciprocals. */
static void write_output(const attention_job *job, block part, partial all) {
  int32_t width = job->op->head_width, group = job->group;
  for (int32_t row = 0; row < part.tokens * group; row++)
    all.totals[row].sum = all.totals[row].sum == 0 ? 0 : 1 / all.totals[row].sum;
  float *output = row_of(job->output, part.first_row) + (int64_t)part.head * group * width;
  for (int64_t member = 0; member < group; member++)
    job->session->kernels->scale_rows(
        (tile){output + member * width, job->output.stride},
        (tile){all.mixed.data + member * width, (int64_t)group * width}, part.tokens, width,
        &all.totals[member].sum, group * sizeof(softmax_total) / sizeof(float));
}

static void prefetch_columns(view matrix, int64_t first_row, int32_t rows, int64_t column,
                             int64_t width) {
  for (int64_t row = first_row; row < first_row + rows; row++)
    prefetch_bytes(row_of(matrix, row) + column, width * sizeof(float));
}

static void prefetch_block(const attention_job *job, block part, block before) {
  int64_t width = job->op->head_width;
  prefetch_columns(job->queries, part.first_row, part.tokens, part.head * job->group * width,
                   job->group * width);
  prefetch_columns(job->output, part.first_row, part.tokens, part.head * job->group * width,
                   job->group * width);
  if (next_head_offset(job, before)) return;
  key_plan plan = plan_keys(job, part);
  if (!has_few_keys(plan)) return;
  if (plan.remembered) prefetch_entries(&job->memory, plan.source, part.head, 0, plan.remembered);
  if (job->op->cache.store) {
    prefetch_entries(&job->cache, part.sequence, part.head, plan.own.first, plan.own.end);
  } else if (job->op->keys.value) {
    int64_t first = job->row_offsets[part.sequence] + plan.own.first;
    prefetch_columns(job->keys, first, plan.own.end - plan.own.first, part.head * width, width);
    prefetch_columns(job->values, first, plan.own.end - plan.own.first, part.head * width, width);
  }
}

static partial shared_partial(const attention_job *job, int32_t task) {
  return partial_at(job->partials + task * job->partial_bytes,
                    job->blocks[task].tokens * job->group, job->op->head_width);
}

void attend_block(const void *argument, int32_t task, int thread) {
  const attention_job *job = argument;
  block part = job->blocks[task];
  char *memory = thread_memory(job->session, thread);
  int32_t width = job->op->head_width, rows = part.tokens * job->group;
  int64_t token_width = (int64_t)job->group * width;
  job->session->kernels->scale_rows(
      (tile){(float *)(memory + job->queries_at), token_width},
      (tile){row_of(job->queries, part.first_row) + part.head * token_width, job->queries.stride},
      part.tokens, (int32_t)token_width, &job->op->scale, 0);
  if (task + 1 < job->block_count) prefetch_block(job, job->blocks[task + 1], part);

  key_plan plan = plan_keys(job, part);
  if (part.chunks > 1) {
    attend_chunk(job, part, plan, part.chunk, memory, shared_partial(job, task));
    return;
  }
  partial all = partial_at(memory + job->partials_at, rows, width);
  partial next = partial_at(memory + job->partials_at + job->partial_bytes, rows, width);
  attend_chunk(job, part, plan, 0, memory, all);
  for (int32_t index = 1; (int64_t)index * job->chunk_keys < planned_count(plan); index++) {
    attend_chunk(job, part, plan, index, memory, next);
    merge(job, rows, all, next);
  }
  write_output(job, part, all);
}

void merge_block(const void *argument, int32_t task, int thread) {
  (void)thread;
  const attention_job *job = argument;
  block part = job->blocks[task];
  if (part.chunks == 1 || part.chunk) return;
  partial all = shared_partial(job, task);
  for (int32_t index = 1; index < part.chunks; index++)
    merge(job, part.tokens * job->group, all, shared_partial(job, task + index));
  write_output(job, part, all);
}
