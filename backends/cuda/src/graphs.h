// A session's captured graphs. Replaying one costs the host one launch instead of hundreds.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "error.h"

namespace tolka {

// Wait for every stream of the current device. The runtime forbids that during any thread's
// capture, so this keeps clear of the sessions' captures.
tolka_status synchronize_device();

class Graphs {
 public:
  ~Graphs() { clear(); }

  // Queue what `launch` queues, which must be the same whenever `signature` is. The first time it
  // is simply called, so that memory can grow and rare shapes cost no capture.
  tolka_status queue(const std::vector<int64_t> &signature, GPU(Stream_t) stream,
                     const std::function<tolka_status()> &launch, bool *was_replayed);
  // For when memory that they may name is freed.
  void clear();
  bool is_capturing() const { return is_capturing_; }

 private:
  struct Entry {
    GPU(GraphExec_t) graph;  // Null until it is captured.
    int64_t last_use;
  };

  GPU(GraphExec_t) capture(GPU(Stream_t) stream, const std::function<tolka_status()> &launch);
  void forget_oldest();

  std::map<std::vector<int64_t>, Entry> entries_;
  int64_t uses_ = 0;
  int failures_in_a_row_ = 0;
  bool is_capturing_ = false;
};

}  // namespace tolka
