/* Any CPU: four lanes, which the compiler maps to SSE2, NEON or scalars. */
#include "simd_unmasked.h"

#define ISA_NAME "GENERIC"
#define INT8_SATURATES 0
#define MULTIPLIES_INT16 0
enum { PANEL_VECTORS = 2, FLOAT_TILE_ROWS = 4, INT8_TILE_ROWS = 3 };

INLINE floats multiply_add(floats a, floats b, floats c) { return a * b + c; }
/* Like the x86 instructions, these give `b` if either is NaN. */
INLINE floats larger(floats a, floats b) { return where(a > b, a, b); }
INLINE floats smaller(floats a, floats b) { return where(a < b, a, b); }
INLINE ints larger_ints(ints a, ints b) { return (ints)where(a > b, (floats)a, (floats)b); }
INLINE bool any_greater(floats a, floats b) {
  ints mask = a > b;
  return mask[0] | mask[1] | mask[2] | mask[3];
}

INLINE ints load_int16(const void *memory) {
  int16_t x[LANES];
  memcpy(x, memory, sizeof x);
  return (ints){x[0], x[1], x[2], x[3]};
}

INLINE floats load_float16(const void *memory) {
  ints half = load_int16(memory), magnitude = (half & 0x7fff) << 13;
  /* The product moves the exponent, and normalises subnormal numbers. */
  ints bits = (ints)((floats)magnitude * 0x1p112f) | ((magnitude >= 0x7c00 << 13) & 0x7f800000);
  return (floats)(bits | (half & INT32_MIN));
}

INLINE void store_low_bytes(int8_t *memory, const ints x[QUAD]) {
  for (int i = 0; i < QUAD * LANES; i++) memory[i] = (int8_t)x[i / LANES][i % LANES];
}

INLINE shorts high_bytes(halfwords x, bool is_signed) {
  return is_signed ? (shorts)x >> 8 : (shorts)(x >> 8);
}

INLINE ints sum_pairs(shorts x) { return ((ints)((words)x << 16) >> 16) + ((ints)x >> 16); }

/* Add to each lane the four products of its weights in `a` and its signed bytes in `b`. */
INLINE ints dot_quads(ints sum, ints a, ints b) {
  shorts even = high_bytes((halfwords)a << 8, !INT8_OFFSET) * high_bytes((halfwords)b << 8, true);
  shorts odd = high_bytes((halfwords)a, !INT8_OFFSET) * high_bytes((halfwords)b, true);
  return sum + sum_pairs(even) + sum_pairs(odd);
}
