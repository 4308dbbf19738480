/* Kernels that work along one row. */

INLINE floats centered(const float *x, int32_t count, float mean) {
  floats difference = load_some(x, count) - mean;
  return count >= LANES ? difference : where(lanes_below(count), difference, splat(0));
}

/* The mean of `x - mean`, or of its square. Two sums at once hide the latency of each. */
INLINE float moment(const float *x, int32_t count, float mean, bool square) {
  floats sums[2] = {{0}, {0}};
  for (int32_t start = 0; start < count; start += 2 * LANES)
    UNROLLED for (int j = 0; j < 2; j++) {
      int32_t i = start + j * LANES;
      if (i >= count) break;
      floats value = centered(x + i, count - i, mean);
      sums[j] = square ? multiply_add(value, value, sums[j]) : sums[j] + value;
    }
  return sum_lanes(sums[0] + sums[1]) / (float)count;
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
    for (int32_t i = 0; i < width; i += LANES) {
      floats y = (load_some(x + i, width - i) - mean) * scale;
      if (gain) y *= load_some(gain + i, width - i);
      if (bias) y += load_some(bias + i, width - i);
      store_some(output + i, y, width - i);
    }
  }
}

INLINE void activate_with(tolka_activation activation, float *output, const float *x, int32_t count,
                          float input_scale, float output_scale) {
  for (int32_t i = 0; i < count; i += LANES) {
    floats y = apply(activation, load_some(x + i, count - i) * input_scale);
    store_some(output + i, y * output_scale, count - i);
  }
}

static void activate(float *output, const float *x, int32_t count, tolka_activation activation,
                     float input_scale, float output_scale) {
  WITH_CONSTANT_ACTIVATION(activation, activate_with, output, x, count, input_scale, output_scale)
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
