/* The weighted sum of attention's values. It runs along the keys, one term after another, however
 * many queries share the tile. */

enum {
  /* As many values as stay in the first-level cache while all rows pass over them. */
  MIX_KEYS = 64,
  MIX_SUMS = LANES == 16 ? 24 : 12,
  /* Rounded values, times the sum of a row's rounded weights, stay within 32 bits. */
  LARGEST_VALUE = 8191,
  WEIGHTS_SUM = INT32_MAX / LARGEST_VALUE - KEY_CHUNK
};

static float round_value(int16_t *output, const float *x, int32_t count) {
  ints peaks = {0};
  for (int32_t i = 0; i < count; i += LANES) peaks = track_peak(peaks, load_some(x + i, count - i));
  float peak = peak_of(peaks);
  round_to_int16(output, x, count, can_round(peak) ? LARGEST_VALUE / peak : 0, false);
  return peak * (1.0f / LARGEST_VALUE);
}

/* Vector `j` of term `k`. A term of pairs is two values, whose columns come in another order. */
INLINE floats load_term(const entry_form form, const char *const *values, int64_t k, int32_t column,
                        const int j, int32_t lanes) {
#if MULTIPLIES_INT16
  if (form == AS_PAIRS) {
    int64_t offset = 2 * (int64_t)column + j / 2 * sizeof(ints);
    return (floats)zip_halves((ints)load(values[2 * k] + offset),
                              (ints)load(values[2 * k + 1] + offset), j % 2);
  }
#endif
  return load_entry(values[k], column + j * LANES, lanes, form);
}

/* `lanes` is LANES, or fewer for a single vector at the end of a head. */
INLINE void mix_tile(const int rows, const int vectors, const entry_form form, int32_t lanes,
                     tile output, tile weights, const char *const *values, int32_t count,
                     int32_t column) {
  term_sum sums[MIX_SUMS];
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int j = 0; j < vectors; j++) {
      const float *from = at(output, i, column + j * LANES).data;
      if (form == AS_PAIRS)
        memcpy(&sums[i * vectors + j].whole, from, sizeof(ints));
      else
        sums[i * vectors + j].real = load_some(from, lanes);
    }
  for (int64_t k = 0; k < count; k++) {
    /* Memory sets the pace for few rows. Here, unlike in a burst, prefetches stall no arithmetic. */
    if (form == AS_PAIRS && rows < ATTENTION_ROWS)
      UNROLLED for (int i = 0; i < 2; i++)
        UNROLLED for (int line = 0; line < vectors * LANES * 2; line += CACHE_LINE)
          __builtin_prefetch(values[2 * k + i + VALUES_AHEAD] + 2 * column + line);
    if (rows < vectors) {
      floats weight[ATTENTION_ROWS];
      UNROLLED for (int i = 0; i < rows; i++) weight[i] = splat(*at(weights, i, k).data);
      UNROLLED for (int j = 0; j < vectors; j++) {
        floats part = load_term(form, values, k, column, j, lanes);
        UNROLLED for (int i = 0; i < rows; i++)
          add_terms(form, &sums[i * vectors + j], weight[i], part);
      }
    } else {
      floats parts[MIX_SUMS];
      UNROLLED for (int j = 0; j < vectors; j++)
        parts[j] = load_term(form, values, k, column, j, lanes);
      UNROLLED for (int i = 0; i < rows; i++) {
        floats weight = splat(*at(weights, i, k).data);
        UNROLLED for (int j = 0; j < vectors; j++)
          add_terms(form, &sums[i * vectors + j], weight, parts[j]);
      }
    }
  }
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int j = 0; j < vectors; j++) {
      float *to = at(output, i, column + j * LANES).data;
      if (form == AS_PAIRS)
        memcpy(to, &sums[i * vectors + j].whole, sizeof(ints));
      else
        store_some(to, sums[i * vectors + j].real, lanes);
    }
}

/* Across a head, in the widest tiles that the registers allow for this many rows. */
INLINE void mix_rows(const int rows, const entry_form form, tile output, tile weights,
                     const char *const *values, int32_t count, int32_t width) {
  int32_t column = 0;
#define TILES_OF(n)                                                                             \
  for (; rows * n <= MIX_SUMS && column + n * LANES <= width; column += n * LANES)              \
    mix_tile(rows, rows * n <= MIX_SUMS ? n : 1, form, LANES, output, weights, values, count, \
             column);
  TILES_OF(8) TILES_OF(4) TILES_OF(2)
#undef TILES_OF
  for (; form != AS_PAIRS && column < width; column += LANES)
    mix_tile(rows, 1, form, width - column, output, weights, values, count, column);
}

/* One tile of rows reads each value once, so it takes few at a time, just behind the prefetches. */
INLINE bool is_streamed(int32_t rows, entries values) {
  return rows < ATTENTION_ROWS && !values.are_fetched;
}

static void mix(tile output, tile weights, int32_t rows, entries values) {
  for (int32_t row = 0; row < rows; row++)
    memset(at(output, row, 0).data, 0, values.width * sizeof(float));
  prefetch_rows(values, 0, 2 * VALUES_AHEAD);
  int32_t step = is_streamed(rows, values) ? 2 * VALUES_AHEAD : MIX_KEYS;
  for (int32_t key = 0; key < values.count; key += step) {
    int32_t keys = (int32_t)least(step, values.count - key);
    prefetch_rows(values, key + 2 * VALUES_AHEAD, keys);
    for (int32_t row = 0; row < rows; row += ATTENTION_ROWS) {
      tile to = at(output, row, 0), from = at(weights, row, key);
      if (values.encoding == TOLKA_FLOAT32) {
        WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, mix_rows, AS_FLOATS, to, from,
                           values.rows + key, keys, values.width)
        continue;
      }
      float scaled[ATTENTION_ROWS * MIX_KEYS];
      for (int32_t i = 0; i < ATTENTION_ROWS && row + i < rows; i++)
        for (int32_t k = 0; k < keys; k++)
          scaled[i * MIX_KEYS + k] = *at(from, i, k).data * values.scales[key + k];
      from = (tile){scaled, MIX_KEYS};
      WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, mix_rows, AS_WIDENED, to, from,
                         values.rows + key, keys, values.width)
    }
  }
}

#if MULTIPLIES_INT16
INLINE floats scaled_weights(const float *weights, entries values, int32_t first) {
  int32_t left = values.count - first;
  if (left <= 0) return splat(0);
  return load_some(weights + first, left) * load_some(values.scales + first, left);
}

/* With the values' scales in them, and zeros to the end of the vector. Returns the scale. */
INLINE float round_weights(float *output, const float *weights, entries values) {
  floats sums[2] = {{0}, {0}}, peaks[2] = {{0}, {0}};
  for (int32_t i = 0; i < values.count; i += 2 * LANES)
    UNROLLED for (int j = 0; j < 2; j++) {
      floats weight = scaled_weights(weights, values, i + j * LANES);
      sums[j] += weight;
      peaks[j] = larger(peaks[j], weight);
    }
  float by_sum = sum_lanes(sums[0] + sums[1]) * (1.0f / WEIGHTS_SUM);
  float by_peak = largest_lane(larger(peaks[0], peaks[1])) * (1.0f / (INT16_MAX - 1));
  /* In this order, so that a NaN in the sum is kept. */
  float scale = by_peak > by_sum ? by_peak : by_sum, factor = can_round(scale) ? 1 / scale : 0;
  for (int32_t i = 0; i < values.count; i += 2 * LANES)
    store(output + i / 2,
          (floats)pack_halves(round_scaled(scaled_weights(weights, values, i), factor),
                              round_scaled(scaled_weights(weights, values, i + LANES), factor)));
  return scale;
}

/* Where `zip_halves` has put the column `first + i`. */
#define ZIPPED(i, first) (((first) + (i)) / 8 * 4 + (i) % 4 + (((first) + (i)) & 4 ? LANES : 0))

static void mix_rounded(tile output, tile weights, int32_t rows, entries values, void *work) {
  int32_t width = (int32_t)round_up(values.width, 2 * LANES), terms = (values.count + 1) / 2;
  prefetch_rows(values, 0, VALUES_AHEAD);
  tile sums = {work, width};
  tile rounded = {at(sums, rows, 0).data, padded_floats(round_up(terms, LANES))};
  float *scales = at(rounded, rows, 0).data;
  memset(sums.data, 0, (size_t)rows * width * sizeof(float));
  for (int32_t row = 0; row < rows; row++)
    scales[row] = round_weights(at(rounded, row, 0).data, at(weights, row, 0).data, values);
  /* For the prefetches, and for the second value of an odd last pair, whose weight is zero. */
  const char *any = values.rows[0];
  for (int i = 0; i <= VALUES_AHEAD; i++) values.rows[values.count + i] = any;

  int32_t step = is_streamed(rows, values) ? VALUES_AHEAD / 2 : MIX_KEYS;
  for (int32_t term = 0; term < terms; term += step) {
    int32_t count = (int32_t)least(step, terms - term);
    if (!is_streamed(rows, values)) prefetch_rows(values, 2 * term + VALUES_AHEAD, 2 * count);
    for (int32_t row = 0; row < rows; row += ATTENTION_ROWS)
      WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, mix_rows, AS_PAIRS, at(sums, row, 0),
                         at(rounded, row, term), values.rows + 2 * term, count, width)
  }
  for (int32_t row = 0; row < rows; row++)
    for (int32_t column = 0; column < values.width; column += 2 * LANES) {
      floats a = to_floats((ints)load(at(sums, row, column).data)) * scales[row];
      floats b = to_floats((ints)load(at(sums, row, column + LANES).data)) * scales[row];
      float *to = at(output, row, column).data;
      int32_t left = values.width - column;
      store_some(to, SHUFFLE(a, b, ZIPPED, 0), left);
      if (left > LANES) store_some(to + LANES, SHUFFLE(a, b, ZIPPED, LANES), left - LANES);
    }
}
#endif
