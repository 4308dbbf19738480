// Four consecutive numbers of a row, which is what a lane holds whenever rows are converted. The
// lanes of a warp hold consecutive quads, so that each access is one run of memory.
#pragma once

#include "gpu.h"

#if defined(TOLKA_GPU_PLATFORM)
#define KEEP_LOOP
#define OUT_OF_LINE inline
#else
#define OUT_OF_LINE __attribute__((device, noinline)) inline
#define KEEP_LOOP _Pragma("unroll 1")
#endif

namespace tolka {

constexpr int QUAD = 4;

struct Quad {
  float values[QUAD];

  DEVICE float &operator[](int index) { return values[index]; }
  DEVICE float operator[](int index) const { return values[index]; }
};

DEVICE Quad load_quad(const void *from) {
  float4 loaded = load_vector<float4>(from);
  return {{loaded.x, loaded.y, loaded.z, loaded.w}};
}

DEVICE void store_quad(void *to, Quad quad) {
  store_vector(to, make_float4(quad[0], quad[1], quad[2], quad[3]));
}

// Zeros past the row's `width`.
DEVICE Quad load_quad(const float *row, int column, int width, bool has_vectors) {
  Quad quad = {};
  if (has_vectors) return column < width ? load_quad(row + column) : quad;
  UNROLL
  for (int i = 0; i < QUAD; i++)
    if (column + i < width) quad[i] = row[column + i];
  return quad;
}

DEVICE void store_quad(float *row, int column, int width, bool has_vectors, Quad quad) {
  if (has_vectors) {
    if (column < width) store_quad(row + column, quad);
    return;
  }
  UNROLL
  for (int i = 0; i < QUAD; i++)
    if (column + i < width) row[column + i] = quad[i];
}

template <class T>
DEVICE void store_narrowed(void *to, Quad quad, float factor = 1) {
  store_vector(to, make_uint2(narrow_pair<T>(quad[0] * factor, quad[1] * factor),
                              narrow_pair<T>(quad[2] * factor, quad[3] * factor)));
}

// The fast Walsh-Hadamard transform of the block that 16 lanes hold. The whole warp must call it.
DEVICE Quad rotate(Quad x) {
  static_assert(TOLKA_ROTATION_BLOCK == 64, "the factor 1/8 makes the rotation orthonormal");
  float a = 0.125f * (x[0] + x[1]), b = 0.125f * (x[0] - x[1]);
  float c = 0.125f * (x[2] + x[3]), d = 0.125f * (x[2] - x[3]);
  x = {{a + c, b + d, a - c, b - d}};
  UNROLL
  for (int distance = 1; distance < TOLKA_ROTATION_BLOCK / QUAD; distance *= 2) {
    float sign = lane_index() & distance ? -1.f : 1.f;
    UNROLL
    for (int i = 0; i < QUAD; i++) x[i] = fmaf(x[i], sign, shuffle_xor(x[i], distance));
  }
  return x;
}

// The largest magnitude as bits, which order as the numbers do, with NaN above all.
DEVICE uint32_t raise_peak(uint32_t peak, Quad quad) {
  UNROLL
  for (int i = 0; i < QUAD; i++) peak = most(peak, __float_as_uint(quad[i]) & 0x7fffffff);
  return peak;
}

// Rounding to multiples of `step`, which makes the peak 127. Values that are tiny or not finite
// become zeros, and the step then carries any NaN.
struct Int8Rounding {
  float step, factor;

  DEVICE explicit Int8Rounding(uint32_t peak_bits) {
    float peak = __uint_as_float(peak_bits);
    step = peak * (1.f / 127);
    factor = peak > 1e-30f && peak < INFINITY ? 127 / peak : 0;
  }

  DEVICE uint32_t bytes_of(Quad quad) const {
    // Adding this leaves a small number's nearest integer in the low bits of the sum.
    constexpr float ROUNDER = 12582912.f;
    uint32_t bytes = 0;
    UNROLL
    for (int i = 0; i < QUAD; i++)
      bytes |= (__float_as_uint(fmaf(quad[i], factor, ROUNDER)) & 0xff) << 8 * i;
    return bytes;
  }
};

}  // namespace tolka
