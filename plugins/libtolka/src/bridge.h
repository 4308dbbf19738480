/* What C and bridge.py share. cffi reads this file too, so it has no directives. */

/* One call of the API. Members that the operation has no use for are zero. */
typedef struct {
  const char *operation;
  uintptr_t model; /* A number, so that a freed model is an error and not a crash. */
  const char *path;
  const char *options;
  size_t count;
  const tolka_text *texts;
  const tolka_text *translations;
  const tolka_message *messages;
  const float *samples;
  tolka_callback callback;
  void *context;
  tolka_result *result;
  tolka_status status;
} bridge_call;

/* Keeps the message for tolka_last_error, and returns `status`. */
tolka_status fail(tolka_status status, const char *message);

/* A new empty item, or with a name a field. Without a parent, a root. NULL is out of memory. */
tolka_result *result_add(tolka_result *parent, const char *name);

/* Copies both into an empty node. 0 is out of memory. */
int result_fill(tolka_result *node, const char *text, size_t size, const float *values,
                size_t count);
