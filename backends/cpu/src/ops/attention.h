/* Attention, a block of queries and a chunk of keys at a time. The query heads that share a key
 * head, and the beams that share a memory, are rows of one block, so each key is read once for them
 * all. Chunks start at fixed positions and are merged in order, so it makes no difference to the
 * result whether one thread takes them all. */
#ifndef TOLKA_ATTENTION_H
#define TOLKA_ATTENTION_H

#include "cache.h"

/* Some consecutive tokens of one sequence, and one key head. */
typedef struct {
  int32_t sequence, head, first_row, tokens;
  int32_t chunk, chunks; /* A block whose chunks are shared out is listed once for each. */
} block;

typedef struct {
  tolka_session *session;
  const tolka_attention *op;
  view output, queries, keys, values;
  cache_view cache, memory;
  const int32_t *row_offsets;
  int32_t sequences, key_heads, group, chunk_keys;
  const block *blocks;
  int32_t block_count;
  /* The results of the chunks that are shared out, each of `partial_bytes`. */
  char *partials;
  size_t partial_bytes;
  /* `keys` and `values` in int16, as [head][keys, values][row], for sequences of this many rows. */
  int16_t *rounded;
  float *rounded_scales;
  int32_t shortest_rounded;
  bool rounds; /* Whether any sequence is that long. */
  /* Each thread's memory. */
  size_t queries_at, partials_at, entries_at, work_at, scores_at;
} attention_job;

/* Chunks need a fixed origin, which a window or a memory before the own keys would move. */
static inline bool is_chunked(const tolka_attention *op) {
  bool has_own = op->cache.store || op->keys.value;
  return !has_own || !(op->window || op->memory.store);
}

int32_t own_count(const attention_job *job, int32_t sequence);
/* How many keys a block reads, in the memory and of its own. */
int32_t key_count(const attention_job *job, block part);

static inline size_t partial_bytes(int64_t rows, int64_t width) {
  return round_up(rows * (width * sizeof(float) + sizeof(softmax_total)), CACHE_LINE);
}

/* Each takes the index of a block. */
void round_block(const void *job, int32_t task, int thread);
void attend_block(const void *job, int32_t task, int thread);
void merge_block(const void *job, int32_t task, int thread);

#endif
