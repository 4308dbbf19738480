// Device and pinned memory. Asking the driver for it is slow and stalls the device, so all of these
// keep what they have: once they have grown, a step allocates nothing.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "error.h"

namespace tolka {

constexpr size_t ALIGNMENT = 256;

// Add `bytes` to a layout of `size` bytes so far, and return their offset.
inline size_t place(size_t &size, size_t bytes, size_t alignment = ALIGNMENT) {
  size_t offset = round_up(size, alignment);
  size = offset + bytes;
  return offset;
}

// One allocation, on the current device or pinned on the host.
class Buffer {
 public:
  enum Place { ON_DEVICE, PINNED };

  explicit Buffer(Place where = ON_DEVICE) : where_(where) {}
  Buffer(Buffer &&other) noexcept
      : where_(other.where_),
        data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}
  ~Buffer() { release(); }

  // Have at least `bytes`, and `wanted` if that is possible. Growing loses the contents, and a
  // failure leaves the buffer empty. No queued work may still use it.
  tolka_status reserve(size_t bytes, size_t wanted = 0);
  void release();
  char *data() const { return data_; }
  size_t size() const { return size_; }

 private:
  Place where_;
  char *data_ = nullptr;
  size_t size_ = 0;
};

// Where the pieces of a heap have gone.
struct Relocation {
  struct Move {
    uintptr_t from, to;
    size_t bytes;
  };
  std::vector<Move> moves;

  template <class T>
  void operator()(T *&pointer) const {
    for (const Move &move : moves)
      if (uintptr_t offset = reinterpret_cast<uintptr_t>(pointer) - move.from;
          offset < move.bytes) {
        pointer = reinterpret_cast<T *>(move.to + offset);
        return;
      }
  }
};

// Pieces of device memory that never move, cut from a few large allocations.
class Heap {
 public:
  template <class T>
  tolka_status allocate(size_t count, T **result) {
    void *memory = nullptr;
    TRY(allocate_bytes(count * sizeof(T), &memory));
    *result = static_cast<T *>(memory);
    return TOLKA_OK;
  }
  // Hand out the same memory again. The same requests then get the same addresses.
  void rewind() { current_ = used_ = handed_out_ = 0; }
  void release();
  size_t size() const { return size_; }
  bool is_fragmented() const { return slabs_.size() > 4; }
  // Rewind, with one allocation that holds the most that was ever in use.
  tolka_status consolidate();

  // Keep the contents on the host for a while. A failure changes nothing.
  tolka_status move_to_host();
  tolka_status move_back(Relocation *relocation);
  bool is_on_host() const { return !parked_.empty(); }

 private:
  tolka_status allocate_bytes(size_t bytes, void **result);

  struct Parked {
    uintptr_t address;
    size_t bytes;
    std::unique_ptr<char[]> contents;
  };

  std::vector<Buffer> slabs_;
  std::vector<Parked> parked_;
  size_t current_ = 0, used_ = 0, size_ = 0, handed_out_ = 0, peak_ = 0;
};

}  // namespace tolka
