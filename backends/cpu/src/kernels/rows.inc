/* Kernels that work along one row. */

INLINE floats centered(const float *x, int32_t count, float mean) {
  floats difference = load_some(x, count) - mean;
  return count >= LANES ? difference : where(lanes_below(count), difference, splat(0));
}

/* The mean of `x - mean`, or of its square. Several sums at once hide the latency of each. */
INLINE float moment(const float *x, int32_t count, float mean, const bool square) {
#define ADD(sum, value) sum = square ? multiply_add(value, value, sum) : sum + (value)
  floats sums[BUNDLE] = {{0}};
  int32_t i = 0;
  for (; i + BUNDLE_LANES <= count; i += BUNDLE_LANES)
    EACH_VECTOR(BUNDLE) ADD(sums[v], load(x + i + v * LANES) - mean);
  for (; i < count; i += LANES) ADD(sums[0], centered(x + i, count - i, mean));
#undef ADD
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3])) / (float)count;
}

INLINE void normalize_vector(float *output, const float *x, int32_t i, int32_t count, float mean,
                             float scale, const float *gain, const float *bias) {
  floats y = (load_some(x + i, count) - mean) * scale;
  if (gain) y *= load_some(gain + i, count);
  if (bias) y += load_some(bias + i, count);
  store_some(output + i, y, count);
}

static void normalize(float *output, const float *x, int32_t count,
                      const tolka_normalization *norm) {
  const float *gain = norm->gain ? (const float *)norm->gain->data : NULL;
  const float *bias = norm->bias ? (const float *)norm->bias->data : NULL;
  int32_t width = norm->width;
  for (; count > 0; count -= width, x += width, output += width) {
    float mean = norm->centered ? moment(x, width, 0, false) : 0;
    float variance = moment(x, width, mean, true);
    /* An overflow must surface as NaN, not as a row of zeros. */
    float scale = isinf(variance) ? NAN : 1 / sqrtf(variance + norm->epsilon);
    int32_t i = 0;
    for (; i + LANES <= width; i += LANES)
      normalize_vector(output, x, i, LANES, mean, scale, gain, bias);
    if (i < width) normalize_vector(output, x, i, width - i, mean, scale, gain, bias);
  }
}

INLINE void activate_with(tolka_activation activation, float *output, const float *x, int32_t count,
                          float input_scale, float output_scale) {
  for (int32_t i = 0; i < count; i += LANES) {
    floats y = load_some(x + i, count - i) * input_scale;
    apply(activation, 1, &y);
    store_some(output + i, y * output_scale, count - i);
  }
}

static void activate(float *output, const float *x, int32_t count, tolka_activation activation,
                     float input_scale, float output_scale) {
  WITH_CONSTANT_ACTIVATION(activation, activate_with, output, x, count, input_scale, output_scale)
}

static void scale_rows(tile output, tile x, int32_t rows, int32_t count, const float *factors,
                       int32_t factor_stride) {
  for (; rows > 0; rows--, output.data += output.stride, x.data += x.stride, factors += factor_stride)
    for (int32_t i = 0; i < count; i += LANES)
      store_some(output.data + i, load_some(x.data + i, count - i) * *factors, count - i);
}

static void add_scaled(float *output, const float *a, const float *b, float scale, int32_t count) {
  for (int32_t i = 0; i < count; i += LANES) {
    floats y = multiply_add(load_some(b + i, count - i), splat(scale), load_some(a + i, count - i));
    store_some(output + i, y, count - i);
  }
}

static void add_product(float *sum, const float *a, const float *b, int32_t count) {
  for (int32_t i = 0; i < count; i += LANES) {
    int32_t left = count - i;
    floats y = multiply_add(load_some(a + i, left), load_some(b + i, left), load_some(sum + i, left));
    store_some(sum + i, y, left);
  }
}

static void rotary(float *restrict output, const float *restrict x, int32_t count,
                   const float *restrict angles, int32_t pairs, int32_t head_width,
                   bool interleaved) {
  const float *sines = angles, *cosines = angles + pairs;
  for (; count > 0; count -= head_width, x += head_width, output += head_width) {
    if (interleaved)
      for (int32_t i = 0; i < pairs; i++) {
        output[2 * i] = x[2 * i] * cosines[i] - x[2 * i + 1] * sines[i];
        output[2 * i + 1] = x[2 * i + 1] * cosines[i] + x[2 * i] * sines[i];
      }
    else
      for (int32_t i = 0; i < pairs; i += LANES) {
        int32_t left = pairs - i;
        floats a = load_some(x + i, left), b = load_some(x + pairs + i, left);
        floats sine = load_some(sines + i, left), cosine = load_some(cosines + i, left);
        store_some(output + i, a * cosine - b * sine, left);
        store_some(output + pairs + i, b * cosine + a * sine, left);
      }
    for (int32_t i = 2 * pairs; i < head_width; i++) output[i] = x[i];
  }
}
