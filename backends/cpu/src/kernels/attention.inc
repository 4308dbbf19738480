/* The two products of attention, and the softmax between them. Keys and values come as one pointer
 * each, so they may lie anywhere. A score sums along the head, and a mix along the keys, one term
 * after another, however many queries share the tile. */

enum {
  ATTENTION_ROWS = 6,
  SCORE_VECTORS = 2,
  SCORE_KEYS = SCORE_VECTORS * LANES,
  /* As many values as stay in the first-level cache while all rows pass over them. */
  MIX_KEYS = 64,
  MIX_SUMS = LANES == 16 ? 24 : 12
};

/* Lanes past `count` hold zeros, or for float16 whatever follows the head. No result uses them. */
INLINE floats load_entry(const char *row, int32_t column, int32_t count, tolka_encoding encoding) {
  return encoding == TOLKA_FLOAT16 ? load_float16(row + 2 * (int64_t)column)
                                   : load_some((const float *)row + column, count);
}

/* To [column][key]. Keys past the last repeat it. */
INLINE void transpose_keys(const tolka_encoding encoding, float *work, const char *const *keys,
                           int32_t count, int32_t width) {
  for (int first = 0; first < SCORE_KEYS && first < count; first += LANES) {
    const char *rows[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = keys[least(first + i, count - 1)];
    for (int32_t column = 0; column < width; column += LANES) {
      floats block[LANES];
      if (column + LANES <= width)
        UNROLLED for (int i = 0; i < LANES; i++)
          block[i] = load_entry(rows[i], column, LANES, encoding);
      else
        UNROLLED for (int i = 0; i < LANES; i++)
          block[i] = load_entry(rows[i], column, width - column, encoding);
      transpose(block);
      UNROLLED for (int i = 0; i < LANES; i++)
        store(work + (column + i) * SCORE_KEYS + first, block[i]);
    }
  }
}

INLINE void score_tile(const int rows, const int vectors, tile scores, tile queries,
                       const float *keys, int32_t width) {
  floats sums[ATTENTION_ROWS][SCORE_VECTORS] = {{{0}}};
  UNROLLED_TWICE for (int64_t k = 0; k < width; k++) {
    floats column[SCORE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) column[j] = load(keys + k * SCORE_KEYS + j * LANES);
    UNROLLED for (int i = 0; i < rows; i++) {
      floats query = splat(queries.data[i * queries.stride + k]);
      UNROLLED for (int j = 0; j < vectors; j++)
        sums[i][j] = multiply_add(query, column[j], sums[i][j]);
    }
  }
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int j = 0; j < vectors; j++)
      store(scores.data + i * scores.stride + j * LANES, sums[i][j]);
}

INLINE tile at(tile whole, int64_t row, int64_t column) {
  return (tile){whole.data + row * whole.stride + column, whole.stride};
}

INLINE void prefetch_rows(entries all, int32_t first, int32_t count) {
  int64_t bytes = (int64_t)all.width * item_bytes(all.encoding);
  for (int32_t i = first; i < first + count && i < all.count; i++)
    for (int64_t offset = 0; offset < bytes; offset += CACHE_LINE)
      __builtin_prefetch(all.rows[i] + offset);
}

static void score(tile scores, tile queries, int32_t rows, entries keys, float *work) {
  int32_t count = keys.count, width = keys.width;
  prefetch_rows(keys, 0, SCORE_KEYS);
  for (int32_t key = 0; key < count; key += SCORE_KEYS) {
    if (keys.encoding == TOLKA_FLOAT16)
      transpose_keys(TOLKA_FLOAT16, work, keys.rows + key, count - key, width);
    else
      transpose_keys(TOLKA_FLOAT32, work, keys.rows + key, count - key, width);
    prefetch_rows(keys, key + SCORE_KEYS, SCORE_KEYS);
    for (int32_t row = 0; row < rows; row += ATTENTION_ROWS) {
      tile to = at(scores, row, key), from = at(queries, row, 0);
      if (count - key > LANES) {
        WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, score_tile, 2, to, from, work, width)
      } else {
        WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, score_tile, 1, to, from, work, width)
      }
    }
  }
}

static float exponentiate(float *scores, int32_t count) {
  int32_t last = (count - 1) / LANES * LANES;
  floats tail = where(lanes_below(count - last), load(scores + last), splat(-INFINITY));
  floats peaks[2] = {tail, tail};
  for (int32_t i = 0; i < last; i += 2 * LANES) {
    peaks[0] = larger(peaks[0], load(scores + i));
    if (i + LANES < last) peaks[1] = larger(peaks[1], load(scores + i + LANES));
  }
  float peak = largest_lane(larger(peaks[0], peaks[1]));
  floats sum = exp_bounded(tail - peak);
  store(scores + last, sum);
  for (int32_t i = 0; i < last; i += LANES) {
    floats weight = exp_bounded(load(scores + i) - peak);
    store(scores + i, weight);
    sum += weight;
  }
  return sum_lanes(sum);
}

/* `lanes` is LANES, or fewer for a single vector at the end of a head. */
INLINE void mix_tile(const int rows, const int vectors, const tolka_encoding encoding, int32_t lanes,
                     tile output, tile weights, const char *const *values, int32_t count,
                     int32_t column) {
  floats sums[MIX_SUMS];
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int j = 0; j < vectors; j++)
      sums[i * vectors + j] = load_some(at(output, i, column + j * LANES).data, lanes);
  for (int64_t k = 0; k < count; k++) {
    if (rows < vectors) {
      floats weight[ATTENTION_ROWS];
      UNROLLED for (int i = 0; i < rows; i++) weight[i] = splat(*at(weights, i, k).data);
      UNROLLED for (int j = 0; j < vectors; j++) {
        floats part = load_entry(values[k], column + j * LANES, lanes, encoding);
        UNROLLED for (int i = 0; i < rows; i++)
          sums[i * vectors + j] = multiply_add(weight[i], part, sums[i * vectors + j]);
      }
    } else {
      floats parts[MIX_SUMS];
      UNROLLED for (int j = 0; j < vectors; j++)
        parts[j] = load_entry(values[k], column + j * LANES, lanes, encoding);
      UNROLLED for (int i = 0; i < rows; i++) {
        floats weight = splat(*at(weights, i, k).data);
        UNROLLED for (int j = 0; j < vectors; j++)
          sums[i * vectors + j] = multiply_add(weight, parts[j], sums[i * vectors + j]);
      }
    }
  }
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int j = 0; j < vectors; j++)
      store_some(at(output, i, column + j * LANES).data, sums[i * vectors + j], lanes);
}

/* Across a head, in the widest tiles that the registers allow for this many rows. */
INLINE void mix_rows(const int rows, const tolka_encoding encoding, tile output, tile weights,
                     const char *const *values, int32_t count, int32_t width) {
  int32_t column = 0;
#define TILES_OF(n)                                                                             \
  for (; rows * n <= MIX_SUMS && column + n * LANES <= width; column += n * LANES)              \
    mix_tile(rows, rows * n <= MIX_SUMS ? n : 1, encoding, LANES, output, weights, values, count, \
             column);
  TILES_OF(8) TILES_OF(4) TILES_OF(2)
#undef TILES_OF
  for (; column < width; column += LANES)
    mix_tile(rows, 1, encoding, width - column, output, weights, values, count, column);
}

static void mix(tile output, tile weights, int32_t rows, entries values) {
  for (int32_t row = 0; row < rows; row++)
    memset(at(output, row, 0).data, 0, values.width * sizeof(float));
  for (int32_t key = 0; key < values.count; key += MIX_KEYS) {
    int32_t keys = (int32_t)least(MIX_KEYS, values.count - key);
    prefetch_rows(values, key, keys);
    for (int32_t row = 0; row < rows; row += ATTENTION_ROWS) {
      tile to = at(output, row, 0), from = at(weights, row, key);
      if (values.encoding == TOLKA_FLOAT16) {
        WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, mix_rows, TOLKA_FLOAT16, to, from,
                           values.rows + key, keys, values.width)
      } else {
        WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, mix_rows, TOLKA_FLOAT32, to, from,
                           values.rows + key, keys, values.width)
      }
    }
  }
}
