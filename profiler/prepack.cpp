// prepack.
#include "reference/prepack.hpp"

#include "trial_operation.hpp"

namespace quantkernels::profiler {
namespace {

class Prepack : public TrialOperation<reference::PrepackTrial, reference::PrepackCase> {
 public:
  void declare(Options& options) override {
    problem.type = DType::int4;
    options.size("--n", n_, "Rows, of all the matrices");
    options.size("--k", k_, "Columns: a multiple of 32");
    options.type("--type", problem.type, accepted::prepack::input, "Of the codes");
    options.flag("--to-plain", problem.to_plain, "Restore the plain layout instead");
  }

  void complete() override { problem.shape = {n_, k_}; }

  std::string summary() const override {
    return std::to_string(n_) + " x " + std::to_string(k_) + " " +
           std::string(to_string(problem.type)) + (problem.to_plain ? " to plain" : " interleaved");
  }

  Work work() const override {
    return Work::bytes(static_cast<double>(n_) * static_cast<double>(k_));
  }

 private:
  std::int64_t n_ = 4096;
  std::int64_t k_ = 4096;
};

const Registration<Prepack> registration("prepack", "Reordering 4-bit weights for a GPU's GEMM");

}  // namespace
}  // namespace quantkernels::profiler
