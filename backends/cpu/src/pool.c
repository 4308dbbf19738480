/* Each thread has a range of consecutive tasks, which keeps its reads sequential, and steals from
 * the far end of the others' ranges once it has none. A job ends when its tasks are done, not when
 * every thread has looked at it, so a thread that the system keeps waiting delays nobody. */
#include "pool.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "memory.h"
#include "platform.h"

/* Long enough to span Python's work between two steps. */
static const double SECONDS_BEFORE_SLEEP = 1e-3;
/* Several times what it takes to be woken. */
static const double SECONDS_BEFORE_CALLER_SLEEPS = 3e-4;
enum {
  SPINS_BEFORE_YIELD = 1024,
  CHILDREN = 4,
  /* A thief gives up this far past the last range that had a task. Each look costs a cache miss. */
  STEALING_REACH = 8
};

typedef struct {
  alignas(2 * CACHE_LINE) _Atomic uint64_t range; /* The next task, and in the high half the end. */
  alignas(2 * CACHE_LINE) atomic_bool is_asleep;  /* Whoever wakes the thread clears it. */
  sleep_place bed;
  thread_pool *pool;
  thread_handle thread;
  int index;
} member;

struct thread_pool {
  int room, threads, started;
  tolka_rehearsal *rehearsal;
  sleep_place idle_caller;
  alignas(2 * CACHE_LINE) atomic_int unfinished;
  atomic_int sharers; /* The threads that have a range in the latest job. */
  atomic_bool stopping, caller_sleeps;
  task_function function;
  const void *job;
  member members[];
};

static bool is_empty(uint64_t range) { return (uint32_t)range >= range >> 32; }

static int32_t claim(member *owner, bool from_far_end) {
  uint64_t range = atomic_load_explicit(&owner->range, memory_order_relaxed);
  while (!is_empty(range)) {
    uint64_t rest = from_far_end ? range - ((uint64_t)1 << 32) : range + 1;
    if (atomic_compare_exchange_weak(&owner->range, &range, rest))
      return (int32_t)(from_far_end ? rest >> 32 : (uint32_t)range);
  }
  return -1;
}

/* Waking takes microseconds, so the threads share it out as a tree. If one is missed, the others
 * steal its tasks. */
static void wake_children(thread_pool *pool, int thread, int sharers) {
  for (int i = CHILDREN * thread + 1; i <= CHILDREN * (thread + 1) && i < sharers; i++) {
    member *child = &pool->members[i];
    if (atomic_load(&child->is_asleep) && atomic_exchange(&child->is_asleep, false))
      wake_sleepers(&child->bed);
  }
}

/* The job is read only after a claim: it cannot change while a claimed task is uncounted. */
static void work(thread_pool *pool, int thread) {
  int done = 0, sharers = atomic_load(&pool->sharers);
  if (thread >= sharers) return;
  wake_children(pool, thread, sharers);
  /* Only the caller must look at every range. */
  int reach = thread ? STEALING_REACH : sharers;
  for (int distance = 0, fruitful = 0; distance < least(sharers, fruitful + reach); distance++) {
    member *owner = &pool->members[(thread + distance) % sharers];
    for (int32_t task; (task = claim(owner, distance > 0)) >= 0; done++, fruitful = distance)
      pool->function(pool->job, task, thread);
  }
  bool is_last = done && atomic_fetch_sub(&pool->unfinished, done) == done;
  if (is_last && atomic_load(&pool->caller_sleeps)) wake_sleepers(&pool->idle_caller);
}

static bool is_wanted(member *self) { return !is_empty(atomic_load(&self->range)); }

static bool should_wake(void *argument) {
  member *self = argument;
  return !atomic_load(&self->is_asleep) || is_wanted(self) || atomic_load(&self->pool->stopping);
}

static bool wait_for_tasks(member *self) {
  double idle_since = 0;
  for (int spins = 1; !is_wanted(self); spins++) {
    spin_pause();
    if (spins < SPINS_BEFORE_YIELD) continue;
    spins = 0;
    if (atomic_load(&self->pool->stopping)) return false;
    double now = monotonic_seconds();
    if (idle_since == 0) idle_since = now;
    if (now - idle_since < SECONDS_BEFORE_SLEEP) {
      yield_thread();
      continue;
    }
    atomic_store(&self->is_asleep, true);
    sleep_until(&self->bed, should_wake, self);
    atomic_store(&self->is_asleep, false);
    break;
  }
  return true;
}

static void *serve(void *argument) {
  member *self = argument;
  while (wait_for_tasks(self)) work(self->pool, self->index);
  return NULL;
}

static size_t pool_size(int threads) { return sizeof(thread_pool) + threads * sizeof(member); }

tolka_status pool_create(int threads, thread_pool **result) {
  thread_pool *pool = map_memory(pool_size(threads));
  if (!pool) return out_of_memory(pool_size(threads));
  pool->threads = pool->room = threads;
  pool->started = 1;
  sleep_place_init(&pool->idle_caller);
  *result = pool;
  return TOLKA_OK;
}

/* If the system refuses a thread, the pool makes do with those that it has. */
static void start_member(thread_pool *pool) {
  member *next = &pool->members[pool->started];
  next->pool = pool;
  next->index = pool->started;
  sleep_place_init(&next->bed);
  if (start_thread(&next->thread, serve, next)) {
    pool->started++;
  } else {
    sleep_place_destroy(&next->bed);
    pool->threads = pool->started;
  }
}

void pool_destroy(thread_pool *pool) {
  if (!pool) return;
  atomic_store(&pool->stopping, true);
  for (int i = 1; i < pool->started; i++) wake_sleepers(&pool->members[i].bed);
  for (int i = 1; i < pool->started; i++) join_thread(pool->members[i].thread);
  for (int i = 1; i < pool->started; i++) sleep_place_destroy(&pool->members[i].bed);
  sleep_place_destroy(&pool->idle_caller);
  unmap_memory(pool, pool_size(pool->room));
}

static bool is_finished(void *pool) { return !atomic_load(&((thread_pool *)pool)->unfinished); }

/* A thread that is this late has lost its core, and can have the caller's. */
static void wait_for_others(thread_pool *pool) {
  double waiting_since = 0;
  for (unsigned spins = 1; !is_finished(pool); spins++) {
    spin_pause();
    if (spins % SPINS_BEFORE_YIELD) continue;
    double now = monotonic_seconds();
    if (waiting_since == 0) waiting_since = now;
    if (now - waiting_since < SECONDS_BEFORE_CALLER_SLEEPS) {
      yield_thread();
      continue;
    }
    atomic_store(&pool->caller_sleeps, true);
    sleep_until(&pool->idle_caller, is_finished, pool);
    atomic_store(&pool->caller_sleeps, false);
  }
}

void pool_rehearse(thread_pool *pool, tolka_rehearsal *totals) { pool->rehearsal = totals; }

/* Stealing does no worse than the ranges alone, and about as well as a common queue. */
static void rehearse(tolka_rehearsal *totals, int32_t count, task_function function,
                     const void *job) {
  double busy[MOST_REHEARSED_THREADS] = {0}, by_queue = 0, by_ranges = 0, now = running_seconds();
  int sharers = (int)least(count, totals->threads);
  for (int owner = 0, task = 0; owner < sharers; owner++) {
    double range_began = now;
    for (; task < (int64_t)count * (owner + 1) / sharers; task++) {
      int first_free = 0;
      for (int i = 1; i < sharers; i++)
        if (busy[i] < busy[first_free]) first_free = i;
      function(job, task, 0);
      double seconds = running_seconds() - now;
      now += seconds;
      totals->task_seconds += seconds;
      if ((busy[first_free] += seconds) > by_queue) by_queue = busy[first_free];
    }
    if (now - range_began > by_ranges) by_ranges = now - range_began;
  }
  totals->regions++;
  totals->tasks += count;
  totals->region_seconds += by_queue < by_ranges ? by_queue : by_ranges;
}

void pool_run(thread_pool *pool, int32_t count, task_function function, const void *job) {
  if (count > 1 && pool && pool->rehearsal) {
    rehearse(pool->rehearsal, count, function, job);
    return;
  }
  if (count <= 1 || !pool || pool->threads == 1) {
    for (int32_t task = 0; task < count; task++) function(job, task, 0);
    return;
  }
  while (pool->started < least(count, pool->threads)) start_member(pool);
  int sharers = (int)least(count, pool->threads);
  pool->function = function;
  pool->job = job;
  atomic_store_explicit(&pool->sharers, sharers, memory_order_relaxed);
  atomic_store(&pool->unfinished, count);
  for (int i = sharers - 1; i >= 0; i--) {
    uint64_t first = (uint64_t)count * i / sharers, end = (uint64_t)count * (i + 1) / sharers;
    atomic_store_explicit(&pool->members[i].range, first | end << 32, memory_order_release);
  }
  work(pool, 0);
  wait_for_others(pool);
}
