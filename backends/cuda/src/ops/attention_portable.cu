// Attention in float32 with every option, for any device.
//
// Keys and values pass through shared memory in squares of 64 entries by 64 columns. A warp owns
// every fourth row. For scores a lane takes two keys, and for the mix two columns.
#include "attention.h"

namespace tolka {
namespace {

constexpr int SIDE = 64, WARPS = ATTENTION_THREADS / WARP, ROWS_PER_WARP = FEW_ROWS / WARPS;
// Padded, so that the lanes' vectors of different rows lie in different banks.
using Square = float[SIDE][SIDE + 4];

template <class T>
DEVICE float4 load_four(const T *from, int32_t available) {
  if (available >= 4 && is_aligned(from, 4 * sizeof(T))) {
    if constexpr (sizeof(T) == 4) {
      return load_vector<float4>(from);
    } else {
      uint2 pairs = load_vector<uint2>(from);
      float2 low = widen_pair<T>(pairs.x), high = widen_pair<T>(pairs.y);
      return make_float4(low.x, low.y, high.x, high.y);
    }
  }
  return make_float4(available > 0 ? widen(from[0]) : 0, available > 1 ? widen(from[1]) : 0,
                     available > 2 ? widen(from[2]) : 0, available > 3 ? widen(from[3]) : 0);
}

// With zeros past `count` entries and `columns` columns.
template <class T>
DEVICE void load_square(Square &square, const char *const *entries, int64_t offset, int32_t count,
                        int32_t columns) {
  constexpr int ACROSS = SIDE / 4, DOWN = ATTENTION_THREADS / ACROSS;
  int32_t column = threadIdx.x % ACROSS * 4, first = threadIdx.x / ACROSS;
  float4 loaded[SIDE / DOWN];
  UNROLL
  for (int i = 0; i < SIDE / DOWN; i++) {
    int32_t key = first + i * DOWN;
    const T *from = reinterpret_cast<const T *>(entries[least(key, count - 1)] + offset) + column;
    loaded[i] = load_four(from, key < count ? columns - column : 0);
  }
  UNROLL
  for (int i = 0; i < SIDE / DOWN; i++) store_vector(&square[first + i * DOWN][column], loaded[i]);
}

DEVICE float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

template <class T>
KERNEL(ATTENTION_THREADS)
attend(const AttentionJob job) {
  begin_kernel();
  SHARED(Square, square);
  // A row's queries while it is scored, and then its weights.
  SHARED(float[FEW_ROWS][SIDE], factors);
  SHARED(const char *[SIDE], entries);
  SHARED(float[FEW_ROWS], peaks);
  SHARED(float[FEW_ROWS], totals);
  float *sums = reinterpret_cast<float *>(dynamic_shared());

  const Tile tile = job.tiles[blockIdx.x];
  if (!tile.rows) return;
  const KeyRange keys = share_of_keys(job, tile);
  if (int32_t(blockIdx.z) >= keys.splits) return;
  const int32_t width = job.width, stride = round_up(width, SIDE), lane = lane_index();
  const int32_t warp = warp_index(), own_rows = divide_up(tile.rows - warp, WARPS);

  Query queries[ROWS_PER_WARP];
  float peak[ROWS_PER_WARP], total[ROWS_PER_WARP];
  UNROLL
  for (int r = 0; r < ROWS_PER_WARP; r++) {
    queries[r] = query_of(job, tile, keys, warp + r * WARPS);
    peak[r] = -INFINITY;
    total[r] = 0;
  }
  for (int32_t i = threadIdx.x; i < tile.rows * stride; i += ATTENTION_THREADS) sums[i] = 0;

  for (int32_t first = keys.first; first < keys.end; first += SIDE) {
    int32_t count = least(SIDE, keys.end - first);
    if (int32_t(threadIdx.x) < count)
      entries[threadIdx.x] =
          entry_of(job, tile, keys, first + threadIdx.x) + sizeof(T) * blockIdx.y * width;

    float scores[ROWS_PER_WARP][2] = {};
    for (int32_t start = 0; start < width; start += SIDE) {
      int32_t columns = least(SIDE, width - start);
      __syncthreads();
      load_square<T>(square, entries, start * sizeof(T), count, columns);
      UNROLL
      for (int r = 0; r < ROWS_PER_WARP; r++) {
        const float *query = head_of(job.queries, queries[r], width) + start;
        for (int32_t i = lane; r < own_rows && i < SIDE; i += WARP)
          factors[warp + r * WARPS][i] = i < columns ? query[i] : 0;
      }
      __syncthreads();
      for (int32_t i = 0; own_rows && i < columns; i += 4) {
        float4 low = load_vector<float4>(&square[lane][i]);
        float4 high = load_vector<float4>(&square[lane + WARP][i]);
        UNROLL
        for (int r = 0; r < ROWS_PER_WARP; r++) {
          if (r >= own_rows) continue;
          float4 query = load_vector<float4>(&factors[warp + r * WARPS][i]);
          scores[r][0] = add_dot(scores[r][0], query, low);
          scores[r][1] = add_dot(scores[r][1], query, high);
        }
      }
    }

    float decay[ROWS_PER_WARP] = {};
    UNROLL
    for (int r = 0; r < ROWS_PER_WARP; r++) {
      if (r >= own_rows) continue;
      UNROLL
      for (int j = 0; j < 2; j++) {
        int32_t key = first + lane + j * WARP;
        float score = scores[r][j];
        if (job.relative_keys && key >= tile.memory_count) {
          int64_t row = clip(key - queries[r].own_key + job.relative_left, job.relative_key_rows);
          const float *query = head_of(job.queries, queries[r], width);
          for (int32_t i = 0; i < width; i++)
            score += query[i] * job.relative_keys[row * width + i];
        }
        score *= job.scale;
        if (job.softcap != 0) score = job.softcap * tanhf(score / job.softcap);
        scores[r][j] = with_position(job, tile, keys, queries[r], key, score);
      }
      float highest = fmaxf(peak[r], warp_reduce(fmaxf(scores[r][0], scores[r][1]), Largest()));
      float shift = shift_for(highest);
      float low = expf(scores[r][0] - shift), high = expf(scores[r][1] - shift);
      decay[r] = expf(peak[r] - shift);
      peak[r] = highest;
      total[r] = total[r] * decay[r] + low + high;
      sync_warp();
      factors[warp + r * WARPS][lane] = low;
      factors[warp + r * WARPS][lane + WARP] = high;
    }

    for (int32_t start = 0; start < width; start += SIDE) {
      __syncthreads();
      load_square<T>(square, entries, job.values_distance + start * sizeof(T), count,
                     width - start);
      __syncthreads();
      float mixed[ROWS_PER_WARP][2] = {};
      for (int32_t i = 0; own_rows && i < count; i += 4) {
        float4 low = make_float4(square[i][lane], square[i + 1][lane], square[i + 2][lane],
                                 square[i + 3][lane]);
        float4 high = make_float4(square[i][lane + WARP], square[i + 1][lane + WARP],
                                  square[i + 2][lane + WARP], square[i + 3][lane + WARP]);
        UNROLL
        for (int r = 0; r < ROWS_PER_WARP; r++) {
          if (r >= own_rows) continue;
          float4 weights = load_vector<float4>(&factors[warp + r * WARPS][i]);
          mixed[r][0] = add_dot(mixed[r][0], weights, low);
          mixed[r][1] = add_dot(mixed[r][1], weights, high);
        }
      }
      UNROLL
      for (int r = 0; r < ROWS_PER_WARP; r++) {
        UNROLL
        for (int j = 0; j < 2; j++) {
          int32_t row = warp + r * WARPS, column = start + lane + j * WARP;
          if (r >= own_rows || column >= width) continue;
          float sum = sums[row * stride + column] * decay[r] + mixed[r][j];
          int32_t nearest = first - queries[r].own_key + job.relative_left;
          for (int32_t i = most(0, tile.memory_count - first); job.relative_values && i < count;
               i++)
            sum += factors[row][i] *
                   job.relative_values[int64_t(clip(nearest + i, job.relative_value_rows)) * width +
                                       column];
          sums[row * stride + column] = sum;
        }
      }
    }
  }

  UNROLL
  for (int r = 0; r < ROWS_PER_WARP; r++) {
    if (r >= own_rows) continue;
    float all = warp_reduce(total[r], Sum());
    if (lane) continue;
    peaks[warp + r * WARPS] = peak[r];
    totals[warp + r * WARPS] = all;
  }
  __syncthreads();
  finish_tile(job, tile, keys, sums, stride, peaks, totals);
}

}  // namespace

tolka_status launch_portable_attention(tolka_session &session, const AttentionJob &job, dim3 grid,
                                       tolka_encoding encoding) {
  auto kernel = encoding == TOLKA_FLOAT32   ? attend<float>
                : encoding == TOLKA_FLOAT16 ? attend<Half>
                                            : attend<Bfloat16>;
  size_t shared_bytes = FEW_ROWS * round_up(job.width, SIDE) * sizeof(float);
  return launch(session, kernel, grid, ATTENTION_THREADS, shared_bytes, job);
}

}  // namespace tolka
