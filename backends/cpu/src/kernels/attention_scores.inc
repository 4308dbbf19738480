/* The scores of attention, and their softmax. Keys come as one pointer each, so they may lie
 * anywhere. A float score sums along the head, one term after another, however many queries share
 * the tile. x86 multiplies int16 twice as fast as floats, so there queries are rounded like keys. */

enum {
  ATTENTION_ROWS = 6,
  SCORE_VECTORS = 2,
  SCORE_KEYS = SCORE_VECTORS * LANES,
  MOST_UNTRANSPOSED_ROWS = 4,
  /* Of a rounded key or query. No product of two can then leave 32 bits. */
  KEY_LENGTH = 32000
};

/* `output` has room for whole vectors if `is_padded`, and they end in zeros. */
INLINE void round_to_int16(int16_t *output, const float *x, int32_t count, float factor,
                           const bool is_padded) {
  for (int32_t i = 0; i < count; i += 2 * LANES) {
    floats second = count - i > LANES ? load_some(x + i + LANES, count - i - LANES) : splat(0);
    ints both =
        pack_halves(round_scaled(load_some(x + i, count - i), factor), round_scaled(second, factor));
    if (is_padded || count - i >= 2 * LANES)
      store(output + i, (floats)both);
    else
      memcpy(output + i, &both, (size_t)(count - i) * sizeof *output);
  }
}

INLINE float round_by_length(int16_t *output, const float *x, int32_t count, const bool is_padded) {
  float length = sqrtf(moment(x, count, 0, true) * (float)count);
  /* Below this, the squares have lost their digits. */
  bool is_usable = length > 1e-15f && length < INFINITY;
  round_to_int16(output, x, count, is_usable ? KEY_LENGTH / length : 0, is_padded);
  return length * (1.0f / KEY_LENGTH);
}

static float round_key(int16_t *output, const float *x, int32_t count) {
  return round_by_length(output, x, count, false);
}

/* How entries enter a product. Pairs of int16 travel in the place of floats. */
typedef enum { AS_FLOATS, AS_WIDENED, AS_PAIRS } entry_form;

/* Lanes past `count` hold zeros, or for int16 whatever follows the head. No result uses them. */
INLINE floats load_entry(const char *row, int32_t column, int32_t count, entry_form form) {
  if (form == AS_WIDENED) return to_floats(load_int16(row + 2 * (int64_t)column));
  return load_some((const float *)row + column, form == AS_PAIRS ? LANES : count);
}

/* A form uses one member. Given one that is cast to and fro, GCC keeps both types in registers. */
typedef struct {
  floats real;
  ints whole;
} term_sum;

INLINE void add_terms(entry_form form, term_sum *sum, floats a, floats b) {
#if MULTIPLIES_INT16
  if (form == AS_PAIRS) sum->whole = dot_pairs(sum->whole, (ints)a, (ints)b);
#endif
  if (form != AS_PAIRS) sum->real = multiply_add(a, b, sum->real);
}

/* To [column][key]. Keys past the last repeat it. */
INLINE void transpose_keys(const entry_form form, float *work, const char *const *keys,
                           int32_t count, int32_t width) {
  for (int first = 0; first < SCORE_KEYS && first < count; first += LANES) {
    const char *rows[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = keys[least(first + i, count - 1)];
    for (int32_t column = 0; column < width; column += LANES) {
      floats block[LANES];
      if (column + LANES <= width)
        UNROLLED for (int i = 0; i < LANES; i++)
          block[i] = load_entry(rows[i], column, LANES, form);
      else
        UNROLLED for (int i = 0; i < LANES; i++)
          block[i] = load_entry(rows[i], column, width - column, form);
      transpose(block);
      UNROLLED for (int i = 0; i < LANES; i++)
        store(work + (column + i) * SCORE_KEYS + first, block[i]);
    }
  }
}

/* `query_scales` and `key_scales` are for the forms that have them. */
INLINE void score_tile(const int rows, const int vectors, const entry_form form, tile scores,
                       tile queries, const float *keys, int32_t width, const float *query_scales,
                       const floats *key_scales) {
  term_sum sums[ATTENTION_ROWS][SCORE_VECTORS];
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (term_sum){{0}, {0}};
  UNROLLED_TWICE for (int64_t k = 0; k < width; k++) {
    floats column[SCORE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) column[j] = load(keys + k * SCORE_KEYS + j * LANES);
    UNROLLED for (int i = 0; i < rows; i++) {
      floats query = splat(queries.data[i * queries.stride + k]);
      UNROLLED for (int j = 0; j < vectors; j++)
        add_terms(form, &sums[i][j], query, column[j]);
    }
  }
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int j = 0; j < vectors; j++) {
#if MULTIPLIES_INT16
      /* Pinned here too, or GCC copies each sum twice in every turn of the loop. */
      if (form == AS_PAIRS) sums[i][j].whole = in_register(sums[i][j].whole);
#endif
      floats result =
          form == AS_PAIRS ? to_floats(sums[i][j].whole) * query_scales[i] : sums[i][j].real;
      store(scores.data + i * scores.stride + j * LANES,
            form == AS_FLOATS ? result : result * key_scales[j]);
    }
}

INLINE tile at(tile whole, int64_t row, int64_t column) {
  return (tile){whole.data + row * whole.stride + column, whole.stride};
}

INLINE void prefetch_rows(entries all, int32_t first, int32_t count) {
  if (all.are_fetched && !all.next_head) return;
  int64_t bytes = (int64_t)all.width * item_bytes(all.encoding);
  for (int32_t i = first; i < first + count && i < all.count; i++)
    if (all.are_fetched)
      prefetch_bytes(all.rows[i] + all.next_head, bytes);
    else
      for (int64_t offset = 0; offset < bytes; offset += CACHE_LINE)
        __builtin_prefetch(all.rows[i] + offset);
}

#if MULTIPLIES_INT16
/* Lane `i` of the result is the sum of the lanes of `x[i]`. */
INLINE ints sum_each(words x[LANES]) {
#define STEP(distance)                                              \
  UNROLLED for (int i = 0; i < LANES; i += 2 * distance)            \
    x[i] = SHUFFLE(x[i], x[i + distance], LOWER_BLOCKS, distance) + \
           SHUFFLE(x[i], x[i + distance], UPPER_BLOCKS, distance);
  EACH_DISTANCE(STEP)
#undef STEP
  return (ints)x[0];
}

/* Few rows do not repay transposing the keys. Integer sums are the same in any order. */
INLINE void score_untransposed(tile scores, tile queries, int32_t rows, const float *query_scales,
                               entries keys, int32_t width) {
  int32_t share = (LANES + rows - 1) / rows; /* Of the prefetches, so that they come evenly. */
  for (int32_t key = 0; key < keys.count; key += LANES) {
    floats key_scales = load_some(keys.scales + key, keys.count - key);
    const char *from[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) from[i] = keys.rows[least(key + i, keys.count - 1)];
    for (int32_t row = 0; row < rows; row++) {
      prefetch_rows(keys, key + SCORE_KEYS + row * share, (int32_t)least(share, LANES - row * share));
      words sums[LANES] = {{0}};
      for (int64_t column = 0; column < width; column += LANES) {
        ints query = (ints)load(at(queries, row, column).data);
        UNROLLED for (int i = 0; i < LANES; i++)
          sums[i] = (words)dot_pairs((ints)sums[i], query, (ints)load(from[i] + 4 * column));
      }
      store(at(scores, row, key).data, to_floats(sum_each(sums)) * query_scales[row] * key_scales);
    }
  }
}
#endif

INLINE void score_as(const entry_form form, tile scores, tile queries, int32_t rows, entries keys,
                     float *work) {
  int32_t count = keys.count, width = keys.width;
  prefetch_rows(keys, 0, SCORE_KEYS);
  float *query_scales = work;
  if (form == AS_PAIRS) {
    width = (width + 1) / 2;
    tile rounded = {work + round_up(width, LANES) * SCORE_KEYS, round_up(width, LANES)};
    query_scales = at(rounded, rows, 0).data;
    for (int32_t row = 0; row < rows; row++)
      query_scales[row] = round_by_length((int16_t *)at(rounded, row, 0).data,
                                          at(queries, row, 0).data, keys.width, true);
    queries = rounded;
#if MULTIPLIES_INT16
    if (rows <= MOST_UNTRANSPOSED_ROWS) {
      score_untransposed(scores, queries, rows, query_scales, keys, width);
      return;
    }
#endif
  }
  for (int32_t key = 0; key < count; key += SCORE_KEYS) {
    transpose_keys(form, work, keys.rows + key, count - key, width);
    prefetch_rows(keys, key + SCORE_KEYS, SCORE_KEYS);
    floats key_scales[SCORE_VECTORS] = {{0}};
    for (int j = 0; form != AS_FLOATS && j < SCORE_VECTORS && key + j * LANES < count; j++)
      key_scales[j] = load_some(keys.scales + key + j * LANES, count - key - j * LANES);
    for (int32_t row = 0; row < rows; row += ATTENTION_ROWS) {
      tile to = at(scores, row, key), from = at(queries, row, 0);
      if (count - key > LANES) {
        WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, score_tile, 2, form, to, from, work, width,
                           query_scales + row, key_scales)
      } else {
        WITH_CONSTANT_ROWS(rows - row, ATTENTION_ROWS, score_tile, 1, form, to, from, work, width,
                           query_scales + row, key_scales)
      }
    }
  }
}

static void score(tile scores, tile queries, int32_t rows, entries keys, void *work) {
  if (keys.encoding == TOLKA_INT16)
    score_as(MULTIPLIES_INT16 ? AS_PAIRS : AS_WIDENED, scores, queries, rows, keys, work);
  else
    score_as(AS_FLOATS, scores, queries, rows, keys, work);
}

static softmax_total exponentiate(float *scores, int32_t count) {
  int32_t last = (count - 1) / LANES * LANES;
  floats tail = where(lanes_below(count - last), load(scores + last), splat(-INFINITY));
  floats peaks = tail;
  int32_t i = 0;
  for (; i + BUNDLE_LANES <= last; i += BUNDLE_LANES) peaks = larger(peaks, bundle_peak(scores + i));
  for (; i < last; i += LANES) peaks = larger(peaks, load(scores + i));
  float peak = largest_lane(peaks);
  store(scores + last, tail);
  floats sum = add_all_exps(splat(0), scores, scores, 0, last + LANES, peak, 1);
  return (softmax_total){peak, sum_lanes(sum)};
}
