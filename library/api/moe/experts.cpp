#include "api/moe/experts.hpp"

#include <algorithm>
#include <cstdint>

#include "base/integers.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::moe {
namespace {

/// Cuts matrices from the workspace, or with none only adds up their sizes.
class Buffers {
 public:
  explicit Buffers(void* workspace) : workspace_(static_cast<std::byte*>(workspace)) {}

  std::size_t bytes() const { return bytes_; }

  Tensor list(std::int64_t count) { return {take(count * 4), DType::int32, {count}}; }

  Tensor matrix(DType type, std::int64_t rows, std::int64_t columns) {
    const std::int64_t stride = padded(type, columns);
    return {take(rows * stride * size_of(type)), type, {rows, columns}, {stride, 1}};
  }

  /// For scales, which a GPU reads fastest so.
  Tensor column_major(DType type, std::int64_t rows, std::int64_t columns) {
    const Tensor transposed = matrix(type, columns, rows);
    return {transposed.data(), type, {rows, columns}, {1, transposed.strides()[0]}};
  }

  /// For two matrices that are never in use together.
  std::pair<Tensor, Tensor> overlaid(DType first, DType second, std::int64_t rows,
                                     std::int64_t columns) {
    Buffers again = *this;
    const std::pair both{matrix(first, rows, columns), again.matrix(second, rows, columns)};
    bytes_ = std::max(bytes_, again.bytes_);
    return both;
  }

 private:
  static std::int64_t padded(DType type, std::int64_t count) {
    return round_up(count, moe_row_alignment / size_of(type));
  }

  void* take(std::int64_t bytes) {
    constexpr int cache_line = 128;
    void* start = workspace_ != nullptr ? workspace_ + bytes_ : nullptr;
    bytes_ += round_up(bytes, cache_line);
    return start;
  }

  std::byte* workspace_;
  std::size_t bytes_ = 0;
};

/// x in the order of the rows.
Operand permuted_x(const qk_operand& x, const Tensor& values, PermutedScales& scales,
                   Buffers& buffers) {
  if (scales.are_shared()) {
    return {values, Tensor(x.scales), {x.block[0], x.block[1]}};
  }
  const Tensor copy =
      buffers.column_major(static_cast<DType>(x.scales.dtype), values.shape()[0], scales.columns);
  scales.copy = copy.data();
  scales.copy_stride = copy.strides()[1];
  return {values, copy, {1, x.block[1]}};
}

/// `role` says what the call's messages mean by its own names.
void require_success(qk_status status, std::string_view role) {
  if (status != QK_OK) fail(static_cast<Status>(status), "with {}, {}", role, qk_last_error());
}

}  // namespace

Experts::Experts(const Layer& layer, void* workspace) : problem_(layer.problem) {
  const qk_moe_args& args = layer.args;
  const std::int64_t rows = problem_.slots();
  Buffers buffers(workspace);

  const Tensor offsets = buffers.list(problem_.experts + 1);
  const auto [permuted, results] =
      buffers.overlaid(problem_.x_type, layer.real_type, rows, problem_.hidden);
  problem_.offsets = static_cast<std::int32_t*>(offsets.data());
  problem_.rows_of_slots = static_cast<std::int32_t*>(buffers.list(rows).data());
  problem_.permuted = static_cast<std::uint8_t*>(permuted.data());
  problem_.permuted_stride = permuted.strides()[0] * size_of(problem_.x_type);
  problem_.results = {results.data(), results.strides()[0], 1, layer.real_type};

  Operand intermediate = buffers.matrix(problem_.x_type, rows, problem_.intermediate);
  if (layer.is_quantized()) {
    intermediate.block = {1, gemm_scale_block};
    intermediate.scales =
        buffers.column_major(DType::fp32, rows, ceil_div(problem_.intermediate, gemm_scale_block));
  }
  Operand activated = intermediate;
  if (args.hadamard != 0) {
    activated = buffers.matrix(layer.activated_type, rows, problem_.intermediate);
    rotation_ = QuantizeArgs{.input = activated.values, .output = intermediate}.to_c();
    rotation_->hadamard = args.hadamard;
  }

  const GemmArgs grouped{.group_offsets = offsets,
                         .fast_accumulate = problem_.fast_accumulate,
                         .batch_invariant = problem_.batch_invariant};
  gate_up_ = down_ = grouped.to_c();
  gate_up_.a = permuted_x(args.x, permuted, problem_.x_scales, buffers).to_c();
  gate_up_.b = args.gate_up;
  gate_up_.out = activated.to_c();
  gate_up_.bias = args.gate_up_bias;
  gate_up_.k_order = args.gate_up_k_order;
  gate_up_.activation = args.activation;
  gate_up_.gate = args.gate;
  down_.a = intermediate.to_c();
  down_.b = args.down;
  down_.out = Operand(results).to_c();
  down_.bias = args.down_bias;
  down_.k_order = args.down_k_order;
  buffer_bytes_ = buffers.bytes();
}

template <class Visit>
void Experts::for_each_call(qk_context context, const Visit& visit) const {
  const bool has_rest = context.workspace != nullptr && context.workspace_bytes > buffer_bytes_;
  context.workspace =
      has_rest ? static_cast<std::byte*>(context.workspace) + buffer_bytes_ : nullptr;
  context.workspace_bytes = has_rest ? context.workspace_bytes - buffer_bytes_ : 0;
  context.instance = nullptr;
  require_success(visit(gate_up_, qk_gemm, qk_gemm_plan, context), "x as a and gate_up as b");
  if (rotation_) {
    require_success(visit(*rotation_, qk_quantize, qk_quantize_plan, context),
                    "the intermediate as input");
  }
  require_success(visit(down_, qk_gemm, qk_gemm_plan, context),
                  "the intermediate as a and down as b");
}

qk_plan Experts::plan(const qk_context& context) const {
  qk_plan whole{sizeof(qk_plan), nullptr, buffer_bytes_, buffer_bytes_};
  for_each_call(context, [&](const auto& args, auto /*run*/, auto plan, const qk_context& rest) {
    qk_plan own{sizeof(qk_plan), nullptr, 0, 0};
    const qk_status status = plan(&args, &rest, &own);
    whole.workspace_bytes = std::max(whole.workspace_bytes, buffer_bytes_ + own.workspace_bytes);
    whole.max_workspace_bytes =
        std::max(whole.max_workspace_bytes, buffer_bytes_ + own.max_workspace_bytes);
    return status;
  });
  return whole;
}

void Experts::run(const qk_context& context) const {
  for_each_call(context, [](const auto& args, auto run, auto /*plan*/, const qk_context& rest) {
    return run(&args, &rest);
  });
}

}  // namespace quantkernels::api::moe
