#include "session.h"

#include <stdlib.h>

#include "vendor.h"

enum { MAX_THREADS = 4096, MAX_CACHES = 1024, FLOATS_PER_TASK = 4096 };

tolka_status create_model(int32_t device_index, tolka_model **model) {
  REQUIRE(device_index == 0, "Invalid CPU device index: %d", device_index);
  const kernel_table *table;
  const char *reason;
  TRY(choose_kernels(&table, &reason));
  if (!(*model = calloc(1, sizeof **model))) return out_of_memory(sizeof **model);
  (*model)->kernels = table;
  return TOLKA_OK;
}

void destroy_model(tolka_model *model) {
  release_vendor_matrices(model);
  heap_free(&model->weights);
  free(model);
}

tolka_status create_session(tolka_model *model, int32_t threads, tolka_session **result) {
  REQUIRE(threads > 0 && threads <= MAX_THREADS, "A session needs 1 to %d threads", MAX_THREADS);
  size_t size = (1 + threads) * sizeof(tolka_session);
  tolka_session *session = malloc(size);
  if (!session) return out_of_memory(size);
  for (int i = 0; i <= threads; i++)
    session[i] = (tolka_session){.model = model, .kernels = model->kernels, .threads = 1};
  session->threads = session->real_threads = threads;
  session->band_sessions = session + 1;
  tolka_status status = pool_create(threads, &session->pool);
  if (status == TOLKA_OK)
    *result = session;
  else
    free(session);
  return status;
}

static void free_scratch(tolka_session *session) {
  scratch_free(&session->arena);
  scratch_free(&session->shared);
  scratch_free(&session->outer);
  scratch_free(&session->copies.memory);
  scratch_free(&session->per_thread);
}

void destroy_session(tolka_session *session) {
  pool_destroy(session->pool);
  free_scratch(session);
  for (int i = 0; i < session->real_threads; i++) free_scratch(&session->band_sessions[i]);
  for (int32_t i = 0; i < session->cache_count; i++) free(session->caches[i].slabs);
  free(session->caches);
  heap_free(&session->slabs);
  free(session);
}

tolka_status rehearse_session(tolka_session *session, tolka_rehearsal *totals) {
  REQUIRE(!totals || (totals->threads > 0 && totals->threads <= MOST_REHEARSED_THREADS),
          "A rehearsal needs 1 to %d threads", MOST_REHEARSED_THREADS);
  session->threads = totals ? totals->threads : session->real_threads;
  session->rehearsal = totals;
  pool_rehearse(session->pool, totals);
  return TOLKA_OK;
}

static tolka_status reserve_slots(tolka_session *session, int32_t number, int32_t width,
                                  tolka_encoding encoding, int64_t slots, int32_t slab_slots) {
  REQUIRE(encoding == TOLKA_FLOAT32 || encoding == TOLKA_INT16, "A cache holds float32 or int16");
  REQUIRE(number > 0 && number <= MAX_CACHES && width > 0 && slots <= INT32_MAX,
          "Cache %d cannot have %lld slots of width %d", number, (long long)slots, width);
  if (number > session->cache_count) {
    kv_cache *caches = realloc(session->caches, number * sizeof *caches);
    if (!caches) return out_of_memory(number * sizeof *caches);
    session->caches = caches;
    while (session->cache_count < number) caches[session->cache_count++] = (kv_cache){0};
  }
  kv_cache *cache = &session->caches[number - 1];
  REQUIRE(!cache->slot_count || (cache->width == width && cache->encoding == encoding &&
                                 cache->slab_slots == slab_slots),
          "A cache cannot change its slots");
  cache->slab_slots = slab_slots;
  cache->encoding = encoding;
  cache->width = width;
  int64_t slabs = divide_up(slots, slab_slots);
  if (slabs > cache->capacity) {
    size_t bytes = 2 * slabs * sizeof *cache->slabs;
    char **table = realloc(cache->slabs, bytes);
    if (!table) return out_of_memory(bytes);
    cache->slabs = table;
    cache->capacity = 2 * slabs;
  }
  for (int64_t i = divide_up(cache->slot_count, slab_slots); i < slabs; i++) {
    void *slab;
    TRY(heap_allocate(&session->slabs, (size_t)width * slab_slots * item_bytes(encoding), &slab));
    cache->slabs[i] = slab;
    cache->slot_count = (int32_t)least(slots, (i + 1) * slab_slots);
  }
  cache->slot_count = (int32_t)most(cache->slot_count, slots);
  return TOLKA_OK;
}

tolka_status reserve_cache(tolka_session *session, int32_t number, int32_t width,
                           tolka_encoding encoding, int32_t pages) {
  return reserve_slots(session, number, width, encoding, (int64_t)pages * TOLKA_PAGE_SLOTS,
                       SLAB_SLOTS);
}

tolka_status reserve_states(tolka_session *session, int32_t number, int32_t width, int32_t slots) {
  return reserve_slots(session, number, width, TOLKA_FLOAT32, slots, 1);
}

tolka_status reserve_per_thread(tolka_session *session, size_t bytes) {
  /* Parts only grow, so that each thread's stays in its own core's cache from op to op. */
  size_t each = most(session->thread_bytes, round_up(bytes, 4096));
  TRY(scratch_reserve(&session->per_thread, each * session->threads));
  if (each != session->thread_bytes) session->thread_bytes = each;
  return TOLKA_OK;
}

typedef struct {
  row_function function;
  const void *job;
  int64_t rows, tasks;
} rows_job;

static void run_rows(const void *argument, int32_t task, int thread) {
  const rows_job *all = argument;
  int64_t end = all->rows * (task + 1) / all->tasks;
  for (int64_t row = all->rows * task / all->tasks; row < end; row++)
    all->function(all->job, row, thread);
}

void for_each_row(tolka_session *session, int32_t rows, int64_t floats_per_row,
                  row_function function, const void *job) {
  int64_t worthwhile = clamp(rows * floats_per_row / FLOATS_PER_TASK, 1, 8 * session->threads);
  rows_job all = {function, job, rows, least(rows, worthwhile)};
  if (all.tasks > session->threads) all.tasks -= all.tasks % session->threads;
  pool_run(session->pool, (int32_t)all.tasks, run_rows, &all);
}
