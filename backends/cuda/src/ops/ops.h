// Each op has a function for either pass of a run: `check_` on the host, `queue_` for the device.
#pragma once

#include "../run.h"

namespace tolka {

#define OP(name, Type)                                 \
  tolka_status check_##name(Run &run, const Type &op); \
  tolka_status queue_##name(const Run &run, const Type &op)

OP(embed, tolka_embed);
OP(norm, tolka_norm);
OP(activate, tolka_activate);
OP(add, tolka_binary);
OP(multiply, tolka_binary);
OP(concatenate, tolka_binary);
OP(gather, tolka_gather);
OP(sinusoid, tolka_sinusoid);
OP(attention, tolka_attention);
OP(alignment, tolka_alignment);
OP(depthwise_convolution, tolka_depthwise_convolution);
OP(experts, tolka_experts);
OP(callback, tolka_callback);
OP(select, tolka_select);
OP(all_reduce, tolka_all_reduce);
#undef OP

// These are queued as parts of chains, in matrices.h and heads.h.
tolka_status check_linear(Run &run, const tolka_linear &op);
tolka_status check_rotary(Run &run, const tolka_rotary &op);
tolka_status check_store(Run &run, const tolka_store &op);

inline bool is_array(const tolka_weight *weight, int64_t rows, int64_t columns) {
  return weight && !weight->layout.packed && weight->layout.rows == rows &&
         weight->layout.columns == columns;
}
inline bool is_vector_or_absent(const tolka_weight *weight, int64_t size) {
  return !weight || is_array(weight, size, 1);
}
inline bool norm_fits(const tolka_normalization &norm, int32_t width) {
  return norm.width > 0 && width % norm.width == 0 && is_vector_or_absent(norm.gain, norm.width) &&
         is_vector_or_absent(norm.bias, norm.width);
}

}  // namespace tolka
