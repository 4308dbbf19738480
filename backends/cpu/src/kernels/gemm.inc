/* What the float and int8 products share: prefetching, and the work after a product. */

/* A tile takes one step along the depth in a few cycles, and memory answers in hundreds. */
enum { STREAM_DISTANCE = 3072, NEAR_DISTANCE = 1024 };

typedef struct {
  uintptr_t address;
  int64_t step;
  bool is_near; /* Into the first-level cache, not the second. */
} prefetcher;

/* For one of two streams that are read in turns. Near is faster on Zen 3. Intel's server cores,
 * which have AVX-512, can keep only few reads to the first level in flight. */
INLINE prefetcher one_of_two(const char *next, int step_bytes) {
  bool is_near = LANES < 16;
  return (prefetcher){(uintptr_t)next + (is_near ? NEAR_DISTANCE : STREAM_DISTANCE), step_bytes,
                      is_near};
}

/* Rows in tiles of nearly equal height: a last one of a row or two would be bound by latency. */
typedef struct {
  int32_t tiles, height;
  int32_t taller; /* So many tiles have one more row. */
  int64_t prefetch_step, prefetch_share, prefetch_lead;
} tiling;

/* With one tile of rows, a panel is read once and the prefetches run just ahead. With more, each
 * tile fetches its share of the next panel, so that memory is busy all the while. */
INLINE tiling tiling_for(int32_t rows, int most_rows, int64_t panel_bytes, int step_bytes) {
  int32_t tiles = (rows + most_rows - 1) / most_rows, step = (step_bytes + tiles - 1) / tiles;
  return (tiling){tiles, rows / tiles, rows % tiles, step, step * (panel_bytes / step_bytes),
                  tiles == 1 ? STREAM_DISTANCE : panel_bytes};
}

INLINE prefetcher prefetcher_for(const char *panel, tiling plan, int32_t index) {
  uintptr_t next = (uintptr_t)panel + plan.prefetch_lead + index * plan.prefetch_share;
  return (prefetcher){next, plan.prefetch_step, false};
}

INLINE void prefetch_step(prefetcher *ahead, int step_bytes) {
  UNROLLED for (int line = 0; line < step_bytes; line += CACHE_LINE) {
    if (line && ahead->step <= CACHE_LINE) break;
    if (ahead->is_near)
      __builtin_prefetch((const void *)(ahead->address + line), 0, 3);
    else
      __builtin_prefetch((const void *)(ahead->address + line), 0, 2);
  }
  ahead->address += ahead->step;
}

#define EACH_SUM(rows) \
  UNROLLED for (int i = 0; i < (rows); i++) UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)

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
