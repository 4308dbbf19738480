/* Between floats and the other encodings. */

enum { BLOCK_VECTORS = TOLKA_ROTATION_BLOCK / LANES };

INLINE floats load_encoded(const char *memory, tolka_encoding encoding) {
  switch (encoding) {
    case TOLKA_FLOAT32: return load(memory);
    case TOLKA_FLOAT16: return load_float16(memory);
    case TOLKA_BFLOAT16: return (floats)((words)load_int16(memory) << 16);
    case TOLKA_INT16: return to_floats(load_int16(memory));
    default: break;
  }
  int16_t wide[LANES];
  for (int i = 0; i < LANES; i++) wide[i] = (int8_t)memory[i];
  return to_floats(load_int16(wide));
}

static float decode(float *output, const void *data, tolka_encoding encoding, int32_t count,
                    float scale) {
  const char *memory = data;
  char last[sizeof(floats)];
  int bytes = item_bytes(encoding);
  ints peak = {0};
  for (int32_t i = 0; i < count; i += LANES, memory += LANES * bytes) {
    if (count - i < LANES) memory = memcpy(memset(last, 0, sizeof last), memory, (count - i) * bytes);
    floats values = load_encoded(memory, encoding) * scale;
    peak = track_peak(peak, values);
    store_some(output + i, values, count - i);
  }
  return peak_of(peak);
}

static void narrow(void *output, const float *x, int32_t count) {
  typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
  for (int32_t i = 0; i < count; i += LANES) {
    floats value = load_some(x + i, count - i), size = smaller(splat(65536), magnitude(value));
    words bits = (words)size - (112 << 23);
    words normal = (bits + 0xfff + (bits >> 13 & 1)) >> 13;
    /* Beside 0.5, a float's last bit is worth float16's smallest number. */
    words small = (words)(size + 0.5f) - (words)splat(0.5f);
    words half = (words)where(size < 0x1p-14f, (floats)small, (floats)normal);
    half |= ((words)(size != size) & 0x7e00) | ((words)value >> 16 & 0x8000);
    halves result = __builtin_convertvector(half, halves);
    if (count - i >= LANES)
      memcpy((uint16_t *)output + i, &result, sizeof result);
    else
      memcpy((uint16_t *)output + i, &result, 2 * (size_t)(count - i));
  }
}

#define BUTTERFLY_SIGN(i, distance) ((i) & (distance) ? -1.0f : 1.0f)

/* The fast Walsh-Hadamard transform: within each vector first, then between the vectors. */
INLINE void rotate_block(floats x[BLOCK_VECTORS]) {
  UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) {
    x[i] *= 0.125f;
#define STEP(distance)                                                    \
  x[i] = multiply_add(x[i], (floats){EACH_LANE(BUTTERFLY_SIGN, distance)}, \
                      SHUFFLE(x[i], x[i], PARTNER, distance));
    EACH_DISTANCE(STEP)
#undef STEP
  }
  UNROLLED for (int level = 0; level < __builtin_ctz(BLOCK_VECTORS); level++)
    UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) {
      if (i >> level & 1) continue;
      floats a = x[i], b = x[i | 1 << level];
      x[i] = a + b;
      x[i | 1 << level] = a - b;
    }
}

static float rotate_blocks(float *output, const float *x, int32_t count) {
  _Static_assert(TOLKA_ROTATION_BLOCK == 64, "the factor 0.125 makes the rotation orthonormal");
  ints peak = {0};
  for (int32_t start = 0; start < count; start += TOLKA_ROTATION_BLOCK) {
    const float *source = x + start;
    float last[TOLKA_ROTATION_BLOCK];
    if (count - start < TOLKA_ROTATION_BLOCK)
      source = memcpy(memset(last, 0, sizeof last), source, (count - start) * sizeof(float));
    floats block[BLOCK_VECTORS];
    UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) block[i] = load(source + i * LANES);
    rotate_block(block);
    UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) {
      peak = track_peak(peak, block[i]);
      store(output + start + i * LANES, block[i]);
    }
  }
  return peak_of(peak);
}

/* Values that are zero, tiny or not finite round to zeros. Their scale still carries any NaN. */
INLINE bool can_round(float peak) { return peak > 1e-30f && peak < INFINITY; }

INLINE ints round_scaled(floats x, float factor) {
  return (ints)((words)multiply_add(x, splat(factor), splat(ROUNDER)) - (words)splat(ROUNDER));
}

static float round_to_int8(int8_t *output, const float *x, int32_t count, float peak) {
  if (!can_round(peak)) {
    memset(output, 0, count);
    return peak / 127;
  }
  for (int32_t start = 0; start < count; start += QUAD * LANES) {
    ints rounded[QUAD];
    UNROLLED for (int i = 0; i < QUAD; i++)
      rounded[i] = round_scaled(load(x + start + i * LANES), 127 / peak);
    store_low_bytes(output + start, rounded);
  }
  return peak / 127;
}
