/* Vectors as the compiler's own types, with operators. An instruction set's header adds the few
 * operations that those cannot express, and the shapes of its tiles. */
#ifndef TOLKA_SIMD_H
#define TOLKA_SIMD_H

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define UNROLLED_TWICE _Pragma("GCC unroll 2")

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t halfwords __attribute__((vector_size(4 * LANES)));

#define FOUR_LANES(f, x, i) f(i, x), f(i + 1, x), f(i + 2, x), f(i + 3, x)
#if LANES == 4
#define EACH_LANE(f, x) FOUR_LANES(f, x, 0)
#elif LANES == 8
#define EACH_LANE(f, x) FOUR_LANES(f, x, 0), FOUR_LANES(f, x, 4)
#else
#define EACH_LANE(f, x) \
  FOUR_LANES(f, x, 0), FOUR_LANES(f, x, 4), FOUR_LANES(f, x, 8), FOUR_LANES(f, x, 12)
#endif

/* Lane `i` of the result is lane `f(i, x)` of `a` followed by `b`. */
#ifdef __clang__
#define SHUFFLE(a, b, f, x) __builtin_shufflevector(a, b, EACH_LANE(f, x))
#else
#define SHUFFLE(a, b, f, x) __builtin_shuffle(a, b, (ints){EACH_LANE(f, x)})
#endif

#define SAME(i, x) (x)
#define INDEX(i, x) (i)
#define PARTNER(i, distance) ((i) ^ (distance))

INLINE floats splat(float x) { return (floats){EACH_LANE(SAME, x)}; }
INLINE ints splat_int(int32_t x) { return (ints){EACH_LANE(SAME, x)}; }
INLINE ints lanes_below(int32_t count) { return (ints){EACH_LANE(INDEX, 0)} < count; }
INLINE floats to_floats(ints x) { return __builtin_convertvector(x, floats); }
INLINE floats where(ints mask, floats a, floats b) {
  return (floats)((mask & (ints)a) | (~mask & (ints)b));
}

INLINE floats load(const void *memory) {
  floats x;
  memcpy(&x, memory, sizeof x);
  return x;
}
INLINE void store(void *memory, floats x) { memcpy(memory, &x, sizeof x); }

/* Four bytes in every lane. */
INLINE ints splat_quad(const void *memory) {
  int32_t quad;
  memcpy(&quad, memory, sizeof quad);
  return splat_int(quad);
}

#include SIMD

#if !MULTIPLIES_INT16
INLINE ints pack_halves(ints a, ints b) {
  shorts both;
  UNROLLED for (int i = 0; i < 2 * LANES; i++) both[i] = (int16_t)(i < LANES ? a : b)[i % LANES];
  return (ints)both;
}
#endif

/* At most `count` lanes, and zeros in the rest. */
INLINE floats load_some(const float *memory, int32_t count) {
  return __builtin_expect(count >= LANES, 1) ? load(memory) : load_first(memory, count);
}
INLINE void store_some(float *memory, floats x, int32_t count) {
  if (__builtin_expect(count >= LANES, 1))
    store(memory, x);
  else
    store_first(memory, x, count);
}

enum { PANEL = PANEL_VECTORS * LANES };

/* Runs `step(distance)` for each power of two below LANES. */
#if LANES == 4
#define EACH_DISTANCE(step) step(1) step(2)
#elif LANES == 8
#define EACH_DISTANCE(step) step(1) step(2) step(4)
#else
#define EACH_DISTANCE(step) step(1) step(2) step(4) step(8)
#endif

INLINE float sum_lanes(floats x) {
#define STEP(distance) x += SHUFFLE(x, x, PARTNER, distance);
  EACH_DISTANCE(STEP)
#undef STEP
  return x[0];
}

INLINE int32_t sum_int_lanes(ints x) {
#define STEP(distance) x += SHUFFLE(x, x, PARTNER, distance);
  EACH_DISTANCE(STEP)
#undef STEP
  return x[0];
}

INLINE float largest_lane(floats x) {
#define STEP(distance) x = larger(x, SHUFFLE(x, x, PARTNER, distance));
  EACH_DISTANCE(STEP)
#undef STEP
  return x[0];
}

/* Magnitudes are compared by their bits, where NaN is the largest of all and so is not lost. */
INLINE ints track_peak(ints peak, floats x) { return larger_ints(peak, (ints)x & INT32_MAX); }

INLINE float peak_of(ints peak) {
#define STEP(distance) peak = larger_ints(peak, SHUFFLE(peak, peak, PARTNER, distance));
  EACH_DISTANCE(STEP)
#undef STEP
  return ((floats)peak)[0];
}

#define ZIP(i, half) (((i) & ~3) + (half) + ((i) & 3) / 2 + ((i) & 1) * LANES)
#define LOWER_BLOCKS(i, size) ((i) & (size) ? (i) - (size) + LANES : (i))
#define UPPER_BLOCKS(i, size) ((i) & (size) ? (i) + LANES : (i) + (size))
#define EXCHANGE(x, distance, f, first, g, second) \
  UNROLLED for (int i = 0; i < LANES; i++) {       \
    if (i & (distance)) continue;                  \
    floats a = x[i], b = x[i + (distance)];        \
    x[i] = SHUFFLE(a, b, f, first);                \
    x[i + (distance)] = SHUFFLE(a, b, g, second);  \
  }

INLINE void transpose(floats x[LANES]) {
  EXCHANGE(x, 2, ZIP, 0, ZIP, 2)
  EXCHANGE(x, 1, ZIP, 0, ZIP, 2)
#if LANES > 4
  EXCHANGE(x, 4, LOWER_BLOCKS, 4, UPPER_BLOCKS, 4)
#endif
#if LANES > 8
  EXCHANGE(x, 8, LOWER_BLOCKS, 8, UPPER_BLOCKS, 8)
#endif
}

/* Calls `function(n, ...)` with `rows` as a constant `n`, so that its tile lives in registers. */
#define WITH_CONSTANT_ROWS(rows, limit, function, ...)                     \
  switch (rows) {                                                          \
    case 1: function(1, __VA_ARGS__); break;                               \
    case 2: function((limit) < 2 ? (limit) : 2, __VA_ARGS__); break;       \
    case 3: function((limit) < 3 ? (limit) : 3, __VA_ARGS__); break;       \
    case 4: function((limit) < 4 ? (limit) : 4, __VA_ARGS__); break;       \
    case 5: function((limit) < 5 ? (limit) : 5, __VA_ARGS__); break;       \
    default: function(limit, __VA_ARGS__);                                 \
  }

#endif
