// The work on a session's stream: kernels, and calls into vendors' libraries.
//
// Where the device allows it, a kernel starts before the one ahead of it has ended. Every thread
// must therefore call `begin_kernel` or `await_inputs` before it writes, ends, or reads anything
// but weights and what the host uploaded.
#pragma once

#include <functional>
#include <utility>

#include "error.h"

namespace tolka {

struct Work {
  std::function<tolka_status(Destination &)> start;
  bool is_kernel;
};

class Queue {
 public:
  // An empty grid does nothing.
  template <class... Parameters>
  tolka_status launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                      Parameters... arguments) {
    if (!grid.x || !grid.y || !grid.z) return TOLKA_OK;
    return add(true, [=, overlaps = std::exchange(overlaps_next_, may_overlap_)](Destination &to) {
      return status_of(start_kernel(to, overlaps, kernel, grid, block, shared_bytes, arguments...));
    });
  }

  // `function` queues something itself. A replay calls it again, so it must capture by value.
  template <class Function>
  tolka_status call(Function function) {
    overlaps_next_ = false;
    return add(false, [=](Destination &) { return function(); });
  }

  // The next kernel starts only once all before it has ended.
  void fence() { overlaps_next_ = false; }

  // Queue what `fill` adds. Unless `notes` is null, that is written there too.
  template <class Fill>
  tolka_status run(bool may_overlap, std::vector<Work> *notes, Fill fill) {
    struct Scope {
      Queue &queue;
      ~Scope() { queue = Queue(queue.stream); }
    } scope = {*this};
    may_overlap_ = may_overlap;
    notes_ = notes;
    return fill();
  }

  explicit Queue(GPU(Stream_t) own = nullptr) : stream(own) {}
  GPU(Stream_t) stream;

 private:
  template <class Start>
  tolka_status add(bool is_kernel, Start start) {
    Destination to = {stream};
    TRY(start(to));
    if (notes_) notes_->push_back({start, is_kernel});
    return TOLKA_OK;
  }

  bool may_overlap_ = false, overlaps_next_ = false;
  std::vector<Work> *notes_ = nullptr;
};

}  // namespace tolka
