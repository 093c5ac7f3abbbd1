// qk-profile matrix: the matrix instructions of a device or of named targets.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/options.hpp"

namespace quantkernels::profiler {

class MatrixQuery {
 public:
  void declare(Options& options);
  void print() const;

 private:
  std::optional<Device> device_;
  std::vector<std::string> targets_;
  bool only_used_ = false;
  bool is_csv_ = false;
};

}  // namespace quantkernels::profiler
