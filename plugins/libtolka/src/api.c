/* The calls that need Python. bridge.py checks their arguments and does the work. */
#include "internal.h"

uint32_t tolka_api_version(void) { return TOLKA_API_VERSION; }

static tolka_status run(bridge_call *call) {
  tolka_status status = start_python();
  if (status != TOLKA_OK) return status;
  call->status = -1;
  bridge_run(call);
  if (call->status < 0)
    return fail(TOLKA_NO_RUNTIME, "libtolka's Python code did not run. See standard error.");
  return call->status;
}

static tolka_status answer(tolka_model *model, const char *options, bridge_call call,
                           tolka_result **result) {
  if (!result) return fail(TOLKA_INVALID_ARGUMENT, "The place for the result is NULL");
  *result = NULL;
  call.model = (uintptr_t)model;
  call.options = options;
  if (!(call.result = result_add(NULL, NULL))) return fail(TOLKA_OUT_OF_MEMORY, "Out of memory");
  tolka_status status = run(&call);
  if (status == TOLKA_OK)
    *result = call.result;
  else
    tolka_result_free(call.result);
  return status;
}

tolka_status tolka_load(const char *name, const char *options, tolka_model **model) {
  if (!model) return fail(TOLKA_INVALID_ARGUMENT, "The place for the model is NULL");
  bridge_call call = {"load", .path = name, .options = options};
  tolka_status status = run(&call);
  *model = (tolka_model *)call.model;
  return status;
}

void tolka_model_free(tolka_model *model) {
  if (model) run(&(bridge_call){"free", .model = (uintptr_t)model});
}

tolka_status tolka_translate(tolka_model *model, const tolka_text *texts, size_t count,
                             const char *options, tolka_result **result) {
  bridge_call call = {"translate", .texts = texts, .count = count};
  return answer(model, options, call, result);
}

tolka_status tolka_generate(tolka_model *model, tolka_text prompt, const char *options,
                            tolka_callback callback, void *context, tolka_result **result) {
  bridge_call call = {"generate", .texts = &prompt, .callback = callback, .context = context};
  return answer(model, options, call, result);
}

tolka_status tolka_chat(tolka_model *model, const tolka_message *messages, size_t count,
                        const char *options, tolka_callback callback, void *context,
                        tolka_result **result) {
  bridge_call call = {"chat", .messages = messages, .count = count, .callback = callback,
                      .context = context};
  return answer(model, options, call, result);
}

tolka_status tolka_score(tolka_model *model, const tolka_text *texts,
                         const tolka_text *translations, size_t count, const char *options,
                         tolka_result **result) {
  bridge_call call = {"score", .texts = texts, .translations = translations, .count = count};
  return answer(model, options, call, result);
}

tolka_status tolka_embed(tolka_model *model, const tolka_text *texts, size_t count,
                         const char *options, tolka_result **result) {
  return answer(model, options, (bridge_call){"embed", .texts = texts, .count = count}, result);
}

tolka_status tolka_transcribe_file(tolka_model *model, const char *path, const char *options,
                                   tolka_result **result) {
  return answer(model, options, (bridge_call){"transcribe_file", .path = path}, result);
}

tolka_status tolka_transcribe(tolka_model *model, const float *samples, size_t count,
                              const char *options, tolka_result **result) {
  bridge_call call = {"transcribe", .samples = samples, .count = count};
  return answer(model, options, call, result);
}
