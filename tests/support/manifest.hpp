// The instances in this build, as the generator lists them.
#pragma once

#include <iosfwd>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "quantkernels/dtype.hpp"

namespace quantkernels::test {

struct Instance {
  std::string name;
  std::string operation;
  std::string kernel;
  std::map<std::string, DType> types;  ///< By role, such as "input".
  std::string scale_mode;              ///< As a table spells it; empty if the operation has none.
  std::map<std::string, int> tile;
  std::string target;
};

std::ostream& operator<<(std::ostream& stream, const Instance& instance);

/// Whether it is for 4-bit and microscaled operands, among those of quantize and dequantize.
inline bool is_groupwise(const Instance& instance) {
  return instance.kernel.starts_with("groupwise_");
}

const std::vector<Instance>& built_instances();
std::vector<Instance> instances_of(std::string_view operation);

}  // namespace quantkernels::test
