// One run of a program, as its ops see it.
//
// A run has two passes. In the first, every op checks its operands on the host, and derives the
// tables that its kernels need. In the second, ops queue their kernels. A replay can stand
// in for the second pass because that depends only on the run's signature: the capacities of row
// sets and tables, the widths, and the tables' facts.
#pragma once

#include <array>

#include "session.h"
#include "view.h"

namespace tolka {

// An operand that is absent, or of the wrong type, has no row set and no columns.
struct Shape {
  int32_t row_set = -1, rows = -1, width = 0;

  bool exists() const { return row_set >= 0; }
  bool has_rows_of(Shape other) const { return exists() && row_set == other.row_set; }
  bool is(Shape rows_of, int64_t columns) const { return has_rows_of(rows_of) && width == columns; }
  bool is(Shape other) const { return is(other, other.width); }
};

// An input, in the caller's memory. Any other operand has a shape that does not exist.
template <class T>
struct Input : Shape {
  const T *data = nullptr;
  int64_t stride = 0;

  const T *row(int64_t index) const { return data + index * stride; }
  T operator[](int64_t index) const { return *row(index); }
  Input rows_from(int32_t first, int32_t count) const {
    return {{row_set, count, width}, row(first), stride};
  }
};

// An array that the host derives from inputs. It is uploaded with them, and ops share it.
struct Table {
  enum Kind { ADDRESSES, NEWEST_ADDRESSES, TILES, EDIT_OFFSETS };
  using Name = std::array<int32_t, 8>;  // A kind, and all that the contents depend on.

  Name name;
  size_t offset = 0;
  int32_t capacity = 0;
  std::array<int32_t, 2> facts = {};  // Whatever else the launches depend on.
  bool is_built = false;              // By the session's `SlotTables`, and not uploaded.
};

// At most a quarter more, from few different values.
int32_t bucket(int32_t count);
// The same for arrays whose spare room costs no work.
int32_t coarse_bucket(int32_t count);

class Run {
 public:
  struct Value {
    bool is_written = false, is_read_on_device = false;
    int32_t width = 0;
    int64_t stride = 0;
    size_t offset = 0;
  };

  Run(const tolka_program &program, std::vector<Value> values);

  tolka_session &session() const { return *session_; }
  tolka_model &model() const { return *session_->model; }

  // The first pass.
  Shape float_shape(tolka_operand operand) const { return shape(operand, false); }
  Shape int_shape(tolka_operand operand) const { return shape(operand, true); }
  template <class T>
  Input<T> input(tolka_operand operand) const {
    Shape found = shape(operand, std::is_integral<T>::value);
    if (!found.exists() || !is_input(operand.value - 1)) return {};
    const tolka_buffer &buffer = buffers_[operand.value - 1];
    return {found, static_cast<const T *>(buffer.data) + column_of(operand), buffer.stride};
  }
  const Table *find_table(const Table::Name &name) const;
  // The items are zeroed, and may be written until the next table is added.
  template <class T>
  T *add_table(const Table::Name &name, int32_t capacity, std::array<int32_t, 2> facts = {}) {
    size_t size = derived_.size(), offset = place(size, capacity * sizeof(T), 16);
    derived_.resize(size);
    tables_.push_back({name, offset, capacity, facts});
    return reinterpret_cast<T *>(derived_.data() + offset);
  }
  // The one that the session's `SlotTables` gets next.
  void add_built_table(const Table::Name &name, int32_t capacity) {
    tables_.push_back({name, session_->slot_tables.bytes(), capacity, {}, true});
  }

  // The second pass.
  Floats floats(tolka_operand operand) const { return view<float>(operand); }
  Ints ints(tolka_operand operand) const { return view<int32_t>(operand); }
  template <class T>
  const T *items(const Table &table) const {
    size_t start = table.is_built ? 0 : uploads_start_;
    return reinterpret_cast<const T *>(session_->arena.data() + start + table.offset);
  }

  // For the step, in this order.
  tolka_status bind(tolka_session &session, const tolka_buffer *buffers);
  tolka_status lay_out();
  bool is_small() const;
  void append_signature(std::vector<int64_t> &signature) const;
  tolka_status upload();
  tolka_status download();

 private:
  struct RowSet {
    bool is_computed = false;
    int64_t total_width = 0;
    int32_t rows = -1, capacity = 0;
  };

  Shape shape(tolka_operand operand, bool is_int) const;
  static int32_t column_of(tolka_operand operand) { return operand.width ? operand.column : 0; }
  bool is_input(int32_t index) const {
    return index < program_.bound_count && !values_[index].is_written;
  }
  const RowSet &rows_of(int32_t index) const { return row_sets_[program_.values[index].row_set]; }
  size_t bytes_of(int32_t index) const;

  template <class T>
  View<T> view(tolka_operand operand) const {
    Shape found = shape(operand, std::is_integral<T>::value);
    if (!found.exists()) return {};
    const Value &value = values_[operand.value - 1];
    char *arena = session_->arena.data();
    return {reinterpret_cast<T *>(arena + value.offset) + column_of(operand),
            reinterpret_cast<const int32_t *>(arena + uploads_start_) + found.row_set,
            row_sets_[found.row_set].capacity, found.width, value.stride};
  }

  const tolka_program &program_;
  tolka_session *session_ = nullptr;
  const tolka_buffer *buffers_ = nullptr;
  std::vector<Value> values_;
  std::vector<RowSet> row_sets_;
  std::vector<size_t> regions_;
  std::vector<Table> tables_;
  std::vector<char> derived_;  // The row counts and the tables.
  // The arena holds built tables, outputs, regions, and then the uploads: `derived_`, inputs, and
  // the changes to built tables. Those come last, since the signature does not fix their size.
  size_t outputs_start_ = 0, outputs_end_ = 0, uploads_start_ = 0, changes_start_ = 0;
};

tolka_status check_indices(Input<int32_t> indices, int32_t lowest, int64_t limit);
// Offsets start at 0, never fall, and end at `total`.
tolka_status check_offsets(Input<int32_t> offsets, int32_t total);

}  // namespace tolka

#define REQUIRE_SHAPES(name, ...) \
  REQUIRE((__VA_ARGS__), "Invalid program: the operands of %s do not fit together", name)
