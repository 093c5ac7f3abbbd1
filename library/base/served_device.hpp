// Which target's kernels a GPU gets.
#pragma once

#include <span>
#include <string_view>

#include "base/device_model.hpp"

namespace quantkernels::inline base {

/// A device, and a target whose code it runs.
struct ServedDevice {
  std::string_view name;  ///< As its driver has it.
  std::string_view target;
  DeviceModel model;
};

/// The device's first row whose target `is_built`, or else its first. Null if it has none.
template <class IsBuilt>
const ServedDevice* find_served(std::span<const ServedDevice> rows, std::string_view name,
                                IsBuilt is_built) {
  const ServedDevice* own = nullptr;
  for (const ServedDevice& row : rows) {
    if (row.name != name) continue;
    if (is_built(row.target)) return &row;
    if (own == nullptr) own = &row;
  }
  return own;
}

}  // namespace quantkernels::inline base
