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

INLINE void prefetch_panel_of(tile part, int64_t first_row, int32_t rows, int64_t panel) {
  for (int64_t row = first_row; part.data && row < first_row + rows; row++)
    prefetch_bytes(part.data + row * part.stride + panel * PANEL, PANEL * sizeof(float));
}

INLINE void prefetch_epilogue(const epilogue *parts, int32_t first_row, int32_t rows, int64_t panel) {
  if (!parts) return;
  prefetch_panel_of(parts->output, first_row, rows, panel);
  prefetch_panel_of(parts->residual, first_row, rows, panel);
}

#define EACH_SUM(rows) \
  UNROLLED for (int i = 0; i < (rows); i++) UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)

/* `n` vectors of `count` lanes each. */
INLINE void finish_vectors(tolka_activation activation, const int n, int32_t count,
                           const epilogue *parts, int64_t row, int32_t column) {
#define PLACE(part) (parts->part.data + row * parts->part.stride + column + v * LANES)
  floats y[BUNDLE], gate[BUNDLE];
  EACH_VECTOR(n) y[v] = load(PLACE(product));
  if (parts->bias) EACH_VECTOR(n) y[v] += load_some(parts->bias + column + v * LANES, count);
  apply(activation, n, y);
  if (parts->gate.data) {
    EACH_VECTOR(n) gate[v] = load(PLACE(gate));
    if (parts->gate_bias)
      EACH_VECTOR(n) gate[v] += load_some(parts->gate_bias + column + v * LANES, count);
    EACH_VECTOR(n) y[v] *= gate[v];
  }
  if (parts->residual.data) EACH_VECTOR(n) y[v] += load_some(PLACE(residual), count);
  EACH_VECTOR(n) store_some(PLACE(output), y[v], count);
#undef PLACE
}

INLINE void finish_with(tolka_activation activation, epilogue parts, int32_t rows,
                        int32_t columns) {
  for (int32_t row = 0; row < rows; row++) {
    int32_t i = 0;
    for (; i + BUNDLE_LANES <= columns; i += BUNDLE_LANES)
      finish_vectors(activation, BUNDLE, LANES, &parts, row, i);
    for (; i < columns; i += LANES) finish_vectors(activation, 1, columns - i, &parts, row, i);
  }
}

static void finish(const epilogue *parts, int32_t rows, int32_t columns) {
  WITH_CONSTANT_ACTIVATION(parts->activation, finish_with, *parts, rows, columns)
}
