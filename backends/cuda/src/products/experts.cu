// A mixture of experts, routed on the device so that a graph can hold it.
//
// Each row makes `active` choices. The choices are sorted by expert and cut into segments, two
// products run over the segments, and each row's results are added in the order of its choices.
// Atomic sums decide where a choice is sorted to, but its result does not depend on that.
#include "products.h"
#include "state.h"

namespace tolka {
namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP;
constexpr int MOST_EXPERTS = 4096;  // Each has a counter in shared memory.

struct Choices {
  Floats routing;
  int32_t active, renormalize;
  // [row][active]
  int32_t *experts, *places;
  float *shares;
  int32_t *sources;  // The row for each place.
};

// The two products may take different numbers of rows at a time.
struct Cut {
  Segment *segments;
  int32_t count, block_rows;
};

// Larger for the larger number, and least for NaN, but never 0.
DEVICE uint32_t rank_of(float value) {
  uint32_t bits = __float_as_uint(value == 0 ? 0.f : value);
  return value != value ? 1 : bits >> 31 ? ~bits : bits | 0x80000000;
}

// By one warp. Among equals the lower index wins. NaN makes all of a row's shares NaN.
DEVICE void choose(const Choices &choices, int row) {
  const float *scores = choices.routing.row(row);
  int count = choices.routing.width, last = -1;
  int64_t first = int64_t(row) * choices.active;
  uint32_t last_rank = UINT32_MAX;
  float peak = 0, chosen = 0, all = 0;
  for (int turn = 0; turn < choices.active; turn++) {
    uint32_t best_rank = 0;
    int best = 0;
    for (int i = lane_index(); i < count; i += WARP) {
      uint32_t rank = rank_of(scores[i]);
      if (rank > best_rank && (rank < last_rank || (rank == last_rank && i > last))) {
        best_rank = rank;
        best = i;
      }
    }
    last_rank = warp_reduce(best_rank, Largest());
    last = count - warp_reduce(best_rank == last_rank ? count - best : 0, Largest());
    if (!turn) peak = scores[last];
    float share = expf(scores[last] - peak);
    chosen += share;
    if (lane_index() == turn % WARP) {
      choices.experts[first + turn] = last;
      choices.shares[first + turn] = share;
    }
  }
  for (int i = lane_index(); i < count; i += WARP) all += expf(scores[i] - peak);
  all = warp_reduce(all, Sum());
  for (int turn = lane_index(); turn < choices.active; turn += WARP)
    choices.shares[first + turn] /= choices.renormalize && all == all ? chosen : all;
}

DEVICE void cut_expert(const Cut &cut, int32_t *used, int expert, int first, int count) {
  Segment *segment = cut.segments + atomicAdd(used, divide_up(count, cut.block_rows));
  for (int done = 0; done < count; done += cut.block_rows)
    *segment++ = {first + done, least(cut.block_rows, count - done), expert};
}

// By one block.
DEVICE void sort(const Choices &choices, const Cut &up, const Cut &down) {
  enum { PLACES, UP_SEGMENTS, DOWN_SEGMENTS, TOTALS };
  int32_t *used = reinterpret_cast<int32_t *>(dynamic_shared()), *cursors = used + TOTALS;
  int experts = choices.routing.width, count = choices.routing.rows() * choices.active;
  for (int i = threadIdx.x; i < TOTALS + experts; i += THREADS) used[i] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += THREADS)
    atomicAdd(&cursors[load_fresh(choices.experts + i)], 1);
  __syncthreads();
  for (int expert = threadIdx.x; expert < experts; expert += THREADS) {
    int members = cursors[expert];
    if (!members) continue;
    int first = cursors[expert] = atomicAdd(&used[PLACES], members);
    cut_expert(up, &used[UP_SEGMENTS], expert, first, members);
    cut_expert(down, &used[DOWN_SEGMENTS], expert, first, members);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < choices.routing.capacity * choices.active; i += THREADS) {
    int place = i < count ? atomicAdd(&cursors[load_fresh(choices.experts + i)], 1) : i;
    choices.places[i] = place;
    choices.sources[place] = i / choices.active;
  }
  for (int i = used[UP_SEGMENTS] + threadIdx.x; i < up.count; i += THREADS) up.segments[i] = {};
  for (int i = used[DOWN_SEGMENTS] + threadIdx.x; i < down.count; i += THREADS)
    down.segments[i] = {};
}

KERNEL(THREADS) route(Choices choices, Cut up, Cut down, unsigned *counter) {
  begin_kernel();
  int row = blockIdx.x * WARPS + warp_index();
  if (row < choices.routing.rows()) choose(choices, row);
  if (is_last_block(counter, gridDim.x)) sort(choices, up, down);
}

KERNEL(THREADS) mix(Floats output, Floats results, Choices choices) {
  begin_kernel();
  int row = blockIdx.x;
  if (row >= output.rows()) return;
  for (int column = blockIdx.y * THREADS + threadIdx.x; column < output.width;
       column += gridDim.y * THREADS) {
    float sum = 0;
    for (int i = row * choices.active; i < (row + 1) * choices.active; i++)
      sum = fmaf(choices.shares[i], results.row(choices.places[i])[column], sum);
    output.row(row)[column] = sum;
  }
}

KERNEL(WARP) set_expert(MatrixPair *table, int count, int expert, MatrixPair up, MatrixPair down) {
  begin_kernel();
  if (threadIdx.x) return;
  table[expert] = up;
  table[count + expert] = down;
}

MatrixPair up_matrices(const tolka_experts &op, int expert) {
  return {matrix_of(op.inputs.items[expert]).data, matrix_of(op.gates.items[expert]).data};
}

MatrixPair down_matrices(const tolka_experts &op, int expert) {
  return {matrix_of(op.outputs.items[expert]).data, {}};
}

// Each expert's matrices for the first product, and then for the second.
tolka_status find_table(tolka_session &session, const tolka_experts &op,
                        const MatrixPair **result) {
  int count = op.inputs.count;
  std::vector<const char *> key;
  for (const tolka_weight_list *list : {&op.inputs, &op.gates, &op.outputs}) {
    const Matrix &first = matrix_of((list == &op.outputs ? op.outputs : op.inputs).items[0]);
    for (int expert = 0; expert < count; expert++) {
      const Matrix &matrix = matrix_of(list->items[expert]);
      REQUIRE(matrix.shape == first.shape,
              "On a GPU, a layer's experts must all be kept in one type. Name a compute type other "
              "than float32 or int4, or convert the model to one type.");
      key.push_back(matrix.data.rows);
    }
  }
  const MatrixPair *&known = product_state(session).expert_tables[key];
  if (!known) {
    MatrixPair *table;
    TRY(session.lasting.allocate(2 * count, &table));
    for (int expert = 0; expert < count; expert++)
      TRY(launch(session, set_expert, 1, WARP, 0, table, count, expert, up_matrices(op, expert),
                 down_matrices(op, expert)));
    known = table;
  }
  *result = known;
  return TOLKA_OK;
}

// One of the two products, with memory for its results and its segments.
struct Stage {
  Product product = {};
  Plan plan = {};
  Cut cut = {};

  tolka_status prepare(tolka_session &session, const Choices &choices, Floats x,
                       const MatrixShape &shape, MatrixPair any, const MatrixPair *table) {
    int rows = choices.routing.capacity, count = rows * choices.active;
    int experts = least(choices.routing.width, count);
    product.output = {nullptr, nullptr, count, shape.width, round_up(shape.width, QUAD)};
    TRY(session.scratch.allocate(count * product.output.stride, &product.output.data));
    product.x = x;
    product.shape = shape;
    product.matrices = any;
    plan = plan_product(*session.model, product, experts, rows);
    // At most one segment of each expert is not full.
    cut = {nullptr, experts + (count - experts) / plan.block_rows, plan.block_rows};
    TRY(session.scratch.allocate(cut.count, &cut.segments));
    product.routing = {table, cut.segments, nullptr, cut.count};
    return TOLKA_OK;
  }
};

}  // namespace

tolka_status launch_experts(tolka_session &session, const tolka_experts &op, Floats output,
                            Floats x, Floats routing) {
  int experts = op.inputs.count;
  int64_t count = int64_t(x.capacity) * op.active;
  REQUIRE(experts <= MOST_EXPERTS, "On a GPU, a layer has at most %d experts", MOST_EXPERTS);
  REQUIRE(count < 1 << 30, "A mixture of %d rows is too large. Use smaller batches.", x.capacity);
  const MatrixPair *table = nullptr;
  TRY(find_table(session, op, &table));
  Choices choices = {routing, op.active, op.renormalize, nullptr, nullptr, nullptr, nullptr};
  for (int32_t **list : {&choices.experts, &choices.places, &choices.sources})
    TRY(session.scratch.allocate(count, list));
  TRY(session.scratch.allocate(count, &choices.shares));

  Stage up, down;
  TRY(up.prepare(session, choices, x, matrix_of(op.inputs.items[0]).shape, up_matrices(op, 0),
                 table));
  TRY(down.prepare(session, choices, up.product.output, matrix_of(op.outputs.items[0]).shape,
                   down_matrices(op, 0), table + experts));
  up.product.activation = op.activation;
  up.product.routing.sources = choices.sources;

  TRY(launch(session, route, divide_up(x.capacity, WARPS), THREADS, (experts + 4) * sizeof(int32_t),
             choices, up.cut, down.cut, session.counters));
  TRY(align_rows(session, up.product.x));
  TRY(multiply(session, up.product, up.plan));
  TRY(align_rows(session, down.product.x));
  TRY(multiply(session, down.product, down.plan));
  return launch(session, mix, dim3(x.capacity, least(divide_up(output.width, THREADS), 64)),
                THREADS, 0, output, down.product.output, choices);
}

}  // namespace tolka
