/* A chain is a run of ops that make each row from the same row of their operands. Given rows
 * enough, each thread takes a band of them through the whole chain. The values between its ops
 * then stay in that core's cache, and the threads meet once, where they would twice for each
 * product. A row's result is the same either way. */
#ifndef TOLKA_CHAIN_H
#define TOLKA_CHAIN_H

#include "step.h"

typedef struct chain {
  int32_t end;        /* The op after its last. Any other op is a chain of one. */
  int32_t row_set;    /* Or -1, if it never runs in bands. */
  int64_t row_floats; /* What a band keeps for each row. */
} chain;

/* Fills the step's `chains` and `band_offsets`. */
void plan_chains(tolka_step *step);
tolka_status run_chain(tolka_session *session, const tolka_step *step, int32_t first,
                       double *seconds);

#endif
