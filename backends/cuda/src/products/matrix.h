// How a packed weight lies in device memory.
//
// There is a row for each output, padded with zeros, so that lookups, these kernels and a BLAS
// library all read the same copy. Kernels walk a row in spans of 64 bytes, of which each of four
// neighbouring lanes takes a part of 16.
//
// An int4 span has four groups. Word `j` of part `t` holds the levels 8t to 8t + 7 of group `j`:
// the first four in the low halves of its bytes, and the others in the high ones. Two masks then
// give the bytes that a dot product or a matrix instruction takes.
#pragma once

#include "model.h"
#include "quads.h"

namespace tolka {

constexpr int SPAN_BYTES = 64, PART_BYTES = 16, SPAN_PARTS = SPAN_BYTES / PART_BYTES;
constexpr int SPAN_GROUPS = 4;
// A matrix has rows of zeros up to a multiple of this, which BLAS libraries need for int8.
constexpr int ROW_MULTIPLE = 16;

// Of the encodings that matrices are kept in: all but int16.
HOST_DEVICE constexpr int span_columns(tolka_encoding encoding) {
  return encoding == TOLKA_FLOAT32 ? 16
         : encoding == TOLKA_INT8  ? 64
         : encoding == TOLKA_INT4  ? SPAN_GROUPS * TOLKA_INT4_GROUP
                                   : 32;
}

template <tolka_encoding ENCODING>
using Narrow = std::conditional_t<ENCODING == TOLKA_FLOAT16, Half, Bfloat16>;

struct MatrixData {
  char *rows;
  float *scales;     // Of each row, for int8.
  uint32_t *groups;  // For int4: each group's scale and offset, as a pair of float16.
};

struct MatrixShape {
  tolka_encoding encoding;
  int32_t width;         // The number of outputs.
  int32_t depth, spans;  // Of a row, with its padding.
  bool is_rotated;

  HOST_DEVICE int64_t row_bytes() const { return int64_t(spans) * SPAN_BYTES; }
  HOST_DEVICE int64_t row_groups() const { return int64_t(spans) * SPAN_GROUPS; }

  bool operator==(const MatrixShape &other) const {
    return encoding == other.encoding && width == other.width && depth == other.depth &&
           is_rotated == other.is_rotated;
  }
};

struct Matrix : tolka_weight {
  void relocate(const Relocation &moved) override {
    moved(data.rows);
    moved(data.scales);
    moved(data.groups);
  }

  MatrixShape shape = {};
  MatrixData data = {};
  bool exceeds_float16 = false;  // Some int4 group spans more than that type can hold.
};

inline const Matrix &matrix_of(const tolka_weight *packed) {
  return *static_cast<const Matrix *>(packed);
}

// Four int4 levels as bytes: the first of a word's eight, or the last.
DEVICE uint32_t low_levels(uint32_t word) { return word & 0x0f0f0f0f; }
DEVICE uint32_t high_levels(uint32_t word) { return word >> 4 & 0x0f0f0f0f; }

// Where in its row the word with this column's level lies.
DEVICE int64_t int4_word_offset(int column) {
  int group = column / TOLKA_INT4_GROUP, part = column % TOLKA_INT4_GROUP / 8;
  return int64_t(group / SPAN_GROUPS) * SPAN_BYTES + part * PART_BYTES + group % SPAN_GROUPS * 4;
}

template <class T>
DEVICE Quad load_widened(const void *from) {
  uint2 pairs = load_vector<uint2>(from);
  float2 low = widen_pair<T>(pairs.x), high = widen_pair<T>(pairs.y);
  return {{low.x, low.y, high.x, high.y}};
}

// The values that are kept, which are still rotated if the matrix is.
DEVICE Quad decode_quad(const MatrixShape &shape, const MatrixData &data, int64_t row, int column) {
  const char *start = data.rows + row * shape.row_bytes();
  if (shape.encoding == TOLKA_FLOAT32) return load_quad(start + 4 * int64_t(column));
  if (shape.encoding == TOLKA_FLOAT16) return load_widened<Half>(start + 2 * int64_t(column));
  if (shape.encoding == TOLKA_BFLOAT16) return load_widened<Bfloat16>(start + 2 * int64_t(column));
  uint32_t bytes;
  float2 line;
  if (shape.encoding == TOLKA_INT8) {
    bytes = load_vector<uint32_t>(start + column);
    line = make_float2(data.scales[row], 0);
  } else {
    uint32_t word = load_vector<uint32_t>(start + int4_word_offset(column));
    bytes = column & QUAD ? high_levels(word) : low_levels(word);
    line = widen_pair<Half>(data.groups[row * shape.row_groups() + column / TOLKA_INT4_GROUP]);
  }
  Quad quad;
  UNROLL
  for (int i = 0; i < QUAD; i++) quad[i] = fmaf(float(int8_t(bytes >> 8 * i)), line.x, line.y);
  return quad;
}

// Calls `function` with the encoding as a std::integral_constant.
template <class Function>
tolka_status with_encoding(tolka_encoding encoding, Function function) {
  switch (encoding) {
    case TOLKA_FLOAT16: return function(std::integral_constant<tolka_encoding, TOLKA_FLOAT16>());
    case TOLKA_BFLOAT16: return function(std::integral_constant<tolka_encoding, TOLKA_BFLOAT16>());
    case TOLKA_INT8: return function(std::integral_constant<tolka_encoding, TOLKA_INT8>());
    case TOLKA_INT4: return function(std::integral_constant<tolka_encoding, TOLKA_INT4>());
    default: return function(std::integral_constant<tolka_encoding, TOLKA_FLOAT32>());
  }
}

}  // namespace tolka
