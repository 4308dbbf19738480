// Attention on tensor cores, with 16-bit factors and float32 sums.
//
// A warp has 16 rows, whose queries and sums stay in registers. With many rows, the four warps take
// different rows and the same keys. With few, as in decoding, they take the same rows and a quarter
// of the keys each. The next keys arrive during the mix, and the next values during the scoring.
#include "attention.h"

namespace tolka {

#if TOLKA_TENSOR_CORES

namespace {

constexpr int WARPS = ATTENTION_THREADS / WARP;
constexpr float LOG2_E = 1.44269504f;

// Fewer for the widest heads, whose sums leave no registers for more scores.
HOST_DEVICE constexpr int keys_per_turn(int padded_width, int rows) {
  return padded_width > 128 && rows == MANY_ROWS ? 32 : 64;
}
// Padded, so that the eight rows of a matrix lie in different banks.
HOST_DEVICE constexpr int row_bytes(int padded_width) { return 2 * padded_width + 16; }

constexpr int padded(int width) { return width <= 64 ? 64 : width <= 128 ? 128 : 256; }
constexpr int shared_bytes(int width, int rows) {
  return 2 * keys_per_turn(padded(width), rows) * row_bytes(padded(width));
}

// Eight threads copy each entry's head, 128 bytes at a time.
constexpr int COPIERS = 8, ENTRIES_AT_ONCE = ATTENTION_THREADS / COPIERS;

template <int WIDTH, int COUNT>
DEVICE void start_copies(char *to, const char *const (&entries)[COUNT], int64_t offset,
                         int32_t available, int32_t width) {
  UNROLL
  for (int i = 0; i < COUNT; i++) {
    int32_t key = threadIdx.x / COPIERS + i * ENTRIES_AT_ONCE;
    UNROLL
    for (int start = 0; start < WIDTH; start += 8 * COPIERS) {
      int32_t column = start + threadIdx.x % COPIERS * 8;
      bool is_present = key < available && column < width;
      copy_async(to + key * row_bytes(WIDTH) + 2 * column,
                 entries[i] + offset + (is_present ? 2 * column : 0), is_present);
    }
  }
}

template <class T, int WIDTH, int ROWS>
KERNEL(ATTENTION_THREADS)
attend(const AttentionJob job) {
  constexpr bool SHARES_ROWS = ROWS == FEW_ROWS;
  constexpr int KEYS = keys_per_turn(WIDTH, ROWS), WARP_KEYS = SHARES_ROWS ? KEYS / WARPS : KEYS;
  constexpr int STRIDE = row_bytes(WIDTH);
  char *key_rows = dynamic_shared(), *value_rows = key_rows + KEYS * STRIDE;

  let_next_start();
  const Tile tile = job.tiles[blockIdx.x];
  if (!tile.rows) return await_inputs();
  const KeyRange keys = share_of_keys(job, tile);
  if (int32_t(blockIdx.z) >= keys.splits) return await_inputs();
  const int32_t width = job.width, lane = lane_index(), warp = warp_index();
  const int32_t first_row = SHARES_ROWS ? 0 : 16 * warp,
                warp_key = SHARES_ROWS ? WARP_KEYS * warp : 0;
  // In every fragment a lane has this row and the one 8 below, and this column and the next.
  const int32_t lane_row = first_row + lane / 4, lane_column = lane % 4 * 2;

  const char *entries[KEYS / ENTRIES_AT_ONCE];
  auto find_entries = [&](int32_t first) {
    UNROLL
    for (int i = 0; i < KEYS / ENTRIES_AT_ONCE; i++) {
      int32_t key = first + threadIdx.x / COPIERS + i * ENTRIES_AT_ONCE;
      entries[i] = entry_of(job, tile, keys, least(key, keys.end - 1));
    }
  };
  auto fetch = [&](char *to, int64_t offset, int32_t first) {
    if (first < keys.end)
      start_copies<WIDTH>(to, entries, offset + 2 * blockIdx.y * width, keys.end - first, width);
    commit_copies();
  };
  if (keys.first < keys.end) find_entries(keys.first);
  if (SHARES_ROWS && keys.first < keys.end) {
    // Half of an entry's copiers ask for its keys, and the others for its values.
    int32_t copier = threadIdx.x % COPIERS, column = copier / 2 * 64;
    int64_t offset = copier % 2 * job.values_distance + 2 * (blockIdx.y * width + column);
    UNROLL
    for (const char *entry : entries)
      if (column < width) prefetch(entry + offset);
  }
  await_inputs();
  fetch(key_rows, 0, keys.first);
  fetch(value_rows, job.values_distance, keys.first);

  const Query queries[2] = {query_of(job, tile, keys, lane_row),
                            query_of(job, tile, keys, lane_row + 8)};
  uint32_t factors[WIDTH / 16][4];
  UNROLL
  for (int depth = 0; depth < WIDTH / 16; depth++) {
    UNROLL
    for (int i = 0; i < 4; i++) {
      const float *query = head_of(job.queries, queries[i % 2], width);
      int32_t column = 16 * depth + i / 2 * 8 + lane_column;
      factors[depth][i] = column < width ? narrow_pair<T>(query[column], query[column + 1]) : 0;
    }
  }
  // Every row of the warp sees the keys between these.
  const int32_t seen_first = query_of(job, tile, keys, first_row + 15).own_key - job.behind;
  const int32_t seen_last = query_of(job, tile, keys, first_row).own_key + job.ahead;
  const bool has_terms = job.position_bias || job.slopes;

  float sums[WIDTH / 8][4] = {}, peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
  for (int32_t turn = keys.first; turn < keys.end; turn += KEYS) {
    const int32_t first = turn + warp_key, end = first + WARP_KEYS;
    const bool has_work = first < keys.end && first_row < tile.rows;
    if (turn + KEYS < keys.end) find_entries(turn + KEYS);

    await_copies<1>();
    __syncthreads();
    float scores[WARP_KEYS / 8][4] = {};
    if (has_work) {
      const char *from =
          key_rows + (warp_key + lane % 8 + lane / 16 * 8) * STRIDE + lane / 8 % 2 * 16;
      UNROLL
      for (int depth = 0; depth < WIDTH / 16; depth++) {
        UNROLL
        for (int block = 0; block < WARP_KEYS / 16; block++) {
          uint32_t parts[4];
          load_matrices(parts, from + 16 * block * STRIDE + 32 * depth);
          mma_16x8x16<T>(scores[2 * block], factors[depth], parts[0], parts[1]);
          mma_16x8x16<T>(scores[2 * block + 1], factors[depth], parts[2], parts[3]);
        }
      }
    }
    __syncthreads();
    fetch(key_rows, 0, turn + KEYS);

    uint32_t weights[WARP_KEYS / 16][4] = {};
    if (has_work) {
      auto update = [&](auto formula) {
        UNROLL
        for (int block = 0; block < WARP_KEYS / 8; block++) {
          UNROLL
          for (int i = 0; i < 4; i++)
            scores[block][i] = formula(scores[block][i], i / 2, 8 * block + i % 2);
        }
      };
      if (job.softcap == 0) {
        update([&](float score, int, int) { return score * job.scale; });
      } else {
        float inner = job.scale / job.softcap;
        update([&](float score, int, int) { return job.softcap * tanhf(score * inner); });
      }
      bool is_plain =
          end <= tile.memory_count || (!has_terms && first >= seen_first && end - 1 <= seen_last);
      if (!is_plain || end > keys.end)
        update([&](float score, int half, int key) {
          return with_position(job, tile, keys, queries[half], first + lane_column + key, score);
        });

      UNROLL
      for (int half = 0; half < 2; half++) {
        float highest = peak[half];
        UNROLL
        for (int block = 0; block < WARP_KEYS / 8; block++)
          highest = fmaxf(highest, fmaxf(scores[block][2 * half], scores[block][2 * half + 1]));
        highest = warp_reduce<4>(highest, Largest());
        float shift = shift_for(highest), decay = fast_exp2((peak[half] - shift) * LOG2_E);
        peak[half] = highest;
        total[half] *= decay;
        UNROLL
        for (int block = 0; block < WARP_KEYS / 8; block++) {
          float low = fast_exp2((scores[block][2 * half] - shift) * LOG2_E);
          float high = fast_exp2((scores[block][2 * half + 1] - shift) * LOG2_E);
          total[half] += low + high;
          // Two blocks of results have the layout of one left factor.
          weights[block / 2][block % 2 * 2 + half] = narrow_pair<T>(low, high);
        }
        UNROLL
        for (int block = 0; block < WIDTH / 8; block++) {
          sums[block][2 * half] *= decay;
          sums[block][2 * half + 1] *= decay;
        }
      }
    }

    await_copies<1>();
    __syncthreads();
    if (has_work) {
      const char *from = value_rows + (warp_key + lane % 16) * STRIDE + lane / 16 * 16;
      UNROLL
      for (int depth = 0; depth < WARP_KEYS / 16; depth++) {
        UNROLL
        for (int block = 0; block < WIDTH / 16; block++) {
          uint32_t parts[4];
          load_matrices_transposed(parts, from + 16 * depth * STRIDE + 32 * block);
          mma_16x8x16<T>(sums[2 * block], weights[depth], parts[0], parts[1]);
          mma_16x8x16<T>(sums[2 * block + 1], weights[depth], parts[2], parts[3]);
        }
      }
    }
    __syncthreads();
    fetch(value_rows, job.values_distance, turn + KEYS);
  }
  UNROLL
  for (int half = 0; half < 2; half++) total[half] = warp_reduce<4>(total[half], Sum());

  auto write_row = [&](float *to, int half, float factor) {
    UNROLL
    for (int block = 0; block < WIDTH / 8; block++)
      if (8 * block < width)
        store_vector(to + 8 * block + lane_column, make_float2(sums[block][2 * half] * factor,
                                                               sums[block][2 * half + 1] * factor));
  };
  if constexpr (!SHARES_ROWS) {
    UNROLL
    for (int half = 0; half < 2; half++)
      if (lane_row + 8 * half < tile.rows)
        write_row(head_of(job.output, queries[half], width), half, reciprocal_or_zero(total[half]));
  } else {
    // The warps' sums meet where the keys and values were.
    constexpr int MERGED_STRIDE = STRIDE / 2 - 4, PART = FEW_ROWS * MERGED_STRIDE;
    static_assert(WARPS * PART * sizeof(float) <= 2 * KEYS * STRIDE, "They must fit");
    SHARED(float[WARPS][FEW_ROWS], peaks);
    SHARED(float[WARPS][FEW_ROWS], totals);
    float *merged = reinterpret_cast<float *>(key_rows), highest[2];
    UNROLL
    for (int half = 0; half < 2; half++)
      if (!lane_column) peaks[warp][lane_row + 8 * half] = peak[half];
    __syncthreads();
    UNROLL
    for (int half = 0; half < 2; half++) {
      int32_t row = lane_row + 8 * half;
      highest[half] =
          fmaxf(fmaxf(peaks[0][row], peaks[1][row]), fmaxf(peaks[2][row], peaks[3][row]));
      float factor = fast_exp2((peak[half] - shift_for(highest[half])) * LOG2_E);
      if (!lane_column) totals[warp][row] = total[half] * factor;
      if (row < tile.rows) write_row(merged + warp * PART + row * MERGED_STRIDE, half, factor);
    }
    __syncthreads();
    for (int32_t row = warp; row < tile.rows; row += WARPS)
      for (int32_t i = lane; i < width; i += WARP) {
        float *sum = merged + row * MERGED_STRIDE + i;
        *sum = (sum[0] + sum[PART]) + (sum[2 * PART] + sum[3 * PART]);
      }
    UNROLL
    for (int half = 0; half < 2; half++) {
      int32_t row = lane_row + 8 * half;
      if (warp || lane_column) continue;
      peaks[0][row] = highest[half];
      totals[0][row] = (totals[0][row] + totals[1][row]) + (totals[2][row] + totals[3][row]);
    }
    __syncthreads();
    finish_tile(job, tile, keys, merged, MERGED_STRIDE, peaks[0], totals[0]);
  }
}

using Kernel = void (*)(AttentionJob);

template <class T, int ROWS>
Kernel kernel_for(int width) {
  return padded(width) == 64    ? attend<T, 64, ROWS>
         : padded(width) == 128 ? attend<T, 128, ROWS>
                                : attend<T, 256, ROWS>;
}

template <class T>
Kernel kernel_for(int width, int rows) {
  return rows == FEW_ROWS ? kernel_for<T, FEW_ROWS>(width) : kernel_for<T, MANY_ROWS>(width);
}

}  // namespace

bool flash_attention_fits(const Device &device, int32_t width) {
  constexpr int STATIC_BYTES = 4096;
  return width % 8 == 0 && width <= 256 &&
         shared_bytes(width, FEW_ROWS) + STATIC_BYTES <= device.shared_bytes;
}

tolka_status launch_flash_attention(tolka_session &session, const AttentionJob &job, dim3 grid,
                                    tolka_encoding encoding, int32_t rows) {
  REQUIRE_SHAPES("Attention", job.output.has_vectors());
  Kernel kernel = encoding == TOLKA_FLOAT16 ? kernel_for<Half>(job.width, rows)
                                            : kernel_for<Bfloat16>(job.width, rows);
  return launch(session, kernel, grid, ATTENTION_THREADS, shared_bytes(job.width, rows), job);
}

#else

bool flash_attention_fits(const Device &, int32_t) { return false; }

tolka_status launch_flash_attention(tolka_session &, const AttentionJob &, dim3, tolka_encoding,
                                    int32_t) {
  return fail(TOLKA_UNAVAILABLE, "This build has only portable kernels");
}

#endif

}  // namespace tolka
