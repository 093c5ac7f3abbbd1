// An operation whose reference draws its inputs and checks the results.
#pragma once

#include <optional>

#include "quantize_common.hpp"
#include "reference/trial.hpp"

namespace quantkernels::profiler {

using reference::TrialTensor;

template <class Trial, class Case>
class TrialOperation : public Operation {
 public:
  Call describe() const override {
    return Call(
        Trial(problem).args([](const TrialTensor& tensor, bool) { return tensor.described(); }));
  }

  void prepare(Coverage /*coverage*/) override { trial_.emplace(problem).draw(); }

  Call place(TensorSet& tensors) const override {
    return Call(trial_.value().args([&](const TrialTensor& tensor, bool is_written) {
      return is_written ? tensors.updated(tensor.contents) : tensors.input(tensor.contents);
    }));
  }

  reference::Accuracy verify(std::span<const HostTensor> outputs) const override {
    return trial_.value().check(outputs);
  }

 protected:
  Case problem{.type = usual_real_type()};

 private:
  std::optional<Trial> trial_;
};

}  // namespace quantkernels::profiler
