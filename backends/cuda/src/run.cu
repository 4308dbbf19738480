#include <string.h>

#include <algorithm>

#include "run.h"

namespace tolka {
namespace {

// With more rows, kernels take longer than their launches, and a graph would gain nothing.
constexpr int32_t MOST_BUCKETED_ROWS = 512;
constexpr size_t MOST_KEPT_STAGING = 256 << 20;
// Up to here, uploading spare room costs less than another copy would.
constexpr size_t WIDEST_UPLOADED_GAP = 16 << 10;

void copy_rows(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t rows,
               int64_t width) {
  if (!rows || !width) return;
  if (to_stride == width && from_stride == width) {
    memcpy(to, from, 4 * rows * width);
    return;
  }
  for (int64_t row = 0; row < rows; row++)
    memcpy(to + 4 * row * to_stride, from + 4 * row * from_stride, 4 * width);
}

}  // namespace

int32_t bucket(int32_t count) {
  int64_t step = 1;
  while (8 * step < count) step *= 2;
  return int32_t(least(round_up(count, step), INT32_MAX));
}

int32_t coarse_bucket(int32_t count) {
  int64_t capacity = 256;
  while (capacity < count) capacity *= 2;
  return int32_t(least(capacity, INT32_MAX));
}

Run::Run(const tolka_program &program, std::vector<Value> values)
    : program_(program),
      values_(std::move(values)),
      row_sets_(program.row_set_count),
      regions_(program.region_count) {
  for (int32_t i = 0; i < program.value_count; i++) {
    RowSet &set = row_sets_[program.values[i].row_set];
    values_[i].width = program.values[i].width;
    set.is_computed |= !is_input(i);
    if (values_[i].is_read_on_device) set.total_width += values_[i].width;
  }
}

Shape Run::shape(tolka_operand operand, bool is_int) const {
  int32_t index = operand.value - 1;
  if (operand.value < 1 || index >= program_.value_count) return {};
  if (bool(program_.values[index].is_int) != is_int) return {};
  int32_t width = values_[index].width;
  if (operand.width &&
      (operand.column < 0 || operand.width < 0 || operand.width > width - operand.column))
    return {};
  return {program_.values[index].row_set, rows_of(index).rows,
          operand.width ? operand.width : width};
}

const Table *Run::find_table(const Table::Name &name) const {
  for (const Table &table : tables_)
    if (table.name == name) return &table;
  return nullptr;
}

tolka_status Run::bind(tolka_session &session, const tolka_buffer *buffers) {
  session_ = &session;
  buffers_ = buffers;
  for (RowSet &set : row_sets_) set.rows = -1;
  for (int32_t i = 0; i < program_.bound_count; i++) {
    const tolka_value &value = program_.values[i];
    const tolka_buffer &buffer = buffers[i];
    int32_t &rows = row_sets_[value.row_set].rows;
    REQUIRE(buffer.rows >= 0 && buffer.width >= 0 && buffer.stride >= buffer.width &&
                (!value.width || buffer.width == value.width) && (rows < 0 || rows == buffer.rows),
            "Buffer %d, with %d rows of %d, does not fit the program or the other buffers", i,
            buffer.rows, buffer.width);
    rows = buffer.rows;
    values_[i].width = buffer.width;
  }
  for (int32_t i = program_.bound_count; i < program_.value_count; i++)
    REQUIRE(rows_of(i).rows >= 0, "Invalid program: no input gives the rows of value %d", i + 1);

  tables_.clear();
  session.slot_tables.begin();
  derived_.resize(row_sets_.size() * sizeof(int32_t));
  for (size_t i = 0; i < row_sets_.size(); i++) {
    RowSet &set = row_sets_[i];
    // Capacities do not depend on whether graphs are on, so the ranks of a group agree on them.
    if (set.is_computed || set.total_width > 8)
      set.capacity = set.rows <= MOST_BUCKETED_ROWS ? bucket(set.rows) : set.rows;
    else
      set.capacity = set.total_width ? coarse_bucket(set.rows) : 0;
    memcpy(&derived_[i * sizeof(int32_t)], &set.rows, sizeof(int32_t));
  }
  return TOLKA_OK;
}

size_t Run::bytes_of(int32_t index) const {
  return 4 * size_t(rows_of(index).capacity) * values_[index].stride;
}

tolka_status Run::lay_out() {
  std::fill(regions_.begin(), regions_.end(), 0);
  for (int32_t i = 0; i < program_.value_count; i++) {
    Value &value = values_[i];
    value.stride = value.width < 4 ? value.width : round_up(int64_t(value.width), 4);
    if (rows_of(i).capacity * value.stride > int64_t(1) << 42)
      return fail(TOLKA_OUT_OF_MEMORY, "%d rows of %d do not fit in memory", rows_of(i).rows,
                  value.width);
    if (i < program_.bound_count) continue;
    size_t &region = regions_[program_.values[i].region];
    region = most(region, bytes_of(i));
  }
  SlotTables &slot_tables = session_->slot_tables;
  size_t size = slot_tables.bytes();
  outputs_start_ = place(size, 0);
  for (int32_t i = 0; i < program_.bound_count; i++)
    if (!is_input(i)) values_[i].offset = place(size, bytes_of(i));
  outputs_end_ = size;
  for (size_t &region : regions_) region = place(size, region);
  for (int32_t i = program_.bound_count; i < program_.value_count; i++)
    values_[i].offset = regions_[program_.values[i].region];
  uploads_start_ = place(size, derived_.size());
  for (int32_t i = 0; i < program_.bound_count; i++)
    if (is_input(i) && values_[i].is_read_on_device) values_[i].offset = place(size, bytes_of(i));
  changes_start_ = place(size, slot_tables.change_bytes(), sizeof(uintptr_t));

  TRY(slot_tables.reserve());
  if (size > session_->arena.size()) {
    session_->graphs.clear();
    TRY(session_->arena.reserve(size, size + size / 2));
  }
  size_t staged = most(size - uploads_start_, outputs_end_ - outputs_start_);
  return session_->staging.reserve(staged, least(2 * staged, MOST_KEPT_STAGING));
}

bool Run::is_small() const {
  for (const RowSet &set : row_sets_)
    if ((set.is_computed || set.total_width > 8) && set.rows > MOST_BUCKETED_ROWS) return false;
  return true;
}

void Run::append_signature(std::vector<int64_t> &signature) const {
  for (const RowSet &set : row_sets_) signature.push_back(set.capacity);
  for (int32_t i = 0; i < program_.bound_count; i++) signature.push_back(values_[i].width);
  for (const Table &table : tables_)
    signature.insert(signature.end(),
                     {table.capacity, table.facts[0], table.facts[1], table.is_built});
}

tolka_status Run::upload() {
  char *staging = session_->staging.data(), *arena = session_->arena.data();
  SlotTables &slot_tables = session_->slot_tables;
  size_t first = uploads_start_, end = first + derived_.size();
  auto staged = [&](size_t offset) { return staging + (offset - uploads_start_); };
  auto send = [&] {
    return status_of(GPU(MemcpyAsync)(arena + first, staged(first), end - first,
                                      GPU(MemcpyHostToDevice), session_->queue.stream));
  };
  auto include = [&](size_t offset, size_t bytes) {
    if (!bytes) return TOLKA_OK;
    if (offset > end + WIDEST_UPLOADED_GAP) {
      TRY(send());
      first = offset;
    }
    end = offset + bytes;
    return TOLKA_OK;
  };
  if (derived_.empty()) return TOLKA_OK;
  memcpy(staging, derived_.data(), derived_.size());
  for (int32_t i = 0; i < program_.bound_count; i++) {
    const Value &value = values_[i];
    const tolka_buffer &buffer = buffers_[i];
    if (!is_input(i) || !value.is_read_on_device) continue;
    copy_rows(staged(value.offset), value.stride, static_cast<const char *>(buffer.data),
              buffer.stride, buffer.rows, buffer.width);
    TRY(include(value.offset, 4 * value.stride * buffer.rows));
  }
  slot_tables.write_changes(staged(changes_start_));
  TRY(include(changes_start_, slot_tables.change_bytes()));
  TRY(send());
  // Attention reads addresses before `await_inputs`. That is safe, since a step's first kernel
  // never starts before this one has ended.
  return slot_tables.build(*session_, arena, arena + changes_start_);
}

tolka_status Run::download() {
  char *staging = session_->staging.data();
  if (outputs_end_ > outputs_start_)
    TRY_GPU(GPU(MemcpyAsync)(staging, session_->arena.data() + outputs_start_,
                             outputs_end_ - outputs_start_, GPU(MemcpyDeviceToHost),
                             session_->queue.stream));
  TRY_GPU(GPU(StreamSynchronize)(session_->queue.stream));
  for (int32_t i = 0; i < program_.bound_count; i++)
    if (const tolka_buffer &buffer = buffers_[i]; !is_input(i))
      copy_rows(static_cast<char *>(buffer.data), buffer.stride,
                staging + (values_[i].offset - outputs_start_), values_[i].stride, buffer.rows,
                buffer.width);
  session_->slot_tables.end();
  // Pinned memory cannot be swapped, so one huge run must not hold it for good.
  if (session_->staging.size() > MOST_KEPT_STAGING) session_->staging.release();
  return TOLKA_OK;
}

tolka_status check_indices(Input<int32_t> indices, int32_t lowest, int64_t limit) {
  // Contiguous indices are one long row, for the compiler to vectorise.
  bool is_contiguous = indices.stride == indices.width;
  int64_t rows = is_contiguous ? 1 : indices.rows;
  int64_t width = is_contiguous ? int64_t(indices.rows) * indices.width : indices.width;
  int32_t highest = int32_t(least(limit - 1, INT32_MAX)), outside = 0;
  for (int64_t row = 0; row < rows; row++) {
    const int32_t *values = indices.row(row);
    for (int64_t i = 0; i < width; i++) outside |= (values[i] < lowest) | (values[i] > highest);
  }
  REQUIRE(!outside, "An index is out of range: the limit is %lld", (long long)limit);
  return TOLKA_OK;
}

tolka_status check_offsets(Input<int32_t> offsets, int32_t total) {
  bool is_valid = offsets.rows > 0 && offsets.width == 1 && offsets[0] == 0 &&
                  offsets[offsets.rows - 1] == total;
  for (int32_t i = 1; is_valid && i < offsets.rows; i++) is_valid = offsets[i - 1] <= offsets[i];
  REQUIRE(is_valid, "The offsets of the sequences are out of range: they must rise from 0 to %d",
          total);
  return TOLKA_OK;
}

}  // namespace tolka
