// From a product's sums to its results: scales, biases, the activation and the gate.
#pragma once

#include "activation.h"
#include "product.h"

namespace tolka {

// One copy for all the kernels of a file, which keeps them small.
OUT_OF_LINE Quad activate_quad(Quad quad, tolka_activation activation) {
  UNROLL
  for (int i = 0; i < QUAD; i++) quad[i] = activate(quad[i], activation);
  return quad;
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
  DEVICE QuadEpilogue(const Product &product, const MatrixPair &matrices, int column) {
    UNROLL
    for (int i = 0; i < QUAD; i++) terms_[i].load(product, matrices, column + i);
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
