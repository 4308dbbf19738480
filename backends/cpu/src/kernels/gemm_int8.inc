/* Exact int8 products of weights, which are unsigned on x86, and signed activations. */

enum { QUAD_BYTES = PANEL * QUAD };

#if INT8_SATURATES
#include "gemm_int8_runs.inc"
#else
static void summarize(row_summary *summary, int8_t *row, int32_t count) {
  ints sums = {0};
  for (int32_t start = 0; start < count; start += QUAD * LANES)
    sums = dot_quads(sums, splat_int(0x01010101), (ints)load(row + start));
  summary->sum = sum_int_lanes(sums);
}
#endif

#if WITH_I8MM
#include "gemm_i8mm.inc"
#endif

/* Plain loops over whole blocks, which compilers turn into multiplications of int16 pairs. */
INLINE void dot_tiles(const int rows, int32_t *sums, const int8_t *const *weights, int32_t count,
                      const int16_t *x, int64_t depth) {
  const int tokens = rows == 1 ? LISTED_TILE : LISTED_TILE / 2;
  for (int32_t first = 0; first < count; first += tokens) {
    int32_t parts[LISTED_TILE][LISTED_TILE] = {{0}};
    for (int64_t k = 0; k < (depth & -TOLKA_ROTATION_BLOCK); k++)
      UNROLLED for (int i = 0; i < tokens; i++)
        UNROLLED for (int j = 0; j < rows; j++)
          parts[i][j] += (int16_t)weights[first + i][k] * x[j * depth + k];
    UNROLLED for (int i = 0; i < tokens; i++)
      UNROLLED for (int j = 0; j < rows; j++) sums[(first + i) * rows + j] = parts[i][j];
  }
}

static void multiply_listed(int32_t *sums, const int8_t *const *weights, int32_t count,
                            const int16_t *x, int32_t rows, int32_t depth) {
  WITH_CONSTANT_ROWS(rows, LISTED_TILE, dot_tiles, sums, weights, count, x, depth)
}

typedef ints int8_sums[INT8_TILE_ROWS][PANEL_VECTORS];

INLINE void start_int8(const int rows, int8_sums sums, const row_summary *summaries) {
  EACH_SUM(rows) sums[i][j] = splat_int(-INT8_OFFSET * summaries[i].sum);
}

INLINE void add_int8(const int rows, int8_sums sums, const char *a, int64_t a_stride,
                     const char *panel, int32_t depth, prefetcher ahead) {
#if WITH_I8MM
  add_by_octets(rows, sums, a, a_stride, panel, depth, ahead);
#else
  _Pragma("GCC unroll 1") for (int64_t start = 0; start < depth; start += 2 * QUAD)
    UNROLLED for (int64_t k = start; k < start + 2 * QUAD; k += QUAD) {
      ints weights[PANEL_VECTORS];
      prefetch_step(&ahead, QUAD_BYTES);
      UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
        weights[j] = (ints)load(panel + k * PANEL + j * sizeof(ints));
      UNROLLED for (int i = 0; i < rows; i++) {
        ints x = splat_quad(a + i * a_stride + k);
        UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
          sums[i][j] = dot_quads(sums[i][j], weights[j], x);
      }
    }
#endif
}

INLINE void end_int8(const int rows, tile output, int8_sums sums, const row_summary *summaries,
                     const char *panel, const float *scales) {
  UNROLLED for (int i = 0; i < rows; i++) {
    const spill *next = summaries[i].spills, *end = next + summaries[i].spill_count;
    for (; INT8_SATURATES && next < end; next++)
      UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) {
        ints weights = (ints)load(panel + (int64_t)next->column * PANEL + j * sizeof(ints));
        sums[i][j] = dot_quads(sums[i][j], weights, splat_quad(&next->quad));
      }
    UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
      store(output.data + i * output.stride + j * LANES,
            to_floats(sums[i][j]) * load(scales + j * LANES) * summaries[i].scale);
  }
}

INLINE void int8_tile(const int rows, tile output, const char *a, int64_t a_stride,
                      const row_summary *summaries, const char *panel, int32_t depth,
                      const float *scales, prefetcher ahead) {
  int8_sums sums;
  start_int8(rows, sums, summaries);
  add_int8(rows, sums, a, a_stride, panel, depth, ahead);
  end_int8(rows, output, sums, summaries, panel, scales);
}

/* For so few rows that memory sets the pace. It delivers two sequential streams faster than one,
 * so this takes a panel from each half of the range, and a stretch of each in turn. */
INLINE void stream_int8(const int rows, tile output, packed_rows a, const tolka_weight *matrix,
                        int64_t first_panel, int32_t panels) {
  enum { STRETCH = TOLKA_ROTATION_BLOCK };
  const char *data = matrix->data + first_panel * matrix->panel_bytes;
  for (int64_t p = 0, half = (panels + 1) / 2; p < half; p++) {
    int streams = p + half < panels ? 2 : 1;
    int8_sums kept[2], sums;
    for (int s = 0; s < 2; s++) start_int8(rows, kept[s], a.summaries);
    for (int64_t k = 0; k < matrix->depth; k += STRETCH)
      _Pragma("GCC unroll 1") for (int s = 0; s < streams; s++) {
        const char *next = data + (p + s * half) * matrix->panel_bytes + k * PANEL;
        EACH_SUM(rows) sums[i][j] = kept[s][i][j];
        add_int8(rows, sums, a.data + k, a.stride, next, STRETCH, one_of_two(next, QUAD_BYTES));
        EACH_SUM(rows) kept[s][i][j] = sums[i][j];
      }
    for (int64_t panel = p, s = 0; s < streams; s++, panel += half) {
      EACH_SUM(rows) sums[i][j] = kept[s][i][j];
      end_int8(rows, (tile){output.data + panel * PANEL, output.stride}, sums, a.summaries,
               data + panel * matrix->panel_bytes, matrix->scales + (first_panel + panel) * PANEL);
    }
  }
}

static void multiply_int8(tile output, packed_rows rows, const tolka_weight *matrix,
                          int32_t first_panel, int32_t panels) {
  if (rows.count <= STREAMED_ROWS) {
    WITH_CONSTANT_ROWS(rows.count, STREAMED_ROWS, stream_int8, output, rows, matrix, first_panel,
                       panels)
    return;
  }
#if INT8_SATURATES
  if (rows.count >= FEWEST_RUN_ROWS) {
    multiply_by_runs(output, rows, matrix, first_panel, panels);
    return;
  }
#endif
  tiling plan = tiling_for(rows.count, INT8_TILE_ROWS, matrix->panel_bytes, QUAD_BYTES);
  for (int64_t p = first_panel; p < first_panel + panels; p++, output.data += PANEL) {
    const char *panel = matrix->data + p * matrix->panel_bytes;
    for (int32_t t = 0, row = 0, height; t < plan.tiles; t++, row += height) {
      height = plan.height + (t < plan.taller);
      tile part = {output.data + row * output.stride, output.stride};
      prefetch_epilogue(rows.after, row, height, p - first_panel);
      WITH_CONSTANT_ROWS(height, INT8_TILE_ROWS, int8_tile, part, rows.data + row * rows.stride,
                         rows.stride, rows.summaries + row, panel, matrix->depth,
                         matrix->scales + p * PANEL, prefetcher_for(panel, plan, t))
    }
  }
}
