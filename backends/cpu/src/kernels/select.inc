/* Passes over a row of logits. */

/* Only the block with the largest value is searched for its place. */
static int32_t find_best(const float *x, int32_t count) {
  enum { BLOCK = 4 * BUNDLE_LANES };
  int32_t best = 0, whole = count / BUNDLE_LANES * BUNDLE_LANES;
  float peak = x[0];
  for (int32_t start = 0; start < whole; start += BLOCK) {
    floats peaks = bundle_peak(x + start);
    for (int32_t i = start + BUNDLE_LANES; i < least(whole, start + BLOCK); i += BUNDLE_LANES)
      peaks = larger(peaks, bundle_peak(x + i));
    float own = largest_lane(peaks);
    if (own > peak) peak = own, best = start;
  }
  for (int32_t i = whole; i < count; i++)
    if (x[i] > peak) peak = x[i], best = i;
  floats countdown = to_floats(LANES - (ints){EACH_LANE(INDEX, 0)});
  for (; best < whole; best += LANES) {
    floats found = where(load(x + best) >= peak, countdown, splat(0));
    if (any_greater(found, splat(0))) return best + LANES - (int32_t)largest_lane(found);
  }
  return (int32_t)least(best, count - 1); /* A NaN equals nothing. */
}

static int32_t list_from(int32_t *indices, const float *x, int32_t count, float threshold) {
  int32_t found = 0;
  for (int32_t start = 0; start < count; start += BUNDLE_LANES) {
    if (start + BUNDLE_LANES <= count && largest_lane(bundle_peak(x + start)) < threshold) continue;
    for (int32_t i = start; i < least(count, start + BUNDLE_LANES); i++) {
      indices[found] = i;
      found += x[i] >= threshold;
    }
  }
  return found;
}

enum { MOST_CANDIDATES = 2 * MOST_SORTED + 2 * BUNDLE_LANES };

/* The `k` best candidates in order, where the earlier of two equal ones is the better. Each one's
 * rank is a count, so no branch depends on the values. */
static void sort_best(int32_t *best, int32_t k, const int32_t *candidates, int32_t count,
                      const float *x) {
  /* As integers, NaN has a place in the order too. */
  int32_t keys[MOST_CANDIDATES + LANES], sorted[MOST_CANDIDATES];
  for (int32_t i = 0; i < count; i++) keys[i] = ordered_bits(x[candidates[i]] + 0.0f);
  store(keys + count, splat(0));
  for (int32_t start = 0; start < count; start += LANES) {
    ints own = (ints)load(keys + start), ranks = splat_int(start);
    int32_t end = (int32_t)least(count, start + LANES);
    for (int32_t i = 0; i < start; i++) ranks += own > keys[i];
    for (int32_t i = start; i < end; i++)
      ranks -= (own < keys[i]) | ((own == keys[i]) & ~lanes_below(i - start + 1));
    for (int32_t i = end; i < count; i++) ranks -= own < keys[i];
    for (int32_t i = start; i < end; i++) sorted[ranks[i - start]] = candidates[i];
  }
  memcpy(best, sorted, k * sizeof *best);
}

/* Whatever beats the `k` best so far is listed, and a full list is cut back to `k`. */
static void find_several(int32_t *indices, int32_t k, const float *x, int32_t count) {
  int32_t candidates[MOST_CANDIDATES], found = k;
  for (int32_t i = 0; i < k; i++) candidates[i] = i;
  float threshold = -INFINITY;
  for (int32_t start = k; start < count; start += BUNDLE_LANES) {
    if (start + BUNDLE_LANES <= count && !any_greater(bundle_peak(x + start), splat(threshold)))
      continue;
    for (int32_t i = start; i < least(count, start + BUNDLE_LANES); i++) {
      candidates[found] = i;
      found += x[i] > threshold;
    }
    if (found < 2 * k + LANES) continue;
    sort_best(candidates, k, candidates, found, x);
    found = k;
    threshold = x[candidates[k - 1]];
  }
  sort_best(indices, k, candidates, found, x);
}

/* Its time grows with the square of `k`. */
static void find_many(int32_t *indices, int32_t k, const float *x, int32_t count) {
  for (int32_t i = 0; i < count; i++) {
    int32_t to = (int32_t)least(i, k);
    for (; to && x[i] > x[indices[to - 1]]; to--)
      if (to < k) indices[to] = indices[to - 1];
    if (to < k) indices[to] = i;
  }
}

static void top(int32_t *indices, float *values, int32_t k, const float *x, int32_t count) {
  if (k == 1)
    *indices = find_best(x, count);
  else if (k <= MOST_SORTED)
    find_several(indices, k, x, count);
  else
    find_many(indices, k, x, count);
  for (int32_t i = 0; i < k; i++) values[i] = x[indices[i]];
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
