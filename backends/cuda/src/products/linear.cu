// The Linear op.
#include "library.h"
#include "products.h"

namespace tolka {

static tolka_status launch_linear(tolka_session &session, const Linear &linear,
                                  Unfinished &unfinished) {
  const auto &[op, output, x, residual, is_private] = linear;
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
  bool is_norm_apart = op.norm.width && (op.norm.width != x.width || x.width % QUAD);
  if (is_norm_apart || !x.has_vectors()) TRY(finish_product(session, unfinished));
  if (op.norm.width && !is_norm_apart) {
    product.norm = {floats_of(op.norm.gain),
                    floats_of(op.norm.bias),
                    op.norm.epsilon,
                    1.f / float(x.width),
                    true,
                    op.norm.centered != 0};
  } else if (is_norm_apart) {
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
    TRY(multiply_by_library(session, product, is_private, unfinished, &is_done));
  if (is_done) return TOLKA_OK;
  TRY(finish_product(session, unfinished));
  return multiply(session, product, plan);
}

tolka_status launch_linears(tolka_session &session, const std::vector<Linear> &chain) {
  Unfinished unfinished = {};
  for (const Linear &linear : chain) TRY(launch_linear(session, linear, unfinished));
  return finish_product(session, unfinished);
}

}  // namespace tolka
