// Turns prepack's arguments into a PrepackProblem.
#include "problem/prepack.hpp"

#include <algorithm>

#include "api/core/operation.hpp"
#include "base/messages.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels::api::gemm {
namespace {

PrepackProblem::Codes codes_of(const Argument& tensor, std::string_view field, qk_layout layout) {
  tensor.require_present();
  tensor.require_type(accepted::prepack::input);
  if (tensor.rank() != 3) tensor.require_rank(2, "[N, K], or with one more axis [G, N, K]");
  tensor.require_adjacent_last_axis();
  check_layout(tensor, field, layout);
  return {static_cast<std::uint8_t*>(tensor.data()), tensor.rank() == 3 ? tensor.stride(0) / 2 : 0,
          tensor.stride(tensor.rank() - 2) / 2};
}

struct Prepack {
  using Args = qk_prepack_args;
  using Problem = PrepackProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    const Argument input("input", args.input);
    const Argument output("output", args.output);
    const Problem::Codes from = codes_of(input, "input_layout", args.input_layout);
    const Problem::Codes to = codes_of(output, "output_layout", args.output_layout);
    output.require_type({input.dtype()});
    output.require_shape(input.shape(), "input");
    if (args.input_layout == args.output_layout) {
      fail(Status::invalid, "input_layout is output_layout; use the input as it is");
    }
    memory.writes({output});
    if (!input.is_same_view(output)) memory.reads({input});

    const auto at_least_1 = [](std::int64_t size) {
      return Divisor(std::max<std::int64_t>(size, 1));
    };
    return {.type = input.dtype(),
            .interleaves = args.output_layout == QK_LAYOUT_INTERLEAVED,
            .chunks = Dims(input.shape()).product() / Interleaved::chunk_codes,
            .row_chunks = at_least_1(input.shape().back() / Interleaved::chunk_codes),
            .rows = at_least_1(input.size(input.rank() - 2)),
            .input = from,
            .output = to};
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    const std::int64_t row_chunks = problem.row_chunks.value();
    return formatted("--n {} --k {} --type {}{}", problem.chunks / row_chunks,
                     row_chunks * Interleaved::chunk_codes, problem.type,
                     flag_for("--to-plain", !problem.interleaves));
  }
};

}  // namespace
}  // namespace quantkernels::api::gemm

QK_DEFINE_ENTRY_POINTS(prepack, gemm::Prepack)
