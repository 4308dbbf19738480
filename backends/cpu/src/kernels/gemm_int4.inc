/* Products of int4 weights, which stay packed, with activations rounded to int8 in groups. */

enum { GROUP_QUADS = TOLKA_INT4_GROUP / QUAD, GROUP_VECTORS = TOLKA_INT4_GROUP / LANES };

static void round_groups(int8_t *output, const float *x, int32_t count) {
  group_summary *summary = (group_summary *)(output + count);
  for (int32_t start = 0; start < count; start += TOLKA_ROTATION_BLOCK) {
    ints rounded[BLOCK_VECTORS];
    UNROLLED for (int first = 0; first < BLOCK_VECTORS; first += GROUP_VECTORS, summary++) {
      const float *group = x + start + first * LANES;
      ints peaks = {0}, sums = {0};
      UNROLLED for (int i = 0; i < GROUP_VECTORS; i++)
        peaks = track_peak(peaks, load(group + i * LANES));
      float peak = peak_of(peaks);
      ints usable = splat_int(-can_round(peak));
      UNROLLED for (int i = 0; i < GROUP_VECTORS; i++)
        sums += rounded[first + i] = round_scaled(load(group + i * LANES), 127 / peak) & usable;
      *summary = (group_summary){peak / 127, peak / 127 * (float)sum_int_lanes(sums)};
    }
    UNROLLED for (int i = 0; i < BLOCK_VECTORS; i += QUAD)
      store_low_bytes(output + start + i * LANES, rounded + i);
  }
}

/* Weights below 16 cannot overflow 16 bits within a group, so they are widened only once. */
INLINE ints dot_group(const ints weights[GROUP_QUADS], const char *activations) {
  ints sum = {0};
  UNROLLED for (int q = 0; q < GROUP_QUADS; q++) {
#if INT8_SATURATES
    sum = add_pair_products(sum, weights[q], splat_quad(activations + q * QUAD));
#else
    sum = dot_quads(sum, weights[q], splat_quad(activations + q * QUAD));
#endif
  }
#if INT8_SATURATES
  sum = sum_pairs(sum);
#endif
  return sum;
}

enum { NIBBLE_BYTES = PANEL * TOLKA_INT4_GROUP / 2, GROUP_BYTES = PANEL * INT4_GROUP_BYTES };

/* Add group `g` of one panel to the outputs. */
INLINE void add_group(tile output, packed_rows rows, const char *group, int32_t g, int32_t depth) {
  prefetcher ahead = one_of_two(group, GROUP_BYTES);
  prefetch_step(&ahead, GROUP_BYTES);
  for (int j = 0; j < PANEL_VECTORS; j++) {
    ints weights[GROUP_QUADS];
    UNROLLED for (int q = 0; q < GROUP_QUADS / 2; q++) {
      words both = (words)load(group + q * QUAD_BYTES + j * sizeof(ints));
      weights[q] = (ints)(both & 0x0f0f0f0f);
      weights[q + GROUP_QUADS / 2] = (ints)(both >> 4 & 0x0f0f0f0f);
    }
    floats scales = load_float16(group + NIBBLE_BYTES + 2 * j * LANES);
    floats offsets = load_float16(group + NIBBLE_BYTES + 2 * (PANEL + j * LANES));
    const char *row = rows.data;
    float *sum = output.data + j * LANES;
    for (int32_t i = 0; i < rows.count; i++, row += rows.stride, sum += output.stride) {
      group_summary summary = ((const group_summary *)(row + depth))[g];
      floats product = to_floats(dot_group(weights, row + g * TOLKA_INT4_GROUP));
      floats term = multiply_add(product, scales * summary.scale, offsets * summary.sum);
      store(sum, g ? load(sum) + term : term);
    }
  }
}

static void multiply_int4(tile output, packed_rows rows, const tolka_weight *matrix,
                          int32_t first_panel, int32_t panels) {
  const char *data = matrix->data + first_panel * matrix->panel_bytes;
  int32_t depth = matrix->depth;
  packed_rows one = {rows.data, 0, NULL, 1, NULL};
  for (int64_t p = 0, half = (panels + 1) / 2; p < half; p++)
    for (int32_t g = 0; g < depth / TOLKA_INT4_GROUP; g++)
      for (int64_t panel = p; panel < panels; panel += half) {
        tile part = {output.data + panel * PANEL, output.stride};
        const char *group = data + panel * matrix->panel_bytes + g * GROUP_BYTES;
        /* With a constant single row, the activations stay in registers across the panel. */
        if (rows.count == 1)
          add_group(part, one, group, g, depth);
        else
          add_group(part, rows, group, g, depth);
      }
}
