/* Each op checks its operands, and then shares its work among the session's threads. */
#ifndef TOLKA_OPS_H
#define TOLKA_OPS_H

#include <float.h>

#include "../step.h"
#include "../weights.h"

#define OP(name, type) \
  tolka_status run_##name(tolka_session *session, const tolka_step *step, const type *op)

OP(embed, tolka_embed);
OP(linear, tolka_linear);
OP(norm, tolka_norm);
OP(activate, tolka_activate);
OP(add, tolka_binary);
OP(multiply, tolka_binary);
OP(concatenate, tolka_binary);
OP(gather, tolka_gather);
OP(sinusoid, tolka_sinusoid);
OP(rotary, tolka_rotary);
OP(store, tolka_store);
OP(attention, tolka_attention);
OP(alignment, tolka_alignment);
OP(depthwise_convolution, tolka_depthwise_convolution);
OP(experts, tolka_experts);
OP(callback, tolka_callback);
OP(select, tolka_select);
OP(all_reduce, tolka_all_reduce);

enum { EDIT_ROW, EDIT_KIND, EDIT_FIRST, EDIT_END, EDIT_FIELDS };

/* The index of the first edit of this row or a later one. */
int32_t first_edit(view edits, int64_t row);

static inline float largest(const kernel_table *kernels, const float *x, int32_t count) {
  int32_t index;
  float value = -FLT_MAX;
  if (count) kernels->top(&index, &value, 1, x, count);
  return value;
}

/* Normalise, pad and rotate a row into `work`. Returns its largest magnitude, if it is rotated. */
float row_to_round(const kernel_table *kernels, const tolka_linear *op, float *work, const float *x,
                   int32_t width);
tolka_status check_linear(const tolka_linear *op, view output, view x, view residual);

static inline bool norm_fits(const tolka_normalization *norm, int32_t width) {
  return norm->width > 0 && width % norm->width == 0 &&
         is_vector_or_absent(norm->gain, norm->width) &&
         is_vector_or_absent(norm->bias, norm->width);
}

#endif
