// An MoE layer in float64, from its definition.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "quantkernels/moe.hpp"
#include "reference/trial.hpp"

namespace quantkernels::reference {

enum class Routing : std::uint8_t {
  uneven,      ///< As a router's: distinct experts, some seven times as popular as others
  one_expert,  ///< Every slot names the last.
  awkward      ///< With repeats and absent slots, whose weights are NaN, and only the even experts
};

struct MoeCase {
  DType type = DType::bf16;
  Dims block{};  ///< Along tokens and H; empty for no scales
  DType weight_type = type;
  Dims weight_block{};  ///< Likewise, for each matrix
  DType scale_type = DType::fp32;
  bool has_zero_points = false;
  bool has_tensor_scales = false;
  bool has_k_order = false;
  bool has_bias = false;
  DType out_type = DType::fp32;
  DType id_type = DType::int32;
  DType routing_weight_type = DType::fp32;

  std::int64_t tokens = 21;
  std::int64_t experts = 5;
  std::int64_t top_k = 2;
  std::int64_t hidden = 96;
  std::int64_t intermediate = 160;
  Routing routing = Routing::uneven;
  Activation activation = Activation::silu;
  GateLayout gate = GateLayout::first;
  std::int64_t hadamard = 0;
  bool fast_accumulate = false;
  bool batch_invariant = false;

  std::int64_t checked_tokens = std::numeric_limits<std::int64_t>::max();  ///< Evenly spread
  std::uint64_t seed = 1;
};

/// An input in any of the formats that GEMM takes.
struct TrialMatrices {
  TrialMatrices(const MoeCase& problem, bool is_weight, const Dims& shape);

  void draw(std::uint64_t seed, float spread);
  Operand place(const Placer& placer) const;
  /// The real values that were drawn for a row, counted through all the matrices.
  Row row(std::int64_t index) const;

  TrialTensor values, scales, zero_points, tensor_scale, bias, k_order;
  Dims block;
  HostOperand drawn;
};

struct MoeTrial {
  explicit MoeTrial(const MoeCase& problem);

  void draw();
  MoeArgs args(const Placer& placer) const;
  /// The reference does not quantise the intermediate, so the bound allows for that.
  Accuracy check(std::span<const HostTensor> written) const;

  MoeCase problem;
  TrialMatrices x, gate_up, down;
  TrialTensor ids, weights, out;
};

}  // namespace quantkernels::reference
