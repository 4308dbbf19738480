/* AVX2 with FMA and F16C, with or without AVX-VNNI: 16 registers of eight lanes. */
#ifdef TOLKA_EMULATION
#include TOLKA_EMULATION
#else
#include <immintrin.h>
#endif

#if WITH_VNNI
#define ISA_NAME "AVX_VNNI"
#else
#define ISA_NAME "AVX2"
#endif
#define INT8_SATURATES (!WITH_VNNI)
#define MULTIPLIES_INT16 1
enum { PANEL_VECTORS = 2, FLOAT_TILE_ROWS = 6, INT8_TILE_ROWS = WITH_VNNI ? 6 : 4 };

INLINE floats multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats larger(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE floats smaller(floats a, floats b) { return _mm256_min_ps(a, b); }
INLINE ints larger_ints(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE bool any_greater(floats a, floats b) { return _mm256_movemask_ps((floats)(a > b)); }

INLINE floats load_first(const float *memory, int32_t count) {
  return _mm256_maskload_ps(memory, (__m256i)lanes_below(count));
}
INLINE void store_first(float *memory, floats x, int32_t count) {
  _mm256_maskstore_ps(memory, (__m256i)lanes_below(count), x);
}

INLINE ints load_int16(const void *memory) {
  return (ints)_mm256_cvtepi16_epi32(_mm_loadu_si128(memory));
}
INLINE floats load_float16(const void *memory) { return _mm256_cvtph_ps(_mm_loadu_si128(memory)); }

INLINE void store_low_bytes(int8_t *memory, const ints x[QUAD]) {
  __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]),
                                     _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]));
  __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  store(memory, (floats)_mm256_permutevar8x32_epi32(bytes, order));
}

/* The two halves of `dot_quads`, for products small enough to be summed in 16 bits. */
INLINE ints add_pair_products(ints pairs, ints a, ints b) {
  return (ints)_mm256_add_epi16((__m256i)pairs, _mm256_maddubs_epi16((__m256i)a, (__m256i)b));
}
INLINE ints sum_pairs(ints pairs) {
  return (ints)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
}

INLINE ints dot_quads(ints sum, ints a, ints b) {
#if WITH_VNNI
  sum = (ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
  /* Pins the sum to its register, or the compiler copies and spills it. */
  __asm__("" : "+x"(sum));
#else
  /* In assembly, or the compiler reorders the sums and runs out of registers. */
  __asm__("vpaddd %1, %0, %0" : "+x"(sum) : "x"(sum_pairs(add_pair_products((ints){0}, a, b))));
#endif
  return sum;
}

/* Stops the compiler from reordering sums until it runs out of registers. */
INLINE ints in_register(ints x) {
  __asm__("" : "+x"(x));
  return x;
}

/* A bit for each lane that is not zero. */
INLINE uint32_t lanes_set(ints x) { return _mm256_movemask_ps((floats)(x == 0)) ^ 0xff; }

INLINE ints byte_magnitudes(ints x) { return (ints)_mm256_abs_epi8((__m256i)x); }
INLINE ints clamp_bytes(ints x, int8_t limit) {
  __m256i below = _mm256_min_epi8((__m256i)x, _mm256_set1_epi8(limit));
  return (ints)_mm256_max_epi8(below, _mm256_set1_epi8((int8_t)-limit));
}

/* Add to each lane the two products of its int16 halves. */
INLINE ints dot_pairs(ints sum, ints a, ints b) {
#if WITH_VNNI
  return in_register((ints)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b));
#else
  /* Unsigned, as lanes that no result uses may overflow. */
  return in_register((ints)((words)sum + (words)_mm256_madd_epi16((__m256i)a, (__m256i)b)));
#endif
}

/* Pairs of one int16 from each, for the first or last four of every eight. */
INLINE ints zip_halves(ints a, ints b, const int last) {
  return (ints)(last ? _mm256_unpackhi_epi16((__m256i)a, (__m256i)b)
                     : _mm256_unpacklo_epi16((__m256i)a, (__m256i)b));
}

INLINE ints pack_halves(ints a, ints b) {
  return (ints)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xd8);
}
