// The checks of the ops that products/ computes.
#include "../products.h"
#include "matrices.h"

namespace tolka {

static bool is_matrix(const tolka_weight *weight, int64_t rows, int64_t columns) {
  return weight && weight->layout.packed && weight->layout.rows == rows &&
         weight->layout.columns == columns;
}

static bool are_alike(const tolka_weight *a, const tolka_weight *b) {
  return is_matrix(b, a->layout.rows, a->layout.columns) &&
         a->layout.encoding == b->layout.encoding && a->layout.rotated == b->layout.rotated;
}

tolka_status check_embed(Run &run, const tolka_embed &op) {
  Shape output = run.float_shape(op.output);
  Input<int32_t> ids = run.input<int32_t>(op.ids);
  REQUIRE_SHAPES("Embed", op.table && is_matrix(op.table, op.table->layout.rows, output.width) &&
                              ids.is(output, 1) &&
                              (!op.keep.value || run.int_shape(op.keep).is(ids)));
  return check_indices(ids, 0, op.table->layout.rows);
}

tolka_status queue_embed(const Run &run, const tolka_embed &op) {
  Floats output = run.floats(op.output);
  if (!output.capacity) return TOLKA_OK;
  return launch_embed(run.session(), op, output, run.ints(op.ids), run.ints(op.keep));
}

tolka_status check_linear(Run &run, const tolka_linear &op) {
  Shape output = run.float_shape(op.output), x = run.float_shape(op.x);
  REQUIRE_SHAPES("Linear", x.has_rows_of(output) && is_matrix(op.weight, output.width, x.width) &&
                               (!op.gate || are_alike(op.weight, op.gate)) &&
                               is_vector_or_absent(op.bias, output.width) &&
                               is_vector_or_absent(op.gate_bias, output.width) &&
                               (!op.norm.width || norm_fits(op.norm, x.width)) &&
                               (!op.residual.value || run.float_shape(op.residual).is(output)));
  return TOLKA_OK;
}

int32_t chain_linears(const tolka_program &program, const std::vector<int32_t> &readers,
                      int32_t first, std::vector<ChainedLinear> *chain) {
  // A chain keeps the scratch memory of all its products.
  constexpr int32_t LONGEST = 4;
  for (int32_t i = first; i < least(program.op_count, first + LONGEST); i++) {
    if (program.ops[i].kind != TOLKA_OP_LINEAR) break;
    const tolka_linear &op = program.ops[i].linear;
    if (i > first) {
      tolka_operand given = chain->back().op->output;
      if (op.x.value != given.value || op.x.column != given.column || op.x.width != given.width)
        break;
      chain->back().is_private = given.value > program.bound_count && readers[given.value - 1] == 1;
    }
    chain->push_back({&op, false});
  }
  return int32_t(chain->size());
}

tolka_status queue_linears(const Run &run, const std::vector<ChainedLinear> &chain) {
  std::vector<Linear> linears;
  for (auto [op, is_private] : chain)
    linears.push_back(
        {*op, run.floats(op->output), run.floats(op->x), run.floats(op->residual), is_private});
  return linears[0].output.capacity ? launch_linears(run.session(), linears) : TOLKA_OK;
}

tolka_status check_experts(Run &run, const tolka_experts &op) {
  Shape x = run.float_shape(op.x);
  int32_t count = op.inputs.count;
  REQUIRE_SHAPES("Experts", run.float_shape(op.output).is(x) &&
                                run.float_shape(op.routing).is(x, count) && op.active > 0 &&
                                op.active <= count && op.gates.count == count &&
                                op.outputs.count == count);
  for (int32_t i = 0; i < count; i++) {
    const tolka_weight *input = op.inputs.items[i];
    REQUIRE_SHAPES("Experts", input && is_matrix(input, input->layout.rows, x.width) &&
                                  are_alike(input, op.gates.items[i]) &&
                                  is_matrix(op.outputs.items[i], x.width, input->layout.rows));
  }
  return TOLKA_OK;
}

tolka_status queue_experts(const Run &run, const tolka_experts &op) {
  Floats output = run.floats(op.output);
  if (!output.capacity) return TOLKA_OK;
  return launch_experts(run.session(), op, output, run.floats(op.x), run.floats(op.routing));
}

}  // namespace tolka
