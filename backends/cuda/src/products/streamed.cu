// Products of few rows, at the speed of memory and in one launch.
//
// There is a block for each multiprocessor. It prepares its rows in shared memory while its first
// weights are on their way, and then takes outputs in rounds. In a round, each warp has a tile of
// 16 weight rows, or a share of such a tile's depth if the matrix is narrow. Under a gate, half of
// those rows are the gate's. The shares are added in a fixed order.
#include "arithmetic.h"
#include "epilogue.h"

namespace tolka {
namespace {

constexpr int MOST_WARPS = Team::MOST_WARPS;
// Spans that a warp asks for at once, which puts 4 KiB in flight.
constexpr int BATCH = 4;
// Batches by which prefetches run ahead of loads, and by which the next kernel starts early.
constexpr int LEAD = 2;
// Blocks of this size leave room for the next kernel's beside them.
constexpr int USUAL_WARPS = 8;
constexpr int MOST_TENSOR_ROWS = 2 * TILE_ROWS, MOST_PORTABLE_ROWS = 4;
// Floats between the rows of a tile's sums, which keeps their stores off each other's banks.
constexpr int SUMS_PITCH = TILE_WEIGHT_ROWS + 4;

struct Schedule {
  int32_t block_rows, team_bits;
  int32_t share_bits, share_spans;  // 2^share_bits warps share a tile.
  int32_t round_bits;               // A round has 2^round_bits outputs.
  int32_t early_batches;            // A block lets the next kernel start after so many.
  int32_t row_pitch;                // Of prepared rows.
  int32_t rows_offset;              // In shared memory, which starts with a SharedHeader.
};

struct SharedHeader {
  char team[Team::SHARED_BYTES];
  float row_scales[MOST_TENSOR_ROWS];
};

// A lane's parts of some spans of its two weight rows.
template <tolka_encoding ENCODING>
struct Batch {
  uint4 data[BATCH][2];
  uint32_t groups[BATCH][2];

  DEVICE void load(const Product &product, const MatrixPair &matrices, int first_output, int span,
                   int end) {
    const MatrixShape &shape = product.shape;
    if (first_output >= shape.width || span >= end) return;
    UNROLL
    for (int half = 0; half < 2; half++) {
      bool is_gate = half && product.is_gated();
      int row = least(first_output + lane_row() + (half && !is_gate ? 8 : 0), shape.width - 1);
      int64_t part = (int64_t(row) * shape.spans + span) * SPAN_PARTS + lane_part();
      const char *rows = is_gate ? matrices.gate.rows : matrices.weight.rows;
      const uint32_t *lines = is_gate ? matrices.gate.groups : matrices.weight.groups;
      UNROLL
      for (int i = 0; i < BATCH; i++) {
        if (span + i >= end) continue;
        data[i][half] = load_streaming(rows + (part + i * SPAN_PARTS) * PART_BYTES);
        if constexpr (ENCODING == TOLKA_INT4) groups[i][half] = lines[part + i * SPAN_GROUPS];
      }
    }
  }

  // Each of a row's four lanes has loaded one group's scale and offset, to spare registers.
  DEVICE WeightPart part(int index, int half) const {
    WeightPart result = {data[index][half], {}};
    if constexpr (ENCODING == TOLKA_INT4) {
      int first = lane_row() * SPAN_PARTS;
      uint32_t own = groups[index][half];
      result.groups = make_uint4(shuffle(own, first), shuffle(own, first + 1),
                                 shuffle(own, first + 2), shuffle(own, first + 3));
    }
    return result;
  }
};

// A batch of a tile has 32 lines, so each lane asks for one.
template <tolka_encoding ENCODING>
DEVICE void prefetch_batch(const Product &product, const MatrixPair &matrices, int first_output,
                           int span, int end) {
  const MatrixShape &shape = product.shape;
  bool is_gate = lane_index() >= WARP / 2 && product.is_gated();
  int row = first_output + lane_index() / 2 - (is_gate ? 8 : 0);
  span += lane_index() % 2 * (BATCH / 2);
  if (row >= shape.width || span >= end) return;
  int64_t index = int64_t(row) * shape.spans + span;
  prefetch((is_gate ? matrices.gate.rows : matrices.weight.rows) + index * SPAN_BYTES);
  if constexpr (ENCODING == TOLKA_INT4)
    prefetch((is_gate ? matrices.gate.groups : matrices.weight.groups) + index * SPAN_GROUPS);
}

template <class Math, int ROWS, bool = Math::USES_TENSOR_CORES>
struct TileSums;

template <class Math, int ROWS>
struct TileSums<Math, ROWS, true> {
  typename Math::Total sums[1][ROWS / TILE_ROWS][4] = {};

  DEVICE void add(const WeightPart (&weights)[1][2], const char *span, int pitch, int rows) {
    Math::add_span(sums, weights, rows,
                   [=](int row) { return span + least(row, rows - 1) * pitch; });
  }

  DEVICE void store(float *to, int rows) const {
    UNROLL
    for (int i = 0; i < ROWS / TILE_ROWS * 4; i++) {
      int row = i / 4 * TILE_ROWS + 2 * lane_part() + i % 2;
      if (row < rows)
        to[row * SUMS_PITCH + i / 2 % 2 * 8 + lane_row()] = float(sums[0][i / 4][i % 4]);
    }
  }
};

template <class Math, int ROWS>
struct TileSums<Math, ROWS, false> {
  typename Math::Total sums[ROWS][2] = {};

  DEVICE void add(const WeightPart (&weights)[1][2], const char *span, int pitch, int rows) {
    UNROLL
    for (int row = 0; row < ROWS; row++) {
      if (row && row >= rows) break;
      UNROLL
      for (int half = 0; half < 2; half++)
        sums[row][half] =
            Math::add_part(sums[row][half], weights[0][half], span + row * pitch, lane_part());
    }
  }

  DEVICE void store(float *to, int rows) const {
    UNROLL
    for (int i = 0; i < 2 * ROWS; i++) {
      if (i / 2 >= rows) break;
      float sum = float(warp_reduce<SPAN_PARTS>(sums[i / 2][i % 2], Sum()));
      if (lane_part() == 0) to[i / 2 * SUMS_PITCH + i % 2 * 8 + lane_row()] = sum;
    }
  }
};

// A thread's column in a round. Its terms are asked for early, so that no one waits for them.
struct Finisher {
  ColumnTerms terms;
  float residual = 0;
  int first_row, within, column;

  DEVICE Finisher(const Product &product, const MatrixPair &matrices, const Schedule &schedule,
                  Segment segment, int round)
      : first_row(threadIdx.x >> schedule.round_bits),
        within(threadIdx.x - (first_row << schedule.round_bits)),
        column(round + within) {
    if (first_row >= segment.count || column >= product.shape.width) return;
    terms.load(product, matrices, column);
    if (product.residual.data) residual = product.residual.row(segment.first + first_row)[column];
  }

  DEVICE void finish(const Product &product, const Schedule &schedule, Segment segment,
                     const float *sums, const float *row_scales) {
    if (column >= product.shape.width) return;
    int tile_bits = product.is_gated() ? 3 : 4, warp_floats = schedule.block_rows * SUMS_PITCH;
    int tile = within >> tile_bits;
    sums += (tile << schedule.share_bits) * warp_floats + within - (tile << tile_bits);
    KEEP_LOOP
    for (int row = first_row; row < segment.count; row += blockDim.x >> schedule.round_bits) {
      if (row != first_row && product.residual.data)
        residual = product.residual.row(segment.first + row)[column];
      float sum = 0, gate_sum = 0;
      for (int share = 0; share < 1 << schedule.share_bits; share++) {
        const float *part = sums + share * warp_floats + row * SUMS_PITCH;
        sum += part[0];
        if (product.is_gated()) gate_sum += part[8];
      }
      float result = activate(terms.main(sum, row_scales[row]), product.activation);
      if (product.is_gated()) result *= terms.gate(gate_sum, row_scales[row]);
      product.output.row(segment.first + row)[column] = result + residual;
    }
  }
};

template <class Math, int ROWS>
KERNEL(MOST_WARPS *WARP)
stream_weights(Product product, Schedule schedule) {
  if (product.routing.segments) await_inputs();
  const Segment segment = product.segment(blockIdx.y, schedule.block_rows);
  if (!segment.count) return;
  const MatrixPair matrices = product.matrices_for(segment);
  SharedHeader *header = reinterpret_cast<SharedHeader *>(dynamic_shared());
  float *block_sums = reinterpret_cast<float *>(header + 1);
  char *prepared = dynamic_shared() + schedule.rows_offset;

  const int tile = warp_index() >> schedule.share_bits;
  const int tile_offset = tile * (product.is_gated() ? TILE_WEIGHT_ROWS / 2 : TILE_WEIGHT_ROWS);
  const int begin = (warp_index() - (tile << schedule.share_bits)) * schedule.share_spans;
  const int end = least(begin + schedule.share_spans, product.shape.spans);
  const int round_step = gridDim.x << schedule.round_bits;
  int round = blockIdx.x << schedule.round_bits;

  const Team team = {1 << schedule.team_bits, header->team};
  const int own_row = threadIdx.x >> schedule.team_bits;
  const bool has_row = own_row < segment.count;
  Batch<Math::ENCODING> batch = {};
  batch.load(product, matrices, round + tile_offset, begin, end);
  const int share = round_up(schedule.share_spans, BATCH);
  int asked_round = round, asked = 0;
  auto prefetch_next = [&] {
    if ((asked += BATCH) == share) asked = 0, asked_round += round_step;
    prefetch_batch<Math::ENCODING>(product, matrices, asked_round + tile_offset, begin + asked,
                                   end);
  };
  KEEP_LOOP
  for (int i = 0; i < LEAD; i++) prefetch_next();
  if (int column = threadIdx.x * 32; column < product.x.width) {
    if (product.norm.gain) prefetch(product.norm.gain + column);
    if (product.norm.bias) prefetch(product.norm.bias + column);
  }
  int early_batches = schedule.early_batches;
  if (early_batches <= 0) let_next_start();
  await_inputs();
  RowPreparer<Math::FORM> preparer(product, team,
                                   has_row ? product.source(segment.first + own_row) : nullptr);
  Finisher finisher(product, matrices, schedule, segment, round);
  float row_scale = preparer.write(prepared + own_row * schedule.row_pitch);
  if (has_row && team.rank() == 0) header->row_scales[own_row] = row_scale;

  for (;;) {
    // The rows are ready, or the last round's sums have been read.
    __syncthreads();
    TileSums<Math, ROWS> sums;
    if (round + tile_offset < product.shape.width) {
      KEEP_LOOP
      for (int span = begin; span < end; span += BATCH) {
        UNROLL
        for (int i = 0; i < BATCH; i++) {
          if (span + i >= end) break;
          const WeightPart weights[1][2] = {{batch.part(i, 0), batch.part(i, 1)}};
          sums.add(weights, prepared + (span + i) * Math::ROW_BYTES, schedule.row_pitch,
                   segment.count);
        }
        bool is_last = span + BATCH >= end;
        batch.load(product, matrices, round + (is_last ? round_step : 0) + tile_offset,
                   is_last ? begin : span + BATCH, end);
        prefetch_next();
        if (--early_batches == 0) let_next_start();
      }
      sums.store(block_sums + warp_index() * schedule.block_rows * SUMS_PITCH, segment.count);
    }
    __syncthreads();
    finisher.finish(product, schedule, segment, block_sums, header->row_scales);
    round += round_step;
    if (round >= product.shape.width) break;
    finisher = Finisher(product, matrices, schedule, segment, round);
  }
}

int64_t rows_offset(int rows) {
  return round_up(sizeof(SharedHeader) + MOST_WARPS * rows * SUMS_PITCH * sizeof(float), 128);
}

// The lanes that read together are in neighbouring rows, which this puts on different banks.
int64_t row_pitch(const MatrixShape &shape, bool uses_tensor_cores) {
  bool is_widened = !uses_tensor_cores && shape.encoding < TOLKA_INT8;
  int64_t bytes = prepared_bytes(is_widened ? TOLKA_FLOAT32 : shape.encoding, shape.depth);
  return round_up(bytes, 128) + (shape.encoding == TOLKA_INT4 ? 32 : 64);
}

// Share each tile among as many warps as ends the busiest block soonest. Returns the grid's width.
int divide_work(const Product &product, int warps, int most_blocks, Schedule &schedule) {
  // In the time that a multiprocessor takes to get one span of a tile.
  constexpr int LATENCY = 16, ROUND_COST = 6;
  int spans = product.shape.spans, tile_bits = product.is_gated() ? 3 : 4, best_blocks = 0;
  int64_t best = INT64_MAX;
  for (int bits = 0; 1 << bits <= warps; bits++) {
    int tiles = warps >> bits, share = divide_up(spans, 1 << bits);
    int all_rounds = divide_up(product.shape.width, tiles << tile_bits);
    int rounds = divide_up(all_rounds, most_blocks);
    int64_t round_time = int64_t(tiles) * spans + int64_t(divide_up(share, BATCH)) * LATENCY;
    int64_t time = rounds * (round_time + ROUND_COST);
    if (time >= best) continue;
    best = time;
    best_blocks = divide_up(all_rounds, rounds);
    schedule.share_bits = bits;
    schedule.share_spans = share;
    schedule.early_batches = rounds * divide_up(share, BATCH) - LEAD;
    schedule.round_bits = __builtin_ctz(tiles) + tile_bits;
  }
  return best_blocks;
}

}  // namespace

int streamed_rows(const tolka_model &model, const MatrixShape &shape, bool uses_tensor_cores) {
  // Every block prepares the rows anew. Beyond this many numbers, a launch for that is cheaper.
  int affordable = (shape.encoding >= TOLKA_INT8 ? 1 << 15 : 1 << 16) / shape.depth;
  int rows = least(uses_tensor_cores ? MOST_TENSOR_ROWS : MOST_PORTABLE_ROWS, most(1, affordable));
  int64_t pitch = row_pitch(shape, uses_tensor_cores);
  while (rows && rows_offset(rows) + rows * pitch > model.device.shared_bytes) rows--;
  return rows;
}

tolka_status multiply_streamed(tolka_session &session, const Product &product, Plan plan) {
  Schedule schedule = {};
  schedule.block_rows = plan.block_rows;
  int warps = plan.block_rows > USUAL_WARPS ? MOST_WARPS : USUAL_WARPS;
  while (plan.block_rows << (schedule.team_bits + 1) <= warps * WARP) schedule.team_bits++;
  schedule.row_pitch = int32_t(row_pitch(product.shape, plan.uses_tensor_cores));
  schedule.rows_offset = int32_t(rows_offset(plan.block_rows));
  int segments = product.segment_count(plan.block_rows);
  // Where some segments may be empty, smaller blocks keep the multiprocessors evenly busy.
  int waves = product.routing.segments && plan.block_rows > 1 ? 4 : 1;
  int most_blocks = most(1, waves * session.model->device.multiprocessors / segments);
  dim3 grid(divide_work(product, warps, most_blocks, schedule), segments);
  size_t shared_bytes = schedule.rows_offset + plan.block_rows * schedule.row_pitch;
  return with_arithmetic(product.shape.encoding, plan.uses_tensor_cores, [&](auto math) {
    using Math = decltype(math);
    constexpr int MOST_ROWS = Math::USES_TENSOR_CORES ? MOST_TENSOR_ROWS : MOST_PORTABLE_ROWS;
    auto kernel = stream_weights<Math, MOST_ROWS>;
    return launch(session, kernel, grid, warps * WARP, shared_bytes, product, schedule);
  });
}

}  // namespace tolka
