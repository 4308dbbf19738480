/* Float products. Weights of 16 bits are widened in registers, and sums are always float32. */

INLINE void float_tile(const int rows, const tolka_encoding encoding, tile output, const char *a,
                       int64_t a_stride, const char *panel, int32_t depth, const float *scales,
                       prefetcher ahead) {
  const int vector_bytes = LANES * item_bytes(encoding);
  floats sums[FLOAT_TILE_ROWS][PANEL_VECTORS] = {{{0}}};
  UNROLLED_TWICE for (int64_t k = 0; k < depth; k++) {
    floats weights[PANEL_VECTORS];
    prefetch_step(&ahead, PANEL_VECTORS * vector_bytes);
    UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
      weights[j] = load_encoded(panel + (k * PANEL_VECTORS + j) * vector_bytes, encoding);
    UNROLLED for (int i = 0; i < rows; i++) {
      floats x = splat(((const float *)(a + i * a_stride))[k]);
      UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
        sums[i][j] = multiply_add(x, weights[j], sums[i][j]);
    }
  }
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) {
      if (encoding == TOLKA_INT16) sums[i][j] *= load(scales + j * LANES);
      store(output.data + i * output.stride + j * LANES, sums[i][j]);
    }
}

INLINE void multiply_encoded(const tolka_encoding encoding, tile output, packed_rows rows,
                             const tolka_weight *matrix, int32_t first_panel, int32_t panels) {
  tiling plan =
      tiling_for(rows.count, FLOAT_TILE_ROWS, matrix->panel_bytes, PANEL * item_bytes(encoding));
  for (int64_t p = first_panel; p < first_panel + panels; p++, output.data += PANEL) {
    const char *panel = matrix->data + p * matrix->panel_bytes;
    const float *scales = encoding == TOLKA_INT16 ? matrix->scales + p * PANEL : NULL;
    for (int32_t t = 0, row = 0, height; t < plan.tiles; t++, row += height) {
      height = plan.height + (t < plan.taller);
      tile part = {output.data + row * output.stride, output.stride};
      prefetch_epilogue(rows.after, row, height, p - first_panel);
      prefetcher ahead = prefetcher_for(panel, plan, t);
      WITH_CONSTANT_ROWS(height, FLOAT_TILE_ROWS, float_tile, encoding, part,
                         rows.data + row * rows.stride, rows.stride, panel, matrix->depth, scales,
                         ahead)
    }
  }
}

static void multiply_floats(tile output, packed_rows rows, const tolka_weight *matrix,
                            int32_t first_panel, int32_t panels) {
  switch (matrix->layout.encoding) {
    case TOLKA_FLOAT16:
      multiply_encoded(TOLKA_FLOAT16, output, rows, matrix, first_panel, panels);
      break;
    case TOLKA_BFLOAT16:
      multiply_encoded(TOLKA_BFLOAT16, output, rows, matrix, first_panel, panels);
      break;
    case TOLKA_INT16:
      multiply_encoded(TOLKA_INT16, output, rows, matrix, first_panel, panels);
      break;
    default: multiply_encoded(TOLKA_FLOAT32, output, rows, matrix, first_panel, panels);
  }
}
