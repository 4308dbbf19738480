/* From the decoder's best or drawn tokens to each search's next hypotheses. */
#include <math.h>

#include "search.h"

/* One search's rows of the outputs. */
typedef struct {
  const int32_t *tokens;
  const float *log_probs;
  int32_t width;
} choices;

static bool is_end(const tolka_search *search, int32_t token) {
  for (int32_t i = 0; i < search->end_count; i++)
    if (search->end_tokens[i] == token) return true;
  return false;
}

static void end_hypothesis(tolka_search *search, int32_t parent, int32_t token, double score) {
  int32_t *ended = search->ended + (int64_t)search->ended_count * search->ended_stride;
  ended[0] = search->length + 1;
  memcpy(ended + 1, record_of(search, parent), search->length * sizeof *ended);
  ended[1 + search->length] = token;
  search->ended_scores[search->ended_count++] = score;
}

static void extend_record(const tolka_search *search, int32_t caches, int32_t *child,
                          int32_t parent, int32_t token) {
  const int32_t *record = record_of(search, parent);
  if (child != record) {
    memcpy(child, record, search->length * sizeof *child);
    for (const tolka_search_table *table = search->tables; table < search->tables + caches; table++)
      memcpy(child + table->column, record + table->column, table->length * sizeof *child);
  }
  child[search->length] = token;
}

/* If the last hypothesis ends, its record stays, for the prefix cache. */
static bool advance_each(tolka_search *search, int32_t caches, choices chosen) {
  int32_t live = 0;
  for (int64_t i = 0; i < search->count; i++) {
    int32_t token = chosen.tokens[i * chosen.width];
    double score = search->scores[i] + chosen.log_probs[i * chosen.width];
    bool ends = is_end(search, token) || search->length + 1 == search->max_length;
    if (search->log_probs) search->log_probs[search->length] = chosen.log_probs[0];
    if (ends) end_hypothesis(search, (int32_t)i, token, score);
    extend_record(search, caches, record_of(search, live), (int32_t)i, token);
    search->scores[live] = score;
    live += !ends;
  }
  search->count = (int32_t)most(live, 1);
  return live;
}

static bool is_worse(candidate a, candidate b) {
  if (a.cost != b.cost) return a.cost > b.cost;
  return a.parent != b.parent ? a.parent > b.parent : a.token > b.token;
}

/* Put `item` in place of the top of a heap that has its worst there. */
static void sink(candidate *heap, int32_t count, candidate item) {
  int32_t at = 0;
  for (int32_t child = 1; child < count; at = child, child = 2 * child + 1) {
    child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
    if (!is_worse(heap[child], item)) break;
    heap[at] = heap[child];
  }
  heap[at] = item;
}

/* Twice as many as there are beams, if the rows have so many, with the best first. */
static int32_t best_candidates(const tolka_search *search, choices top, candidate *best) {
  int32_t columns = (int32_t)least(top.width, 2 * search->beams);
  int32_t count = (int32_t)least((int64_t)search->count * columns, 2 * search->beams);
  for (int32_t i = 0; i < count; i++) best[i] = (candidate){INFINITY, INT32_MAX, 0};
  for (int32_t parent = 0; parent < search->count; parent++)
    for (int64_t i = (int64_t)parent * top.width, end = i + columns; i < end; i++) {
      candidate next = {-search->scores[parent] - top.log_probs[i], parent, top.tokens[i]};
      if (next.cost > best[0].cost) break;
      if (is_worse(best[0], next)) sink(best, count, next);
    }
  for (int32_t last = count - 1; last > 0; last--) {
    candidate worst = best[0];
    sink(best, last, best[last]);
    best[last] = worst;
  }
  return count;
}

static bool advance_beams(tolka_search *search, int32_t caches, choices top, candidate *best) {
  int32_t count = best_candidates(search, top, best), kept = (int32_t)least(count, search->beams);
  bool is_last_step = search->length + 1 == search->max_length;
  for (int32_t rank = 0, spare = kept; rank < kept; rank++) {
    if (!is_last_step && !is_end(search, best[rank].token)) continue;
    end_hypothesis(search, best[rank].parent, best[rank].token, -best[rank].cost);
    search->best_has_ended |= rank == 0;
    while (spare < count && is_end(search, best[spare].token)) spare++;
    /* With no spare left, CTranslate2 goes on past the end token, and so do we. */
    if (spare < count) best[rank] = best[spare++];
  }
  bool has_enough =
      search->ended_count >= search->wanted && (search->best_has_ended || !search->needs_best);
  if (is_last_step || has_enough) return false;
  int32_t *children = search->next_records;
  for (int64_t i = 0; i < kept; i++) {
    extend_record(search, caches, children + i * search->stride, best[i].parent, best[i].token);
    search->scores[i] = -best[i].cost;
  }
  search->next_records = search->records;
  search->records = children;
  search->count = kept;
  return true;
}

/* Rows after a wrong draft token go unread, and their slots and random words are used again. */
static void take_back_drafts(tolka_search *search, int32_t caches) {
  if (search->samples) search->words -= search->drafted;
  for (int32_t c = 0; c < caches; c++) {
    search->tables[c].length -= search->drafted;
    search->tables[c].free_slots -= search->drafted;
  }
  search->drafted = 0;
}

static tolka_search_status advance_search(tolka_search_batch *batch, tolka_search *search,
                                          int64_t row) {
  const tolka_buffer *tokens = &batch->buffers[search->samples ? TOLKA_SAMPLE_IDS : TOLKA_TOP_IDS];
  int64_t first = row * tokens->width;
  choices chosen = {(int32_t *)tokens[0].data + first, (float *)tokens[1].data + first,
                    tokens->width};
  for (int64_t i = 0; i < (int64_t)(search->count + search->drafted) * chosen.width; i++)
    if (isnan(chosen.log_probs[i]) ||
        (uint32_t)chosen.tokens[i] >= (uint32_t)batch->vocabulary_size)
      return TOLKA_BROKEN;
  bool goes_on;
  for (;; search->drafted--, chosen.tokens += chosen.width, chosen.log_probs += chosen.width) {
    bool was_drafted = search->drafted && search->records[search->length] == chosen.tokens[0];
    goes_on = search->beams ? advance_beams(search, batch->cache_count, chosen, batch->work)
                            : advance_each(search, batch->cache_count, chosen);
    search->length++;
    search->position++;
    search->steps_left--;
    if (!goes_on || !was_drafted) break;
  }
  if (search->drafted) take_back_drafts(search, batch->cache_count);
  if (!goes_on) return TOLKA_ENDED;
  bool has_room = search->ended_count + most(search->beams, search->count) <= search->ended_room;
  return search->steps_left && has_room ? TOLKA_RUNNING : TOLKA_PAUSED;
}

int32_t advance_searches(tolka_search_batch *batch) {
  int32_t stopped = 0;
  for (int32_t i = 0, row = 0; i < batch->count; i++) {
    tolka_search *search = batch->searches[i];
    int32_t rows = search->count + search->drafted;
    search->status = advance_search(batch, search, row);
    stopped += search->status != TOLKA_RUNNING;
    row += rows;
  }
  return stopped;
}
