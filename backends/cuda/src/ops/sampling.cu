// Drawing tokens without sorting. Top-k and top-p each find their lowest kept logit digit by digit,
// from histograms. Weights are integers, so their sums do not depend on the order of the blocks,
// and a seed gives the same token every time.
#include <float.h>

#include "select.h"

namespace tolka {
namespace {

constexpr int DIGIT_BITS = 11, DIGITS = 3, BINS = 1 << DIGIT_BITS;
constexpr int BINS_PER_THREAD = BINS / SELECT_THREADS;
// The best token weighs 2^38. A chunk's sum of either half of the bits fits in 32, for which shared
// memory has fast atomics.
constexpr int HALF_BITS = 19;

// All zero at the start.
struct RowState {
  Uint64 bins[BINS];
  Uint64 wanted;    // What the digits that are still to be found must add.
  uint32_t prefix;  // Those found so far.
  uint32_t floor;   // The lowest rank that is kept.
};

struct Weigher {
  float peak, sharpness;
  uint32_t floor;

  DEVICE Uint64 operator()(float logit) const {
    float weight = expf((logit - peak) * sharpness) * float(Uint64(1) << 2 * HALF_BITS);
    return rank_of(logit) >= floor && weight > 0 ? Uint64(weight) : 0;
  }
};

DEVICE Weigher weigher_for(const Sampling &job, int32_t row, uint32_t floor) {
  return {job.summaries[row].peak, fminf(1 / job.settings.row(row)[TEMPERATURE], FLT_MAX), floor};
}

// A row with NaN or infinity keeps what it has.
DEVICE bool is_drawn(const Sampling &job, int32_t row) {
  return row < job.logits.rows() && draws(job.settings.row(row)) &&
         fabsf(job.summaries[row].log_total) <= FLT_MAX;
}

// The sum of the amounts of the threads before this one.
DEVICE Uint64 sum_before(Uint64 amount, Uint64 *total) {
  SHARED(Uint64[SELECT_THREADS / WARP], warp_sums);
  Uint64 sum = amount;
  for (int distance = 1; distance < WARP; distance *= 2) {
    Uint64 earlier = shuffle(sum, most(0, lane_index() - distance));
    if (lane_index() >= distance) sum += earlier;
  }
  if (lane_index() == WARP - 1) warp_sums[warp_index()] = sum;
  __syncthreads();
  *total = 0;
  for (int warp = 0; warp < SELECT_THREADS / WARP; warp++) {
    if (warp < warp_index()) sum += warp_sums[warp];
    *total += warp_sums[warp];
  }
  __syncthreads();
  return sum - amount;
}

// Whether the running sum reaches `wanted` within this amount.
DEVICE bool reaches(Uint64 before, Uint64 amount, Uint64 wanted) {
  return before < wanted && wanted <= before + amount;
}

DEVICE Uint64 between_one_and(Uint64 total, double wanted) {
  return wanted >= 1 ? least(total, Uint64(fmin(wanted, 0x1p62))) : 1;
}

KERNEL(SELECT_THREADS) find_digit(const Sampling job, RowState *states, bool by_weight, int digit) {
  begin_kernel();
  SHARED(uint32_t[2][BINS], halves);
  int32_t row = blockIdx.x, size = job.logits.width;
  if (!is_drawn(job, row)) return;
  const float *settings = job.settings.row(row);
  if (!(by_weight ? cuts_by_weight(settings) : cuts_by_count(settings, size))) return;
  RowState &state = states[row];
  Weigher weigh = weigher_for(job, row, state.floor);
  uint32_t prefix = digit ? state.prefix : 0, known = digit ? ~0u << (32 - digit * DIGIT_BITS) : 0;
  // The last digit overlaps the one before by a bit, which is the same in all that it counts.
  int shift = most(0, 32 - (digit + 1) * DIGIT_BITS);
  Uint64 wanted = state.wanted;

  for (int bin = threadIdx.x; bin < BINS; bin += SELECT_THREADS)
    halves[0][bin] = halves[1][bin] = 0;
  __syncthreads();
  float logits[PER_THREAD];
  int32_t own = blockIdx.y * CHUNK + threadIdx.x;
  UNROLL
  for (int i = 0; i < PER_THREAD; i++)
    logits[i] = job.logits.row(row)[least(own + i * SELECT_THREADS, size - 1)];
  UNROLL
  for (int i = 0; i < PER_THREAD; i++) {
    uint32_t rank = rank_of(logits[i]), bin = (rank >> shift) % BINS;
    if (own + i * SELECT_THREADS >= size || (rank & known) != prefix) continue;
    Uint64 amount = by_weight ? weigh(logits[i]) : 1;
    if (uint32_t low = amount % (1 << HALF_BITS)) atomicAdd(&halves[0][bin], low);
    if (uint32_t high = uint32_t(amount >> HALF_BITS)) atomicAdd(&halves[1][bin], high);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < BINS; bin += SELECT_THREADS)
    if (Uint64 amount = (Uint64(halves[1][bin]) << HALF_BITS) + halves[0][bin])
      atomicAdd(&state.bins[bin], amount);
  if (!is_last_block(job.counters + row, gridDim.y)) return;

  int highest_bin = BINS - 1 - threadIdx.x * BINS_PER_THREAD;
  Uint64 amounts[BINS_PER_THREAD], sum = 0, total;
  UNROLL
  for (int i = 0; i < BINS_PER_THREAD; i++)
    sum += amounts[i] = load_fresh(&state.bins[highest_bin - i]);
  UNROLL
  for (int i = 0; i < BINS_PER_THREAD; i++) state.bins[highest_bin - i] = 0;
  Uint64 before = sum_before(sum, &total);
  if (!digit)
    wanted = between_one_and(
        total, ceil(by_weight ? double(settings[TOP_P]) * double(total) : double(settings[TOP_K])));
  UNROLL
  for (int i = 0; i < BINS_PER_THREAD; i++) {
    if (reaches(before, amounts[i], wanted)) {
      state.wanted = wanted - before;
      (digit == DIGITS - 1 ? state.floor : state.prefix) = prefix | uint32_t(highest_bin - i)
                                                                        << shift;
    }
    before += amounts[i];
  }
}

// Tokens lie side by side in the order of their ids, and the uniform number points at one.
KERNEL(SELECT_THREADS) draw(const Sampling job, const RowState *states, Uint64 *chunk_totals) {
  begin_kernel();
  SHARED(int32_t, chosen_chunk);
  SHARED(Uint64, remainder);
  int32_t row = blockIdx.x, size = job.logits.width;
  if (!is_drawn(job, row)) return;
  Weigher weigh = weigher_for(job, row, states ? states[row].floor : 0);
  const float *logits = job.logits.row(row);
  Uint64 *totals = chunk_totals + int64_t(row) * gridDim.y, sum = 0, total;
  UNROLL
  for (int i = 0; i < PER_THREAD; i++)
    if (int32_t id = blockIdx.y * CHUNK + i * SELECT_THREADS + threadIdx.x; id < size)
      sum += weigh(logits[id]);
  sum = block_reduce(sum, Sum());
  if (threadIdx.x == 0) totals[blockIdx.y] = sum;
  if (!is_last_block(job.counters + row, gridDim.y)) return;

  sum = threadIdx.x < gridDim.y ? load_fresh(totals + threadIdx.x) : 0;
  Uint64 before = sum_before(sum, &total);
  if (!total) return;
  Uint64 wanted =
      between_one_and(total, double(job.settings.row(row)[UNIFORM]) * double(total) + 1);
  if (reaches(before, sum, wanted)) {
    chosen_chunk = threadIdx.x;
    remainder = wanted - before;
  }
  __syncthreads();

  int32_t first = chosen_chunk * CHUNK + threadIdx.x * PER_THREAD;
  Uint64 weights[PER_THREAD];
  sum = 0;
  UNROLL
  for (int i = 0; i < PER_THREAD; i++)
    sum += weights[i] = first + i < size ? weigh(logits[first + i]) : 0;
  before = sum_before(sum, &total);
  UNROLL
  for (int i = 0; i < PER_THREAD; i++) {
    if (reaches(before, weights[i], remainder)) {
      RowSummary summary = job.summaries[row];
      if (job.ids.data) *job.ids.row(row) = first + i;
      if (job.log_probs.data)
        *job.log_probs.row(row) = logits[first + i] - summary.peak - summary.log_total;
    }
    before += weights[i];
  }
}

}  // namespace

tolka_status launch_sampling(tolka_session &session, const Sampling &job, bool has_top_k,
                             bool has_top_p) {
  size_t rows = job.logits.capacity;
  dim3 grid(unsigned(rows), divide_up(job.logits.width, CHUNK));
  RowState *states = nullptr;
  if (has_top_k || has_top_p) {
    TRY(session.scratch.allocate(rows, &states));
    TRY(launch_clear(session, states, rows * sizeof(RowState)));
  }
  for (bool by_weight : {false, true})
    for (int digit = 0; digit < DIGITS && (by_weight ? has_top_p : has_top_k); digit++)
      TRY(launch(session, find_digit, grid, SELECT_THREADS, 0, job, states, by_weight, digit));
  Uint64 *chunk_totals;
  TRY(session.scratch.allocate(rows * grid.y, &chunk_totals));
  return launch(session, draw, grid, SELECT_THREADS, 0, job, states, chunk_totals);
}

}  // namespace tolka
