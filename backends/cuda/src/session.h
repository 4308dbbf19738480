// One worker's stream, working memory and caches.
#pragma once

#include "graphs.h"
#include "model.h"
#include "slot_tables.h"

namespace tolka {

// A slot is `width` consecutive numbers. Pages never move, so growing a cache copies nothing.
struct Cache {
  int32_t width = 0;
  tolka_encoding encoding = TOLKA_FLOAT32;
  std::vector<char *> pages;
  std::vector<int32_t> last_seen;  // For each slot, where `SlotTables` should look for it.

  int32_t item_bytes() const { return encoding == TOLKA_FLOAT32 ? 4 : 2; }
  int64_t slot_count() const { return int64_t(pages.size()) * TOLKA_PAGE_SLOTS; }
};

// State that one part of the library keeps for as long as a session lives.
struct Attachment {
  virtual ~Attachment() = default;
};

constexpr int COUNTERS = 1 << 16;

}  // namespace tolka

struct tolka_session {
  ~tolka_session();

  tolka_model *model = nullptr;  // It may be destroyed first, so destructors must not use it.
  int32_t device_index = 0;
  tolka::Queue queue;

  // For the op that is being launched. It is rewound before the next one.
  tolka::Heap scratch;
  // COUNTERS zeros on the device, for `is_last_block`. A kernel must leave them so.
  unsigned *counters = nullptr;
  std::unique_ptr<tolka::Attachment> products, collective, states;

  tolka::Heap lasting;  // Freed with the session.
  std::vector<tolka::Cache> caches;
  tolka::SlotTables slot_tables;
  tolka::Buffer arena, staging{tolka::Buffer::PINNED};
  tolka::Graphs graphs;

  // Free the memory that holds nothing between runs.
  void release_working_memory();
};

namespace tolka {

template <class... Parameters>
tolka_status launch(tolka_session &session, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                    size_t shared_bytes, std::common_type_t<Parameters>... arguments) {
  return session.queue.launch(kernel, grid, block, shared_bytes, arguments...);
}

// Set whole words to zero. Unlike the runtime's way, this can be part of a graph.
tolka_status launch_clear(tolka_session &session, void *memory, size_t bytes);

tolka_status create_session(tolka_model &model, tolka_session **session);
tolka_status reserve_cache(tolka_session &session, int32_t number, int32_t width,
                           tolka_encoding encoding, int32_t pages);

}  // namespace tolka
