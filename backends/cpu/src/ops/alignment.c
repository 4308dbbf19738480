/* Cross-attention weights for the caller to read. */
#include "cache.h"

enum { BLOCK_ROWS = 12 };

typedef struct {
  tolka_session *session;
  const tolka_alignment *op;
  view output, queries;
  cache_view memory;
  size_t entries_at, work_at, scores_at;
} alignment_job;

static void align_rows(const alignment_job *job, int32_t sequence, int32_t first, int32_t rows,
                       char *memory) {
  const tolka_alignment *op = job->op;
  const kernel_table *kernels = job->session->kernels;
  int32_t count = entry_count(&job->memory, sequence), width = job->memory.head_width;
  int32_t group = job->queries.width / width / job->memory.heads;
  tile scores = {(float *)(memory + job->scores_at), padded_floats(count + KEY_TILE)};
  for (int32_t row = 0; row < rows; row++)
    memset(row_of(job->output, first + row), 0, job->output.width * sizeof(float));
  for (int32_t head = op->first_head; count && head < op->first_head + op->head_count; head++) {
    entry_list list = empty_list(memory + job->entries_at, count, width, job->memory.encoding);
    list_entries(&job->memory, sequence, head / group, 0, count, &list);
    tile queries = {row_of(job->queries, first) + head * width, job->queries.stride};
    kernels->score(scores, queries, rows, list.keys, memory + job->work_at);
    for (int32_t row = 0; row < rows; row++) {
      float *weights = scores.data + row * scores.stride,
            *output = row_of(job->output, first + row);
      kernels->activate(weights, weights, count, TOLKA_IDENTITY, op->scale, 1);
      float sum = op->softmax ? kernels->exponentiate(weights, count).sum : 1;
      kernels->add_scaled(output, output, weights, 1 / (sum * (float)op->head_count), count);
    }
  }
}

static void align_block(const void *argument, int32_t task, int thread) {
  const alignment_job *job = argument;
  int32_t end = (int32_t)least(job->output.rows, (task + 1) * (int64_t)BLOCK_ROWS);
  for (int32_t row = task * BLOCK_ROWS, rows; row < end; row += rows) {
    int32_t sequence = sequence_of(&job->memory, row);
    rows = (int32_t)least(end, job->memory.row_offsets[sequence + 1]) - row;
    align_rows(job, sequence, row, rows, thread_memory(job->session, thread));
  }
}

OP(alignment, tolka_alignment) {
  alignment_job job = {session, op, floats_in(step, op->output), floats_in(step, op->queries),
                       .entries_at = 0};
  TRY(open_cache(session, step, &op->memory, job.queries.rows, &job.memory));
  int64_t width = job.memory.head_width, heads = job.queries.width / width, longest = 0;
  for (int32_t i = 0; i < job.memory.sequences; i++)
    longest = most(longest, entry_count(&job.memory, i));
  REQUIRE_SHAPES(job.output.rows == job.queries.rows && job.output.width >= longest);
  REQUIRE_SHAPES(heads % job.memory.heads == 0 && op->first_head >= 0 && op->head_count > 0 &&
                 op->head_count <= heads - op->first_head);
  size_t size = 0;
  job.entries_at = place(&size, list_bytes(longest));
  job.work_at = place(&size, attention_work_bytes(BLOCK_ROWS, width));
  job.scores_at = place(&size, BLOCK_ROWS * padded_floats(longest + KEY_TILE) * sizeof(float));
  TRY(reserve_per_thread(session, size));
  pool_run(session->pool, (int32_t)divide_up(job.output.rows, BLOCK_ROWS), align_block, &job);
  return TOLKA_OK;
}
