// Turns merge_attention's arguments into a MergeAttentionProblem.
#include "problem/merge_attention.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "api/core/head_operands.hpp"
#include "api/core/operation.hpp"
#include "base/messages.hpp"
#include "problem/attention.hpp"

namespace quantkernels::api::heads {
namespace {

/// Arguments borrow their names.
std::string_view part_name(int index) {
  static const auto names = [] {
    std::array<std::string, QK_MAX_ATTENTION_PARTS> all;
    for (std::size_t at = 0; at < all.size(); ++at) all[at] = formatted("parts[{}]", at);
    return all;
  }();
  return names.at(index);
}

HeadArgument output_of(const Argument& out) {
  out.require_present();
  out.require_type(accepted::merge_attention::input);
  const HeadArgument heads(out, out.rank() == 3, "[batch, queries, heads, value size]");
  if (heads.head_size() < 1 || heads.head_size() > max_head_size) {
    fail(Status::unsupported, "{} has value size {}; use 1 to {}", out.described(),
         heads.head_size(), max_head_size);
  }
  return heads;
}

struct MergeAttention {
  using Args = qk_merge_attention_args;
  using Problem = MergeAttentionProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    if (args.part_count < 1 || args.part_count > QK_MAX_ATTENTION_PARTS) {
      fail(args.part_count < 1 ? Status::invalid : Status::unsupported,
           "there are {} parts; give 1 to {}, and merge more in several calls", args.part_count,
           QK_MAX_ATTENTION_PARTS);
    }
    require_pointer("parts", args.parts);
    const HeadArgument first = output_of(Argument(part_name(0), args.parts->out, ".out"));
    const Argument out("out", args.out);
    const Argument lse("lse", args.lse);
    const auto like_first = [&](const Argument& tensor) {
      tensor.require_present();
      tensor.require_shape(first.tensor().shape(), "parts[0].out");
      return output_of(tensor).view();
    };
    const auto lse_like_first = [&](const Argument& tensor) {
      return lse_of(tensor, first.is_varlen(), first.batches(), first.heads(), first.tokens());
    };

    Problem problem{};
    problem.input_type = first.tensor().dtype();
    problem.out_type = out.dtype();
    problem.rows = std::int64_t{first.batches()} * first.tokens() * first.heads();
    problem.queries = Divisor(std::max(first.tokens(), 1));
    problem.heads = Divisor(std::max(first.heads(), 1));
    problem.size = first.head_size();
    problem.part_count = static_cast<int>(args.part_count);
    problem.out = like_first(out);
    problem.lse = lse_like_first(lse);
    out.require_built_type();
    memory.writes({out, lse});

    for (int index = 0; index < problem.part_count; ++index) {
      const Argument part_out(part_name(index), args.parts[index].out, ".out");
      const Argument part_lse(part_name(index), args.parts[index].lse, ".lse");
      part_lse.require_present();
      problem.parts[index] = {like_first(part_out), lse_like_first(part_lse)};
      part_out.require_type({problem.input_type});
      if (!part_out.is_same_view(out)) memory.reads({part_out});
      if (!part_lse.is_same_view(lse)) memory.reads({part_lse});
    }
    return problem;
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    return formatted("--parts {} --tokens {} --heads {} --value-size {} --type {} --out-type {}",
                     problem.part_count, problem.rows / problem.heads.value(),
                     problem.heads.value(), problem.size, problem.input_type, problem.out_type);
  }
};

}  // namespace
}  // namespace quantkernels::api::heads

QK_DEFINE_ENTRY_POINTS(merge_attention, heads::MergeAttention)
