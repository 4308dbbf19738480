// Large tables of addresses, which the device builds from those of the last run that had any.
//
// Most sequences continue an earlier one, so only their new addresses cross the bus. The host
// compares every slot that it reuses, and a slot's address never changes, so no order of calls can
// make a table wrong.
#pragma once

#include "memory.h"

struct tolka_session;

namespace tolka {

struct Cache;
template <class T>
struct Input;

class SlotTables {
 public:
  // Of its `count` addresses, the first `kept` are the last run's, and the others are uploaded.
  struct Sequence {
    int32_t first, count, kept, first_kept, first_uploaded;
  };

  // For a run, in this order. A run that fails need not go on, and `build` may be repeated.
  void begin();
  // The offsets must have been checked, and the slots be contiguous. It starts at `bytes()`.
  tolka_status add(int32_t store, Cache &cache, const Input<int32_t> &row_offsets,
                   const Input<int32_t> &slot_offsets, const Input<int32_t> &slots,
                   int32_t capacity);
  size_t bytes() const { return size_ * sizeof(uintptr_t); }
  size_t change_bytes() const;
  tolka_status reserve() { return next().addresses.reserve(bytes()); }
  void write_changes(char *staging) const;
  tolka_status build(tolka_session &session, char *tables, const char *changes);
  void end();

 private:
  struct Span {
    int32_t store, first, end;
  };
  // One run's tables, end to end.
  struct Tables {
    std::vector<Span> spans;
    std::vector<int32_t> slots;
    Buffer addresses;
  };

  Tables &last() { return tables_[last_]; }
  Tables &next() { return tables_[!last_]; }
  int32_t find(int32_t store, const Cache &cache, const int32_t *slots, int32_t count);

  Tables tables_[2];
  bool last_ = false;
  int32_t size_ = 0, longest_ = 0;
  std::vector<Sequence> sequences_;
  std::vector<uintptr_t> uploaded_;
};

}  // namespace tolka
