// oneDNN's float32 and int8 products, by its matmul primitive on weights in a layout of its choice.
#include <omp.h>

#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

extern "C" {
#include "plain_panels.h"
}

namespace {

using dnnl::memory;
using type = memory::data_type;

// The weights' layout is chosen for this many rows, and must then serve any number.
constexpr int32_t TYPICAL_ROWS = 128;
constexpr int32_t ROW_PADDING = 16;
constexpr size_t MOST_PRIMITIVES = 1024;

// The calling thread may be one that another library uses OpenMP on, so its setting is restored.
struct single_threaded {
  int before = omp_get_max_threads();
  single_threaded() { omp_set_num_threads(1); }
  ~single_threaded() { omp_set_num_threads(before); }
};

const dnnl::engine &engine() {
  static const auto *cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

dnnl::matmul::primitive_desc describe(const memory::desc &weights, const tolka_tile &t) {
  bool is_int8 = weights.get_data_type() == type::s8;
  memory::desc x({t.rows, t.depth}, is_int8 ? type::u8 : type::f32, {t.x_stride, 1});
  memory::desc output({t.rows, t.outputs}, is_int8 ? type::s32 : type::f32, {t.output_stride, 1});
  // Otherwise the environment could allow float32 products in fewer bits.
  dnnl::primitive_attr exact;
  exact.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return {engine(), x, weights, output, exact};
}

// On AVX-512, oneDNN can choose a layout that leaves few rows, or rows with padding between them,
// to its slow reference loop. The plain layout has fast kernels for both.
memory::desc choose_layout(type kind, int32_t outputs, int32_t depth) {
  memory::dims shape{depth, outputs};
  tolka_tile tile{nullptr, nullptr, outputs, depth, TYPICAL_ROWS, nullptr, outputs, depth};
  auto chosen = describe({shape, kind, memory::format_tag::any}, tile).weights_desc();
  tile.x_stride += ROW_PADDING;
  tile.output_stride += ROW_PADDING;
  for (int32_t rows : {1, TYPICAL_ROWS}) {
    tile.rows = rows;
    if (std::string_view(describe(chosen, tile).impl_info_str()).substr(0, 3) == "ref")
      return {shape, kind, memory::format_tag::ab};
  }
  return chosen;
}

template <type kind>
void *pack(const void *weights, int32_t outputs, int32_t depth) try {
  single_threaded guard;
  memory::dims shape{depth, outputs};
  memory plain({shape, kind, memory::format_tag::ba}, engine(), const_cast<void *>(weights));
  memory packed(choose_layout(kind, outputs, depth), engine());
  dnnl::stream stream(engine());
  dnnl::reorder(plain, packed).execute(stream, plain, packed);
  stream.wait();
  return new memory(packed);
} catch (const std::exception &) {
  return nullptr;
}

void release(void *panel) { delete static_cast<memory *>(panel); }

// Even a hit in oneDNN's own cache costs more than a small product.
struct prepared {
  dnnl::matmul primitive;
  memory x, output;
};

template <type kind>
int32_t multiply(const tolka_tile *t) try {
  single_threaded guard;
  thread_local std::map<std::array<int32_t, 5>, prepared> known;
  thread_local dnnl::stream stream(engine());
  const memory &weights = *static_cast<const memory *>(t->panel);
  std::array<int32_t, 5> sizes{t->rows, t->outputs, t->depth, t->x_stride, t->output_stride};
  auto found = known.find(sizes);
  if (found == known.end()) {
    if (known.size() == MOST_PRIMITIVES) known.clear();
    auto plan = describe(weights.get_desc(), *t);
    prepared fresh{dnnl::matmul(plan), memory(plan.src_desc(), engine(), nullptr),
                   memory(plan.dst_desc(), engine(), nullptr)};
    found = known.emplace(sizes, fresh).first;
  }
  auto &[primitive, x, output] = found->second;
  x.set_data_handle(const_cast<void *>(t->x));
  output.set_data_handle(t->output);
  dnnl_exec_arg_t arguments[] = {
      {DNNL_ARG_SRC, x.get()}, {DNNL_ARG_WEIGHTS, weights.get()}, {DNNL_ARG_DST, output.get()}};
  return dnnl_primitive_execute(primitive.get(), stream.get(), 3, arguments) ||
         dnnl_stream_wait(stream.get());
} catch (const std::exception &) {
  return 1;
}

}  // namespace

TOLKA_EXPORT const tolka_vendor *tolka_vendor_table(void) {
  static const tolka_product floats{512, pack<type::f32>, release, multiply<type::f32>};
  static const tolka_product int8{512, pack<type::s8>, release, multiply<type::s8>};
  static const tolka_vendor table{TOLKA_VENDOR_ABI_VERSION, "oneDNN", &floats, &int8};
  return &table;
}
