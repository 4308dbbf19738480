// A matrix in device memory, as a kernel sees it.
#pragma once

#include "gpu.h"

namespace tolka {

// One graph serves runs with different numbers of rows, so the host side of a launch knows
// only a `capacity`, and the true number is in device memory. The rows between the two exist, and
// may be read and written, but they hold anything: NaN, or indices that are out of range.
template <class T>
struct View {
  T *data;               // Null where the operand is absent.
  const int32_t *count;  // On the device.
  int32_t capacity, width;
  int64_t stride;

  DEVICE int32_t rows() const { return *count; }
  HOST_DEVICE T *row(int64_t index) const { return data + index * stride; }
  // Whether every row can be read in whole vectors of 16 bytes.
  HOST_DEVICE bool has_vectors() const {
    return is_aligned(data, 16) && width * sizeof(T) % 16 == 0 && stride * sizeof(T) % 16 == 0;
  }
};

using Floats = View<float>;
using Ints = View<int32_t>;

}  // namespace tolka
