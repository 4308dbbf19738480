/* AArch64, with or without dot products and i8mm: 32 registers of four lanes.
 *
 * The extensions are written in assembly, since compilers disagree on the flags that enable them.
 */
#include <arm_neon.h>

#include "simd_unmasked.h"

#if WITH_I8MM
#define ISA_NAME "NEON_I8MM"
#elif WITH_DOTPROD
#define ISA_NAME "NEON_DOTPROD"
#else
#define ISA_NAME "NEON"
#endif

/* The directive replaces the compiler's own, so it is left out if CFLAGS already ask for more. */
#if WITH_I8MM && !defined(__ARM_FEATURE_MATMUL_INT8)
#define EXTENSIONS ".arch armv8.2-a+dotprod+i8mm\n\t"
#elif !defined(__ARM_FEATURE_DOTPROD)
#define EXTENSIONS ".arch armv8.2-a+dotprod\n\t"
#else
#define EXTENSIONS ""
#endif

#define INT8_SATURATES 0
#define MULTIPLIES_INT16 0
enum { PANEL_VECTORS = 4, FLOAT_TILE_ROWS = 4, INT8_TILE_ROWS = WITH_DOTPROD ? 4 : 2 };

INLINE floats multiply_add(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
/* These give NaN if either is NaN. */
INLINE floats larger(floats a, floats b) { return vmaxq_f32(a, b); }
INLINE floats smaller(floats a, floats b) { return vminq_f32(a, b); }
INLINE ints larger_ints(ints a, ints b) { return vmaxq_s32(a, b); }
INLINE bool any_greater(floats a, floats b) { return vmaxvq_u32(vcgtq_f32(a, b)); }

INLINE ints load_int16(const void *memory) { return vmovl_s16((int16x4_t)vld1_s8(memory)); }
INLINE floats load_float16(const void *memory) {
  return vcvt_f32_f16((float16x4_t)vld1_s8(memory));
}

INLINE void store_low_bytes(int8_t *memory, const ints x[QUAD]) {
  int16x8_t first = vuzp1q_s16((int16x8_t)x[0], (int16x8_t)x[1]);
  int16x8_t second = vuzp1q_s16((int16x8_t)x[2], (int16x8_t)x[3]);
  vst1q_s8(memory, vuzp1q_s8((int8x16_t)first, (int8x16_t)second));
}

INLINE ints dot_quads(ints sum, ints a, ints b) {
#if WITH_DOTPROD
  __asm__(EXTENSIONS "sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
#else
  /* Activations never reach -128, so two products fit in 16 bits. */
  int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
  return vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8((int8x16_t)a, (int8x16_t)b)));
#endif
}

#if WITH_I8MM
/* `a` and `b` are each two runs of eight bytes. Lane `2 * i + j` gains run i of `a` times run j. */
INLINE ints dot_octets(ints sums, ints a, ints b) {
  __asm__(EXTENSIONS "smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
  return sums;
}
#endif
