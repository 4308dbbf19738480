/* Tolka's C API. docs/c-api.md is the guide.
 *
 * - Any thread may call any function at any time, on the same model too.
 * - Text is UTF-8. Inputs are read during the call and not kept.
 * - `options` is NULL, or a JSON object of the text API's keyword arguments: {"beam_size": 4}.
 * - A call that fails sets its last argument to NULL, and tolka_last_error() says why.
 *
 * Later versions only add: functions, statuses, options, and fields of results.
 */
#ifndef TOLKA_TOLKA_H
#define TOLKA_TOLKA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Grows with each addition. A program needs tolka_api_version() >= TOLKA_API_VERSION. */
#define TOLKA_API_VERSION 1

typedef int32_t tolka_status;
enum {
  TOLKA_OK = 0,
  TOLKA_FAILED = 1, /* For any cause without a status of its own. */
  TOLKA_INVALID_ARGUMENT = 2,
  TOLKA_BAD_MODEL = 3,  /* Its files cannot be found, read or understood. */
  TOLKA_NO_RUNTIME = 4, /* Python does not start, or lacks a package. */
  TOLKA_OUT_OF_MEMORY = 5
};

/* `size` bytes. Those that Tolka gives are followed by a NUL; those that it takes need none. */
typedef struct tolka_text {
  const char *data;
  size_t size;
} tolka_text;

typedef struct tolka_message {
  tolka_text role;
  tolka_text content;
} tolka_message;

typedef struct tolka_model tolka_model;

/* A tree. Each node has a text, numbers, a list of items and named fields; any may be empty. */
typedef struct tolka_result tolka_result;

/* Gets the output as it is written, in whole characters, on the thread that made the call.
 * `piece` lasts until it returns. It returns 0 to go on, and anything else to stop the model. */
typedef int (*tolka_callback)(tolka_text piece, void *context);

uint32_t tolka_api_version(void);

/* Why this thread's latest failed call failed. It lasts until the thread's next failure. */
const char *tolka_last_error(void);

/* `name` is a folder, or a Hugging Face owner/name. The first call starts Python. */
tolka_status tolka_load(const char *name, const char *options, tolka_model **model);

/* Calls that are running finish, and later ones fail. NULL is allowed. */
void tolka_model_free(tolka_model *model);

/* An item for each text, whose text is the translation. Options: "source", "target"... */
tolka_status tolka_translate(tolka_model *model, const tolka_text *texts, size_t count,
                             const char *options, tolka_result **result);

/* The result's text is the output, or what `callback`, if not NULL, got before it stopped. */
tolka_status tolka_generate(tolka_model *model, tolka_text prompt, const char *options,
                            tolka_callback callback, void *context, tolka_result **result);

/* As tolka_generate, through the model's chat template. */
tolka_status tolka_chat(tolka_model *model, const tolka_message *messages, size_t count,
                        const char *options, tolka_callback callback, void *context,
                        tolka_result **result);

/* An item for each text, whose items are the tokens, and whose values their log-probabilities.
 * A translation model scores `translations`. For a language model that is NULL. */
tolka_status tolka_score(tolka_model *model, const tolka_text *texts,
                         const tolka_text *translations, size_t count, const char *options,
                         tolka_result **result);

/* An item for each text, whose values are the vector. */
tolka_status tolka_embed(tolka_model *model, const tolka_text *texts, size_t count,
                         const char *options, tolka_result **result);

/* The result's text is the transcript, and its field "language" the language, where known.
 * Its items are the segments, with the values {start, end} in seconds. With "word_timestamps",
 * their items are the words, with the values {start, end, probability}. */
tolka_status tolka_transcribe_file(tolka_model *model, const char *path, const char *options,
                                   tolka_result **result);

/* The same for one channel of samples from -1 to 1, at 16 kHz or the option "sample_rate". */
tolka_status tolka_transcribe(tolka_model *model, const float *samples, size_t count,
                              const char *options, tolka_result **result);

/* What these give lasts until the result is freed. An item or a field that is not there is NULL,
 * and NULL reads as an empty node. */
tolka_text tolka_result_text(const tolka_result *result);
const float *tolka_result_values(const tolka_result *result, size_t *count);
size_t tolka_result_count(const tolka_result *result);
const tolka_result *tolka_result_item(const tolka_result *result, size_t index);
const tolka_result *tolka_result_field(const tolka_result *result, const char *name);

/* Frees a call's result, with its items and fields. It may outlive its model. NULL is allowed. */
void tolka_result_free(tolka_result *result);

#ifdef __cplusplus
}
#endif

#endif
