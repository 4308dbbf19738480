#include "memory.h"

namespace tolka {

tolka_status Buffer::reserve(size_t bytes, size_t wanted) {
  if (bytes <= size_) return TOLKA_OK;
  release();
  for (size_t size = most(bytes, wanted);; size = bytes + (size - bytes) / 8) {
    void *memory = nullptr;
    auto error = where_ == PINNED ? allocate_pinned(&memory, size) : GPU(Malloc)(&memory, size);
    if (error == GPU(Success)) {
      data_ = static_cast<char *>(memory);
      size_ = size;
      return TOLKA_OK;
    }
    if (error != NO_MEMORY) return status_of(error);
    (void)GPU(GetLastError)();
    if (size == bytes) break;
  }
  return fail(TOLKA_OUT_OF_MEMORY,
              "The %s is out of memory: %.1f MB more were needed. Use smaller batches or a smaller "
              "compute type.",
              where_ == PINNED ? "host" : "GPU", double(bytes) / 1e6);
}

void Buffer::release() {
  if (!data_) return;
  (void)(where_ == PINNED ? free_pinned(data_) : GPU(Free)(data_));
  data_ = nullptr;
  size_ = 0;
}

tolka_status Heap::allocate_bytes(size_t bytes, void **result) {
  constexpr size_t SMALLEST_SLAB = 2 << 20, LARGEST_SLAB = 256 << 20;
  bytes = round_up(most(bytes, size_t(1)), ALIGNMENT);
  size_t slab = current_, used = used_;
  for (; slab < slabs_.size() && used + bytes > slabs_[slab].size(); slab++) used = 0;
  if (slab == slabs_.size()) {
    // Whole multiples, so that a run of equal requests wastes nothing.
    size_t wanted = least(most(size_ / 4, SMALLEST_SLAB), LARGEST_SLAB);
    Buffer added;
    TRY(added.reserve(bytes, wanted / bytes * bytes));
    size_ += added.size();
    slabs_.push_back(std::move(added));
  }
  *result = slabs_[slab].data() + used;
  current_ = slab;
  used_ = used + bytes;
  handed_out_ += bytes;
  peak_ = most(peak_, handed_out_);
  return TOLKA_OK;
}

tolka_status Heap::move_to_host() {
  if (is_on_host()) return TOLKA_OK;
  std::vector<Parked> parked;
  for (const Buffer &slab : slabs_) {
    std::unique_ptr<char[]> contents(new char[slab.size()]);
    TRY_GPU(GPU(Memcpy)(contents.get(), slab.data(), slab.size(), GPU(MemcpyDeviceToHost)));
    parked.push_back({reinterpret_cast<uintptr_t>(slab.data()), slab.size(), std::move(contents)});
  }
  parked_ = std::move(parked);
  slabs_.clear();
  return TOLKA_OK;
}

tolka_status Heap::move_back(Relocation *relocation) {
  if (!is_on_host()) return TOLKA_OK;
  std::vector<Buffer> slabs;
  for (const Parked &parked : parked_) {
    Buffer &slab = slabs.emplace_back();
    TRY(slab.reserve(parked.bytes));
    TRY_GPU(GPU(Memcpy)(slab.data(), parked.contents.get(), parked.bytes, GPU(MemcpyHostToDevice)));
    relocation->moves.push_back(
        {parked.address, reinterpret_cast<uintptr_t>(slab.data()), parked.bytes});
  }
  // A copy from pageable memory may return before it has landed.
  TRY_GPU(GPU(StreamSynchronize)(nullptr));
  slabs_ = std::move(slabs);
  parked_.clear();
  return TOLKA_OK;
}

void Heap::release() {
  slabs_.clear();
  size_ = peak_ = 0;
  rewind();
}

tolka_status Heap::consolidate() {
  size_t peak = peak_;
  void *all;
  release();
  TRY(allocate_bytes(peak, &all));
  rewind();
  return TOLKA_OK;
}

}  // namespace tolka
