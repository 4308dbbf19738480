/* A mixture of experts: each multiplies only the rows that chose it, and all do so at once. */
#include <math.h>

#include "linear.h"

typedef struct {
  const kernel_table *kernels;
  const tolka_experts *op;
  view output, x, routing;
  /* These three are [row][active]. */
  int32_t *choices;
  float *shares;
  int32_t *places; /* In `gathered` and `inner`, which have a row for each choice, by expert. */
  view gathered, inner;
} mixture;

static void route_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const mixture *m = argument;
  const kernel_table *kernels = m->kernels;
  const float *routing = row_of(m->routing, row);
  int32_t active = m->op->active, *choices = m->choices + row * active;
  float *shares = m->shares + row * active;
  kernels->top(choices, shares, active, routing, m->routing.width);
  float peak = shares[0], all = kernels->sum_exp(NULL, routing, m->routing.width, peak, 1, NULL);
  float chosen = kernels->sum_exp(shares, shares, active, peak, 1, NULL);
  /* Into the experts' order, which is that of the row's sum. */
  for (int32_t i = 0; i < active; i++) {
    int32_t choice = choices[i], to = i;
    float share = shares[i] / (m->op->renormalize && !isnan(all) ? chosen : all);
    for (; to && choices[to - 1] > choice; to--) {
      choices[to] = choices[to - 1];
      shares[to] = shares[to - 1];
    }
    choices[to] = choice;
    shares[to] = share;
  }
}

/* Expert `e` gets the places from `starts[e]` to `starts[e + 1]`. */
static void assign_places(const mixture *m, int32_t *starts) {
  int32_t experts = m->routing.width;
  memset(starts, 0, (experts + 1) * sizeof *starts);
  for (int32_t i = 0; i < m->gathered.rows; i++) starts[m->choices[i]]++;
  for (int32_t expert = 0; expert < experts; expert++) starts[expert + 1] += starts[expert];
  for (int32_t i = m->gathered.rows - 1; i >= 0; i--) m->places[i] = --starts[m->choices[i]];
}

static void gather_choice(const void *argument, int64_t i, int thread) {
  (void)thread;
  const mixture *m = argument;
  memcpy(row_of(m->gathered, m->places[i]), row_of(m->x, i / m->op->active),
         m->x.width * sizeof(float));
}

static void sum_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const mixture *m = argument;
  float *output = memset(row_of(m->output, row), 0, m->x.width * sizeof(float));
  for (int64_t i = row * m->op->active; i < (row + 1) * m->op->active; i++)
    m->kernels->add_scaled(output, output, row_of(m->gathered, m->places[i]), m->shares[i],
                           m->x.width);
}

static view rows_between(view all, int32_t first, int32_t end) {
  return (view){{row_of(all, first)}, end - first, all.width, all.stride};
}

/* Every chosen expert's first product, or its second. `ops` and `jobs` are room for them. */
static tolka_status multiply(tolka_session *session, const mixture *m, const int32_t *starts,
                             bool is_first, tolka_linear *ops, linear_job *jobs) {
  const tolka_experts *op = m->op;
  int32_t count = 0;
  for (int32_t e = 0; e < op->inputs.count; e++) {
    if (starts[e] == starts[e + 1]) continue;
    view outer = rows_between(m->gathered, starts[e], starts[e + 1]);
    view inner = rows_between(m->inner, starts[e], starts[e + 1]);
    ops[e] = is_first ? (tolka_linear){.weight = op->inputs.items[e],
                                       .gate = op->gates.items[e],
                                       .activation = op->activation}
                      : (tolka_linear){.weight = op->outputs.items[e]};
    jobs[count++] = (linear_job){
        .op = &ops[e], .output = is_first ? inner : outer, .x = is_first ? outer : inner};
  }
  return apply_linears(session, jobs, count);
}

OP(experts, tolka_experts) {
  mixture m = {session->kernels, op, floats_in(step, op->output), floats_in(step, op->x),
               .routing = floats_in(step, op->routing)};
  int32_t experts = op->inputs.count, rows = m.x.rows, width = m.x.width;
  REQUIRE_SHAPES(same_shape(m.output, m.x) && has_shape(m.routing, rows, experts));
  REQUIRE_SHAPES(op->active > 0 && op->active <= experts && op->gates.count == experts &&
                 op->outputs.count == experts && op->inputs.items[0] &&
                 (int64_t)rows * op->active <= INT32_MAX);
  int32_t inner_width = op->inputs.items[0]->layout.rows, count = rows * op->active;
  size_t size = 0;
  size_t choices = place(&size, count * sizeof(int32_t));
  size_t shares = place(&size, count * sizeof(float));
  size_t places = place(&size, count * sizeof(int32_t));
  size_t starts_at = place(&size, (experts + 1) * sizeof(int32_t));
  size_t ops_at = place(&size, experts * sizeof(tolka_linear));
  size_t jobs_at = place(&size, experts * sizeof(linear_job));
  size_t gathered = place(&size, count * padded_floats(width) * sizeof(float));
  size_t inner = place(&size, count * padded_floats(inner_width) * sizeof(float));
  TRY(scratch_reserve(&session->outer, size));
  char *memory = session->outer.data;
  m.choices = (int32_t *)(memory + choices);
  m.shares = (float *)(memory + shares);
  m.places = (int32_t *)(memory + places);
  m.gathered = (view){{(float *)(memory + gathered)}, count, width, padded_floats(width)};
  m.inner = (view){{(float *)(memory + inner)}, count, inner_width, padded_floats(inner_width)};
  int32_t *starts = (int32_t *)(memory + starts_at);
  tolka_linear *ops = (tolka_linear *)(memory + ops_at);
  linear_job *jobs = (linear_job *)(memory + jobs_at);

  for_each_row(session, rows, 8 * (int64_t)experts, route_row, &m);
  assign_places(&m, starts);
  for_each_row(session, count, width, gather_choice, &m);
  TRY(multiply(session, &m, starts, true, ops, jobs));
  TRY(multiply(session, &m, starts, false, ops, jobs));
  for_each_row(session, rows, (int64_t)op->active * width, sum_row, &m);
  return TOLKA_OK;
}
