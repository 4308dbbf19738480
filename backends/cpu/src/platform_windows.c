/* platform.h on Windows. */
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>

#include "platform.h"

void *map_memory(size_t bytes) {
  return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_memory(void *memory, size_t bytes) {
  (void)bytes;
  if (memory) VirtualFree(memory, 0, MEM_RELEASE);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void discard_memory(void *memory, size_t bytes) { VirtualUnlock(memory, bytes); }

double monotonic_seconds(void) {
  LARGE_INTEGER now, frequency;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&frequency);
  return (double)now.QuadPart / (double)frequency.QuadPart;
}

/* A thread's own clock ticks too rarely here. */
double running_seconds(void) { return monotonic_seconds(); }

static unsigned __stdcall enter_thread(void *argument) {
  thread_handle *thread = argument;
  thread->function(thread->argument);
  return 0;
}

bool start_thread(thread_handle *thread, void *(*function)(void *), void *argument) {
  *thread = (thread_handle){NULL, function, argument};
  thread->handle = (void *)_beginthreadex(NULL, 0, enter_thread, thread, 0, NULL);
  return thread->handle;
}

void join_thread(thread_handle thread) {
  WaitForSingleObject(thread.handle, INFINITE);
  CloseHandle(thread.handle);
}

void yield_thread(void) { SwitchToThread(); }

void run_once(once_guard *guard, void (*function)(void)) {
  BOOL is_pending = FALSE;
  if (!InitOnceBeginInitialize((INIT_ONCE *)guard, 0, &is_pending, NULL) || !is_pending) return;
  function();
  InitOnceComplete((INIT_ONCE *)guard, 0, NULL);
}

void sleep_place_init(sleep_place *place) {
  InitializeSRWLock((SRWLOCK *)&place->mutex);
  InitializeConditionVariable((CONDITION_VARIABLE *)&place->condition);
}

void sleep_place_destroy(sleep_place *place) { (void)place; }

void sleep_until(sleep_place *place, bool (*ready)(void *), void *argument) {
  SRWLOCK *mutex = (SRWLOCK *)&place->mutex;
  AcquireSRWLockExclusive(mutex);
  while (!ready(argument))
    SleepConditionVariableSRW((CONDITION_VARIABLE *)&place->condition, mutex, INFINITE, 0);
  ReleaseSRWLockExclusive(mutex);
}

void wake_sleepers(sleep_place *place) {
  AcquireSRWLockExclusive((SRWLOCK *)&place->mutex);
  WakeAllConditionVariable((CONDITION_VARIABLE *)&place->condition);
  ReleaseSRWLockExclusive((SRWLOCK *)&place->mutex);
}
#endif
