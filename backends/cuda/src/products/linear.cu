// The Linear op.
#include "product.h"
#include "products.h"

namespace tolka {

tolka_status launch_linear(tolka_session &session, const tolka_linear &op, Floats output, Floats x,
                           Floats residual) {
  const Matrix &weight = matrix_of(op.weight), &gate = matrix_of(op.gate ? op.gate : op.weight);
  REQUIRE(gate.shape == weight.shape, "A gate must be kept in the same form as its weight");
  Product product = {output,
                     x,
                     residual,
                     weight.shape,
                     {weight.data, {}},
                     floats_of(op.bias),
                     floats_of(op.gate_bias),
                     op.activation,
                     {},
                     {}};
  if (op.gate) product.matrices.gate = gate.data;
  if (op.norm.width == x.width && x.width % QUAD == 0) {
    product.norm = {floats_of(op.norm.gain),
                    floats_of(op.norm.bias),
                    op.norm.epsilon,
                    1.f / float(x.width),
                    true,
                    op.norm.centered != 0};
  } else if (op.norm.width) {
    // A prologue has one mean and variance for each row, over whole quads.
    product.x.stride = x.width;
    TRY(session.scratch.allocate(x.capacity * product.x.stride, &product.x.data));
    TRY(launch_norm(session, op.norm, product.x, x));
  }
  TRY(align_rows(session, product.x));
  Plan plan = plan_product(*session.model, product, 1, product.rows());
  bool is_done = false;
  if (suits_library(*session.model, product, plan) && !weight.exceeds_float16 &&
      !gate.exceeds_float16)
    TRY(multiply_by_library(session, product, &is_done));
  return is_done ? TOLKA_OK : multiply(session, product, plan);
}

}  // namespace tolka
