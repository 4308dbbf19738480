/* Checking an attention op, and dividing it into blocks. */
#include "attention.h"

enum {
  MOST_BLOCK_ROWS = 48,
  FEWEST_BLOCK_ROWS = 12,
  BLOCK_SCORES = 96 << 10,
  /* Shorter sequences gain less from integer products than rounding them costs. */
  SHORTEST_ROUNDED = 128,
  /* With fewer blocks than this for each thread, their chunks are shared out too. */
  BLOCKS_PER_THREAD = 4
};

static tolka_status open_keys(attention_job *job, const tolka_step *step) {
  const tolka_attention *op = job->op;
  int32_t rows = job->queries.rows;
  if (op->memory.store) {
    TRY(open_cache(job->session, step, &op->memory, rows, &job->memory));
    REQUIRE_SHAPES(op->memory.head_width == op->head_width);
    job->row_offsets = job->memory.row_offsets;
    job->sequences = job->memory.sequences;
    job->key_heads = job->memory.heads;
  }
  if (op->cache.store) {
    TRY(open_cache(job->session, step, &op->cache, rows, &job->cache));
    REQUIRE_SHAPES(op->cache.head_width == op->head_width);
    job->row_offsets = job->cache.row_offsets;
    job->sequences = job->cache.sequences;
    job->key_heads = job->cache.heads;
    for (int32_t i = 0; i < job->sequences; i++)
      REQUIRE(job->row_offsets[i + 1] - job->row_offsets[i] <= entry_count(&job->cache, i),
              "A sequence has more queries than keys");
  } else if (op->keys.value) {
    view offsets = ints_in(step, op->offsets);
    TRY(check_offsets(offsets, rows));
    job->row_offsets = offsets.ints;
    job->sequences = offsets.rows - 1;
    job->key_heads = job->keys.width / op->head_width;
    REQUIRE_SHAPES(job->keys.rows == rows && same_shape(job->values, job->keys));
  }
  REQUIRE_SHAPES(job->key_heads > 0 && (!op->memory.store || job->memory.heads == job->key_heads));
  REQUIRE_SHAPES(!job->memory.slabs || !job->cache.slabs ||
                 job->memory.encoding == job->cache.encoding);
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

/* Counts the blocks, and lists them unless `blocks` is NULL. Those of one head follow one another,
 * so that its keys are still in the cache. */
static int64_t list_blocks(const attention_job *job, int32_t block_tokens, bool by_chunk,
                           block *blocks) {
  int64_t count = 0;
  for (int32_t sequence = 0; sequence < job->sequences; sequence++)
    for (int32_t head = 0, end = job->row_offsets[sequence + 1]; head < job->key_heads; head++)
      for (int64_t row = job->row_offsets[sequence]; row < end; row += block_tokens) {
        block part = {sequence, head, (int32_t)row, (int32_t)least(block_tokens, end - row), 0, 1};
        if (by_chunk)
          part.chunks = (int32_t)most(1, divide_up(key_count(job, part), job->chunk_keys));
        for (; part.chunk < part.chunks; part.chunk++, count++)
          if (blocks) blocks[count] = part;
      }
  return count;
}

static bool rounds_operands(attention_job *job, int64_t keys) {
  const tolka_attention *op = job->op;
  bool pays = op->encoding == TOLKA_INT16 && job->session->kernels->mix_rounded && is_chunked(op);
  job->shortest_rounded = pays ? SHORTEST_ROUNDED : INT32_MAX;
  if (op->cache.store || !op->keys.value) return false;
  return op->memory.store ? job->memory.encoding == TOLKA_INT16 : keys >= job->shortest_rounded;
}

static tolka_status reserve_threads(attention_job *job, int64_t rows) {
  int64_t width = job->op->head_width, keys = job->chunk_keys;
  job->partial_bytes = partial_bytes(rows, width);
  size_t size = 0;
  job->queries_at = place(&size, rows * width * sizeof(float));
  job->partials_at = place(&size, 2 * job->partial_bytes);
  job->work_at = place(&size, attention_work_bytes(rows, width));
  job->entries_at = place(&size, list_bytes(keys));
  job->scores_at = place(&size, rows * padded_floats(keys + KEY_TILE) * sizeof(float));
  return reserve_per_thread(job->session, size);
}

static tolka_status run_blocks(attention_job *job, int32_t block_tokens, int64_t keys) {
  tolka_session *session = job->session;
  int64_t count = list_blocks(job, block_tokens, false, NULL);
  bool by_chunk = keys > job->chunk_keys && session->threads > 1 &&
                  count < BLOCKS_PER_THREAD * session->threads;
  if (by_chunk) count = list_blocks(job, block_tokens, true, NULL);
  REQUIRE(count <= INT32_MAX, "Attention over %d rows is too large", job->queries.rows);
  job->rounds = rounds_operands(job, keys);
  int64_t rounded_count = job->rounds * 2 * (int64_t)job->key_heads * job->keys.rows;

  size_t size = 0;
  place(&size, count * sizeof(block));
  size_t partials = place(&size, by_chunk * count * job->partial_bytes);
  size_t rounded = place(&size, rounded_count * job->op->head_width * sizeof(int16_t));
  /* Kernels read whole vectors past the last entry. */
  size_t scales = place(&size, rounded_count * sizeof(float) + CACHE_LINE);
  TRY(scratch_reserve(&session->shared, size));
  char *memory = session->shared.data;
  list_blocks(job, block_tokens, by_chunk, (block *)memory);
  job->blocks = (block *)memory;
  job->block_count = (int32_t)count;
  job->partials = memory + partials;
  job->rounded = (int16_t *)(memory + rounded);
  job->rounded_scales = (float *)(memory + scales);

  if (job->rounds) pool_run(session->pool, (int32_t)count, round_block, job);
  pool_run(session->pool, (int32_t)count, attend_block, job);
  if (by_chunk) pool_run(session->pool, (int32_t)count, merge_block, job);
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
  job.chunk_keys = (int32_t)clamp(keys, 1, is_chunked(op) ? KEY_CHUNK : INT32_MAX);
  int64_t fitting =
      clamp(BLOCK_SCORES / job.chunk_keys / 6 * 6, FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS);
  bool is_merged = op->memory.store && (op->cache.store || op->keys.value);
  int32_t block_tokens = is_merged ? 1 : (int32_t)most(1, fitting / job.group);
  TRY(reserve_threads(&job, (int64_t)block_tokens * job.group));
  return run_blocks(&job, block_tokens, keys);
}
