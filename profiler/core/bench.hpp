// One problem's tensors on a device, on which its instances take turns.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/operation.hpp"
#include "core/report.hpp"

namespace quantkernels::profiler {

class Bench {
 public:
  struct Method {
    Coverage coverage;
    bool is_timed;
  };

  Bench(Operation& operation, Method method, Context context, std::size_t workspace_bytes);

  /// Runs the instance once, and waits for it.
  void run(const Candidate& candidate);
  /// What is verified is what the timed calls wrote, unless each adds to the one before.
  void measure(Result& result);
  /// Times them against each other, quickly, and verifies none. The default runs to the end.
  void race(std::span<Result> results);
  /// Runs the instance once, for its accuracy alone.
  void verify(Result& result);

 private:
  const Operation* operation_;
  Method method_;
  Context context_;
  Buffer workspace_;
  std::vector<TensorSet> sets_;
  std::vector<Call> calls_;
};

}  // namespace quantkernels::profiler
