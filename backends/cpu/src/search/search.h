/* The two halves of a step of the searches, around the backend's run. */
#ifndef TOLKA_SEARCH_STEP_H
#define TOLKA_SEARCH_STEP_H

#include "../../../kit/tolka_backend_kit/tolka_search.h"
#include "../common.h"

typedef struct {
  double cost; /* The negated score. */
  int32_t parent, token;
} candidate;

tolka_status prepare_searches(tolka_search_batch *batch, int32_t rows, int32_t selected);
int32_t advance_searches(tolka_search_batch *batch);

/* Write at most `limit` draft tokens after those of a lone hypothesis. Returns how many. */
int32_t look_up_drafts(tolka_search *search, int32_t limit, int32_t vocabulary_size);

int64_t most_edits(const tolka_search *search, int64_t length);
/* It counts tokens at the start of the batch's memory. */
void apply_rules(tolka_search_batch *batch, int32_t row, const tolka_search *search,
                 const int32_t *tokens, int32_t length);

static inline void *extend(tolka_buffer *buffer, int32_t rows) {
  void *end = (int32_t *)buffer->data + (int64_t)buffer->rows * buffer->width;
  buffer->rows += rows;
  return end;
}

static inline int32_t *record_of(const tolka_search *search, int64_t hypothesis) {
  return search->records + hypothesis * search->stride;
}

#endif
