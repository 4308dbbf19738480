/* From the searches to the decoder's inputs: a row for each hypothesis, its tables and its edits.
 */
#include <stdlib.h>

#include "../memory.h"
#include "search.h"

/* Give each buffer room for its most rows. Inputs then count theirs as they are filled. */
static tolka_status lay_out(tolka_search_batch *batch) {
  int64_t rows[TOLKA_SEARCH_BUFFERS] = {0}, all = 0, beams = 0;
  for (int32_t i = 0; i < batch->count; i++) {
    const tolka_search *search = batch->searches[i];
    int64_t own = search->count + search->drafted;
    all += own;
    beams = most(beams, search->beams);
    rows[TOLKA_EDITS] += own * most_edits(search, search->length + search->drafted);
    rows[TOLKA_MEMORY_SLOTS] += search->memory_length;
    for (int32_t c = 0; c < batch->cache_count; c++)
      rows[TOLKA_TABLES + 2 * c + 1] += search->count * (int64_t)search->tables[c].length + own;
  }
  rows[TOLKA_AMOUNTS] = rows[TOLKA_EDITS];
  size_t size = 0, offsets[TOLKA_SEARCH_BUFFERS];
  place(&size, batch->vocabulary_size * sizeof(int32_t));
  size_t work = place(&size, 2 * beams * sizeof(candidate));
  for (int i = 0; i < TOLKA_SEARCH_BUFFERS; i++) {
    bool is_top = i == TOLKA_TOP_IDS || i == TOLKA_TOP_LOG_PROBS;
    bool is_output = i >= TOLKA_TOP_IDS && i < TOLKA_TABLES;
    int32_t width = is_top ? batch->top : i == TOLKA_EDITS || i == TOLKA_SAMPLING ? 4 : 1;
    if (rows[i] > INT32_MAX) return TOLKA_OUT_OF_MEMORY;
    batch->buffers[i] = (tolka_buffer){NULL, is_output ? (int32_t)all : 0, width, width};
    offsets[i] = place(&size, 4 * most(rows[i], all + 1) * width);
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

static void push(tolka_buffer *buffer, int32_t value) { *(int32_t *)extend(buffer, 1) = value; }

/* `offsets` is followed by the buffer of the slots themselves. */
static void push_table(tolka_buffer *offsets, const int32_t *slots, int32_t count) {
  if (count) memcpy(extend(offsets + 1, count), slots, count * sizeof *slots);
  push(offsets, offsets[1].rows);
}

/* The row that follows the first `length` tokens of a record. */
static void add_row(tolka_search_batch *batch, tolka_search *search, const int32_t *record,
                    int32_t length, int32_t rows, int32_t selected) {
  tolka_buffer *buffers = batch->buffers;
  int32_t row = buffers[TOLKA_IDS].rows;
  push(&buffers[TOLKA_IDS], record[length - 1]);
  push(&buffers[TOLKA_POSITIONS], search->position + length - search->length);
  push(&buffers[TOLKA_LENGTHS], search->position + 1);
  push(&buffers[TOLKA_SELECTED], rows + row);
  push(&buffers[TOLKA_TARGETS], 0);
  float sampling[4] = {0};
  if (search->samples) {
    float uniform = (float)((uint32_t)*search->words++ >> 8) / (1 << 24);
    memcpy(sampling, (float[]){search->top_k, search->top_p, search->temperature, uniform}, 16);
  }
  memcpy(extend(&buffers[TOLKA_SAMPLING], 1), sampling, sizeof sampling);
  apply_rules(batch, selected + row, search, record, length);
}

static void add_tables(tolka_search_batch *batch, tolka_search *search, int32_t *record) {
  push(&batch->buffers[TOLKA_ROW_OFFSETS], batch->buffers[TOLKA_IDS].rows);
  for (int32_t c = 0; c < batch->cache_count; c++) {
    tolka_search_table *table = &search->tables[c];
    int32_t *slots = record + table->column, length = table->length;
    for (int32_t i = 0; table->free_slots && i <= search->drafted; i++)
      slots[length++] = *table->free_slots++;
    int64_t count =
        table->window ? least(length, (int64_t)table->window + search->drafted) : length;
    push_table(&batch->buffers[TOLKA_TABLES + 2 * c], slots + length - count, (int32_t)count);
  }
}

tolka_status prepare_searches(tolka_search_batch *batch, int32_t rows, int32_t selected) {
  for (int32_t i = 0; i < batch->count; i++) {
    tolka_search *search = batch->searches[i];
    int64_t limit = least(least(search->draft_limit, batch->draft_limit), search->steps_left - 1);
    if (limit > 0) search->drafted = look_up_drafts(search, (int32_t)limit, batch->vocabulary_size);
  }
  if (lay_out(batch) != TOLKA_OK) return TOLKA_OUT_OF_MEMORY;
  tolka_buffer *buffers = batch->buffers;
  for (int i = TOLKA_ROW_OFFSETS; i <= TOLKA_MEMORY_SLOT_OFFSETS; i++) push(&buffers[i], 0);
  for (int32_t c = 0; c < batch->cache_count; c++) push(&buffers[TOLKA_TABLES + 2 * c], 0);
  for (int32_t i = 0; i < batch->count; i++) {
    tolka_search *search = batch->searches[i];
    for (int32_t h = 0; h < search->count; h++) {
      for (int32_t d = 0; d <= search->drafted; d++)
        add_row(batch, search, record_of(search, h), search->length + d, rows, selected);
      add_tables(batch, search, record_of(search, h));
    }
    for (int32_t c = 0; c < batch->cache_count; c++)
      if (search->tables[c].free_slots) search->tables[c].length += 1 + search->drafted;
    push(&buffers[TOLKA_MEMORY_ROW_OFFSETS], buffers[TOLKA_IDS].rows);
    push_table(&buffers[TOLKA_MEMORY_SLOT_OFFSETS], search->memory, search->memory_length);
  }
  return TOLKA_OK;
}
