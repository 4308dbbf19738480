/* From the searches to the decoder's inputs: a row for each hypothesis, its tables and its edits.
 */
#include <stdlib.h>

#include "../memory.h"
#include "search.h"

static int32_t visible(const tolka_search_table *table, int32_t length) {
  return table->window ? (int32_t)least(length, table->window) : length;
}

/* Give each buffer room for its most rows. Inputs then count theirs as they are filled. */
static tolka_status lay_out(tolka_search_batch *batch) {
  int64_t rows[TOLKA_SEARCH_BUFFERS] = {0}, hypotheses = 0, beams = 0;
  for (int32_t i = 0; i < batch->count; i++) {
    const tolka_search *search = batch->searches[i];
    int64_t repeats = (int64_t)search->length * ((search->penalty != 1) + (search->ngram_size > 0));
    hypotheses += search->count;
    beams = most(beams, search->beams);
    rows[TOLKA_EDITS] += search->count * (search->edit_count + search->end_count + repeats);
    rows[TOLKA_MEMORY_SLOTS] += search->memory_length;
    for (int32_t c = 0; c < batch->cache_count; c++)
      rows[TOLKA_TABLES + 2 * c + 1] += search->count * (search->tables[c].length + (int64_t)1);
  }
  rows[TOLKA_AMOUNTS] = rows[TOLKA_EDITS];
  size_t size = 0, offsets[TOLKA_SEARCH_BUFFERS];
  place(&size, batch->vocabulary_size);
  size_t work = place(&size, 2 * beams * sizeof(candidate));
  for (int i = 0; i < TOLKA_SEARCH_BUFFERS; i++) {
    bool is_top = i == TOLKA_TOP_IDS || i == TOLKA_TOP_LOG_PROBS;
    bool is_output = i >= TOLKA_TOP_IDS && i < TOLKA_TABLES;
    int32_t width = is_top ? batch->top : i == TOLKA_EDITS || i == TOLKA_SAMPLING ? 4 : 1;
    if (rows[i] > INT32_MAX) return TOLKA_OUT_OF_MEMORY;
    batch->buffers[i] = (tolka_buffer){NULL, is_output ? (int32_t)hypotheses : 0, width, width};
    offsets[i] = place(&size, 4 * most(rows[i], hypotheses + 1) * width);
  }
  if ((int64_t)size > batch->memory_bytes) {
    free(batch->memory);
    batch->memory = calloc(2, size);
    batch->memory_bytes = batch->memory ? 2 * size : 0;
    if (!batch->memory) return TOLKA_OUT_OF_MEMORY;
  }
  batch->work = (char *)batch->memory + work;
  for (int i = 0; i < TOLKA_SEARCH_BUFFERS; i++)
    batch->buffers[i].data = (char *)batch->memory + offsets[i];
  return TOLKA_OK;
}

static void *extend(tolka_buffer *buffer, int32_t rows) {
  void *end = (int32_t *)buffer->data + (int64_t)buffer->rows * buffer->width;
  buffer->rows += rows;
  return end;
}

static void push(tolka_buffer *buffer, int32_t value) { *(int32_t *)extend(buffer, 1) = value; }

/* `offsets` is followed by the buffer of the slots themselves. */
static void push_table(tolka_buffer *offsets, const int32_t *slots, int32_t count) {
  if (count) memcpy(extend(offsets + 1, count), slots, count * sizeof *slots);
  push(offsets, offsets[1].rows);
}

static void edit(tolka_buffer *buffers, int32_t row, int32_t kind, int32_t first, int32_t end,
                 float amount) {
  memcpy(extend(&buffers[TOLKA_EDITS], 1), (int32_t[]){row, kind, first, end}, 4 * sizeof row);
  *(float *)extend(&buffers[TOLKA_AMOUNTS], 1) = amount;
}

static void repeat_edits(tolka_buffer *buffers, int32_t row, const tolka_search *search,
                         int32_t first, int32_t end) {
  int64_t count = end - first;
  if (!count) return;
  int32_t *edits = extend(&buffers[TOLKA_EDITS], end - first);
  memcpy(edits, search->edits + 4 * (int64_t)first, 4 * count * sizeof *edits);
  for (int64_t i = 0; i < count; i++) edits[4 * i] = row;
  memcpy(extend(&buffers[TOLKA_AMOUNTS], end - first), search->amounts + first,
         count * sizeof(float));
}

static void apply_rules(tolka_search_batch *batch, int32_t row, const tolka_search *search,
                        const int32_t *tokens) {
  tolka_buffer *buffers = batch->buffers;
  int32_t length = search->length, context = search->ngram_size - 1;
  repeat_edits(buffers, row, search, 0, search->early_edits);
  for (int32_t i = 0; length < search->min_length && i < search->end_count; i++)
    edit(buffers, row, TOLKA_EDIT_BAN, search->end_tokens[i], search->end_tokens[i] + 1, 0);
  if (search->penalty != 1) {
    bool *is_seen = batch->memory; /* For each token, and all false between calls. */
    for (int32_t i = 0; i < length; is_seen[tokens[i++]] = true)
      if (!is_seen[tokens[i]])
        edit(buffers, row, TOLKA_EDIT_PENALIZE, tokens[i], tokens[i] + 1, search->penalty);
    for (int32_t i = 0; i < length; i++) is_seen[tokens[i]] = false;
  }
  for (int32_t i = context; context >= 0 && i < length; i++)
    if (!memcmp(tokens + i - context, tokens + length - context, context * sizeof *tokens))
      edit(buffers, row, TOLKA_EDIT_BAN, tokens[i], tokens[i] + 1, 0);
  repeat_edits(buffers, row, search, search->early_edits, search->edit_count);
}

static void add_hypothesis(tolka_search_batch *batch, tolka_search *search, int32_t *record,
                           int32_t rows, int32_t selected) {
  tolka_buffer *buffers = batch->buffers;
  int32_t row = buffers[TOLKA_IDS].rows;
  push(&buffers[TOLKA_IDS], record[search->length - 1]);
  push(&buffers[TOLKA_POSITIONS], search->position);
  push(&buffers[TOLKA_LENGTHS], search->position + 1);
  push(&buffers[TOLKA_SELECTED], rows + row);
  push(&buffers[TOLKA_TARGETS], 0);
  push(&buffers[TOLKA_ROW_OFFSETS], row + 1);
  float sampling[4] = {0};
  if (search->samples) {
    float uniform = (float)(next_random(search->random) >> 8) / (1 << 24);
    memcpy(sampling, (float[]){search->top_k, search->top_p, search->temperature, uniform}, 16);
  }
  memcpy(extend(&buffers[TOLKA_SAMPLING], 1), sampling, sizeof sampling);
  apply_rules(batch, selected + row, search, record);
  for (int32_t c = 0; c < batch->cache_count; c++) {
    tolka_search_table *table = &search->tables[c];
    int32_t length = table->length + !!table->free_slots, count = visible(table, length);
    int32_t *end = record + table->column + length;
    if (table->free_slots) end[-1] = *table->free_slots++;
    push_table(&buffers[TOLKA_TABLES + 2 * c], end - count, count);
  }
}

tolka_status prepare_searches(tolka_search_batch *batch, int32_t rows, int32_t selected) {
  if (lay_out(batch) != TOLKA_OK) return TOLKA_OUT_OF_MEMORY;
  tolka_buffer *buffers = batch->buffers;
  for (int i = TOLKA_ROW_OFFSETS; i <= TOLKA_MEMORY_SLOT_OFFSETS; i++) push(&buffers[i], 0);
  for (int32_t c = 0; c < batch->cache_count; c++) push(&buffers[TOLKA_TABLES + 2 * c], 0);
  for (int32_t i = 0; i < batch->count; i++) {
    tolka_search *search = batch->searches[i];
    for (int32_t h = 0; h < search->count; h++)
      add_hypothesis(batch, search, record_of(search, h), rows, selected);
    for (int32_t c = 0; c < batch->cache_count; c++)
      search->tables[c].length += !!search->tables[c].free_slots;
    push(&buffers[TOLKA_MEMORY_ROW_OFFSETS], buffers[TOLKA_IDS].rows);
    push_table(&buffers[TOLKA_MEMORY_SLOT_OFFSETS], search->memory, search->memory_length);
  }
  return TOLKA_OK;
}
