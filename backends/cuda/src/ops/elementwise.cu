// Ops in which one thread makes one number of the result.
#include "../activation.h"
#include "ops.h"

namespace tolka {
namespace {

constexpr int THREADS = 256, PER_THREAD = 4;

// Each row has `1 << shift` threads, so narrow rows share a block.
template <class Formula>
KERNEL(THREADS)
fill(Floats output, int shift, Formula formula) {
  begin_kernel();
  int64_t row = (int64_t(blockIdx.x) * THREADS + threadIdx.x) >> shift;
  if (row >= output.rows()) return;
  int64_t span = PER_THREAD << shift,
          first = blockIdx.y * span + (threadIdx.x & ((1 << shift) - 1));
  for (; first < output.width; first += gridDim.y * span) {
    // All loads come before the first store, which might alias them as far as the compiler knows.
    float results[PER_THREAD] = {};
    UNROLL
    for (int i = 0; i < PER_THREAD; i++)
      if (int64_t column = first + (i << shift); column < output.width)
        results[i] = formula(row, int32_t(column));
    UNROLL
    for (int i = 0; i < PER_THREAD; i++)
      if (int64_t column = first + (i << shift); column < output.width)
        output.row(row)[column] = results[i];
  }
}

template <class Formula>
tolka_status queue_formula(const Run &run, tolka_operand result, Formula formula) {
  Floats output = run.floats(result);
  int shift = 0;
  while (1 << shift < THREADS && PER_THREAD << shift < output.width) shift++;
  dim3 grid(unsigned(divide_up(int64_t(output.capacity) << shift, THREADS)),
            unsigned(least(divide_up(int64_t(output.width), PER_THREAD << shift), 65535)));
  return launch(run.session(), fill<Formula>, grid, THREADS, 0, output, shift, formula);
}

struct Activate {
  Floats x;
  tolka_activation activation;
  float input_scale, output_scale;

  DEVICE float operator()(int64_t row, int32_t column) const {
    return activate(x.row(row)[column] * input_scale, activation) * output_scale;
  }
};

struct Combine {
  Floats a, b;
  bool multiplies;

  DEVICE float operator()(int64_t row, int32_t column) const {
    float first = a.row(row)[column], second = b.row(row)[column];
    return multiplies ? first * second : first + second;
  }
};

struct Concatenate {
  Floats a, b;

  DEVICE float operator()(int64_t row, int32_t column) const {
    return column < a.width ? a.row(row)[column] : b.row(row)[column - a.width];
  }
};

struct Gather {
  Floats x;
  Ints indices;

  DEVICE float operator()(int64_t row, int32_t column) const {
    int32_t index = indices.row(row)[column / x.width];
    return index < 0 ? 0 : x.row(index)[column % x.width];
  }
};

struct Convolve {
  Floats x;
  Ints indices;
  const float *weight;

  DEVICE float operator()(int64_t row, int32_t column) const {
    float sum = 0;
    for (int64_t tap = 0; tap < indices.width; tap++)
      if (int32_t index = indices.row(row)[tap]; index >= 0)
        sum += x.row(index)[column] * weight[tap * x.width + column];
    return sum;
  }
};

struct Sinusoid {
  Ints positions, lengths;
  const float *frequencies, *long_frequencies;
  float scale;
  int32_t half, shift, long_above;

  DEVICE float operator()(int64_t row, int32_t column) const {
    bool is_long = lengths.data && *lengths.row(row) > long_above;
    float position = float(int64_t(*positions.row(row)) + shift);
    float angle = position * (is_long ? long_frequencies : frequencies)[column % half];
    return (column < half ? sinf(angle) : cosf(angle)) * scale;
  }
};

tolka_status check_alike(Run &run, const tolka_binary &op, const char *name) {
  Shape output = run.float_shape(op.output);
  REQUIRE_SHAPES(name, run.float_shape(op.a).is(output) && run.float_shape(op.b).is(output));
  return TOLKA_OK;
}

}  // namespace

tolka_status check_activate(Run &run, const tolka_activate &op) {
  REQUIRE_SHAPES("Activate", run.float_shape(op.output).is(run.float_shape(op.x)));
  return TOLKA_OK;
}

tolka_status queue_activate(const Run &run, const tolka_activate &op) {
  return queue_formula(run, op.output,
                       Activate{run.floats(op.x), op.activation, op.input_scale, op.output_scale});
}

tolka_status check_add(Run &run, const tolka_binary &op) { return check_alike(run, op, "Add"); }

tolka_status queue_add(const Run &run, const tolka_binary &op) {
  return queue_formula(run, op.output, Combine{run.floats(op.a), run.floats(op.b), false});
}

tolka_status check_multiply(Run &run, const tolka_binary &op) {
  return check_alike(run, op, "Multiply");
}

tolka_status queue_multiply(const Run &run, const tolka_binary &op) {
  return queue_formula(run, op.output, Combine{run.floats(op.a), run.floats(op.b), true});
}

tolka_status check_concatenate(Run &run, const tolka_binary &op) {
  Shape a = run.float_shape(op.a), b = run.float_shape(op.b);
  REQUIRE_SHAPES("Concatenate",
                 a.has_rows_of(b) && run.float_shape(op.output).is(a, int64_t(a.width) + b.width));
  return TOLKA_OK;
}

tolka_status queue_concatenate(const Run &run, const tolka_binary &op) {
  return queue_formula(run, op.output, Concatenate{run.floats(op.a), run.floats(op.b)});
}

tolka_status check_gather(Run &run, const tolka_gather &op) {
  Shape x = run.float_shape(op.x);
  Input<int32_t> indices = run.input<int32_t>(op.indices);
  REQUIRE_SHAPES("Gather", x.exists() && run.float_shape(op.output).is(
                                             indices, int64_t(indices.width) * x.width));
  return check_indices(indices, -1, x.rows);
}

tolka_status queue_gather(const Run &run, const tolka_gather &op) {
  return queue_formula(run, op.output, Gather{run.floats(op.x), run.ints(op.indices)});
}

tolka_status check_depthwise_convolution(Run &run, const tolka_depthwise_convolution &op) {
  Shape x = run.float_shape(op.x);
  Input<int32_t> indices = run.input<int32_t>(op.indices);
  REQUIRE_SHAPES("DepthwiseConvolution", run.float_shape(op.output).is(indices, x.width) &&
                                             is_array(op.weight, indices.width, x.width));
  return check_indices(indices, -1, x.rows);
}

tolka_status queue_depthwise_convolution(const Run &run, const tolka_depthwise_convolution &op) {
  return queue_formula(run, op.output,
                       Convolve{run.floats(op.x), run.ints(op.indices), op.weight->floats});
}

tolka_status check_sinusoid(Run &run, const tolka_sinusoid &op) {
  Shape output = run.float_shape(op.output);
  int32_t half = output.width / 2;
  REQUIRE_SHAPES("Sinusoid", run.int_shape(op.positions).is(output, 1) &&
                                 output.width == 2 * half && is_array(op.frequencies, half, 1));
  REQUIRE_SHAPES("Sinusoid", !op.lengths.value || (run.int_shape(op.lengths).is(output, 1) &&
                                                   is_array(op.long_frequencies, half, 1)));
  return TOLKA_OK;
}

tolka_status queue_sinusoid(const Run &run, const tolka_sinusoid &op) {
  return queue_formula(run, op.output,
                       Sinusoid{run.ints(op.positions), run.ints(op.lengths),
                                op.frequencies->floats, floats_of(op.long_frequencies), op.scale,
                                op.frequencies->layout.rows, op.shift, op.long_above});
}

}  // namespace tolka
