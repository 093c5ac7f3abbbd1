#include "dispatch/instance.hpp"

#include <algorithm>

namespace quantkernels::dispatch {

Registry Registry::of(std::string_view operation) {
  Registry registry;
  generated::register_all(registry);
  const auto is_other = [&](const auto& entry) { return entry.operation != operation; };
  std::erase_if(registry.instances, is_other);
  std::erase_if(registry.omissions, is_other);
  // Stable, as the earlier of two instances of equal cost is chosen.
  std::ranges::stable_sort(registry.instances, {}, &Instance::key);
  return registry;
}

std::span<const Instance> Registry::with_key(const InstanceKey& key) const {
  return std::ranges::equal_range(instances, key, {}, &Instance::key);
}

void Registry::add(const Instance& instance) { instances.push_back(instance); }

void Registry::omit(const Omission& omission) { omissions.push_back(omission); }

}  // namespace quantkernels::dispatch
