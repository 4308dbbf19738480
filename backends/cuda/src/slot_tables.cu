#include <string.h>

#include <algorithm>

#include "ops/cache.h"

namespace tolka {
namespace {

constexpr int THREADS = 256, MOST_BLOCKS_PER_SEQUENCE = 128;

// Graphs hold the place of `tables`, so the two buffers that take turns get a copy.
KERNEL(THREADS)
build_tables(uintptr_t *tables, uintptr_t *next, const uintptr_t *last, const uintptr_t *uploaded,
             const SlotTables::Sequence *sequences) {
  begin_kernel();
  SlotTables::Sequence own = sequences[blockIdx.x];
  for (int64_t i = blockIdx.y * THREADS + threadIdx.x; i < own.count; i += gridDim.y * THREADS)
    tables[own.first + i] = next[own.first + i] =
        i < own.kept ? last[own.first_kept + i] : uploaded[own.first_uploaded + (i - own.kept)];
}

}  // namespace

void SlotTables::begin() {
  next().spans.clear();
  sequences_.clear();
  uploaded_.clear();
  size_ = longest_ = 0;
}

// Where the last run had these slots, or -1.
int32_t SlotTables::find(int32_t store, const Cache &cache, const int32_t *slots, int32_t count) {
  if (count <= 0 || size_t(slots[count - 1]) >= cache.last_seen.size()) return -1;
  int32_t end = cache.last_seen[slots[count - 1]] + 1, first = end - count;
  for (const Span &span : last().spans)
    if (span.store == store && first >= span.first && end <= span.end)
      return memcmp(&last().slots[first], slots, count * sizeof *slots) ? -1 : first;
  return -1;
}

tolka_status SlotTables::add(int32_t store, Cache &cache, const Input<int32_t> &row_offsets,
                             const Input<int32_t> &slot_offsets, const Input<int32_t> &slots,
                             int32_t capacity) {
  REQUIRE(capacity <= INT32_MAX - size_, "Tables of %d slots are too large", slots.rows);
  cache.last_seen.resize(cache.slot_count());
  for (int32_t i = 1; i < slot_offsets.rows; i++) {
    int32_t first = slot_offsets[i - 1], count = slot_offsets[i] - first;
    if (!count) continue;
    const int32_t *own = slots.row(first);
    // A memory's table stays as it was. Any other has gained a slot for each row.
    int32_t kept = count, found = find(store, cache, own, kept);
    if (found < 0) found = find(store, cache, own, kept -= row_offsets[i] - row_offsets[i - 1]);
    if (found < 0) kept = 0;
    sequences_.push_back({size_ + first, count, kept, found, int32_t(uploaded_.size())});
    longest_ = most(longest_, count);
    uploaded_.resize(uploaded_.size() + (count - kept));
    TRY(translate(cache, slots.rows_from(first + kept, count - kept),
                  uploaded_.data() + sequences_.back().first_uploaded));
  }
  // The next run goes on from a sequence's end, or from before draft tokens that it takes back.
  for (int32_t i = 1; i < slot_offsets.rows; i++) {
    int32_t end = slot_offsets[i], rows = most(1, row_offsets[i] - row_offsets[i - 1]);
    for (int32_t j = most(slot_offsets[i - 1], end - rows); j < end; j++)
      cache.last_seen[slots[j]] = size_ + j;
  }
  next().spans.push_back({store, size_, size_ + slots.rows});
  next().slots.resize(size_ + slots.rows);
  memcpy(&next().slots[size_], slots.data, slots.rows * sizeof(int32_t));
  size_ += capacity;
  return TOLKA_OK;
}

size_t SlotTables::change_bytes() const {
  return uploaded_.size() * sizeof(uintptr_t) + sequences_.size() * sizeof(Sequence);
}

void SlotTables::write_changes(char *staging) const {
  uintptr_t *end =
      std::copy(uploaded_.begin(), uploaded_.end(), reinterpret_cast<uintptr_t *>(staging));
  std::copy(sequences_.begin(), sequences_.end(), reinterpret_cast<Sequence *>(end));
}

tolka_status SlotTables::build(tolka_session &session, char *tables, const char *changes) {
  auto addresses = [](char *memory) { return reinterpret_cast<uintptr_t *>(memory); };
  const uintptr_t *uploaded = reinterpret_cast<const uintptr_t *>(changes);
  dim3 grid(unsigned(sequences_.size()),
            unsigned(least(divide_up(int64_t(longest_), THREADS), MOST_BLOCKS_PER_SEQUENCE)));
  return launch(session, build_tables, grid, THREADS, 0, addresses(tables),
                addresses(next().addresses.data()), addresses(last().addresses.data()), uploaded,
                reinterpret_cast<const Sequence *>(uploaded + uploaded_.size()));
}

void SlotTables::end() {
  if (size_) last_ = !last_;
}

}  // namespace tolka
