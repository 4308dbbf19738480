#include <string.h>

#include "custom.h"

namespace tolka {

const CustomKernel *find_kernel(const char *name) {
  static const CustomKernel kernels[] = {causal_convolution_kernel(), ssru_kernel(),
                                         gated_delta_rule_kernel(), distance_attention_kernel(),
                                         disentangled_attention_kernel()};
  for (const CustomKernel &kernel : kernels)
    if (!strcmp(name, kernel.name)) return &kernel;
  return nullptr;
}

tolka_status compile_custom(const tolka_op &op, const tolka_custom &custom, Custom *result) {
  REQUIRE_SHAPES("a custom op",
                 op.kind == TOLKA_OP_CALLBACK &&
                     custom.size >= offsetof(tolka_custom, state) + sizeof custom.state &&
                     custom.name);
  const CustomKernel *kernel = custom.kernel ? nullptr : find_kernel(custom.name);
  REQUIRE(kernel, "Invalid program: a GPU has no kernel for '%s'", custom.name);
  REQUIRE_SHAPES(custom.name, op.callback.arguments.count == kernel->arguments &&
                                  custom.weights.count == kernel->weights &&
                                  custom.setting_count == kernel->settings);
  for (int32_t i = 0; i < kernel->weights; i++)
    REQUIRE_SHAPES(custom.name, custom.weights.items[i]);
  *result = {kernel,          op.callback.output, op.callback.arguments.items, custom.weights.items,
             custom.settings, custom.state};
  return TOLKA_OK;
}

}  // namespace tolka
