/* Greedy search, sampling and beam search in host C, over any backend. tolka/decoding defines them.
 *
 * This is private: the caller is Tolka itself, which owns all memory that a search points to. */
#ifndef TOLKA_SEARCH_H
#define TOLKA_SEARCH_H

#include "tolka_backend.h"

enum { TOLKA_SEARCH_VERSION = 3, TOLKA_SEARCH_CACHES = 4 };

typedef enum { TOLKA_RUNNING, TOLKA_PAUSED, TOLKA_ENDED, TOLKA_BROKEN } tolka_search_status;

typedef struct {
  int32_t column, length, window; /* Where it starts in a record, and how many slots it has. */
  const int32_t *free_slots; /* Enough for `steps_left`. NULL if each step has the same table. */
} tolka_search_table;

/* Whisper's. They do not look at the `forced` tokens, and `end` is 0 if there are none. */
typedef struct {
  int32_t first, end, none, text_end, forced;
} tolka_timestamps;

typedef struct {
  int32_t beams; /* 0 if each hypothesis goes its own way. */
  int32_t max_length, min_length, ngram_size, wanted, needs_best, samples;
  float penalty, top_k, top_p, temperature;
  double presence, frequency;
  tolka_timestamps timestamps;
  /* Edits that every step makes: `early_edits` before those of the settings above, then the rest.
   */
  int32_t end_count, edit_count, early_edits, memory_length;
  const int32_t *end_tokens, *edits, *memory;
  const float *amounts;
  const int32_t *words; /* Random bits, for each draw in `steps_left`. */
  /* A lone hypothesis may look up drafts, in the `context` and then its own tokens. */
  int32_t draft_limit, context_length;
  const int32_t *context;

  tolka_search_status status;
  int32_t steps_left, position, best_has_ended;
  int32_t drafted; /* Tokens after the first record's, which the next step checks. */
  /* A live hypothesis has a record of `stride` numbers: `length` tokens, and then its tables. */
  int32_t count, length, stride;
  int32_t *records, *next_records;
  double *scores;
  float *log_probs; /* Of each of a lone hypothesis's tokens, if not NULL. */
  tolka_search_table tables[TOLKA_SEARCH_CACHES];
  /* An ended one has `ended_stride` numbers: how many tokens, and then those. */
  int32_t ended_count, ended_room, ended_stride;
  int32_t *ended;
  double *ended_scores;
} tolka_search;

/* The decoder's inputs and outputs. Each cache adds its slot offsets and its slots at the end. */
typedef enum {
  TOLKA_IDS,
  TOLKA_POSITIONS,
  TOLKA_LENGTHS,
  TOLKA_SELECTED,
  TOLKA_EDITS,
  TOLKA_AMOUNTS,
  TOLKA_TARGETS,
  TOLKA_SAMPLING,
  TOLKA_ROW_OFFSETS,
  TOLKA_MEMORY_ROW_OFFSETS,
  TOLKA_MEMORY_SLOT_OFFSETS,
  TOLKA_MEMORY_SLOTS,
  TOLKA_TOP_IDS,
  TOLKA_TOP_LOG_PROBS,
  TOLKA_SAMPLE_IDS,
  TOLKA_SAMPLE_LOG_PROBS,
  TOLKA_TABLES,
  TOLKA_SEARCH_BUFFERS = 24
} tolka_search_buffer;

typedef struct {
  tolka_search **searches;
  int32_t count, cache_count, vocabulary_size, top, draft_limit;
  tolka_buffer buffers[TOLKA_SEARCH_BUFFERS];
  void *memory, *work; /* The first is the library's to `release`. */
  int64_t memory_bytes;
} tolka_search_batch;

typedef struct {
  int32_t version;
  /* Fill the inputs of one step, whose rows and selected rows come after so many of others. */
  tolka_status (*prepare)(tolka_search_batch *batch, int32_t rows, int32_t selected);
  /* Read the outputs. Returns how many searches have stopped running. */
  int32_t (*advance)(tolka_search_batch *batch);
  /* Take steps until a search stops or the time is up. `bound` lists the step's buffers. */
  tolka_status (*run)(tolka_search_batch *batch, const tolka_backend *backend,
                      tolka_session *session, tolka_step *step, const int32_t *bound,
                      int32_t bound_count, double seconds);
  void (*release)(tolka_search_batch *batch);
} tolka_searches;

const tolka_searches *tolka_search_functions(void);

#endif
