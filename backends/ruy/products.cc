// Ruy's float32 and int8 products. Ruy packs a panel on first use, into a cache of each thread's.
#include <ruy/ruy.h>

#include <atomic>
#include <exception>

extern "C" {
#include "plain_panels.h"
}

namespace {

// The caches know a panel by its address, which a later one may get. So a release empties them.
std::atomic<uint64_t> releases;

void release(void *panel) {
  releases++;
  free(panel);
}

ruy::Context &own_context() {
  thread_local ruy::Context context;
  thread_local uint64_t seen;
  if (uint64_t now = releases; now != seen) {
    context.ClearPrepackedCache();
    seen = now;
  }
  return context;
}

template <typename Item, typename Pointer>
ruy::Matrix<Item> view(Pointer *data, int rows, int columns, int stride, ruy::Order order) {
  ruy::Matrix<Item> matrix;
  ruy::MakeSimpleLayout(rows, columns, order, matrix.mutable_layout());
  matrix.mutable_layout()->set_stride(stride);
  matrix.set_data(data);
  return matrix;
}

// Ruy is fastest with the weights on the left, so this is the transposed product.
template <typename Weight, typename Input, typename Sum>
int32_t multiply(const tolka_tile *t) try {
  auto weights = view<Weight>(static_cast<const Weight *>(t->panel), t->outputs, t->depth, t->depth,
                              ruy::Order::kRowMajor);
  auto x = view<Input>(static_cast<const Input *>(t->x), t->depth, t->rows, t->x_stride,
                       ruy::Order::kColMajor);
  auto output = view<Sum>(static_cast<Sum *>(t->output), t->outputs, t->rows, t->output_stride,
                          ruy::Order::kColMajor);
  weights.set_cache_policy(ruy::CachePolicy::kCacheIfSignificantSpeedup);
  ruy::Mul(weights, x, ruy::MulParams<Sum, Sum>(), &own_context(), &output);
  return 0;
} catch (const std::exception &) {
  return 1;
}

}  // namespace

TOLKA_EXPORT const tolka_vendor *tolka_vendor_table(void) {
  static const tolka_product floats{512, copy_float_panel, release, multiply<float, float, float>};
  static const tolka_product int8{512, copy_int8_panel, release,
                                  multiply<int8_t, uint8_t, int32_t>};
  static const tolka_vendor table{TOLKA_VENDOR_ABI_VERSION, "Ruy", &floats, &int8};
  return &table;
}
