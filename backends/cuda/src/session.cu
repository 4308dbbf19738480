#include "session.h"

tolka_session::~tolka_session() {
  if (queue.stream) (void)GPU(StreamSynchronize)(queue.stream);
  graphs.clear();
  products.reset();
  collective.reset();
  if (queue.stream) (void)GPU(StreamDestroy)(queue.stream);
}

void tolka_session::release_working_memory() {
  (void)GPU(StreamSynchronize)(queue.stream);
  graphs.clear();
  scratch.release();
  arena.release();
}

namespace tolka {

constexpr int THREADS = 256;

static KERNEL(THREADS) clear(uint32_t *words, size_t count) {
  begin_kernel();
  if (size_t index = size_t(blockIdx.x) * THREADS + threadIdx.x; index < count) words[index] = 0;
}

tolka_status launch_clear(tolka_session &session, void *memory, size_t bytes) {
  return launch(session, clear, unsigned(divide_up(bytes / 4, THREADS)), THREADS, 0,
                static_cast<uint32_t *>(memory), bytes / 4);
}

tolka_status create_session(tolka_model &model, tolka_session **result) {
  REQUIRE(!model.memory.is_on_host(), "The model's weights are on the host");
  auto session = std::make_unique<tolka_session>();
  session->model = &model;
  session->device_index = model.device_index;
  TRY_GPU(GPU(StreamCreateWithFlags)(&session->queue.stream, GPU(StreamNonBlocking)));
  TRY(session->lasting.allocate(COUNTERS, &session->counters));
  TRY(launch_clear(*session, session->counters, COUNTERS * sizeof(unsigned)));
  *result = session.release();
  return TOLKA_OK;
}

tolka_status reserve_cache(tolka_session &session, int32_t number, int32_t width,
                           tolka_encoding encoding, int32_t pages) {
  constexpr int MAX_CACHES = 1024;
  REQUIRE(encoding == TOLKA_FLOAT32 || encoding == TOLKA_FLOAT16 || encoding == TOLKA_BFLOAT16,
          "A cache holds float32, float16 or bfloat16");
  REQUIRE(number > 0 && number <= MAX_CACHES && width > 0 && pages <= INT32_MAX / TOLKA_PAGE_SLOTS,
          "Cache %d cannot have %d pages of width %d", number, pages, width);
  if (size_t(number) > session.caches.size()) session.caches.resize(number);
  Cache &cache = session.caches[number - 1];
  REQUIRE(cache.pages.empty() || (cache.width == width && cache.encoding == encoding),
          "A cache cannot change its slots");
  if (cache.width != width || cache.encoding != encoding) session.graphs.clear();
  cache.width = width;
  cache.encoding = encoding;
  size_t bytes = size_t(width) * TOLKA_PAGE_SLOTS * cache.item_bytes();
  while (int64_t(cache.pages.size()) < pages) {
    char *page = nullptr;
    if (session.lasting.allocate(bytes, &page) != TOLKA_OK) {
      session.release_working_memory();
      TRY(session.lasting.allocate(bytes, &page));
    }
    cache.pages.push_back(page);
  }
  return TOLKA_OK;
}

}  // namespace tolka
