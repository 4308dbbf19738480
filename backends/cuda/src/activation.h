// The activation functions, for the elementwise op and for the epilogues of products.
#pragma once

#include "gpu.h"

namespace tolka {

DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// NaN stays NaN, so that a failure upstream is seen.
DEVICE float activate(float x, tolka_activation activation) {
  switch (activation) {
    case TOLKA_IDENTITY: break;
    case TOLKA_RELU: return x < 0 ? 0 : x;
    case TOLKA_GELU: return 0.5f * x * (1 + erff(x * 0.70710678f));
    case TOLKA_GELU_TANH: return x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x));
    case TOLKA_GELU_SIGMOID: return x * sigmoid(1.702f * x);
    case TOLKA_SILU: return x * sigmoid(x);
    case TOLKA_TANH: return tanhf(x);
    case TOLKA_SIGMOID: return sigmoid(x);
    case TOLKA_RELU_SQUARED: return x < 0 ? 0 : x * x;
    case TOLKA_CLAMP: return x < -1 ? -1 : x > 1 ? 1 : x;
  }
  return x;
}

}  // namespace tolka
