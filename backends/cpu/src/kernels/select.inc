/* Passes over a row of logits. */

/* Put a candidate in its place among the first `last + 1`, over the one at `last`. */
INLINE void insert(int32_t *indices, float *values, int32_t last, int32_t index, float value) {
  for (; last > 0 && value > values[last - 1]; last--) {
    values[last] = values[last - 1];
    indices[last] = indices[last - 1];
  }
  values[last] = value;
  indices[last] = index;
}

static void top(int32_t *indices, float *values, int32_t k, const float *x, int32_t count) {
  for (int32_t i = 0; i < k; i++) insert(indices, values, i, i, x[i]);
  for (int32_t start = k; start < count; start += BUNDLE_LANES) {
    if (start + BUNDLE_LANES <= count && !any_greater(bundle_peak(x + start), splat(values[k - 1])))
      continue;
    for (int32_t i = start; i < count && i < start + BUNDLE_LANES; i++)
      if (x[i] > values[k - 1]) insert(indices, values, k - 1, i, x[i]);
  }
}

/* Long sums are made of short ones, so that small terms are not lost against a large total. */
enum { SHORT_SUM = 64 * LANES };

static float sum_exp(float *output, const float *x, int32_t count, float shift, float scale,
                     const float *next) {
  double total = 0;
  int32_t whole = count / LANES * LANES;
  for (int32_t start = 0; start < whole; start += SHORT_SUM) {
    floats sum = {0};
    for (int64_t i = start, end = least(whole, start + SHORT_SUM); i < end; i += BUNDLE_LANES) {
      if (next) prefetch_bytes(next + i, BUNDLE_LANES * sizeof(float));
      sum = add_all_exps(sum, output, x, i, least(end, i + BUNDLE_LANES), shift, scale);
    }
    total += sum_lanes(sum);
  }
  floats term = (load_some(x + whole, count - whole) - shift) * scale;
  exp_bounded(1, &term);
  if (output) store_some(output + whole, term, count - whole);
  return (float)(total + sum_lanes(where(lanes_below(count - whole), term, splat(0))));
}

/* Each term goes to the lane and the short sum that it has in `sum_exp`, so the bits are the same. */
static float sum_listed(const int32_t *indices, const float *terms, int32_t count, int32_t size) {
  double total = 0;
  for (int32_t i = 0, whole = size / LANES * LANES; i < count;) {
    float lanes[LANES] = {0};
    int64_t end = indices[i] < whole ? least(whole, round_up(indices[i] + 1, SHORT_SUM)) : size;
    for (; i < count && indices[i] < end; i++) lanes[indices[i] & (LANES - 1)] += terms[i];
    total += sum_lanes(load(lanes));
  }
  return (float)total;
}

static float sum_from(const float *weights, const float *x, int32_t count, float threshold) {
  double total = 0;
  for (int32_t start = 0; start < count; start += SHORT_SUM) {
    floats sum = {0};
    for (int32_t i = start, end = (int32_t)least(count, start + SHORT_SUM); i < end; i += LANES) {
      ints counted = (load_some(x + i, count - i) >= threshold) & lanes_below(count - i);
      sum += where(counted, weights ? load_some(weights + i, count - i) : splat(1), splat(0));
    }
    total += sum_lanes(sum);
  }
  return (float)total;
}
