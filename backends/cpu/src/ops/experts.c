/* A mixture of experts: each expert multiplies only the rows that chose it. */
#include <math.h>

#include "ops.h"

typedef struct {
  view output, x;
  int32_t *choices; /* [row][active] */
  float *shares;
  int32_t *members; /* The entries of `choices` that name the running expert. */
  view gathered, inner;
} mixture;

static void route(const kernel_table *kernels, const tolka_experts *op, const float *routing,
                  int32_t *choices, float *shares) {
  kernels->top(choices, shares, op->active, routing, op->inputs.count);
  float peak = shares[0], all = kernels->sum_exp(NULL, routing, op->inputs.count, peak, 1, NULL);
  float chosen = kernels->sum_exp(shares, shares, op->active, peak, 1, NULL);
  for (int32_t i = 0; i < op->active; i++)
    shares[i] /= op->renormalize && !isnan(all) ? chosen : all;
}

static tolka_status run_expert(tolka_session *session, const tolka_experts *op, mixture *m,
                               int32_t expert) {
  int32_t rows = 0, width = m->x.width;
  for (int32_t i = 0; i < m->x.rows * op->active; i++) {
    if (m->choices[i] != expert) continue;
    memcpy(row_of(m->gathered, rows), row_of(m->x, i / op->active), width * sizeof(float));
    m->members[rows++] = i;
  }
  if (!rows) return TOLKA_OK;
  m->gathered.rows = m->inner.rows = rows;
  const view none = {{NULL}, -1, 0, 0};
  tolka_linear up = {.weight = op->inputs.items[expert],
                     .gate = op->gates.items[expert],
                     .activation = op->activation};
  TRY(apply_linear(session, &up, m->inner, m->gathered, none));
  tolka_linear down = {.weight = op->outputs.items[expert]};
  TRY(apply_linear(session, &down, m->gathered, m->inner, none));
  for (int32_t i = 0; i < rows; i++) {
    float *output = row_of(m->output, m->members[i] / op->active);
    session->kernels->add_scaled(output, output, row_of(m->gathered, i), m->shares[m->members[i]],
                                 width);
  }
  return TOLKA_OK;
}

OP(experts, tolka_experts) {
  mixture m = {.output = floats_in(step, op->output), .x = floats_in(step, op->x)};
  view routing = floats_in(step, op->routing);
  int32_t experts = op->inputs.count;
  int64_t rows = m.x.rows;
  REQUIRE_SHAPES(same_shape(m.output, m.x) && has_shape(routing, m.x.rows, experts));
  REQUIRE_SHAPES(op->active > 0 && op->active <= experts && op->gates.count == experts &&
                 op->outputs.count == experts && op->inputs.items[0] &&
                 rows * op->active <= INT32_MAX);
  int32_t inner_width = op->inputs.items[0]->layout.rows;
  size_t size = 0;
  size_t choices = place(&size, rows * op->active * sizeof(int32_t));
  size_t shares = place(&size, rows * op->active * sizeof(float));
  size_t members = place(&size, rows * sizeof(int32_t));
  size_t gathered = place(&size, rows * padded_floats(m.x.width) * sizeof(float));
  size_t inner = place(&size, rows * padded_floats(inner_width) * sizeof(float));
  TRY(scratch_reserve(&session->outer, size));
  char *memory = session->outer.data;
  m.choices = (int32_t *)(memory + choices);
  m.shares = (float *)(memory + shares);
  m.members = (int32_t *)(memory + members);
  m.gathered = (view){{(float *)(memory + gathered)}, 0, m.x.width, padded_floats(m.x.width)};
  m.inner = (view){{(float *)(memory + inner)}, 0, inner_width, padded_floats(inner_width)};
  for (int64_t row = 0; row < rows; row++) {
    route(session->kernels, op, row_of(routing, row), m.choices + row * op->active,
          m.shares + row * op->active);
    memset(row_of(m.output, row), 0, m.x.width * sizeof(float));
  }
  for (int32_t expert = 0; expert < experts; expert++) TRY(run_expert(session, op, &m, expert));
  return TOLKA_OK;
}
