// What the attention kernels share.
//
// A block takes one tile of query rows and one key head, and walks over the keys with a running
// softmax, so scores never reach memory. A tile's rows are (token, query head) pairs of a sequence:
// the heads that share a key head, and the beams that share a memory, read each key once. Where
// tiles are too few to fill the device, blocks split the keys, and the last one merges the parts.
#pragma once

#include "cache.h"

namespace tolka {

constexpr int ATTENTION_THREADS = 128, FEW_ROWS = 16, MANY_ROWS = 64, MOST_SPLITS = WARP;

struct alignas(16) Tile {
  int32_t first_token;  // The sequence's first row of queries.
  int32_t first, rows;  // Among the sequence's pairs. A spare tile has no rows.
  int32_t position;     // Of the first token, among the own keys.
  int32_t own_first, own_count, memory_first, memory_count;
};

struct AttentionJob {
  Floats output, queries;
  const Tile *tiles;
  Entries own, memory;
  int64_t values_distance;  // In bytes, from a key to its value.
  int32_t width, group;
  int32_t behind, ahead;  // How far a query sees.
  float scale, softcap;
  const float *slopes, *position_bias, *relative_keys, *relative_values;
  int32_t bias_columns, relative_left, relative_key_rows, relative_value_rows;
  // For each tile, key head, split and row: `width` sums, their peak score and their total weight.
  float *parts;
  unsigned *counters;
};

// The grid is tiles by key heads by splits.
tolka_status launch_portable_attention(tolka_session &session, const AttentionJob &job, dim3 grid,
                                       tolka_encoding encoding);
// Its entries are 16-bit and aligned to 16 bytes, and it knows no relative keys or values.
bool flash_attention_fits(const Device &device, int32_t width);
tolka_status launch_flash_attention(tolka_session &session, const AttentionJob &job, dim3 grid,
                                    tolka_encoding encoding, int32_t tile_rows);

// The keys that a tile sees are numbered: first its memory's, then its own from `own_start` on.
struct KeyRange {
  int32_t own_start;
  int32_t first, end;  // This block's share.
  int32_t splits;      // How many blocks have one.
};

DEVICE KeyRange share_of_keys(const AttentionJob &job, const Tile &tile) {
  constexpr int GRAIN = 64;
  int32_t own_start = 0, own_end = 0;
  if (tile.own_count) {
    int32_t last = tile.position + (tile.first + tile.rows - 1) / job.group;
    own_start = most(0, tile.position + tile.first / job.group - job.behind);
    own_end = least(tile.own_count - 1, last + job.ahead) + 1;
  }
  int32_t count = tile.memory_count + own_end - own_start;
  int32_t each = most(GRAIN, round_up(divide_up(count, int32_t(gridDim.z)), GRAIN));
  int32_t first = int32_t(blockIdx.z) * each;
  return {own_start, first, least(count, first + each), most(1, divide_up(count, each))};
}

DEVICE const char *entry_of(const AttentionJob &job, const Tile &tile, const KeyRange &keys,
                            int32_t key) {
  if (key < tile.memory_count) return job.memory.at(tile.memory_first + key);
  return job.own.at(tile.own_first + keys.own_start + (key - tile.memory_count));
}

struct Query {
  int32_t token, head;
  int32_t own_key;  // The number that its own key has, or would have.
};

// Rows past the tile's end stand in for its last, so that they read nothing out of range.
DEVICE Query query_of(const AttentionJob &job, const Tile &tile, const KeyRange &keys,
                      int32_t row) {
  int32_t pair = tile.first + least(row, tile.rows - 1), token = pair / job.group;
  return {tile.first_token + token, int32_t(blockIdx.y) * job.group + (pair - token * job.group),
          tile.memory_count + tile.position + token - keys.own_start};
}

DEVICE float *head_of(const Floats &matrix, const Query &query, int32_t width) {
  return matrix.row(query.token) + int64_t(query.head) * width;
}

DEVICE int32_t clip(int32_t index, int32_t count) { return least(most(index, 0), count - 1); }

// From a scaled and capped score to the final one.
DEVICE float with_position(const AttentionJob &job, const Tile &tile, const KeyRange &keys,
                           const Query &query, int32_t key, float score) {
  if (key >= keys.end) return -INFINITY;
  if (key < tile.memory_count) return score;
  int32_t distance = key - query.own_key;
  if (distance > job.ahead || distance < -job.behind) return -INFINITY;
  if (job.position_bias)
    score += job.position_bias[int64_t(query.head) * job.bias_columns +
                               clip(distance + job.bias_columns / 2, job.bias_columns)];
  if (job.slopes) score -= job.slopes[query.head] * fabsf(float(distance));
  return score;
}

// What to subtract from scores, given their peak, even if all are hidden.
DEVICE float shift_for(float peak) { return peak == -INFINITY ? 0 : peak; }
// A query that sees no key gives zeros.
DEVICE float reciprocal_or_zero(float total) { return total == 0 ? 0 : 1 / total; }

// Write the results of a tile of few rows, whose sums, peaks and totals are in shared memory.
DEVICE void finish_tile(const AttentionJob &job, const Tile &tile, const KeyRange &keys,
                        const float *sums, int32_t stride, const float *peaks,
                        const float *totals) {
  constexpr int WARPS = ATTENTION_THREADS / WARP;
  SHARED(float[FEW_ROWS][MOST_SPLITS], factors);
  int32_t width = job.width, lane = lane_index();
  if (keys.splits == 1) {
    for (int32_t row = warp_index(); row < tile.rows; row += WARPS) {
      float *output = head_of(job.output, query_of(job, tile, keys, row), width);
      float factor = reciprocal_or_zero(totals[row]);
      for (int32_t i = lane; i < width; i += WARP) output[i] = sums[row * stride + i] * factor;
    }
    return;
  }

  int32_t number = blockIdx.x * gridDim.y + blockIdx.y, row_size = width + 2;
  int32_t part_size = FEW_ROWS * row_size;
  float *parts = job.parts + int64_t(number) * gridDim.z * part_size;
  for (int32_t row = warp_index(); row < tile.rows; row += WARPS) {
    float *part = parts + blockIdx.z * part_size + row * row_size;
    for (int32_t i = lane; i < width; i += WARP) part[i] = sums[row * stride + i];
    if (lane < 2) part[width + lane] = lane ? totals[row] : peaks[row];
  }
  if (!is_last_block(job.counters + number, keys.splits)) return;

  for (int32_t row = warp_index(); row < tile.rows; row += WARPS) {
    float peak = -INFINITY, total = 0;
    if (lane < keys.splits) {
      const float *ending = parts + lane * part_size + row * row_size + width;
      peak = load_fresh(ending);
      total = load_fresh(ending + 1);
    }
    float factor = expf(peak - shift_for(warp_reduce(peak, Largest())));
    factors[row][lane] = factor * reciprocal_or_zero(warp_reduce(factor * total, Sum()));
  }
  __syncthreads();
  for (int32_t index = threadIdx.x; index < tile.rows * width; index += ATTENTION_THREADS) {
    constexpr int BATCH = 8;
    int32_t row = index / width, column = index - row * width;
    float sum = 0;
    for (int32_t first = 0; first < keys.splits; first += BATCH) {
      float loaded[BATCH];
      UNROLL
      for (int i = 0; i < BATCH; i++) {
        int32_t split = least(first + i, keys.splits - 1);
        loaded[i] = load_fresh(parts + split * part_size + row * row_size + column);
      }
      UNROLL
      for (int i = 0; i < BATCH; i++) sum += loaded[i] * factors[row][first + i];
    }
    head_of(job.output, query_of(job, tile, keys, row), width)[column] = sum;
  }
}

}  // namespace tolka
