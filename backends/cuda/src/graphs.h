// A session's graphs. Replaying one costs the host one launch instead of hundreds.
//
// They are built node by node, and never by capturing the stream. A capture would make the host
// program's waits for the device fail, and NCCL would need all ranks to capture together. So calls
// into libraries stay outside, between the graphs of a step's kernels.
#pragma once

#include <map>

#include "queue.h"

namespace tolka {

class Graphs {
 public:
  // Queue what `fill` adds, which must be the same whenever `signature` is. It is recorded the
  // second time, so that memory has grown and rare shapes cost nothing.
  tolka_status queue(const std::vector<int64_t> &signature, Queue &queue, bool may_overlap,
                     const std::function<tolka_status()> &fill, bool *was_replayed);
  // For when memory that they may name is freed.
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::vector<Work> replay;  // Empty until it is recorded.
    int64_t last_use;
  };

  std::map<std::vector<int64_t>, Entry> entries_;
  int64_t uses_ = 0;
};

}  // namespace tolka
