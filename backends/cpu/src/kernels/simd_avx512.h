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
#define MULTIPLIES_INT16 1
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
  __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)x[0], (__m512i)x[1]),
                                     _mm512_packs_epi32((__m512i)x[2], (__m512i)x[3]));
  __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  store(memory, (floats)_mm512_permutexvar_epi32(order, bytes));
}

/* The two halves of `dot_quads`, for products small enough to be summed in 16 bits. */
INLINE ints add_pair_products(ints pairs, ints a, ints b) {
  return (ints)_mm512_add_epi16((__m512i)pairs, _mm512_maddubs_epi16((__m512i)a, (__m512i)b));
}
INLINE ints sum_pairs(ints pairs) {
  return (ints)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
}

/* Stops the compiler from copying sums, and from reordering them until it runs out of registers. */
INLINE ints in_register(ints x) {
#ifndef TOLKA_EMULATION
  __asm__("" : "+v"(x));
#endif
  return x;
}

INLINE ints dot_quads(ints sum, ints a, ints b) {
#if WITH_VNNI
  return in_register((ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b));
#else
  return in_register(sum + sum_pairs(add_pair_products((ints){0}, a, b)));
#endif
}

/* A bit for each lane that is not zero. */
INLINE uint32_t lanes_set(ints x) { return _mm512_test_epi32_mask((__m512i)x, (__m512i)x); }

INLINE ints byte_magnitudes(ints x) { return (ints)_mm512_abs_epi8((__m512i)x); }
INLINE ints clamp_bytes(ints x, int8_t limit) {
  __m512i below = _mm512_min_epi8((__m512i)x, _mm512_set1_epi8(limit));
  return (ints)_mm512_max_epi8(below, _mm512_set1_epi8((int8_t)-limit));
}

/* Add to each lane the two products of its int16 halves. */
INLINE ints dot_pairs(ints sum, ints a, ints b) {
#if WITH_VNNI
  return in_register((ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b));
#else
  /* Unsigned, as lanes that no result uses may overflow. */
  return in_register((ints)((words)sum + (words)_mm512_madd_epi16((__m512i)a, (__m512i)b)));
#endif
}

/* Pairs of one int16 from each, for the first or last four of every eight. */
INLINE ints zip_halves(ints a, ints b, const int last) {
  return (ints)(last ? _mm512_unpackhi_epi16((__m512i)a, (__m512i)b)
                     : _mm512_unpacklo_epi16((__m512i)a, (__m512i)b));
}

INLINE ints pack_halves(ints a, ints b) {
  return (ints)_mm512_permutexvar_epi64(_mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0),
                                        _mm512_packs_epi32((__m512i)a, (__m512i)b));
}
