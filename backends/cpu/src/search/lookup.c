/* Draft tokens from a search's own text, as tolka/engine/lookup.py defines them. */
#include "search.h"

static int32_t token_at(const tolka_search *search, int64_t index) {
  int64_t in_record = index - search->context_length;
  return in_record < 0 ? search->context[index] : search->records[in_record];
}

int32_t look_up_drafts(tolka_search *search, int32_t limit, int32_t vocabulary_size) {
  int64_t size = (int64_t)search->context_length + search->length, matched = 0, match_end = 0;
  for (int64_t end = size - 1; end > matched && matched < 2 * limit; end--) {
    int64_t count = 0;
    while (count < least(end, 2 * limit) &&
           token_at(search, end - 1 - count) == token_at(search, size - 1 - count))
      count++;
    if (count > matched) matched = count, match_end = end;
  }
  int32_t drafted = (int32_t)least(matched, limit);
  /* A match near the end goes on into its own drafts, and so repeats. */
  for (int32_t i = 0; i < drafted; i++) {
    int32_t token = token_at(search, match_end + i);
    /* A given token may have no logit, so it is never chosen and no rule can count it. */
    if ((uint32_t)token >= (uint32_t)vocabulary_size) return i;
    search->records[search->length + i] = token;
  }
  return drafted;
}
