/* A model, and the state of one worker that runs it. */
#ifndef TOLKA_SESSION_H
#define TOLKA_SESSION_H

#include "error.h"
#include "kernels/kernels.h"
#include "memory.h"
#include "pool.h"

struct tolka_model {
  const kernel_table *kernels;
  heap weights;
  struct vendor_matrix *vendor_matrices;
};

/* Keys and values lie in slabs of several pages, so that a head's entries form long runs, which
 * the processor's own prefetcher follows. ops/cache.h has the layout. Each recurrent state has a
 * slab to itself. */
enum { SLAB_SLOTS = 8 * TOLKA_PAGE_SLOTS };

typedef struct {
  char **slabs;
  int64_t capacity;
  int32_t slot_count, width, slab_slots;
  tolka_encoding encoding;
} kv_cache;

/* Some rows of an output layer, for ops/shortlist.c. */
typedef struct {
  const tolka_weight *matrix;
  int32_t count;
  scratch memory;
} row_copies;

struct tolka_session {
  tolka_model *model;
  const kernel_table *kernels;
  thread_pool *pool;
  int threads; /* That ops divide their work for. Only a rehearsal makes the two differ. */
  int real_threads;
  tolka_rehearsal *rehearsal;
  scratch arena;      /* The values of the running step. */
  scratch shared;     /* For the running op. */
  scratch outer;      /* For a running op that runs others. */
  scratch per_thread; /* A part of `thread_bytes` for each thread. */
  size_t thread_bytes;
  row_copies copies;
  /* A session for each thread to run a band in, with no pool, and this one's caches. */
  tolka_session *band_sessions;
  kv_cache *caches;
  int32_t cache_count;
  heap slabs;
};

tolka_status create_model(int32_t device_index, tolka_model **model);
void destroy_model(tolka_model *model);
tolka_status create_session(tolka_model *model, int32_t threads, tolka_session **session);
void destroy_session(tolka_session *session);
tolka_status rehearse_session(tolka_session *session, tolka_rehearsal *totals);
tolka_status reserve_cache(tolka_session *session, int32_t cache, int32_t width,
                           tolka_encoding encoding, int32_t pages);
tolka_status reserve_states(tolka_session *session, int32_t cache, int32_t width, int32_t slots);

tolka_status reserve_per_thread(tolka_session *session, size_t bytes);

static inline char *thread_memory(const tolka_session *session, int thread) {
  return session->per_thread.data + thread * session->thread_bytes;
}

/* Call `function` for each row, on several threads if the rows hold enough floats to pay for it. */
typedef void (*row_function)(const void *job, int64_t row, int thread);
void for_each_row(tolka_session *session, int32_t rows, int64_t floats_per_row,
                  row_function function, const void *job);

#endif
