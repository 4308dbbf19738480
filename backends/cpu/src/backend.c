/* The library's exported symbols. */
#include "ops/custom.h"
#include "platform.h"
#include "step.h"
#include "vendor.h"
#include "weights.h"

static tolka_status probe(tolka_capabilities *capabilities) {
  const kernel_table *table;
  TRY(choose_kernels(&table, &capabilities->reason));
  capabilities->instruction_set = table->name;
  capabilities->device_count = 1;
  return TOLKA_OK;
}

static tolka_status compile_plain_step(tolka_session *session, const tolka_program *program,
                                       tolka_step **step) {
  return compile_step(session, program, NULL, step);
}

TOLKA_EXPORT const tolka_backend *tolka_backend_table(void) {
  static const tolka_backend table = {
      .abi_version = TOLKA_ABI_VERSION,
      .last_error = last_error,
      .probe = probe,
      .create_model = create_model,
      .destroy_model = destroy_model,
      .create_session = create_session,
      .destroy_session = destroy_session,
      .create_weight = create_weight,
      .export_weight = export_weight,
      .write_weight = write_weight,
      .delegate_weight = delegate_weight,
      .reserve = reserve_cache,
      .compile = compile_plain_step,
      .destroy_step = destroy_step,
      .run = run_step,
  };
  return &table;
}

TOLKA_EXPORT const tolka_extension *tolka_extension_table(void) {
  static const tolka_extension table = {
      .size = sizeof table,
      .supports = supports_op,
      .compile = compile_step,
      .reserve_states = reserve_states,
  };
  return &table;
}

TOLKA_EXPORT tolka_status tolka_rehearse(tolka_session *session, tolka_rehearsal *totals) {
  return rehearse_session(session, totals);
}
