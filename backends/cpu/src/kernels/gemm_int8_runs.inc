/* Exact int8 products on x86 without VNNI, where neighbouring products are added in 16 bits.
 *
 * The plain sequence widens each such sum at once, with a second multiplication. Here the four
 * quads of a run are summed in 16 bits first, so four multiplications share one widening. Two
 * things could go wrong, and both are ruled out beforehand:
 *
 * - A pair saturates. Weights reach 255, so two neighbouring activations may sum to at most 128.
 * - A run's sum leaves 16 bits. On the way it may wrap around, as long as the true sum of its eight
 *   signed products fits. By Cauchy and Schwarz it does if the lengths of the eight weights and of
 *   the eight activations multiply to less than 2^15.
 *
 * After the rotation, about one quad of activations in twenty breaks a limit. `summarize` takes most
 * of it out of the row and lists that as a spill, which is multiplied afterwards. About one run of
 * weights in seventy is too long, and is multiplied in two halves. So the result is the same
 * integer as with VNNI. */

enum {
  RUN_QUADS = RUN / QUAD,
  LONGEST_WEIGHTS = 216,
  LONGEST_ACTIVATIONS = INT16_MAX / LONGEST_WEIGHTS,
  LARGEST_PAIR = 128,
  /* The sums of so many rows and panels stay in the first-level cache. */
  RUN_ROWS = 32,
  FEWEST_RUN_ROWS = 3,
  RUN_PANELS = MAX_PANEL / PANEL
};

typedef int8_t signed_bytes __attribute__((vector_size(4 * LANES)));
typedef uint8_t unsigned_bytes __attribute__((vector_size(4 * LANES)));

INLINE shorts pair_sums(ints quads) {
  return (shorts)add_pair_products((ints){0}, splat_int(0x01010101), quads);
}

/* A quarter of each pair's squared length, rounded up, so that four of them fit in 16 bits. */
INLINE shorts pair_energies(ints quads) {
  ints sizes = byte_magnitudes(quads);
  return (shorts)add_pair_products(splat_int(0x00030003), sizes, sizes) >> 2;
}

INLINE shorts neighbour(shorts x, const int distance) {
  return (shorts)(distance == 1 ? SHUFFLE((ints)x, (ints)x, PARTNER, 1)
                                : SHUFFLE((ints)x, (ints)x, PARTNER, 2));
}

/* Each quad gets its run's two sums: of the first pairs, and of the second ones. */
INLINE halfwords run_sums(shorts x) {
  halfwords sums = (halfwords)x + (halfwords)neighbour(x, 1);
  return sums + (halfwords)neighbour((shorts)sums, 2);
}

INLINE shorts is_longer(shorts energies, const int length) {
  return (shorts)run_sums(energies) > (int16_t)(length * length / 4);
}

static void mark_long_runs(uint8_t *marks, const int8_t *row, int32_t count) {
  for (int32_t start = 0; start < count; start += QUAD * LANES) {
    shorts energies = pair_energies((ints)load(row + start));
    uint32_t lanes = lanes_set((ints)is_longer(energies, LONGEST_WEIGHTS)) & 0x1111;
    /* Other threads mark the same panel for their own rows. */
    for (; lanes; lanes &= lanes - 1)
      __atomic_store_n(marks + (start + QUAD * __builtin_ctz(lanes)) / RUN, 1, __ATOMIC_RELAXED);
  }
}

/* Spills the quads that saturate, and the largest of each run that is too long. A quad's second
 * spill leaves zeros, so it has no third. */
INLINE ints spill_excess(row_summary *summary, ints quads, int32_t column) {
  for (;;) {
    shorts pairs = pair_sums(quads), energies = pair_energies(quads);
    shorts saturating = (pairs > LARGEST_PAIR) | (pairs < -LARGEST_PAIR);
    shorts too_long = is_longer(energies, LONGEST_ACTIVATIONS);
    if (!lanes_set((ints)(saturating | too_long))) return quads;
    shorts next = neighbour(energies, 1);
    too_long &= (energies >= next) & (energies >= neighbour(energies, 2)) &
                (energies >= neighbour(next, 2));
    ints chosen = (ints)(saturating | too_long) != 0;
    ints excess = clamp_bytes(quads, LARGEST_PAIR / 2) & chosen;
    quads = (ints)((signed_bytes)quads - (signed_bytes)excess);
    for (uint32_t lanes = lanes_set(chosen); lanes; lanes &= lanes - 1) {
      int lane = __builtin_ctz(lanes);
      summary->spills[summary->spill_count++] = (spill){column + QUAD * lane, excess[lane]};
    }
  }
}

/* After the row, each run gets what cancels the weights' offset in its two sums. */
static void summarize(row_summary *summary, int8_t *row, int32_t count) {
  ints whole = {0}, kept = {0};
  summary->spill_count = 0;
  for (int32_t start = 0; start < count; start += QUAD * LANES) {
    ints quads = (ints)load(row + start);
    whole += sum_pairs((ints)pair_sums(quads));
    quads = spill_excess(summary, quads, start);
    store(row + start, (floats)quads);
    kept += sum_pairs((ints)pair_sums(quads));
    ints offsets = (ints)(run_sums(pair_sums(quads)) * (uint16_t)-INT8_OFFSET);
    UNROLLED for (int lane = 0; lane < LANES; lane += RUN_QUADS)
      memcpy(row + count + start / RUN_QUADS + lane, &(int32_t){offsets[lane]}, QUAD);
  }
  summary->sum = sum_int_lanes(whole);
  summary->spilled_sum = sum_int_lanes(whole - kept);
}

typedef ints run_weights[RUN_QUADS][PANEL_VECTORS];
typedef ints row_sums[RUN_PANELS * PANEL_VECTORS];

/* `x` points to the first row's run, and `offsets` to what `summarize` left for it. */
INLINE void add_run(ints *sums, const ints *end, run_weights weights, const char *x,
                    const char *offsets, int64_t stride) {
  _Pragma("GCC unroll 1") for (; sums < end; sums += RUN_PANELS * PANEL_VECTORS) {
    ints pairs[PANEL_VECTORS];
    UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) pairs[j] = splat_quad(offsets);
    UNROLLED for (int q = 0; q < RUN_QUADS; q++) {
      ints quad = splat_quad(x + q * QUAD);
      UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
        pairs[j] = in_register(add_pair_products(pairs[j], weights[q][j], quad));
    }
    UNROLLED for (int j = 0; j < PANEL_VECTORS; j++) sums[j] += sum_pairs(pairs[j]);
    x += stride;
    offsets += stride;
  }
}

/* The two halves sum to the weights, and neither has a value beyond 64. */
INLINE ints half_of(ints weights, int which) {
  unsigned_bytes whole = (unsigned_bytes)weights, lower = whole >> 1;
  return (ints)((which ? whole - lower : lower) + INT8_OFFSET / 2);
}

INLINE void add_panel(ints *sums, packed_rows rows, const tolka_weight *matrix, int64_t panel) {
  const char *data = matrix->data + panel * matrix->panel_bytes;
  const uint8_t *marks = matrix->long_runs + panel * (matrix->depth / RUN);
  const ints *end = sums + rows.count * RUN_PANELS * PANEL_VECTORS;
  prefetcher ahead = {(uintptr_t)data + STREAM_DISTANCE, RUN * PANEL, false};
  for (int64_t run = 0, runs = matrix->depth / RUN; run < runs; run++, data += RUN * PANEL) {
    const char *x = rows.data + run * RUN, *offsets = rows.data + matrix->depth + run * QUAD;
    prefetch_step(&ahead, RUN * PANEL);
    run_weights weights;
#define EACH_WEIGHT \
  UNROLLED for (int q = 0; q < RUN_QUADS; q++) UNROLLED for (int j = 0; j < PANEL_VECTORS; j++)
#define WEIGHT (ints) load(data + q * QUAD_BYTES + j * sizeof(ints))
    if (__builtin_expect(!marks[run], 1)) {
      EACH_WEIGHT weights[q][j] = WEIGHT;
      add_run(sums, end, weights, x, offsets, rows.stride);
      continue;
    }
    UNROLLED for (int which = 0; which < 2; which++) {
      EACH_WEIGHT weights[q][j] = half_of(WEIGHT, which);
      add_run(sums, end, weights, x, offsets, rows.stride);
    }
#undef WEIGHT
#undef EACH_WEIGHT
  }
}

/* Several panels at once, since the end of each row's list of spills is a mispredicted branch. */
INLINE void end_row(const int panels, float *output, const ints *kept, const row_summary *summary,
                    const tolka_weight *matrix, int64_t first_panel) {
  const char *data = matrix->data + first_panel * matrix->panel_bytes;
  const float *scales = matrix->scales + first_panel * PANEL;
  row_sums sums;
  UNROLLED for (int v = 0; v < panels * PANEL_VECTORS; v++)
    sums[v] = kept[v] - INT8_OFFSET * summary->spilled_sum;
  for (const spill *next = summary->spills, *end = next + summary->spill_count; next < end; next++)
    UNROLLED for (int v = 0; v < panels * PANEL_VECTORS; v++) {
      const char *quads = data + v / PANEL_VECTORS * matrix->panel_bytes + next->column * PANEL;
      ints weights = (ints)load(quads + v % PANEL_VECTORS * sizeof(ints));
      sums[v] = dot_quads(sums[v], weights, splat_quad(&next->quad));
    }
  UNROLLED for (int v = 0; v < panels * PANEL_VECTORS; v++)
    store(output + v * LANES, to_floats(sums[v]) * load(scales + v * LANES) * summary->scale);
}

INLINE void end_rows(const int panels, tile output, row_sums *sums, packed_rows rows,
                     const tolka_weight *matrix, int64_t first_panel) {
  for (int32_t i = 0; i < rows.count; i++)
    end_row(panels, output.data + i * output.stride, sums[i], rows.summaries + i, matrix,
            first_panel);
}

static void multiply_by_runs(tile output, packed_rows rows, const tolka_weight *matrix,
                             int32_t first_panel, int32_t panels) {
  row_sums sums[RUN_ROWS];
  int32_t height = (int32_t)divide_up(rows.count, divide_up(rows.count, RUN_ROWS));
  for (int32_t first = 0; first < panels; first += RUN_PANELS)
    for (int32_t row = 0; row < rows.count; row += height) {
      packed_rows part = {rows.data + row * rows.stride, rows.stride, rows.summaries + row,
                          (int32_t)least(height, rows.count - row), NULL};
      int32_t count = (int32_t)least(RUN_PANELS, panels - first);
      memset(sums, 0, part.count * sizeof *sums);
      for (int32_t p = 0; p < count; p++)
        add_panel(sums[0] + p * PANEL_VECTORS, part, matrix, first_panel + first + p);
      tile to = {output.data + row * output.stride + first * PANEL, output.stride};
      WITH_CONSTANT_ROWS(count, RUN_PANELS, end_rows, to, sums, part, matrix, first_panel + first)
    }
}
