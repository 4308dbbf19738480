// From rows of logits to the few numbers that decoding needs. Without sampling it is one launch.
#include <float.h>

#include "select.h"

namespace tolka {
namespace {

enum { EDIT_ROW, EDIT_KIND, EDIT_FIRST, EDIT_END, EDIT_FIELDS };
enum { PREFERS = 1, DRAWS = 2, CUTS_BY_COUNT = 4, CUTS_BY_WEIGHT = 8 };
constexpr int WHOLE_ROW_THREADS = 1024;

struct Edits {
  const int32_t *offsets;  // Each row's first edit. Null if the edits are applied already.
  Ints items;
  Floats amounts;
};

DEVICE float edited(float logit, int32_t kind, float amount) {
  if (kind == TOLKA_EDIT_BAN) return -FLT_MAX;
  if (kind == TOLKA_EDIT_ADD) return logit + amount;
  return logit < 0 ? logit * amount : logit / amount;
}

// PREFER looks at a whole row, so then one block does all of a row's edits. A thread keeps to the
// same tokens throughout.
KERNEL(WHOLE_ROW_THREADS) edit_rows(Floats output, Floats logits, Edits edits) {
  begin_kernel();
  int32_t row = blockIdx.x, size = logits.width, thread = threadIdx.x;
  if (row >= logits.rows()) return;
  const float *__restrict__ from = logits.row(row);
  float *__restrict__ to = output.row(row);
  for (int32_t i = thread; i < size; i += WHOLE_ROW_THREADS) to[i] = from[i];
  for (int32_t index = edits.offsets[row]; index < edits.offsets[row + 1]; index++) {
    const int32_t *edit = edits.items.row(index);
    int32_t kind = edit[EDIT_KIND], first = edit[EDIT_FIRST], end = edit[EDIT_END];
    int32_t own_first = first + ((thread - first) & (WHOLE_ROW_THREADS - 1));
    if (kind != TOLKA_EDIT_PREFER) {
      float amount = *edits.amounts.row(index);
      for (int32_t i = own_first; i < end; i += WHOLE_ROW_THREADS)
        to[i] = edited(to[i], kind, amount);
      continue;
    }
    float inside = -FLT_MAX, outside = -FLT_MAX, total = 0;
    for (int32_t i = thread; i < size; i += WHOLE_ROW_THREADS) {
      if (i >= first && i < end)
        inside = fmaxf(inside, to[i]);
      else
        outside = fmaxf(outside, to[i]);
    }
    inside = block_reduce(inside, Largest());
    outside = block_reduce(outside, Largest());
    for (int32_t i = own_first; i < end; i += WHOLE_ROW_THREADS) total += expf(to[i] - inside);
    if (inside + logf(block_reduce(total, Sum())) > outside)
      for (int32_t i = thread; i < size; i += WHOLE_ROW_THREADS)
        if (i < first || i >= end) to[i] = -FLT_MAX;
  }
}

struct Job {
  Floats logits, edited, top_log_probs, target_log_probs, sample_log_probs;
  Ints targets, top_ids, sample_ids;
  Edits edits;
  int32_t k, kept;  // Candidates for each row, and for each chunk.
  Uint64 *candidates;
  float2 *chunk_sums;  // A peak, and the total of exp(logit - peak).
  RowSummary *summaries;
  unsigned *counters;
};

// Larger for a better token, and for the lower id among equals. Never 0.
DEVICE Uint64 candidate_of(float logit, int32_t id) {
  return Uint64(rank_of(logit)) << 32 | ~uint32_t(id);
}

// A grammar's mask has thousands of edits, so the block first picks out those that touch its chunk.
DEVICE void edit_chunk(const Edits &edits, int32_t row, int32_t start,
                       float (&logits)[PER_THREAD]) {
  struct Edit {
    int32_t kind, first, end;
    float amount;
  };
  SHARED(Edit[SELECT_THREADS], loaded);
  SHARED(uint32_t[SELECT_THREADS / WARP], touching);
  int32_t own = start + threadIdx.x, last = edits.offsets[row + 1];
  for (int32_t batch = edits.offsets[row]; batch < last; batch += SELECT_THREADS) {
    Edit edit = {};
    if (int32_t index = batch + threadIdx.x; index < last) {
      const int32_t *fields = edits.items.row(index);
      edit = {fields[EDIT_KIND], fields[EDIT_FIRST], fields[EDIT_END], *edits.amounts.row(index)};
    }
    loaded[threadIdx.x] = edit;
    uint32_t votes = ballot(edit.first < start + CHUNK && edit.end > start);
    if (!lane_index()) touching[warp_index()] = votes;
    __syncthreads();
    for (int warp = 0; warp < SELECT_THREADS / WARP; warp++)
      for (votes = touching[warp]; votes; votes &= votes - 1) {
        edit = loaded[warp * WARP + __ffs(votes) - 1];
        if (((own - edit.first) & (SELECT_THREADS - 1)) >= edit.end - edit.first) continue;
        UNROLL
        for (int i = 0; i < PER_THREAD; i++)
          if (int32_t id = own + i * SELECT_THREADS; id >= edit.first && id < edit.end)
            logits[i] = edited(logits[i], edit.kind, edit.amount);
      }
    __syncthreads();
  }
}

DEVICE void summarize_chunk(const Job &job, int32_t row, int64_t part) {
  int32_t size = job.logits.width, start = blockIdx.y * CHUNK, own = start + threadIdx.x;
  float logits[PER_THREAD];
  UNROLL
  for (int i = 0; i < PER_THREAD; i++) {
    int32_t id = own + i * SELECT_THREADS;
    logits[i] = id < size ? job.logits.row(row)[id] : -INFINITY;
  }
  if (job.edits.offsets) edit_chunk(job.edits, row, start, logits);

  float peak = -INFINITY, total = 0;
  UNROLL
  for (int i = 0; i < PER_THREAD; i++) {
    int32_t id = own + i * SELECT_THREADS;
    if (job.edits.offsets && job.edited.data && id < size) job.edited.row(row)[id] = logits[i];
    peak = fmaxf(peak, logits[i]);
  }
  peak = block_reduce(peak, Largest());
  UNROLL
  for (int i = 0; i < PER_THREAD; i++) total += expf(logits[i] - (peak == -INFINITY ? 0 : peak));
  total = block_reduce(total, Sum());
  if (threadIdx.x == 0) job.chunk_sums[part] = make_float2(peak, total);

  auto best_up_to = [&](Uint64 limit) {
    Uint64 best = 0;
    UNROLL
    for (int i = 0; i < PER_THREAD; i++) {
      int32_t id = own + i * SELECT_THREADS;
      Uint64 candidate = candidate_of(logits[i], id);
      if (id < size && candidate <= limit && candidate > best) best = candidate;
    }
    return best;
  };
  Uint64 best = best_up_to(~Uint64(0));
  for (int32_t place = 0; place < job.kept; place++) {
    Uint64 winner = block_reduce(best, Largest());
    if (threadIdx.x == 0) job.candidates[part * job.kept + place] = winner;
    if (winner && best == winner) best = best_up_to(winner - 1);
  }
}

// A thread for each chunk.
DEVICE void summarize_row(const Job &job, int32_t row) {
  int64_t part = int64_t(row) * gridDim.y + threadIdx.x;
  bool has_chunk = threadIdx.x < gridDim.y;
  float own_peak = has_chunk ? load_fresh(&job.chunk_sums[part].x) : -INFINITY;
  float own_total = has_chunk ? load_fresh(&job.chunk_sums[part].y) : 0;
  float peak = block_reduce(own_peak, Largest());
  float log_total = logf(block_reduce(own_total * expf(own_peak - peak), Sum()));

  int32_t taken = 0;
  auto next_candidate = [&]() -> Uint64 {
    return has_chunk && taken < job.kept ? load_fresh(job.candidates + part * job.kept + taken++)
                                         : 0;
  };
  // One ahead, so that no round waits for memory.
  Uint64 best = next_candidate(), second = next_candidate();
  for (int32_t place = 0; place < job.k; place++) {
    if (block_reduce(best, Largest()) != best) continue;
    int32_t id = int32_t(~uint32_t(best));
    float log_prob = logit_of(uint32_t(best >> 32)) - peak - log_total;
    if (place < job.top_ids.width) job.top_ids.row(row)[place] = id;
    if (place < job.top_log_probs.width) job.top_log_probs.row(row)[place] = log_prob;
    if (!place && job.sample_ids.data) *job.sample_ids.row(row) = id;
    if (!place && job.sample_log_probs.data) *job.sample_log_probs.row(row) = log_prob;
    best = second;
    second = next_candidate();
  }
  if (threadIdx.x) return;
  job.summaries[row] = {peak, log_total};
  if (job.target_log_probs.data)
    *job.target_log_probs.row(row) =
        load_fresh(job.edited.row(row) + *job.targets.row(row)) - peak - log_total;
}

KERNEL(SELECT_THREADS) summarize(const Job job) {
  begin_kernel();
  int32_t row = blockIdx.x;
  if (row >= job.logits.rows()) return;
  summarize_chunk(job, row, int64_t(row) * gridDim.y + blockIdx.y);
  if (is_last_block(job.counters + row, gridDim.y)) summarize_row(job, row);
}

Table::Name name_of(const tolka_select &op) {
  return {Table::EDIT_OFFSETS, op.edits.value,
          op.edits.column,     op.logits.value,
          op.logits.width,     op.sampling.value,
          op.sampling.column,  op.sample_ids.value || op.sample_log_probs.value};
}

bool fits_if_wanted(Shape output, Shape rows, int32_t width) {
  return !output.exists() || output.is(rows, width);
}

}  // namespace

tolka_status check_select(Run &run, const tolka_select &op) {
  Shape logits = run.float_shape(op.logits), top_ids = run.int_shape(op.top_ids);
  Shape top_log_probs = run.float_shape(op.top_log_probs);
  Input<int32_t> edits = run.input<int32_t>(op.edits), targets = run.input<int32_t>(op.targets);
  Input<float> sampling = run.input<float>(op.sampling);
  int32_t size = logits.width, k = most(top_ids.width, top_log_probs.width);
  REQUIRE_SHAPES("Select", most(1, k) <= size && edits.width == EDIT_FIELDS &&
                               run.float_shape(op.amounts).is(edits, 1) && targets.is(logits, 1) &&
                               sampling.is(logits, SAMPLING_FIELDS));
  REQUIRE_SHAPES("Select", fits_if_wanted(run.float_shape(op.edited_logits), logits, size) &&
                               fits_if_wanted(top_ids, logits, k) &&
                               fits_if_wanted(top_log_probs, logits, k) &&
                               fits_if_wanted(run.float_shape(op.target_log_probs), logits, 1) &&
                               fits_if_wanted(run.int_shape(op.sample_ids), logits, 1) &&
                               fits_if_wanted(run.float_shape(op.sample_log_probs), logits, 1));
  REQUIRE(size <= CHUNK * SELECT_THREADS, "On a GPU a vocabulary has at most %d tokens, not %d",
          CHUNK * SELECT_THREADS, size);
  if (op.target_log_probs.value) TRY(check_indices(targets, 0, size));

  int32_t needs = 0;
  for (int32_t i = 0, row = 0; i < edits.rows; i++) {
    const int32_t *edit = edits.row(i);
    REQUIRE(edit[EDIT_ROW] >= row && edit[EDIT_ROW] < logits.rows &&
                uint32_t(edit[EDIT_KIND]) <= TOLKA_EDIT_PREFER && edit[EDIT_FIRST] >= 0 &&
                edit[EDIT_FIRST] <= edit[EDIT_END] && edit[EDIT_END] <= size,
            "An edit of the logits is out of range");
    row = edit[EDIT_ROW];
    if (edit[EDIT_KIND] == TOLKA_EDIT_PREFER) needs |= PREFERS;
  }
  if (op.sample_ids.value || op.sample_log_probs.value)
    for (int32_t row = 0; row < logits.rows; row++) {
      const float *settings = sampling.row(row);
      needs |= draws(settings) * DRAWS | cuts_by_count(settings, size) * CUTS_BY_COUNT |
               cuts_by_weight(settings) * CUTS_BY_WEIGHT;
    }
  int32_t *offsets =
      run.add_table<int32_t>(name_of(op), coarse_bucket(logits.rows) + 1, {needs, 0});
  for (int32_t i = 0; i < edits.rows; i++) offsets[edits.row(i)[EDIT_ROW] + 1]++;
  for (int32_t row = 0; row < logits.rows; row++) offsets[row + 1] += offsets[row];
  return TOLKA_OK;
}

tolka_status queue_select(const Run &run, const tolka_select &op) {
  tolka_session &session = run.session();
  const Table &table = *run.find_table(name_of(op));
  int32_t needs = table.facts[0];
  Job job = {};
  job.logits = run.floats(op.logits);
  job.edited = run.floats(op.edited_logits);
  job.top_log_probs = run.floats(op.top_log_probs);
  job.target_log_probs = run.floats(op.target_log_probs);
  job.sample_log_probs = run.floats(op.sample_log_probs);
  job.targets = run.ints(op.targets);
  job.top_ids = run.ints(op.top_ids);
  job.sample_ids = run.ints(op.sample_ids);
  job.edits = {run.items<int32_t>(table), run.ints(op.edits), run.floats(op.amounts)};
  job.k = most(1, most(job.top_ids.width, job.top_log_probs.width));
  job.kept = least(job.k, CHUNK);

  size_t rows = job.logits.capacity;
  dim3 grid(unsigned(rows), divide_up(job.logits.width, CHUNK));
  if (!rows) return TOLKA_OK;
  if (!job.edited.data && (needs || job.target_log_probs.data)) {
    job.edited = job.logits;
    TRY(session.scratch.allocate(rows * job.logits.stride, &job.edited.data));
  }
  TRY(session.scratch.allocate(rows * grid.y * job.kept, &job.candidates));
  TRY(session.scratch.allocate(rows * grid.y, &job.chunk_sums));
  TRY(session.scratch.allocate(rows, &job.summaries));
  job.counters = session.counters;
  if (rows > COUNTERS) {
    TRY(session.scratch.allocate(rows, &job.counters));
    TRY(launch_clear(session, job.counters, rows * sizeof(unsigned)));
  }

  if (needs & PREFERS) {
    TRY(launch(session, edit_rows, grid.x, WHOLE_ROW_THREADS, 0, job.edited, job.logits,
               job.edits));
    job.logits = job.edited;
    job.edits.offsets = nullptr;
  }
  TRY(launch(session, summarize, grid, SELECT_THREADS, 0, job));
  if (!(needs & DRAWS)) return TOLKA_OK;
  return launch_sampling(session,
                         {job.edited, run.floats(op.sampling), job.sample_log_probs, job.sample_ids,
                          job.summaries, job.counters},
                         needs & CUTS_BY_COUNT, needs & CUTS_BY_WEIGHT);
}

}  // namespace tolka
