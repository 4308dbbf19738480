/* exp, and the activations built on it. All keep NaN. */

/* Adding this leaves a small number's nearest integer in the low bits of the sum. */
static const float ROUNDER = 0x1.8p23f;

/* For x <= 88, within 2 units in the last place; exactly 0 below -87.7. */
INLINE floats exp_bounded(floats x) {
  x = larger(splat(-88), x);
  /* The 127 makes the low bits a float's biased exponent, which is 0 at the lower bound. */
  floats shifted = multiply_add(x, splat(1.44269504f), splat(ROUNDER + 127));
  floats whole = shifted - (ROUNDER + 127);
  floats r = multiply_add(whole, splat(-0.693359375f), x);
  r = multiply_add(whole, splat(2.12194440e-4f), r);
  floats p = multiply_add(splat(0.00829031473f), r, splat(0.04189793f));
  p = multiply_add(p, r, splat(0.166676362f));
  p = multiply_add(p, r, splat(0.499991495f));
  p = multiply_add(p, r, splat(0.999999707f));
  p = multiply_add(p, r, splat(1));
  return p * (floats)((words)shifted << 23);
}

/* `numerator * sigmoid(x)` */
INLINE floats times_sigmoid(floats numerator, floats x) {
  return numerator / (1 + exp_bounded(smaller(splat(80), -x)));
}

INLINE floats magnitude(floats x) { return (floats)((ints)x & INT32_MAX); }

/* erfc by formula 7.1.26 of Abramowitz and Stegun, whose error is below 1.5e-7. */
INLINE floats gelu(floats x) {
  floats size = magnitude(x);
  floats t = 1 / multiply_add(size, splat(0.3275911f * 0.70710678f), splat(1));
  floats p = multiply_add(splat(1.061405429f / 2), t, splat(-1.453152027f / 2));
  p = multiply_add(p, t, splat(1.421413741f / 2));
  p = multiply_add(p, t, splat(-0.284496736f / 2));
  p = multiply_add(p, t, splat(0.254829592f / 2));
  floats tail = p * t * exp_bounded(x * x * -0.5f);
  return multiply_add(-size, tail, larger(splat(0), x));
}

INLINE floats hyperbolic_tangent(floats x) {
  /* Near zero the quotient loses its leading digits, which a soft cap would magnify. */
  floats square = x * x;
  floats p = multiply_add(splat(-17.0f / 315), square, splat(2.0f / 15));
  p = multiply_add(p, square, splat(-1.0f / 3));
  floats near_zero = multiply_add(p * square, x, x);
  return where(square < 0.04f, near_zero, times_sigmoid(splat(2), x + x) - 1);
}

INLINE floats apply(tolka_activation activation, floats x) {
  switch (activation) {
    case TOLKA_IDENTITY: return x;
    case TOLKA_RELU: return larger(splat(0), x);
    case TOLKA_GELU: return gelu(x);
    case TOLKA_GELU_TANH:
      return times_sigmoid(x, x * multiply_add(x * x, splat(0.0713548163f), splat(1.59576912f)));
    case TOLKA_GELU_SIGMOID: return times_sigmoid(x, x * 1.702f);
    case TOLKA_SILU: return times_sigmoid(x, x);
    case TOLKA_TANH: return hyperbolic_tangent(x);
    case TOLKA_SIGMOID: return times_sigmoid(splat(1), x);
    case TOLKA_CLAMP: return smaller(splat(1), larger(splat(-1), x));
    case TOLKA_RELU_SQUARED: return larger(splat(0), x) * larger(splat(0), x);
  }
  return x;
}

/* Calls `function(a, ...)` with `activation` as a constant `a`, to keep the choice out of loops. */
#define WITH_CONSTANT_ACTIVATION(activation, function, ...)                    \
  switch (activation) {                                                        \
    case TOLKA_IDENTITY: function(TOLKA_IDENTITY, __VA_ARGS__); break;         \
    case TOLKA_RELU: function(TOLKA_RELU, __VA_ARGS__); break;                 \
    case TOLKA_GELU: function(TOLKA_GELU, __VA_ARGS__); break;                 \
    case TOLKA_GELU_TANH: function(TOLKA_GELU_TANH, __VA_ARGS__); break;       \
    case TOLKA_SILU: function(TOLKA_SILU, __VA_ARGS__); break;                 \
    default: function(activation, __VA_ARGS__);                                \
  }
