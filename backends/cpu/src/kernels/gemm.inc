/* What the float and int8 products share: prefetching, and the work after a product. */

/* A tile takes one step along the depth in a few cycles, and memory answers in hundreds. */
enum { STREAM_DISTANCE = 3072 };

typedef struct {
  uintptr_t address;
  int64_t step;
} prefetcher;

/* With one tile of rows, a panel is read once and the prefetches run just ahead. With more, each
 * tile fetches its share of the next panel, so that memory is busy all the while. */
INLINE prefetcher prefetcher_for(const char *panel, int64_t panel_bytes, int step_bytes,
                                 int32_t index, int32_t tiles) {
  if (tiles == 1) return (prefetcher){(uintptr_t)panel + STREAM_DISTANCE, step_bytes};
  uint32_t step = (step_bytes + tiles - 1) / tiles, share = (uint32_t)(panel_bytes / step_bytes);
  int64_t offset = (int64_t)index * step * share;
  return offset < panel_bytes ? (prefetcher){(uintptr_t)panel + panel_bytes + offset, step}
                              : (prefetcher){(uintptr_t)panel, 0};
}

INLINE void prefetch_step(prefetcher *ahead, int step_bytes) {
  UNROLLED for (int line = 0; line < step_bytes; line += CACHE_LINE)
    __builtin_prefetch((const void *)(ahead->address + line), 0, 2);
  ahead->address += ahead->step;
}

INLINE floats finish_vector(tolka_activation activation, const epilogue *parts, int64_t row,
                            int32_t column, int32_t count) {
  floats y = load(parts->product.data + row * parts->product.stride + column);
  if (parts->bias) y += load_some(parts->bias + column, count);
  y = apply(activation, y);
  if (parts->gate.data) {
    floats gate = load(parts->gate.data + row * parts->gate.stride + column);
    y *= parts->gate_bias ? gate + load_some(parts->gate_bias + column, count) : gate;
  }
  if (parts->residual.data)
    y += load_some(parts->residual.data + row * parts->residual.stride + column, count);
  return y;
}

INLINE void finish_with(tolka_activation activation, epilogue parts, int32_t rows,
                        int32_t columns) {
  for (int32_t row = 0; row < rows; row++) {
    float *output = parts.output.data + row * parts.output.stride;
    int32_t i = 0;
    for (; i + LANES <= columns; i += LANES)
      store(output + i, finish_vector(activation, &parts, row, i, LANES));
    if (i < columns)
      store_some(output + i, finish_vector(activation, &parts, row, i, columns - i), columns - i);
  }
}

static void finish(const epilogue *parts, int32_t rows, int32_t columns) {
  WITH_CONSTANT_ACTIVATION(parts->activation, finish_with, *parts, rows, columns)
}
