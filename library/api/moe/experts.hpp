// The calls that run a layer's experts, and the workspace that they share with its other steps.
#pragma once

#include <cstddef>
#include <optional>

#include "api/moe/layer.hpp"

namespace quantkernels::api::moe {

/// Two grouped GEMMs, with `quantize` between them if the intermediate is rotated. They are calls
/// like any other, so each has its own instance and follows the tuning file.
class Experts {
 public:
  /// With a null workspace, it can only plan.
  Experts(const Layer& layer, void* workspace);

  /// The layer's, with its parts of the workspace.
  const MoeProblem& problem() const { return problem_; }
  /// The sizes of the whole workspace. Throws if a call would be refused.
  qk_plan plan(const qk_context& context) const;
  void run(const qk_context& context) const;

 private:
  /// Gives each call the context that is left for it.
  template <class Visit>
  void for_each_call(qk_context context, const Visit& visit) const;

  MoeProblem problem_;
  std::size_t buffer_bytes_ = 0;
  qk_gemm_args gate_up_{};
  std::optional<qk_quantize_args> rotation_;
  qk_gemm_args down_{};
};

}  // namespace quantkernels::api::moe
