// The custom ops that have a kernel here. Each is defined in numpy, beside the family that uses it.
#pragma once

#include "ops.h"

#pragma GCC visibility push(default)
extern "C" {
#include "tolka_extension.h"
}
#pragma GCC visibility pop

namespace tolka {

struct CustomKernel;

// Its numbers of arguments, weights and settings are those that its kernel takes.
struct Custom {
  const CustomKernel *kernel;  // Null where an op is not custom.
  tolka_operand output;
  const tolka_operand *arguments;
  const tolka_weight *const *weights;
  const float *settings;
  tolka_cache_layer state;
};

struct CustomKernel {
  const char *name;
  int32_t arguments, weights, settings;
  tolka_status (*check)(Run &run, const Custom &op);
  tolka_status (*queue)(const Run &run, const Custom &op);
};

// Functions, since a HIP compiler would also put constants on the device.
CustomKernel causal_convolution_kernel(), ssru_kernel(), gated_delta_rule_kernel();
CustomKernel distance_attention_kernel(), disentangled_attention_kernel();

const CustomKernel *find_kernel(const char *name);
tolka_status compile_custom(const tolka_op &op, const tolka_custom &custom, Custom *result);

// Four floats, of which only the first `present` are in memory. The others are zeros.
struct alignas(16) Four {
  float at[4];

  DEVICE static Four load(const float *from, int32_t present) {
    if (present >= 4 && is_aligned(from, sizeof(Four))) return load_vector<Four>(from);
    Four result;
    UNROLL
    for (int i = 0; i < 4; i++) result.at[i] = i < present ? from[i] : 0;
    return result;
  }
  DEVICE void store(float *to, int32_t present) const {
    if (present >= 4 && is_aligned(to, sizeof(Four))) return store_vector(to, *this);
    UNROLL
    for (int i = 0; i < 4; i++)
      if (i < present) to[i] = at[i];
  }
};

}  // namespace tolka
