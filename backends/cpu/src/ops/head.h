/* The output layer and `Select` as one. Results have the bits that the two ops give. */
#ifndef TOLKA_HEAD_H
#define TOLKA_HEAD_H

#include "linear.h"

/* The ops at `index` and after it, if they are such a pair and gain from it. */
tolka_status run_head(tolka_session *session, const tolka_step *step, int32_t index, bool *is_done);

/* If the edits ban most of the columns, those are never computed. */
tolka_status run_shortlisted(tolka_session *session, const tolka_step *step, const tolka_linear *op,
                             const tolka_select *select, bool *is_done);

/* The tokens that a row's edits do not ban, in ascending order, and their logits. */
typedef struct {
  const int32_t *tokens;
  float *logits;
  int32_t count;
} allowed_row;

/* With too few rows to give each thread its own, the product notes each tile's largest logit. */
typedef struct {
  linear_job product;
  float *short_sums;
} tiled_head;

/* `allowed` stands for the op's logits, and `head` has made them. Either may be NULL. */
tolka_status select_among(tolka_session *session, const tolka_step *step, const tolka_select *op,
                          const allowed_row *allowed, const tiled_head *head);

void note_edit(const tiled_head *head, int64_t row, int32_t first, int32_t end);
/* As `top`, reading only `k` tiles. False if that saves nothing. `work` has room for a row. */
bool rank_by_tiles(const tiled_head *head, int64_t row, int32_t *ids, float *values, int32_t k,
                   float *work);
/* As `sum_exp`, on all threads. */
float shared_sum_exp(const tiled_head *head, int64_t row, float peak);

#endif
