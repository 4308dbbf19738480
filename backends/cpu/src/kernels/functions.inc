/* exp, and the activations built on it. All keep NaN.
 *
 * Each is one long chain of dependent operations, of which a processor overlaps only a few. So they
 * work in place on `n` vectors, up to BUNDLE, and take each step for all of them in turn. */

enum { BUNDLE = 4, BUNDLE_LANES = BUNDLE * LANES };
#define EACH_VECTOR(n) UNROLLED for (int v = 0; v < (n); v++)

/* Adding this leaves a small number's nearest integer in the low bits of the sum. */
static const float ROUNDER = 0x1.8p23f;

/* The terms start with the highest power's. */
INLINE void polynomial(const int n, floats *p, const floats *x, const float *terms, const int count) {
  EACH_VECTOR(n) p[v] = splat(terms[0]);
  UNROLLED for (int i = 1; i < count; i++)
    EACH_VECTOR(n) p[v] = multiply_add(p[v], x[v], splat(terms[i]));
}

/* For x <= 88, within 2 units in the last place; exactly 0 below -87.7. */
INLINE void exp_bounded(const int n, floats *x) {
  static const float TERMS[] = {0.00829031473f, 0.04189793f,  0.166676362f,
                                0.499991495f,   0.999999707f, 1};
  floats shifted[BUNDLE], whole[BUNDLE], p[BUNDLE];
  EACH_VECTOR(n) x[v] = larger(splat(-88), x[v]);
  /* The 127 makes the low bits a float's biased exponent, which is 0 at the lower bound. */
  EACH_VECTOR(n) shifted[v] = multiply_add(x[v], splat(1.44269504f), splat(ROUNDER + 127));
  EACH_VECTOR(n) whole[v] = shifted[v] - (ROUNDER + 127);
  EACH_VECTOR(n) x[v] = multiply_add(whole[v], splat(-0.693359375f), x[v]);
  EACH_VECTOR(n) x[v] = multiply_add(whole[v], splat(2.12194440e-4f), x[v]);
  polynomial(n, p, x, TERMS, 6);
  EACH_VECTOR(n) x[v] = p[v] * (floats)((words)shifted[v] << 23);
}

INLINE floats bundle_peak(const float *x) {
  return larger(larger(load(x), load(x + LANES)), larger(load(x + 2 * LANES), load(x + 3 * LANES)));
}

INLINE floats add_exps(const int n, floats sum, float *output, const float *x, int64_t first,
                       float shift, float scale) {
  floats terms[BUNDLE];
  EACH_VECTOR(n) terms[v] = (load(x + first + v * LANES) - shift) * scale;
  exp_bounded(n, terms);
  if (output) EACH_VECTOR(n) store(output + first + v * LANES, terms[v]);
  EACH_VECTOR(n) sum += terms[v];
  return sum;
}

/* Adds exp((x - shift) scale) of whole vectors to `sum`, and stores it if there is an `output`. */
INLINE floats add_all_exps(floats sum, float *output, const float *x, int64_t first, int64_t end,
                           float shift, float scale) {
  for (; first + BUNDLE_LANES <= end; first += BUNDLE_LANES)
    sum = add_exps(BUNDLE, sum, output, x, first, shift, scale);
  for (; first < end; first += LANES) sum = add_exps(1, sum, output, x, first, shift, scale);
  return sum;
}

/* Multiplies `x` by the sigmoid of `gate`, which it overwrites. */
INLINE void times_sigmoid(const int n, floats *x, floats *gate) {
  EACH_VECTOR(n) gate[v] = smaller(splat(80), -gate[v]);
  exp_bounded(n, gate);
  EACH_VECTOR(n) x[v] /= 1 + gate[v];
}

INLINE floats magnitude(floats x) { return (floats)((ints)x & INT32_MAX); }

/* max(x, 0) - |x| P(X > |x|), to within 2.5e-7. The polynomial is a minimax fit of that
 * probability's eighth root up to 6, which spares an exp and a division. */
INLINE void gelu(const int n, floats *x) {
  static const float TERMS[] = {-2.88880045e-7f, 7.37531172e-6f, -5.96295213e-5f,
                                3.23188106e-5f,  0.00150785444f, -0.000675421965f,
                                -0.0319262557f,  -0.0914578512f, 0.917004049f};
  floats size[BUNDLE], tail[BUNDLE];
  EACH_VECTOR(n) size[v] = smaller(splat(6), magnitude(x[v]));
  polynomial(n, tail, size, TERMS, 9);
  UNROLLED for (int i = 0; i < 3; i++) EACH_VECTOR(n) tail[v] *= tail[v];
  EACH_VECTOR(n) x[v] = multiply_add(-size[v], tail[v], larger(splat(0), x[v]));
}

INLINE floats hyperbolic_tangent(floats x) {
  /* Near zero the quotient loses its leading digits, which a soft cap would magnify. */
  static const float TERMS[] = {-17.0f / 315, 2.0f / 15, -1.0f / 3};
  floats square = x * x, p, quotient = splat(2), twice = x + x;
  polynomial(1, &p, &square, TERMS, 3);
  times_sigmoid(1, &quotient, &twice);
  return where(square < 0.04f, multiply_add(p * square, x, x), quotient - 1);
}

INLINE void apply(tolka_activation activation, const int n, floats *x) {
  floats gate[BUNDLE];
  EACH_VECTOR(n) gate[v] = x[v];
  switch (activation) {
    case TOLKA_IDENTITY: return;
    case TOLKA_RELU: EACH_VECTOR(n) x[v] = larger(splat(0), x[v]); return;
    case TOLKA_RELU_SQUARED:
      EACH_VECTOR(n) x[v] = larger(splat(0), x[v]) * larger(splat(0), x[v]);
      return;
    case TOLKA_CLAMP: EACH_VECTOR(n) x[v] = smaller(splat(1), larger(splat(-1), x[v])); return;
    case TOLKA_TANH: EACH_VECTOR(n) x[v] = hyperbolic_tangent(x[v]); return;
    case TOLKA_GELU: gelu(n, x); return;
    case TOLKA_GELU_TANH:
      EACH_VECTOR(n) gate[v] *= multiply_add(x[v] * x[v], splat(0.0713548163f), splat(1.59576912f));
      break;
    case TOLKA_GELU_SIGMOID: EACH_VECTOR(n) gate[v] *= 1.702f; break;
    case TOLKA_SIGMOID: EACH_VECTOR(n) x[v] = splat(1); break;
    case TOLKA_SILU: break;
  }
  times_sigmoid(n, x, gate);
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
