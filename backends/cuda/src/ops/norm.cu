// Norms over wide runs of columns, with a block for each. Narrow ones are in heads.cu.
#include "../products.h"
#include "ops.h"

namespace tolka {

constexpr int THREADS = 256;

static KERNEL(THREADS) normalize(Floats output, Floats x, int32_t width, float epsilon,
                                 bool is_centered, const float *gain, const float *bias) {
  begin_kernel();
  if (int32_t(blockIdx.x) >= x.rows()) return;
  for (int64_t first = int64_t(blockIdx.y) * width; first < x.width;
       first += int64_t(gridDim.y) * width) {
    const float *__restrict__ from = x.row(blockIdx.x) + first;
    float *__restrict__ to = output.row(blockIdx.x) + first;
    float mean = 0, squares = 0;
    if (is_centered) {
      for (int32_t i = threadIdx.x; i < width; i += THREADS) mean += from[i];
      mean = block_reduce(mean, Sum()) / width;
    }
    for (int32_t i = threadIdx.x; i < width; i += THREADS)
      squares += (from[i] - mean) * (from[i] - mean);
    float scale = 1 / sqrtf(block_reduce(squares, Sum()) / width + epsilon);
    for (int32_t i = threadIdx.x; i < width; i += THREADS)
      to[i] = (from[i] - mean) * scale * (gain ? gain[i] : 1) + (bias ? bias[i] : 0);
  }
}

tolka_status check_norm(Run &run, const tolka_norm &op) {
  Shape x = run.float_shape(op.x);
  REQUIRE_SHAPES("Norm", run.float_shape(op.output).is(x) && norm_fits(op.norm, x.width));
  return TOLKA_OK;
}

tolka_status launch_norm(tolka_session &session, const tolka_normalization &norm, Floats output,
                         Floats x) {
  return launch(session, normalize, dim3(x.capacity, least(x.width / norm.width, 65535)), THREADS,
                0, output, x, norm.width, norm.epsilon, norm.centered != 0, floats_of(norm.gain),
                floats_of(norm.bias));
}

tolka_status queue_norm(const Run &run, const tolka_norm &op) {
  return launch_norm(run.session(), op.norm, run.floats(op.output), run.floats(op.x));
}

}  // namespace tolka
