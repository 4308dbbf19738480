#include "cache.h"
#include "heads.h"

namespace tolka {
namespace {

constexpr int THREADS = 128, MOST_CHAINS = 3, WIDEST_NORM = 512;

struct Part {
  Floats x, output, angles;
  Entries entries;  // Used where there is no output.
  tolka_encoding encoding;
  const float *gain, *bias;
  float epsilon;
  int32_t width;
  bool is_normalized, is_centered, is_interleaved;
};

struct Parts {
  Part items[MOST_CHAINS];
};

// A warp for each head of each row.
KERNEL(THREADS) transform_heads(Parts parts) {
  const Part part = parts.items[blockIdx.y];
  int32_t width = part.width, heads = part.x.width / width, half = part.angles.width / 2;
  int64_t index = int64_t(blockIdx.x) * (THREADS / WARP) + warp_index(), row = index / heads;
  let_next_start();
  if (row >= part.x.rows()) return await_inputs();
  int64_t first = (index - row * heads) * width;
  const float *x = part.x.row(row) + first;
  char *to =
      part.output.data ? reinterpret_cast<char *>(part.output.row(row)) : part.entries.at(row);
  await_inputs();

  float mean = 0, scale = 1;
  if (part.is_centered) {
    for (int32_t i = lane_index(); i < width; i += WARP) mean += x[i];
    mean = warp_reduce(mean, Sum()) / width;
  }
  if (part.is_normalized) {
    float squares = 0;
    for (int32_t i = lane_index(); i < width; i += WARP) squares += (x[i] - mean) * (x[i] - mean);
    scale = 1 / sqrtf(warp_reduce(squares, Sum()) / width + part.epsilon);
  }
  auto normalized = [&](int32_t i) {
    return (x[i] - mean) * scale * (part.gain ? part.gain[i] : 1) + (part.bias ? part.bias[i] : 0);
  };
  auto rotated = [&](int32_t i) {
    if (i >= 2 * half) return normalized(i);
    bool is_second = part.is_interleaved ? i % 2 : i >= half;
    int32_t pair = part.is_interleaved ? i / 2 : i - is_second * half;
    float other = normalized(part.is_interleaved ? i ^ 1 : is_second ? pair : i + half);
    const float *angles = part.angles.row(row);
    return normalized(i) * angles[half + pair] + (is_second ? other : -other) * angles[pair];
  };
  // A head of 128 is loaded whole before any of it is stored.
  constexpr int BATCH = 4;
  for (int32_t start = lane_index(); start < width; start += BATCH * WARP) {
    float results[BATCH] = {};
    UNROLL
    for (int j = 0; j < BATCH; j++)
      if (start + j * WARP < width) results[j] = rotated(start + j * WARP);
    UNROLL
    for (int j = 0; j < BATCH; j++) {
      if (start + j * WARP >= width) continue;
      int64_t column = first + start + j * WARP;
      if (part.encoding == TOLKA_FLOAT32)
        reinterpret_cast<float *>(to)[column] = results[j];
      else if (part.encoding == TOLKA_FLOAT16)
        reinterpret_cast<Half *>(to)[column] = narrow<Half>(results[j]);
      else
        reinterpret_cast<Bfloat16 *>(to)[column] = narrow<Bfloat16>(results[j]);
    }
  }
}

class Chainer {
 public:
  Chainer(const tolka_program &program, const std::vector<int32_t> &readers)
      : program_(program), readers_(readers) {}

  // Returns false for an op of another kind.
  bool add(const tolka_op &op, std::vector<HeadChain> &chains) const {
    if (op.kind == TOLKA_OP_NORM && op.norm.norm.width <= WIDEST_NORM) {
      chains.push_back({op.norm.x, op.norm.output, op.norm.norm.width, &op.norm.norm});
    } else if (op.kind == TOLKA_OP_ROTARY) {
      HeadChain &chain = leading_to(op.rotary.x, op.rotary.head_width, false, chains);
      chain.rotary = &op.rotary;
      chain.output = op.rotary.output;
    } else if (op.kind == TOLKA_OP_STORE) {
      for (bool is_values : {false, true}) {
        tolka_operand x = is_values ? op.store.values : op.store.keys;
        HeadChain &chain = leading_to(x, op.store.cache.head_width, true, chains);
        chain.cache = &op.store.cache;
        chain.is_values = is_values;
        chain.output = {};
      }
    } else {
      return false;
    }
    return true;
  }

  // Chains run at the same time, so none may write where any reads or another writes. Values that
  // the arena's plan saw as never live together may well do that.
  bool are_independent(const std::vector<HeadChain> &chains) const {
    for (const HeadChain &writer : chains)
      for (const HeadChain &other : chains)
        if (overlap(writer.output, other.x) ||
            (other.rotary && overlap(writer.output, other.rotary->angles)) ||
            (&writer != &other && overlap(writer.output, other.output)))
          return false;
    return true;
  }

 private:
  // The chain whose result is `x` and is wanted by no one else, or a new one.
  HeadChain &leading_to(tolka_operand x, int32_t head_width, bool may_be_rotated,
                        std::vector<HeadChain> &chains) const {
    for (HeadChain &chain : chains)
      if (x.value > program_.bound_count && readers_[x.value - 1] == 1 &&
          x.value == chain.output.value && x.column == chain.output.column &&
          x.width == chain.output.width && head_width == chain.head_width &&
          (may_be_rotated || !chain.rotary))
        return chain;
    chains.push_back({x, {}, head_width});
    return chains.back();
  }

  bool overlap(tolka_operand a, tolka_operand b) const {
    if (!a.value || !b.value) return false;
    return a.value == b.value ||
           (least(a.value, b.value) > program_.bound_count &&
            program_.values[a.value - 1].region == program_.values[b.value - 1].region);
  }

  const tolka_program &program_;
  const std::vector<int32_t> &readers_;
};

}  // namespace

int32_t chain_heads(const tolka_program &program, const std::vector<int32_t> &readers,
                    int32_t first, std::vector<HeadChain> *result) {
  Chainer chainer(program, readers);
  std::vector<HeadChain> chains;
  int32_t count = 0;
  for (int32_t i = first; i < program.op_count; i++) {
    if (!chainer.add(program.ops[i], chains) || chains.size() > MOST_CHAINS) break;
    // A clash may pass, if the next op takes the clashing result into its chain.
    if (i == first || chainer.are_independent(chains)) {
      *result = chains;
      count = i + 1 - first;
    }
    if (program.ops[i].kind == TOLKA_OP_STORE) break;
  }
  return count;
}

tolka_status queue_head_chains(const Run &run, const std::vector<HeadChain> &chains) {
  Parts parts = {};
  int64_t warps = 0;
  for (size_t i = 0; i < chains.size(); i++) {
    const HeadChain &chain = chains[i];
    Part &part = parts.items[i];
    part.x = run.floats(chain.x);
    part.output = run.floats(chain.output);
    part.width = chain.head_width;
    warps = most(warps, int64_t(part.x.capacity) * (part.x.width / part.width));
    if (chain.norm) {
      part.is_normalized = true;
      part.is_centered = chain.norm->centered;
      part.epsilon = chain.norm->epsilon;
      part.gain = floats_of(chain.norm->gain);
      part.bias = floats_of(chain.norm->bias);
    }
    if (chain.rotary) {
      part.angles = run.floats(chain.rotary->angles);
      part.is_interleaved = chain.rotary->interleaved;
    }
    if (chain.cache) {
      const Cache &cache = cache_of(run, *chain.cache);
      part.encoding = cache.encoding;
      part.entries = entries_of(run, *chain.cache, Table::NEWEST_ADDRESSES);
      if (chain.is_values) part.entries.offset += size_t(part.x.width) * cache.item_bytes();
    }
  }
  dim3 grid(unsigned(divide_up(warps, THREADS / WARP)), unsigned(chains.size()));
  return launch(run.session(), transform_heads, grid, THREADS, 0, parts);
}

tolka_status check_rotary(Run &run, const tolka_rotary &op) {
  Shape x = run.float_shape(op.x), angles = run.float_shape(op.angles);
  REQUIRE_SHAPES("Rotary", run.float_shape(op.output).is(x) && angles.has_rows_of(x) &&
                               op.head_width > 0 && x.width >= op.head_width &&
                               x.width % op.head_width == 0 && angles.width <= op.head_width);
  return TOLKA_OK;
}

tolka_status check_store(Run &run, const tolka_store &op) {
  Shape keys = run.float_shape(op.keys);
  REQUIRE_SHAPES("Store", run.float_shape(op.values).is(keys) &&
                              keys.width == int64_t(op.cache.heads) * op.cache.head_width);
  return check_entries(run, op.cache, keys, Table::NEWEST_ADDRESSES);
}

}  // namespace tolka
