/* AVX-512 (F, BW, DQ and VL), with or without VNNI: 32 registers of sixteen lanes. */
#ifdef TOLKA_EMULATION
#include TOLKA_EMULATION
#else
#include <immintrin.h>
#endif

#if WITH_VNNI
#define ISA_NAME "AVX512_VNNI"
#else
#define ISA_NAME "AVX512"
#endif
#define INT8_SATURATES (!WITH_VNNI)
enum { PANEL_VECTORS = 4, FLOAT_TILE_ROWS = 6, INT8_TILE_ROWS = WITH_VNNI ? 6 : 5 };

INLINE floats multiply_add(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE floats larger(floats a, floats b) { return _mm512_max_ps(a, b); }
INLINE floats smaller(floats a, floats b) { return _mm512_min_ps(a, b); }
INLINE ints larger_ints(ints a, ints b) { return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE bool any_greater(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }

INLINE floats load_first(const float *memory, int32_t count) {
  return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), memory);
}
INLINE void store_first(float *memory, floats x, int32_t count) {
  _mm512_mask_storeu_ps(memory, (__mmask16)((1u << count) - 1), x);
}

INLINE ints load_int16(const void *memory) {
  return (ints)_mm512_cvtepi16_epi32(_mm256_loadu_si256(memory));
}
INLINE floats load_float16(const void *memory) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(memory));
}

INLINE void store_low_bytes(int8_t *memory, const ints x[QUAD]) {
  UNROLLED for (int i = 0; i < QUAD; i++)
      _mm_storeu_si128((void *)(memory + i * LANES), _mm512_cvtepi32_epi8((__m512i)x[i]));
}

/* The two halves of `dot_quads`, for products small enough to be summed in 16 bits. */
INLINE ints add_pair_products(ints pairs, ints a, ints b) {
  return (ints)_mm512_add_epi16((__m512i)pairs, _mm512_maddubs_epi16((__m512i)a, (__m512i)b));
}
INLINE ints sum_pairs(ints pairs) {
  return (ints)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
}

INLINE ints dot_quads(ints sum, ints a, ints b) {
#if WITH_VNNI
  sum = (ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#else
  sum += sum_pairs(add_pair_products((ints){0}, a, b));
#endif
#ifndef TOLKA_EMULATION
  /* Pins the sum to its register, or the compiler copies and spills it. */
  __asm__("" : "+v"(sum));
#endif
  return sum;
}

/* A bit for each quad that has a pair of neighbours whose sum exceeds `limit` in magnitude. */
INLINE uint32_t quads_above(ints quads, int16_t limit) {
  __m512i sums = _mm512_abs_epi16(_mm512_maddubs_epi16(_mm512_set1_epi8(1), (__m512i)quads));
  __m512i excess = _mm512_subs_epu16(sums, _mm512_set1_epi16(limit));
  return _mm512_test_epi32_mask(excess, excess);
}
