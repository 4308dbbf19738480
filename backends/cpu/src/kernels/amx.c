/* AMX products for int8 and bfloat16 weights. They read the panels of the AVX-512 VNNI kernels,
 * which do everything else. Tiles 0 to 3 hold the sums of up to 16 rows with one panel. */
#include "kernels.h"
#include "simd.h"

/* After simd.h, which brings the model of these instructions when they are emulated. */
#include "amx_tiles.h"

_Static_assert(PANEL_VECTORS == 4 && sizeof(floats) == TILE_ROW_BYTES, "a panel is four tiles");

enum {
  PANEL_ROW_BYTES = PANEL_VECTORS * TILE_ROW_BYTES,
  /* Fewer rows wait for memory either way, and VNNI gives the same bits. */
  FEWEST_INT8_ROWS = 7,
  TERMS = 3,
  STEP = TILE_ROW_BYTES / 2, /* The bfloat16 depth of one instruction. */
  CHUNK_STEPS = 4            /* A chunk of both operands stays in the first-level cache. */
};

/* Tiles below `first_weights` get `rows` rows. `*current` saves doing so again, which is slow. */
static void shape_tiles(int32_t *current, int32_t rows, int first_weights) {
  if (*current == rows) return;
  tile_shapes shapes = {.palette = 1};
  for (int t = 0; t < TILE_COUNT; t++) {
    shapes.row_bytes[t] = TILE_ROW_BYTES;
    shapes.rows[t] = (uint8_t)(t < first_weights ? rows : TILE_ROWS);
  }
  SHAPE_TILES(shapes);
  *current = rows;
}

#define EACH_SUM(step) step(0) step(1) step(2) step(3)

INLINE void clear_sums(void) {
#define CLEAR(j) CLEAR_TILE(j);
  EACH_SUM(CLEAR)
}

INLINE void load_sums(tile from) {
#define LOAD(j) LOAD_TILE(j, from.data + j * LANES, from.stride * sizeof(float));
  EACH_SUM(LOAD)
}

INLINE void store_sums(tile to) {
#define STORE(j) STORE_TILE(j, to.data + j * LANES, to.stride * sizeof(float));
  EACH_SUM(STORE)
}

/* Tile 4 holds activations, and 5 to 7 take turns with the weights. */
static void int8_tile(tile output, packed_rows rows, const char *panel, int32_t depth,
                      const float *scales) {
  clear_sums();
  for (int64_t k = 0; k < depth; k += TILE_ROW_BYTES) {
    LOAD_TILE(4, rows.data + k, rows.stride);
#define ADD_INT8(j, t)                                                   \
  LOAD_TILE(t, panel + k * PANEL + j * TILE_ROW_BYTES, PANEL_ROW_BYTES); \
  ADD_INT8_PRODUCT(j, 4, t);
    ADD_INT8(0, 5) ADD_INT8(1, 6) ADD_INT8(2, 7) ADD_INT8(3, 5)
  }
  store_sums(output);
  for (int32_t i = 0; i < rows.count; i++)
    UNROLLED for (int j = 0; j < PANEL; j += LANES) {
      float *place = output.data + i * output.stride + j;
      ints sums = (ints)load(place) - INT8_OFFSET * rows.summaries[i].sum;
      store(place, to_floats(sums) * load(scales + j) * rows.summaries[i].scale);
    }
}

void amx_multiply_int8(tile output, packed_rows rows, const tolka_weight *matrix,
                       int32_t first_panel, int32_t panels) {
  if (rows.count < FEWEST_INT8_ROWS) {
    kernels_avx512_vnni.multiply_int8(output, rows, matrix, first_panel, panels);
    return;
  }
  int32_t shaped = 0;
  for (int64_t p = first_panel; p < first_panel + panels; p++, output.data += PANEL)
    for (int32_t row = 0; row < rows.count; row += TILE_ROWS) {
      packed_rows part = {rows.data + row * rows.stride, rows.stride, rows.summaries + row,
                          (int32_t)least(TILE_ROWS, rows.count - row), NULL};
      shape_tiles(&shaped, part.count, 5);
      int8_tile((tile){output.data + row * output.stride, output.stride}, part,
                matrix->data + p * matrix->panel_bytes, matrix->depth, matrix->scales + p * PANEL);
    }
  RELEASE_TILES();
}

/* AMX multiplies bfloat16 by bfloat16, but no compute type lets activations be rounded to that.
 * So each is split into three bfloat16 terms, which hold its 24 bits exactly. A lane of a tile is a
 * pair of values, from depths k and k + LANES of a step. */
typedef words term_tiles[TERMS][TILE_ROWS];
typedef words weight_tiles[TILE_ROWS][PANEL_VECTORS];

INLINE floats load_or_zeros(const float *x, int32_t start, int32_t count) {
  return start < count ? load_some(x + start, count - start) : splat(0);
}

INLINE void split_activations(term_tiles terms, packed_rows rows, int32_t start, int32_t depth) {
  for (int32_t i = 0; i < rows.count; i++) {
    const float *x = (const float *)(rows.data + i * rows.stride);
    floats first = load_or_zeros(x, start, depth), second = load_or_zeros(x, start + LANES, depth);
    UNROLLED for (int term = 0; term < TERMS; term++) {
      words low = (words)first & 0xffff0000, high = (words)second & 0xffff0000;
      terms[term][i] = low >> 16 | high;
      first -= (floats)low;
      second -= (floats)high;
    }
  }
}

INLINE words load_weights(const char *panel, int64_t k, int j, int32_t depth) {
  return k < depth ? (words)load_int16(panel + 2 * (k * PANEL + j * LANES)) : (words){0};
}

INLINE void pair_weights(weight_tiles pairs, const char *panel, int32_t start, int32_t depth) {
  for (int k = 0; k < TILE_ROWS; k++)
    UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
      pairs[k][j] = (load_weights(panel, start + k, j, depth) & 0xffff) |
                    load_weights(panel, start + k + LANES, j, depth) << 16;
}

/* Tiles 4 to 6 hold the terms, and 7 the weights. */
INLINE void add_bfloat16_step(term_tiles terms, weight_tiles pairs) {
  LOAD_TILE(4, terms[0], TILE_ROW_BYTES);
  LOAD_TILE(5, terms[1], TILE_ROW_BYTES);
  LOAD_TILE(6, terms[2], TILE_ROW_BYTES);
#define ADD_TERMS(j)                           \
  LOAD_TILE(7, &pairs[0][j], PANEL_ROW_BYTES); \
  ADD_BFLOAT16_PRODUCT(j, 4, 7);               \
  ADD_BFLOAT16_PRODUCT(j, 5, 7);               \
  ADD_BFLOAT16_PRODUCT(j, 6, 7);
  EACH_SUM(ADD_TERMS)
}

static void add_bfloat16_chunk(tile output, packed_rows rows, const char *panel, int32_t start,
                               int32_t depth, int32_t *shaped) {
  weight_tiles pairs[CHUNK_STEPS];
  term_tiles terms[CHUNK_STEPS];
  int steps = (int)least(CHUNK_STEPS, divide_up(depth - start, STEP));
  for (int s = 0; s < steps; s++) pair_weights(pairs[s], panel, start + s * STEP, depth);
  for (int32_t row = 0; row < rows.count; row += TILE_ROWS) {
    packed_rows part = {rows.data + row * rows.stride, rows.stride, NULL,
                        (int32_t)least(TILE_ROWS, rows.count - row), NULL};
    tile sums = {output.data + row * output.stride, output.stride};
    for (int s = 0; s < steps; s++) split_activations(terms[s], part, start + s * STEP, depth);
    shape_tiles(shaped, part.count, 7);
    if (start)
      load_sums(sums);
    else
      clear_sums();
    for (int s = 0; s < steps; s++) add_bfloat16_step(terms[s], pairs[s]);
    store_sums(sums);
  }
}

/* AMX sums in another order than AVX-512, so even one row takes this path. */
void amx_multiply_floats(tile output, packed_rows rows, const tolka_weight *matrix,
                         int32_t first_panel, int32_t panels) {
  if (matrix->layout.encoding != TOLKA_BFLOAT16) {
    kernels_avx512_vnni.multiply_floats(output, rows, matrix, first_panel, panels);
    return;
  }
  int32_t shaped = 0;
  for (int64_t p = first_panel; p < first_panel + panels; p++, output.data += PANEL)
    for (int32_t start = 0; start < matrix->depth; start += CHUNK_STEPS * STEP)
      add_bfloat16_chunk(output, rows, matrix->data + p * matrix->panel_bytes, start, matrix->depth,
                         &shaped);
  RELEASE_TILES();
}
