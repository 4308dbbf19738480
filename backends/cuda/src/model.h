// A model's device, settings and weights, which its sessions share.
#pragma once

#include <atomic>
#include <memory>

#include "memory.h"

// products/ derives its own kinds of weight from this.
struct tolka_weight {
  virtual ~tolka_weight() = default;
  // The model's memory has moved: pass every pointer into it through `moved`.
  virtual void relocate(const tolka::Relocation &moved) { moved(floats); }

  tolka_weight_layout layout = {};
  float *floats = nullptr;  // On the device, with no gaps between rows. Null if `layout.packed`.
};

struct tolka_model {
  int32_t device_index = 0;
  tolka::Device device = {};
  // What activations may be narrowed to. Under float32, 16-bit weights are widened instead.
  tolka_encoding arithmetic = TOLKA_FLOAT32;
  // Bits of TOLKA_PATH_*: those that may be used, and those that have been.
  int32_t paths = 0;
  std::atomic<int32_t> taken_paths{0};

  tolka::Heap memory;
  std::vector<std::unique_ptr<tolka_weight>> weights;

  bool allows(int32_t path) const { return paths & path; }
  void note_taken(int32_t path) { taken_paths.fetch_or(path, std::memory_order_relaxed); }
  bool has_tensor_cores_for(tolka_encoding encoding, int32_t path = TOLKA_PATH_TENSOR_CORES) const {
    return allows(path) &&
           (encoding == TOLKA_BFLOAT16 ? device.bfloat16_tensor_cores : device.tensor_cores);
  }
};

namespace tolka {

inline const float *floats_of(const tolka_weight *weight) {
  return weight ? weight->floats : nullptr;
}

}  // namespace tolka
