#include "api/moe/layer.hpp"

#include <algorithm>
#include <array>

#include "api/moe/checks.hpp"
#include "base/integers.hpp"
#include "generated/flags.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::api::moe {
namespace {

void check_shapes(const Argument& x, const Argument& gate_up, const Argument& down, bool is_gated) {
  x.require_rank(2, "[tokens, H]");
  x.require_adjacent_last_axis();
  gate_up.require_rank(3, "[E, 2 I, H]");
  down.require_rank(3, "[E, H, I]");
  check_expert_count(down, down.size(0));
  const std::array shape{down.size(0), down.size(2) * (is_gated ? 2 : 1), x.size(1)};
  if (down.size(1) != x.size(1)) {
    down.require_shape(std::array{down.size(0), x.size(1), down.size(2)}, x.described());
  }
  if (!std::ranges::equal(gate_up.shape(), shape)) {
    gate_up.require_shape(
        shape, formatted("{} {} a gate", down.described(), is_gated ? "with" : "without"));
  }
}

void check_sizes(const Argument& ids, const Argument& down) {
  if (std::max({ids.size(0), ids.size(1), ids.size(0) * ids.size(1)}) > max_gemm_extent) {
    fail(Status::unsupported, "{} has more than {} entries; split the call", ids.described(),
         max_gemm_extent);
  }
  // With the limit above, this keeps the workspace's size far from overflow.
  constexpr std::int64_t max_width = 1 << 20;
  if (std::max(down.size(1), down.size(2)) > max_width) {
    fail(Status::unsupported, "{} has H or I above {}; use at most that", down.described(),
         max_width);
  }
}

void check_bias(const Argument& bias, const Argument& weights, DType real_type) {
  if (!bias.is_present()) return;
  bias.require_shape(weights.shape().first(2), weights.described());
  real_type == DType::fp32 ? bias.require_type({real_type})
                           : bias.require_type({real_type, DType::fp32});
}

Indices order_of(const Argument& order, const Argument& weights) {
  if (order.is_present())
    order.require_shape(std::array{weights.size(0), weights.size(2)}, weights.name());
  return {order.data(), order.stride(0), order.stride(1), order.dtype()};
}

PermutedScales scales_to_permute(const OperandArgument& x) {
  if (!x.scales.is_present()) return {};
  x.require_quantized();
  // One token's own scale goes the same way as many tokens', so that the GEMM is the same.
  if (x.block[0] == 0 && x.block[1] == 0) return {};
  const std::int64_t tokens_per_row = x.block[0] == 0 ? max_gemm_extent : x.block[0];
  return {.data = x.scales.data(),
          .row_stride = x.scales.stride(0),
          .column_stride = x.scales.stride(1),
          .tokens_per_row = clamped(tokens_per_row, 1, max_gemm_extent),
          .columns = static_cast<int>(x.block[1] == 0 ? 1 : ceil_div(x.values.size(1), x.block[1])),
          .element_bytes = size_of(x.scales.dtype()),
          .copy = nullptr,
          .copy_stride = 0};
}

}  // namespace

Layer::Layer(const qk_moe_args& args, MemoryUse& memory) : args(args) {
  const OperandArgument x("x", args.x, nullptr, accepted::gemm::scales);
  const OperandArgument gate_up("gate_up", args.gate_up, nullptr, accepted::gemm::scales,
                                Extension::with_layout);
  const OperandArgument down("down", args.down, nullptr, accepted::gemm::scales,
                             Extension::with_layout);
  const Argument ids("expert_ids", args.expert_ids);
  const Argument weights("expert_weights", args.expert_weights);
  const Argument out("out", args.out);
  const Argument gate_up_bias("gate_up_bias", args.gate_up_bias);
  const Argument down_bias("down_bias", args.down_bias);
  const Argument gate_up_order("gate_up_k_order", args.gate_up_k_order);
  const Argument down_order("down_k_order", args.down_k_order);

  x.values.require_type(accepted::moe::input);
  check_shapes(x.values, gate_up.values, down.values, args.gate != QK_GATE_NONE);
  check_routing(ids, weights, x.values);
  check_sizes(ids, down.values);
  out.require_present();
  out.require_shape(x.values.shape(), "x");
  out.require_adjacent_last_axis();
  const RealTable out_table = real_table(out);
  real_type = x.values.is_quantized() ? out.dtype() : x.values.dtype();
  // A quantised x may well give sums that fp16 cannot hold.
  activated_type = args.hadamard != 0 && real_type == DType::fp16 ? DType::fp32 : real_type;
  check_bias(gate_up_bias, gate_up.values, activated_type);
  check_bias(down_bias, down.values, real_type);
  if (args.hadamard != 0 && !x.values.is_quantized()) {
    fail(Status::unsupported, "hadamard is {}, but x is {}; rotated weights need an 8-bit x",
         args.hadamard, x.values.dtype());
  }

  memory.reads({x.values, x.scales, ids, weights, gate_up_bias, down_bias});
  for (const OperandArgument* each : {&gate_up, &down}) {
    memory.reads({each->values, each->scales, each->zero_points, each->tensor_scale});
  }
  memory.reads({gate_up_order, down_order});
  memory.writes({out});

  problem.tokens = static_cast<int>(ids.size(0));
  problem.top_k = static_cast<int>(ids.size(1));
  problem.experts = static_cast<int>(down.values.size(0));
  problem.hidden = static_cast<int>(out.size(1));
  problem.x_type = x.values.dtype();
  problem.x = static_cast<const std::uint8_t*>(x.values.data());
  problem.x_stride = x.values.stride(0) * size_of(problem.x_type);
  problem.x_scales = scales_to_permute(x);
  problem.ids = {ids.data(), ids.stride(0), ids.stride(1), ids.dtype()};
  problem.weights = real_table(weights);
  problem.out = out_table;
  problem.intermediate = static_cast<int>(down.values.size(2));
  problem.gate_up_k_order = order_of(gate_up_order, gate_up.values);
  problem.down_k_order = order_of(down_order, down.values);
  problem.activation = static_cast<Activation>(args.activation);
  problem.gate = static_cast<GateLayout>(args.gate);
  problem.fast_accumulate = args.fast_accumulate != 0;
  problem.batch_invariant = args.batch_invariant != 0;
  problem.hadamard = args.hadamard;
}

std::string Layer::profile_options() const {
  const auto block_of = [](const qk_operand& operand, std::string_view flag) {
    if (operand.scales.dtype == QK_DTYPE_NONE) return std::string();
    const std::int64_t* block = operand.block + operand.values.rank - 2;
    return formatted(" {} {},{}", flag, block[0], block[1]);
  };
  const auto scale_type = static_cast<DType>(args.gate_up.scales.dtype);
  const bool has_zero_points = extension_of("", args.gate_up).zero_points.dtype != QK_DTYPE_NONE;
  return formatted(
             "--tokens {} --experts {} --top-k {} --hidden {} --intermediate {} --type {}{} "
             "--weight-type {}{}{}{} --out-type {}{} --activation {} --gate {}",
             problem.tokens, problem.experts, problem.top_k, problem.hidden, problem.intermediate,
             problem.x_type, block_of(args.x, "--block"),
             static_cast<DType>(args.gate_up.values.dtype),
             block_of(args.gate_up, "--weight-block"), flag_for("--scale-type", scale_type),
             flag_for("--zero-points", has_zero_points), problem.out.type,
             flag_for("--bias", args.gate_up_bias.dtype != QK_DTYPE_NONE),
             to_string(problem.activation), to_string(problem.gate)) +
         table_flags(args, problem);
}

}  // namespace quantkernels::api::moe
