// Recurrent ops whose channels never mix, so that a thread has one channel of one sequence.
#include "../activation.h"
#include "states.h"

namespace tolka {
namespace {

constexpr int THREADS = 128;

dim3 grid_for(const States &states, const Floats &output, unsigned layers = 1) {
  return dim3(states.capacity, divide_up(output.width, THREADS), layers);
}

bool fits_grid(Shape output) { return output.width <= 65535 * THREADS; }

// The state is the `taps - 1` rows before the sequence's first, oldest first. The grid's layers
// share the rows. Only its first touches the state, which may be updated in place.
KERNEL(THREADS)
convolve(Floats output, Floats x, States states, const float *weight, const float *bias,
         int32_t taps) {
  begin_kernel();
  const Sequence sequence = states.sequences[blockIdx.x];
  const int64_t width = x.width, column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= width || sequence.first == sequence.end) return;
  const float *earlier = states.before(sequence);
  const int32_t kept = taps - 1;

  auto input = [&](int64_t row) {
    if (row >= sequence.first) return x.row(row)[column];
    return earlier ? earlier[(row - sequence.first + kept) * width + column] : 0;
  };
  auto filter = [&](int64_t row) {
    constexpr int BATCH = 4;  // Their loads are in flight together.
    float sum = bias[column];
    for (int32_t first = 0; first < taps; first += BATCH) {
      float inputs[BATCH] = {}, factors[BATCH] = {};
      UNROLL
      for (int i = 0; i < BATCH; i++) {
        if (first + i >= taps) continue;
        inputs[i] = input(row - kept + first + i);
        factors[i] = weight[(first + i) * width + column];
      }
      UNROLL
      for (int i = 0; i < BATCH; i++) sum = fmaf(inputs[i], factors[i], sum);
    }
    output.row(row)[column] = sum;
  };

  const int64_t past_state = least(int64_t(sequence.first) + kept, sequence.end);
  for (int64_t row = past_state + blockIdx.z; row < sequence.end; row += gridDim.z) filter(row);
  if (blockIdx.z) return;
  for (int64_t row = sequence.first; row < past_state; row++) filter(row);
  // Backwards, since the first target may be the source.
  for (int32_t row = sequence.end - 1; row >= sequence.first_saved; row--) {
    float *state = states.after(sequence, row) + column;
    for (int32_t i = 0; i < kept; i++) state[i * width] = input(row + 1 - kept + i);
  }
}

tolka_status check_convolution(Run &run, const Custom &op) {
  Shape x = run.float_shape(op.arguments[0]);
  int32_t taps = op.weights[0]->layout.rows;
  REQUIRE_SHAPES(op.kernel->name, run.float_shape(op.output).is(x) && fits_grid(x) &&
                                      is_array(op.weights[0], taps, x.width) &&
                                      is_array(op.weights[1], x.width, 1));
  return check_states(run, op, int64_t(taps - 1) * x.width);
}

tolka_status queue_convolution(const Run &run, const Custom &op) {
  Floats output = run.floats(op.output);
  States states = states_of(run, op);
  // About four rows for each thread, if all but one sequence are being decoded.
  int32_t layers = least(most((output.capacity - states.capacity) / 4, 1), 32);
  return launch(run.session(), convolve, grid_for(states, output, layers), THREADS, 0, output,
                run.floats(op.arguments[0]), states, op.weights[0]->floats, op.weights[1]->floats,
                op.weights[0]->layout.rows);
}

KERNEL(THREADS)
average(Floats output, Floats x, Floats forget, States states) {
  begin_kernel();
  const Sequence sequence = states.sequences[blockIdx.x];
  const int32_t column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= x.width) return;
  float cell = sequence.source ? states.before(sequence)[column] : 0;
  for (int32_t row = sequence.first; row < sequence.end; row++) {
    float fresh = x.row(row)[column];
    cell = fresh + sigmoid(forget.row(row)[column]) * (cell - fresh);
    output.row(row)[column] = activate(cell, TOLKA_RELU);
    if (row >= sequence.first_saved) states.after(sequence, row)[column] = cell;
  }
}

tolka_status check_ssru(Run &run, const Custom &op) {
  Shape output = run.float_shape(op.output);
  REQUIRE_SHAPES(op.kernel->name, run.float_shape(op.arguments[0]).is(output) &&
                                      run.float_shape(op.arguments[1]).is(output) &&
                                      fits_grid(output));
  return check_states(run, op, output.width);
}

tolka_status queue_ssru(const Run &run, const Custom &op) {
  Floats output = run.floats(op.output);
  States states = states_of(run, op);
  return launch(run.session(), average, grid_for(states, output), THREADS, 0, output,
                run.floats(op.arguments[0]), run.floats(op.arguments[1]), states);
}

}  // namespace

CustomKernel causal_convolution_kernel() {
  return {"tolka.causal_convolution", 1, 2, 0, check_convolution, queue_convolution};
}

CustomKernel ssru_kernel() { return {"tolka.ssru", 2, 0, 0, check_ssru, queue_ssru}; }

}  // namespace tolka
