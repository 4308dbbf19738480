/* The loop of an int8 tile with Arm's i8mm, which multiplies two rows by two outputs at once.
 * It reads the same panels as the loop over quads, and reaches the same integers. */

/* While the loop runs, `sums[i][j]` holds the first two outputs of vector j for rows i and i + 1,
 * and `sums[i + 1][j]` the last two. Exchanging halves converts either way. */
INLINE void exchange_halves(const int rows, ints sums[][PANEL_VECTORS]) {
  UNROLLED for (int i = 0; i + 1 < rows; i += 2)
    UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) {
      ints upper = sums[i][j], lower = sums[i + 1][j];
      sums[i][j] = SHUFFLE(upper, lower, LOWER_BLOCKS, 2);
      sums[i + 1][j] = SHUFFLE(upper, lower, UPPER_BLOCKS, 2);
    }
}

INLINE void add_by_octets(const int rows, ints sums[][PANEL_VECTORS], const char *a,
                          int64_t a_stride, const char *panel, int32_t depth, prefetcher ahead) {
  exchange_halves(rows, sums);
  for (int64_t k = 0; k < depth; k += 2 * QUAD) {
    const int8_t *x = (const int8_t *)a + k;
    ints pairs[INT8_TILE_ROWS / 2];
    UNROLLED for (int i = 0; i + 1 < rows; i += 2)
      pairs[i / 2] = (ints)vcombine_s8(vld1_s8(x + i * a_stride), vld1_s8(x + (i + 1) * a_stride));
    prefetch_step(&ahead, PANEL * QUAD);
    prefetch_step(&ahead, PANEL * QUAD);
    UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) {
      ints first = (ints)load(panel + k * PANEL + j * sizeof(ints));
      ints second = (ints)load(panel + (k + QUAD) * PANEL + j * sizeof(ints));
      UNROLLED for (int i = 0; i + 1 < rows; i += 2) {
        sums[i][j] = dot_octets(sums[i][j], pairs[i / 2], SHUFFLE(first, second, ZIP, 0));
        sums[i + 1][j] = dot_octets(sums[i + 1][j], pairs[i / 2], SHUFFLE(first, second, ZIP, 2));
      }
      if (rows % 2) {
        const int8_t *last = x + (rows - 1) * a_stride;
        sums[rows - 1][j] = dot_quads(sums[rows - 1][j], first, splat_quad(last));
        sums[rows - 1][j] = dot_quads(sums[rows - 1][j], second, splat_quad(last + QUAD));
      }
    }
  }
  exchange_halves(rows, sums);
}
