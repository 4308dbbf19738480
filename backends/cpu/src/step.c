#include "step.h"

#include <stdlib.h>

#include "chain.h"
#include "ops/custom.h"
#include "ops/head.h"
#include "platform.h"

tolka_status compile_step(tolka_session *session, const tolka_program *program,
                          const tolka_custom *const *customs, tolka_step **result) {
  (void)session;
  REQUIRE(program->bound_count >= 0 && program->bound_count <= program->value_count &&
              program->op_count >= 0 && program->row_set_count >= 0 && program->region_count >= 0,
          "Invalid program: its counts do not fit together");
  for (int32_t i = 0; i < program->value_count; i++) {
    const tolka_value *value = &program->values[i];
    bool placed = value->width > 0 && value->region >= 0 && value->region < program->region_count;
    REQUIRE(value->row_set >= 0 && value->row_set < program->row_set_count &&
                (i < program->bound_count || placed),
            "Invalid program: value %d has no place", i + 1);
  }
  size_t size = 0;
  place(&size, sizeof(tolka_step));
  size_t values = place(&size, program->value_count * sizeof(view));
  size_t row_counts = place(&size, program->row_set_count * sizeof(int32_t));
  size_t regions = place(&size, program->region_count * sizeof(size_t));
  size_t chains = place(&size, program->op_count * sizeof(chain));
  size_t band_offsets = place(&size, program->value_count * sizeof(int64_t));
  char *memory = malloc(size);
  if (!memory) return out_of_memory(size);
  *result = (tolka_step *)memory;
  **result = (tolka_step){program,
                          customs,
                          (view *)(memory + values),
                          (int32_t *)(memory + row_counts),
                          (size_t *)(memory + regions),
                          (chain *)(memory + chains),
                          (int64_t *)(memory + band_offsets),
                          .band = {0}};
  plan_chains(*result);
  return TOLKA_OK;
}

void destroy_step(tolka_step *step) { free(step); }

static tolka_status bind(tolka_step *step, const tolka_buffer *buffers) {
  const tolka_program *program = step->program;
  for (int32_t i = 0; i < program->row_set_count; i++) step->row_counts[i] = -1;
  for (int32_t i = 0; i < program->bound_count; i++) {
    const tolka_value *value = &program->values[i];
    tolka_buffer buffer = buffers[i];
    int32_t *rows = &step->row_counts[value->row_set];
    REQUIRE(buffer.rows >= 0 && buffer.width >= 0 && buffer.stride >= buffer.width &&
                (!value->width || buffer.width == value->width) &&
                (*rows < 0 || *rows == buffer.rows),
            "Buffer %d, with %d rows of %d, does not fit the program or the other buffers", i,
            buffer.rows, buffer.width);
    *rows = buffer.rows;
    step->values[i] = (view){{buffer.data}, buffer.rows, buffer.width, buffer.stride};
  }
  return TOLKA_OK;
}

static tolka_status lay_out_arena(tolka_session *session, tolka_step *step) {
  const tolka_program *program = step->program;
  memset(step->regions, 0, program->region_count * sizeof *step->regions);
  for (int32_t i = program->bound_count; i < program->value_count; i++) {
    const tolka_value *value = &program->values[i];
    int32_t rows = step->row_counts[value->row_set];
    int64_t stride = arena_stride(value->width);
    REQUIRE(rows >= 0, "Invalid program: no input gives the rows of value %d", i + 1);
    if (rows * stride > (int64_t)1 << 44) return out_of_memory(rows * stride);
    step->values[i] = (view){{NULL}, rows, value->width, stride};
    step->regions[value->region] = most(step->regions[value->region], 4 * rows * stride);
  }
  size_t size = 0;
  for (int32_t i = 0; i < program->region_count; i++)
    step->regions[i] = place(&size, step->regions[i]);
  TRY(scratch_reserve(&session->arena, size));
  for (int32_t i = program->bound_count; i < program->value_count; i++)
    step->values[i].floats =
        (float *)(session->arena.data + step->regions[program->values[i].region]);
  return TOLKA_OK;
}

static tolka_status run_op(tolka_session *session, const tolka_step *step, const tolka_op *op) {
  switch (op->kind) {
    case TOLKA_OP_EMBED: return run_embed(session, step, &op->embed);
    case TOLKA_OP_LINEAR: return run_linear(session, step, &op->linear);
    case TOLKA_OP_NORM: return run_norm(session, step, &op->norm);
    case TOLKA_OP_ACTIVATE: return run_activate(session, step, &op->activate);
    case TOLKA_OP_ADD: return run_add(session, step, &op->add);
    case TOLKA_OP_MULTIPLY: return run_multiply(session, step, &op->multiply);
    case TOLKA_OP_CONCATENATE: return run_concatenate(session, step, &op->concatenate);
    case TOLKA_OP_GATHER: return run_gather(session, step, &op->gather);
    case TOLKA_OP_SINUSOID: return run_sinusoid(session, step, &op->sinusoid);
    case TOLKA_OP_ROTARY: return run_rotary(session, step, &op->rotary);
    case TOLKA_OP_STORE: return run_store(session, step, &op->store);
    case TOLKA_OP_ATTENTION: return run_attention(session, step, &op->attention);
    case TOLKA_OP_ALIGNMENT: return run_alignment(session, step, &op->alignment);
    case TOLKA_OP_DEPTHWISE_CONVOLUTION:
      return run_depthwise_convolution(session, step, &op->depthwise_convolution);
    case TOLKA_OP_EXPERTS: return run_experts(session, step, &op->experts);
    case TOLKA_OP_CALLBACK: return run_callback(session, step, &op->callback);
    case TOLKA_OP_SELECT: return run_select(session, step, &op->select);
    case TOLKA_OP_ALL_REDUCE: return run_all_reduce(session, step, &op->all_reduce);
  }
  return fail(TOLKA_INVALID_ARGUMENT, "Invalid program: there is no op %d", op->kind);
}

tolka_status run_ops(tolka_session *session, const tolka_step *step, int32_t first, int32_t end,
                     double *seconds) {
  for (int32_t i = first; i < end; i++) {
    double start = seconds ? monotonic_seconds() : 0;
    const tolka_op *op = &step->program->ops[i];
    const tolka_custom *custom = step->customs ? step->customs[i] : NULL;
    TRY(custom ? run_custom(session, step, op, custom) : run_op(session, step, op));
    if (seconds) seconds[i] += monotonic_seconds() - start;
  }
  return TOLKA_OK;
}

tolka_status run_step(tolka_session *session, tolka_step *step, const tolka_buffer *buffers,
                      double *seconds) {
  double began = session->rehearsal ? running_seconds() : 0;
  TRY(bind(step, buffers));
  TRY(lay_out_arena(session, step));
  for (int32_t i = 0; i < step->program->op_count;) {
    double start = seconds ? monotonic_seconds() : 0;
    bool is_done;
    TRY(run_head(session, step, i, &is_done));
    if (!is_done)
      TRY(run_chain(session, step, i, seconds));
    else if (seconds)
      seconds[i] += monotonic_seconds() - start;
    i = is_done ? i + 2 : step->chains[i].end;
  }
  if (session->rehearsal) session->rehearsal->step_seconds += running_seconds() - began;
  return TOLKA_OK;
}

static view resolve(const tolka_step *step, tolka_operand operand, bool is_int) {
  const view nothing = {{NULL}, -1, 0, 0};
  if (operand.value < 1 || operand.value > step->program->value_count) return nothing;
  if (!step->program->values[operand.value - 1].is_int != !is_int) return nothing;
  view whole = step->values[operand.value - 1];
  if (step->band.rows) {
    band part = step->band;
    int64_t offset = part.memory ? step->band_offsets[operand.value - 1] : -1;
    if (whole.rows != part.all_rows) return nothing;
    whole.floats = offset < 0 ? row_of(whole, part.first_row) : part.memory + offset * part.rows;
    whole.rows = part.rows;
  }
  if (!operand.width) return whole;
  if (operand.column < 0 || operand.width < 0 || operand.width > whole.width - operand.column)
    return nothing;
  return (view){{whole.floats + operand.column}, whole.rows, operand.width, whole.stride};
}

view floats_in(const tolka_step *step, tolka_operand operand) {
  return resolve(step, operand, false);
}

view ints_in(const tolka_step *step, tolka_operand operand) { return resolve(step, operand, true); }

tolka_status check_indices(view indices, int32_t lowest, int64_t limit) {
  /* Contiguous indices are one long row, for the compiler to vectorise. */
  bool contiguous = indices.stride == indices.width;
  int64_t rows = contiguous ? 1 : indices.rows;
  int64_t width = contiguous ? (int64_t)indices.rows * indices.width : indices.width;
  int32_t highest = (int32_t)least(limit - 1, INT32_MAX), outside = 0;
  for (int64_t row = 0; row < rows; row++) {
    const int32_t *values = int_row_of(indices, row);
    for (int64_t i = 0; i < width; i++) outside |= (values[i] < lowest) | (values[i] > highest);
  }
  REQUIRE(!outside, "An index is out of range: the limit is %lld", (long long)limit);
  return TOLKA_OK;
}

tolka_status check_offsets(view offsets, int32_t total) {
  bool valid = offsets.rows > 0 && offsets.width == 1 && offsets.stride == 1 &&
               offsets.ints[0] == 0 && offsets.ints[offsets.rows - 1] == total;
  for (int32_t i = 1; valid && i < offsets.rows; i++)
    valid = offsets.ints[i - 1] <= offsets.ints[i];
  REQUIRE(valid, "The offsets of the sequences are out of range: they must rise from 0 to %d",
          total);
  return TOLKA_OK;
}
