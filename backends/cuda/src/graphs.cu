#include <algorithm>
#include <memory>

#include "graphs.h"

namespace tolka {
namespace {

constexpr size_t MOST_STEPS = 192;
// Fewer start as soon without a graph.
constexpr int FEWEST_KERNELS = 3;

using Position = std::vector<Work>::const_iterator;

tolka_status build(Position first, Position end, GPU(GraphExec_t) * result) {
  Destination to = {};
  TRY_GPU(GPU(GraphCreate)(&to.graph, 0));
  tolka_status status = TOLKA_OK;
  for (; first != end && !status; ++first) status = first->start(to);
  if (!status) status = status_of(GPU(GraphInstantiateWithFlags)(result, to.graph, 0));
  (void)GPU(GraphDestroy)(to.graph);
  return status;
}

// The same work, with one graph for each run of kernels.
tolka_status join_kernels(const std::vector<Work> &notes, std::vector<Work> *result) {
  std::vector<Work> joined;
  for (Position first = notes.begin(), end; first != notes.end(); first = end) {
    end = std::find_if(first, notes.end(), [](const Work &work) { return !work.is_kernel; });
    if (end - first < FEWEST_KERNELS) {
      end = first + 1;
      joined.push_back(*first);
      continue;
    }
    GPU(GraphExec_t) built;
    TRY(build(first, end, &built));
    std::shared_ptr<std::remove_pointer_t<GPU(GraphExec_t)>> graph(built, GPU(GraphExecDestroy));
    auto start = [=](Destination &to) {
      return status_of(GPU(GraphLaunch)(graph.get(), to.stream));
    };
    joined.push_back({start, false});
  }
  *result = std::move(joined);
  return TOLKA_OK;
}

}  // namespace

tolka_status Graphs::queue(const std::vector<int64_t> &signature, Queue &queue, bool may_overlap,
                           const std::function<tolka_status()> &fill, bool *was_replayed) {
  *was_replayed = false;
  auto found = entries_.find(signature);
  if (found == entries_.end()) {
    TRY(queue.run(may_overlap, nullptr, fill));
    if (entries_.size() >= MOST_STEPS)
      entries_.erase(std::min_element(entries_.begin(), entries_.end(), [](auto &a, auto &b) {
        return a.second.last_use < b.second.last_use;
      }));
    entries_[signature] = {{}, ++uses_};
    return TOLKA_OK;
  }
  Entry &entry = found->second;
  entry.last_use = ++uses_;
  if (entry.replay.empty()) {
    // The device is busy with this run while the graphs are built.
    std::vector<Work> notes;
    TRY(queue.run(may_overlap, &notes, fill));
    return join_kernels(notes, &entry.replay);
  }
  *was_replayed = true;
  Destination to = {queue.stream};
  for (const Work &work : entry.replay) TRY(work.start(to));
  return TOLKA_OK;
}

}  // namespace tolka
