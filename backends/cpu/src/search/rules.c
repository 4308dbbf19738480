/* A row's edits, in the order of tolka/decoding/rules.py, and then Whisper's. */
#include "search.h"

typedef struct {
  tolka_buffer *buffers;
  int32_t row;
} editor;

static void edit(editor to, int32_t kind, int32_t first, int32_t end, float amount) {
  memcpy(extend(&to.buffers[TOLKA_EDITS], 1), (int32_t[]){to.row, kind, first, end}, 16);
  *(float *)extend(&to.buffers[TOLKA_AMOUNTS], 1) = amount;
}

static void ban(editor to, int32_t first, int32_t end) { edit(to, TOLKA_EDIT_BAN, first, end, 0); }

static void repeat_edits(editor to, const tolka_search *search, int32_t first, int32_t end) {
  int64_t count = end - first;
  if (!count) return;
  int32_t *edits = extend(&to.buffers[TOLKA_EDITS], end - first);
  memcpy(edits, search->edits + 4 * (int64_t)first, 4 * count * sizeof *edits);
  for (int64_t i = 0; i < count; i++) edits[4 * i] = to.row;
  memcpy(extend(&to.buffers[TOLKA_AMOUNTS], end - first), search->amounts + first,
         count * sizeof(float));
}

/* One edit for each distinct token, by `amount + each * count`. `counts` is left all zeros. */
static void penalize(editor to, int32_t kind, double amount, double each, const int32_t *tokens,
                     int32_t length, int32_t *counts) {
  for (int32_t i = 0; i < length; i++) counts[tokens[i]]++;
  for (int32_t i = 0; i < length; counts[tokens[i++]] = 0)
    if (counts[tokens[i]])
      edit(to, kind, tokens[i], tokens[i] + 1, (float)(amount + each * counts[tokens[i]]));
}

/* There is at least one free token. */
static void order_timestamps(editor to, const tolka_timestamps *times, const int32_t *tokens,
                             int32_t length) {
  int32_t last = tokens[length - 1];
  ban(to, times->none, times->none + 1);
  if (last < times->first) {
    while (length > times->forced && tokens[length - 1] < times->first) length--;
    if (length > times->forced) ban(to, times->first, tokens[length - 1] + 1);
  } else if (length - times->forced > 1 && tokens[length - 2] < times->first) {
    ban(to, 0, times->text_end);
    ban(to, times->first, last);
  } else {
    ban(to, times->first, times->end);
    return;
  }
  edit(to, TOLKA_EDIT_PREFER, times->first, times->end, 0);
}

static bool counts_tokens(const tolka_search *search) {
  return search->presence != 0 || search->frequency != 0;
}

int64_t most_edits(const tolka_search *search, int64_t length) {
  enum { OF_TIMESTAMPS = 4 };
  int per_token = counts_tokens(search) + (search->penalty != 1) + (search->ngram_size > 0);
  return length * per_token + search->edit_count + search->end_count + OF_TIMESTAMPS;
}

void apply_rules(tolka_search_batch *batch, int32_t row, const tolka_search *search,
                 const int32_t *tokens, int32_t length) {
  editor to = {batch->buffers, row};
  int32_t context = search->ngram_size - 1, *counts = batch->memory;
  if (counts_tokens(search))
    penalize(to, TOLKA_EDIT_ADD, -search->presence, -search->frequency, tokens, length, counts);
  repeat_edits(to, search, 0, search->early_edits);
  for (int32_t i = 0; length < search->min_length && i < search->end_count; i++)
    ban(to, search->end_tokens[i], search->end_tokens[i] + 1);
  if (search->penalty != 1)
    penalize(to, TOLKA_EDIT_PENALIZE, search->penalty, 0, tokens, length, counts);
  for (int32_t i = context; context >= 0 && i < length; i++)
    if (!memcmp(tokens + i - context, tokens + length - context, context * sizeof *tokens))
      ban(to, tokens[i], tokens[i] + 1);
  repeat_edits(to, search, search->early_edits, search->edit_count);
  if (search->timestamps.end) order_timestamps(to, &search->timestamps, tokens, length);
}
