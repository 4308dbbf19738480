#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "graphs.h"

namespace tolka {

constexpr size_t MOST_GRAPHS = 192;
constexpr int MOST_FAILURES = 3;

// Shared by captures.
static std::shared_mutex capture_mutex;

tolka_status synchronize_device() {
  std::unique_lock<std::shared_mutex> lock(capture_mutex);
  return status_of(GPU(DeviceSynchronize)());
}

tolka_status Graphs::queue(const std::vector<int64_t> &signature, GPU(Stream_t) stream,
                           const std::function<tolka_status()> &launch, bool *was_replayed) {
  *was_replayed = false;
  auto found = entries_.find(signature);
  if (found == entries_.end()) {
    TRY(launch());
    if (entries_.size() >= MOST_GRAPHS) forget_oldest();
    entries_[signature] = {nullptr, ++uses_};
    return TOLKA_OK;
  }
  Entry &entry = found->second;
  entry.last_use = ++uses_;
  if (!entry.graph && failures_in_a_row_ < MOST_FAILURES) {
    entry.graph = capture(stream, launch);
    failures_in_a_row_ = entry.graph ? 0 : failures_in_a_row_ + 1;
  }
  if (!entry.graph) return launch();
  *was_replayed = true;
  return status_of(GPU(GraphLaunch)(entry.graph, stream));
}

// A capture runs nothing, so after any failure the work can still be launched in the plain way.
GPU(GraphExec_t)
Graphs::capture(GPU(Stream_t) stream, const std::function<tolka_status()> &launch) {
  GPU(Graph_t) graph = nullptr;
  GPU(GraphExec_t) executable = nullptr;
  std::shared_lock<std::shared_mutex> lock(capture_mutex);
  if (status_of(GPU(StreamBeginCapture)(stream, GPU(StreamCaptureModeThreadLocal)))) return nullptr;
  is_capturing_ = true;
  tolka_status status = launch();
  is_capturing_ = false;
  if (status_of(GPU(StreamEndCapture)(stream, &graph))) return nullptr;
  if (status || status_of(GPU(GraphInstantiateWithFlags)(&executable, graph, 0)))
    executable = nullptr;
  (void)GPU(GraphDestroy)(graph);
  return executable;
}

void Graphs::forget_oldest() {
  auto oldest = std::min_element(entries_.begin(), entries_.end(), [](auto &a, auto &b) {
    return a.second.last_use < b.second.last_use;
  });
  if (oldest->second.graph) (void)GPU(GraphExecDestroy)(oldest->second.graph);
  entries_.erase(oldest);
}

void Graphs::clear() {
  for (auto &item : entries_)
    if (item.second.graph) (void)GPU(GraphExecDestroy)(item.second.graph);
  entries_.clear();
}

}  // namespace tolka
