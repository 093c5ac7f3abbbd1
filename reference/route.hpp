// route in float64, from its definition.
#pragma once

#include <cstdint>
#include <span>

#include "quantkernels/moe.hpp"
#include "reference/trial.hpp"

namespace quantkernels::reference {

struct RouteCase {
  DType type = DType::fp32;
  std::int64_t tokens = 9;
  std::int64_t experts = 64;
  std::int64_t top_k = 6;
  Scoring scoring = Scoring::softmax;
  bool renormalize = false;
  bool has_bias = false;
  std::int64_t groups = 0;
  std::int64_t top_groups = 0;
  float scale = 0;
  DType id_type = DType::int32;
  DType weight_type = DType::fp32;
  std::uint64_t seed = 1;
};

struct RouteTrial {
  explicit RouteTrial(const RouteCase& problem);

  void draw();
  RouteArgs args(const Placer& placer) const;
  /// With a bias, it passes over a token whose choice fp32's rounding could change.
  Accuracy check(std::span<const HostTensor> written) const;

  RouteCase problem;
  TrialTensor logits, bias, ids, weights;
};

}  // namespace quantkernels::reference
