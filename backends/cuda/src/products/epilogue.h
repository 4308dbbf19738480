// From a product's sums to its results: scales, biases, the activation and the gate.
#pragma once

#include "activation.h"
#include "product.h"

namespace tolka {

// One copy for all the kernels of a file, which keeps them small.
OUT_OF_LINE Quad activate_quad(Quad quad, tolka_activation activation) {
  auto each = [&](tolka_activation known) {
    UNROLL
    for (int i = 0; i < QUAD; i++) quad[i] = activate(quad[i], known);
    return quad;
  };
  // The common ones choose their code once, so that the four can interleave.
  if (activation == TOLKA_SILU) return each(TOLKA_SILU);
  if (activation == TOLKA_GELU) return each(TOLKA_GELU);
  return each(activation);
}

// What turns one column's sums into its two factors.
struct ColumnTerms {
  float scale = 1, gate_scale = 1, bias = 0, gate_bias = 0;

  DEVICE void load(const Product &product, const MatrixPair &matrices, int column) {
    if (column >= product.shape.width) return;
    if (matrices.weight.scales) scale = matrices.weight.scales[column];
    if (matrices.gate.scales) gate_scale = matrices.gate.scales[column];
    if (product.bias) bias = product.bias[column];
    if (product.gate_bias) gate_bias = product.gate_bias[column];
  }

  DEVICE float main(float sum, float row_scale) const { return fmaf(sum * scale, row_scale, bias); }
  DEVICE float gate(float sum, float row_scale) const {
    return fmaf(sum * gate_scale, row_scale, gate_bias);
  }
};

// The epilogue of four columns, but for the residual.
class QuadEpilogue {
 public:
  // Allocations are whole multiples of ALIGNMENT, so a quad that starts within the width exists.
  DEVICE QuadEpilogue(const Product &product, const MatrixPair &matrices, int column) {
    auto load = [&](const float *from, float ColumnTerms::*term) {
      if (!from) return;
      Quad quad = load_quad(from + column);
      UNROLL
      for (int i = 0; i < QUAD; i++) terms_[i].*term = quad[i];
    };
    load(matrices.weight.scales, &ColumnTerms::scale);
    load(matrices.gate.scales, &ColumnTerms::gate_scale);
    load(product.bias, &ColumnTerms::bias);
    load(product.gate_bias, &ColumnTerms::gate_bias);
  }

  DEVICE Quad apply(const Product &product, float row_scale, Quad sums, Quad gate_sums) const {
    UNROLL
    for (int i = 0; i < QUAD; i++) sums[i] = terms_[i].main(sums[i], row_scale);
    if (product.activation != TOLKA_IDENTITY) sums = activate_quad(sums, product.activation);
    UNROLL
    for (int i = 0; i < QUAD; i++)
      if (product.is_gated()) sums[i] *= terms_[i].gate(gate_sums[i], row_scale);
    return sums;
  }

 private:
  ColumnTerms terms_[QUAD];
};

}  // namespace tolka
