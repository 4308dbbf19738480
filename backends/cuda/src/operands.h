// What each kind of op reads and writes on the device. A cache's tables and the offsets of
// sequences are read on the host alone.
#pragma once

#include <vector>

#include "abi.h"

namespace tolka {

struct Operands {
  std::vector<tolka_operand> writes, reads;  // Absent ones included.
};

inline Operands operands_of(const tolka_op &op) {
  switch (op.kind) {
    case TOLKA_OP_EMBED: return {{op.embed.output}, {op.embed.ids, op.embed.keep}};
    case TOLKA_OP_LINEAR: return {{op.linear.output}, {op.linear.x, op.linear.residual}};
    case TOLKA_OP_NORM: return {{op.norm.output}, {op.norm.x}};
    case TOLKA_OP_ACTIVATE: return {{op.activate.output}, {op.activate.x}};
    case TOLKA_OP_ADD:
    case TOLKA_OP_MULTIPLY:
    case TOLKA_OP_CONCATENATE: return {{op.add.output}, {op.add.a, op.add.b}};
    case TOLKA_OP_GATHER: return {{op.gather.output}, {op.gather.x, op.gather.indices}};
    case TOLKA_OP_SINUSOID:
      return {{op.sinusoid.output}, {op.sinusoid.positions, op.sinusoid.lengths}};
    case TOLKA_OP_ROTARY: return {{op.rotary.output}, {op.rotary.x, op.rotary.angles}};
    case TOLKA_OP_STORE: return {{}, {op.store.keys, op.store.values}};
    case TOLKA_OP_ATTENTION:
      return {{op.attention.output},
              {op.attention.queries, op.attention.keys, op.attention.values}};
    case TOLKA_OP_ALIGNMENT: return {{op.alignment.output}, {op.alignment.queries}};
    case TOLKA_OP_DEPTHWISE_CONVOLUTION: {
      const tolka_depthwise_convolution &convolution = op.depthwise_convolution;
      return {{convolution.output}, {convolution.x, convolution.indices}};
    }
    case TOLKA_OP_EXPERTS: return {{op.experts.output}, {op.experts.x, op.experts.routing}};
    case TOLKA_OP_CALLBACK: {
      const tolka_operand_list &list = op.callback.arguments;
      return {{op.callback.output}, {list.items, list.items + (list.count > 0 ? list.count : 0)}};
    }
    case TOLKA_OP_SELECT: {
      const tolka_select &select = op.select;
      return {{select.edited_logits, select.top_ids, select.top_log_probs, select.target_log_probs,
               select.sample_ids, select.sample_log_probs},
              {select.logits, select.edits, select.amounts, select.targets, select.sampling}};
    }
    case TOLKA_OP_ALL_REDUCE: return {{op.all_reduce.output}, {op.all_reduce.x}};
  }
  return {};
}

}  // namespace tolka
