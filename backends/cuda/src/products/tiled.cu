// Products of many rows, in tiles that pass through shared memory.
//
// Under a gate, the second half of a tile's weight rows are the gate's. Where small tiles are too
// few for the device, several blocks share one's depth, and the last adds their sums in order.
#include "arithmetic.h"
#include "epilogue.h"

namespace tolka {
namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP;

template <class Arithmetic, bool LARGE>
struct Tile {
  using Math = Arithmetic;
  static constexpr bool IS_LARGE = LARGE, IS_INT4 = Math::ENCODING == TOLKA_INT4;
  // A warp has M by N of the arithmetic's tiles. Where sums are rescaled or made by plain
  // instructions, registers hold fewer of them.
  static constexpr int M = !LARGE ? 1 : IS_INT4 && !Math::USES_TENSOR_CORES ? 2 : 4;
  static constexpr int N = LARGE && Math::USES_TENSOR_CORES && !IS_INT4 ? 8 : 4;
  static constexpr int ROW_WARPS = LARGE ? 2 : 1;
  static constexpr int WEIGHT_ROWS = WARPS / ROW_WARPS * M * TILE_WEIGHT_ROWS;
  static constexpr int ROWS = ROW_WARPS * N * TILE_ROWS;

  // A stage holds this many spans. Small tiles are bound by memory, and read whole cache lines.
  static constexpr int SPANS = LARGE ? 1 : 2;
  static constexpr int STAGES = !Math::USES_TENSOR_CORES ? 1 : IS_INT4 ? 3 : 4;
  // Plain instructions read the same part of several rows at once, which this puts on other banks.
  static constexpr int PADDING = Math::USES_TENSOR_CORES ? 0 : PART_BYTES;
  static constexpr int WEIGHT_PITCH = SPAN_BYTES + PADDING, ROW_PITCH = Math::ROW_BYTES + PADDING;
  static constexpr int GROUP_BYTES = SPAN_GROUPS * 4;
  // A span's place in a stage has the weights, their groups and the rows.
  static constexpr int GROUPS_OFFSET = WEIGHT_ROWS * WEIGHT_PITCH;
  static constexpr int ROWS_OFFSET = GROUPS_OFFSET + (IS_INT4 ? WEIGHT_ROWS * GROUP_BYTES : 0);
  static constexpr int PLACE_BYTES = ROWS_OFFSET + ROWS * ROW_PITCH;
  static constexpr int STAGE_BYTES = SPANS * PLACE_BYTES;
  static constexpr int SHARED_BYTES = most(STAGES * STAGE_BYTES, ROWS * WEIGHT_ROWS * 4);

  using Sums = typename Math::Total[M][N][4];

  static DEVICE int warp_weight_row() { return warp_index() / ROW_WARPS * M * TILE_WEIGHT_ROWS; }
  static DEVICE int warp_row() { return warp_index() % ROW_WARPS * N * TILE_ROWS; }
  // Of a sum in shared memory. Runs of 8 trade places, which keeps stores off each other's banks.
  static DEVICE int sum_index(int row, int weight_row) {
    return row * WEIGHT_ROWS + (weight_row ^ (row / 2 % 4 * 8));
  }
};

// A thread's share of moving one operand, with BYTES in each span of each of its ROWS, to a stage.
template <class T, int ROWS, int BYTES, int PITCH, int OFFSET>
class Mover {
 public:
  template <class RowOf>
  DEVICE void aim(RowOf row_of) {
    UNROLL
    for (int i = 0; i < COUNT; i++)
      sources_[i] = row_of(least(index(i) / ROW_VECTORS, ROWS - 1)) + index(i) % ROW_VECTORS * 16;
  }

  DEVICE void start_copy(char *stage, int span, int end) const {
    UNROLL
    for (int i = 0; i < COUNT; i++)
      if (is_needed(i, span, end)) copy_async(stage + offset(i), source(i, span));
  }

  DEVICE void fetch(int span, int end) {
    UNROLL
    for (int i = 0; i < COUNT; i++)
      if (is_needed(i, span, end)) fetched_[i] = load_vector<uint4>(source(i, span));
  }

  DEVICE void deliver(char *stage, int span, int end) const {
    UNROLL
    for (int i = 0; i < COUNT; i++)
      if (is_needed(i, span, end)) store_vector(stage + offset(i), fetched_[i]);
  }

 private:
  static constexpr int SPAN_VECTORS = BYTES / 16, ROW_VECTORS = T::SPANS * SPAN_VECTORS;
  static constexpr int VECTORS = ROWS * ROW_VECTORS, COUNT = divide_up(VECTORS, THREADS);

  static DEVICE int index(int i) { return i * THREADS + threadIdx.x % THREADS; }
  static DEVICE int span_in_stage(int i) { return index(i) % ROW_VECTORS / SPAN_VECTORS; }
  static DEVICE bool is_needed(int i, int span, int end) {
    return index(i) < VECTORS && span + span_in_stage(i) < end;
  }
  static DEVICE int offset(int i) {
    return span_in_stage(i) * T::PLACE_BYTES + OFFSET + index(i) / ROW_VECTORS * PITCH +
           index(i) % SPAN_VECTORS * 16;
  }
  DEVICE const char *source(int i, int span) const { return sources_[i] + int64_t(span) * BYTES; }

  const char *sources_[COUNT];
  uint4 fetched_[COUNT] = {};
};

// Rows past the edges repeat the last one, and their sums are dropped.
template <class T>
struct Operands {
  Mover<T, T::WEIGHT_ROWS, SPAN_BYTES, T::WEIGHT_PITCH, 0> weights;
  Mover<T, T::WEIGHT_ROWS, T::GROUP_BYTES, T::GROUP_BYTES, T::GROUPS_OFFSET> groups;
  Mover<T, T::ROWS, T::Math::ROW_BYTES, T::ROW_PITCH, T::ROWS_OFFSET> rows;

  DEVICE Operands(const Product &product, const MatrixPair &matrices, const PreparedRows &prepared,
                  Segment segment, int first_output) {
    auto is_gate = [&](int row) { return product.is_gated() && row >= T::WEIGHT_ROWS / 2; };
    auto output_of = [&](int row) {
      int output = first_output + row - (is_gate(row) ? T::WEIGHT_ROWS / 2 : 0);
      return least(output, product.shape.width - 1);
    };
    weights.aim([&](int row) {
      return (is_gate(row) ? matrices.gate.rows : matrices.weight.rows) +
             output_of(row) * product.shape.row_bytes();
    });
    if constexpr (T::IS_INT4)
      groups.aim([&](int row) {
        const uint32_t *all = is_gate(row) ? matrices.gate.groups : matrices.weight.groups;
        return reinterpret_cast<const char *>(all + output_of(row) * product.shape.row_groups());
      });
    rows.aim([&](int row) {
      return prepared.data + (segment.first + least(row, segment.count - 1)) * prepared.pitch;
    });
  }

  template <class Action>
  DEVICE void each(Action action) {
    action(weights);
    if constexpr (T::IS_INT4) action(groups);
    action(rows);
  }
};

template <class T>
DEVICE void load_weights(WeightPart (&weights)[T::M][2], const char *place, int part) {
  UNROLL
  for (int i = 0; i < 2 * T::M; i++) {
    int row = T::warp_weight_row() + 8 * i + lane_row();
    WeightPart &to = weights[i / 2][i % 2];
    to.data = load_vector<uint4>(place + row * T::WEIGHT_PITCH + part * PART_BYTES);
    if constexpr (T::IS_INT4)
      to.groups = load_vector<uint4>(place + T::GROUPS_OFFSET + row * T::GROUP_BYTES);
  }
}

template <class T>
DEVICE void add_span(typename T::Sums &sums, const char *place, int rows) {
  const char *first_row = place + T::ROWS_OFFSET + T::warp_row() * T::ROW_PITCH;
  WeightPart weights[T::M][2];
  if constexpr (T::Math::USES_TENSOR_CORES) {
    load_weights<T>(weights, place, lane_part());
    T::Math::add_span(sums, weights, rows, [=](int row) { return first_row + row * T::ROW_PITCH; });
  } else {
    KEEP_LOOP
    for (int part = 0; part < SPAN_PARTS; part++) {
      load_weights<T>(weights, place, part);
      UNROLL
      for (int n = 0; n < T::N; n++) {
        if (n && n * TILE_ROWS >= rows) break;
        UNROLL
        for (int i = 0; i < 4 * T::M; i++) {
          const char *span = first_row + (n * TILE_ROWS + 2 * lane_part() + i % 2) * T::ROW_PITCH;
          auto &sum = sums[i / 4][n][i % 4];
          sum = T::Math::add_part(sum, weights[i / 4][i / 2 % 2], span, part);
        }
      }
    }
  }
}

// Over the spans from `begin` to `end`. Shared memory is free again afterwards.
template <class T>
DEVICE void add_spans(typename T::Sums &sums, Operands<T> &operands, int begin, int end, int rows) {
  char *shared = dynamic_shared();
  auto add_stage = [&](const char *stage, int span) {
    UNROLL
    for (int i = 0; i < T::SPANS; i++)
      if (!i || span + i < end) add_span<T>(sums, stage + i * T::PLACE_BYTES, rows);
  };
  if constexpr (T::STAGES == 1) {
    // Without asynchronous copies, the next stage waits in registers.
    operands.each([&](auto &mover) { mover.fetch(begin, end); });
    KEEP_LOOP
    for (int span = begin; span < end; span += T::SPANS) {
      operands.each([&](auto &mover) { mover.deliver(shared, span, end); });
      __syncthreads();
      operands.each([&](auto &mover) { mover.fetch(span + T::SPANS, end); });
      add_stage(shared, span);
      __syncthreads();
    }
  } else {
    auto start_stage = [&](int stage, int span) {
      operands.each(
          [&](auto &mover) { mover.start_copy(shared + stage * T::STAGE_BYTES, span, end); });
      commit_copies();
    };
    UNROLL
    for (int stage = 0; stage < T::STAGES - 1; stage++)
      start_stage(stage, begin + stage * T::SPANS);
    int stage = 0, spent = T::STAGES - 1;
    KEEP_LOOP
    for (int span = begin; span < end; span += T::SPANS) {
      await_copies<T::STAGES - 2>();
      __syncthreads();
      start_stage(spent, span + (T::STAGES - 1) * T::SPANS);
      add_stage(shared + stage * T::STAGE_BYTES, span);
      spent = stage;
      stage = stage + 1 == T::STAGES ? 0 : stage + 1;
    }
    __syncthreads();
  }
}

struct Shares {
  int32_t spans;  // Of each. The grid's height is their number.
  float *sums;
  unsigned *counters;
};

// Returns whether this block has the totals now, and is the one to finish them.
template <int COUNT>
DEVICE bool join_shares(float (&totals)[COUNT], const Shares &shares) {
  float *all = shares.sums + int64_t(blockIdx.x) * gridDim.y * COUNT * THREADS + threadIdx.x;
  UNROLL
  for (int i = 0; i < COUNT; i++) {
    all[(blockIdx.y * COUNT + i) * THREADS] = totals[i];
    totals[i] = 0;
  }
  if (!is_last_block(shares.counters + blockIdx.x, gridDim.y)) return false;
  for (unsigned share = 0; share < gridDim.y; share++) {
    float parts[COUNT];
    UNROLL
    for (int i = 0; i < COUNT; i++) parts[i] = load_fresh(all + (share * COUNT + i) * THREADS);
    UNROLL
    for (int i = 0; i < COUNT; i++) totals[i] += parts[i];
  }
  return true;
}

// A thread has four columns, and asks for the residuals of several rows before it needs any.
template <class T>
DEVICE void finish_tile(const Product &product, const MatrixPair &matrices, const float *row_scales,
                        Segment segment, int first_output, float *totals) {
  constexpr int BATCH = 4;
  int width = product.shape.width, quads = T::WEIGHT_ROWS / QUAD / (product.is_gated() ? 2 : 1);
  int within = threadIdx.x % quads * QUAD, column = first_output + within, step = THREADS / quads;
  if (column >= width) return;
  const QuadEpilogue epilogue(product, matrices, column);
  KEEP_LOOP
  for (int first = threadIdx.x / quads; first < segment.count; first += BATCH * step) {
    Quad residuals[BATCH] = {};
    UNROLL
    for (int i = 0; i < BATCH; i++)
      if (product.residual.data && first + i * step < segment.count)
        residuals[i] = load_quad(product.residual.row(segment.first + first + i * step), column,
                                 width, product.residual.has_vectors());
    KEEP_LOOP
    for (int row = first; row < least(segment.count, first + BATCH * step); row += step) {
      Quad sums = load_quad(totals + T::sum_index(row, within)), gates = {};
      if (product.is_gated()) gates = load_quad(totals + T::sum_index(row, within + quads * QUAD));
      sums = epilogue.apply(product, row_scales[segment.first + row], sums, gates);
      store_quad(totals + T::sum_index(row, within), sums);
    }
    UNROLL
    for (int i = 0; i < BATCH; i++) {
      int row = first + i * step;
      if (row >= segment.count) break;
      Quad results = load_quad(totals + T::sum_index(row, within));
      UNROLL
      for (int j = 0; j < QUAD; j++) results[j] += residuals[i][j];
      store_quad(product.output.row(segment.first + row), column, width,
                 product.output.has_vectors(), results);
    }
  }
}

// Blocks that run together share their weights, which are then read from memory only once.
template <class T>
KERNEL(THREADS)
multiply_tiles(Product product, PreparedRows prepared, Shares shares) {
  begin_kernel();
  const int segments = product.segment_count(T::ROWS);
  const Segment segment = product.segment(blockIdx.x % segments, T::ROWS);
  if (!segment.count) return;
  const MatrixPair matrices = product.matrices_for(segment);
  const int first_output = blockIdx.x / segments * (T::WEIGHT_ROWS / (product.is_gated() ? 2 : 1));
  const int begin = blockIdx.y * shares.spans;

  typename T::Sums sums = {};
  Operands<T> operands(product, matrices, prepared, segment, first_output);
  add_spans<T>(sums, operands, begin, least(begin + shares.spans, product.shape.spans),
               T::IS_LARGE ? T::ROWS : segment.count);

  constexpr int COUNT = T::M * T::N * 4;
  float totals[COUNT];
  UNROLL
  for (int i = 0; i < COUNT; i++) totals[i] = float(sums[i / 4 / T::N][i / 4 % T::N][i % 4]);
  if constexpr (!T::IS_LARGE)
    if (gridDim.y > 1 && !join_shares(totals, shares)) return;
  float *shared = reinterpret_cast<float *>(dynamic_shared());
  UNROLL
  for (int i = 0; i < COUNT; i++) {
    int row = T::warp_row() + i / 4 % T::N * TILE_ROWS + 2 * lane_part() + i % 2;
    int weight_row = T::warp_weight_row() + i / 4 / T::N * TILE_WEIGHT_ROWS + i / 2 % 2 * 8;
    shared[T::sum_index(row, weight_row + lane_row())] = totals[i];
  }
  __syncthreads();
  finish_tile<T>(product, matrices, prepared.scales, segment, first_output, shared);
}

template <class T>
tolka_status launch_tiles(tolka_session &session, const Product &product) {
  // Enough blocks to keep memory busy, each with enough spans to be worth its partial sums.
  constexpr int BLOCKS_PER_MULTIPROCESSOR = 3, FEWEST_SPANS = 8, MOST_SHARES = 8;
  PreparedRows prepared;
  TRY(prepare_rows(session, product, T::Math::FORM, &prepared));
  int spans = product.shape.spans, outputs = T::WEIGHT_ROWS / (product.is_gated() ? 2 : 1);
  int64_t tiles = int64_t(product.segment_count(T::ROWS)) * divide_up(product.shape.width, outputs);
  REQUIRE(tiles <= INT32_MAX, "A product of %d rows is too large", product.rows());
  int64_t room = BLOCKS_PER_MULTIPROCESSOR * session.model->device.multiprocessors / tiles;
  int count = T::IS_LARGE ? 1 : int(most(1, least(least(room, MOST_SHARES), spans / FEWEST_SPANS)));
  Shares shares = {round_up(divide_up(spans, count), T::SPANS), nullptr, session.counters};
  count = divide_up(spans, shares.spans);
  if (count > 1)
    TRY(session.scratch.allocate(tiles * count * T::ROWS * T::WEIGHT_ROWS, &shares.sums));
  return launch(session, multiply_tiles<T>, dim3(unsigned(tiles), count), THREADS, T::SHARED_BYTES,
                product, prepared, shares);
}

template <class Function>
tolka_status with_tile(tolka_encoding encoding, Plan plan, Function function) {
  return with_arithmetic(encoding, plan.uses_tensor_cores, [&](auto math) {
    using Math = decltype(math);
    return plan.kernel == Plan::LARGE_TILES ? function(Tile<Math, true>())
                                            : function(Tile<Math, false>());
  });
}

}  // namespace

TileSize tile_size(tolka_encoding encoding, Plan plan) {
  TileSize size = {};
  with_tile(encoding, plan, [&](auto tile) {
    using T = decltype(tile);
    static_assert(T::SHARED_BYTES <= 64 << 10, "every device has this much");
    size = {T::ROWS, T::WEIGHT_ROWS};
    return TOLKA_OK;
  });
  return size;
}

tolka_status multiply_tiled(tolka_session &session, const Product &product, Plan plan) {
  return with_tile(product.shape.encoding, plan,
                   [&](auto tile) { return launch_tiles<decltype(tile)>(session, product); });
}

}  // namespace tolka
