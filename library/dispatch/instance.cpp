#include "dispatch/instance.hpp"

namespace quantkernels::dispatch {

Registry Registry::of(std::string_view operation) {
  Registry registry;
  generated::register_all(registry);
  const auto is_other = [&](const auto& entry) { return entry.operation != operation; };
  std::erase_if(registry.instances, is_other);
  std::erase_if(registry.omissions, is_other);
  return registry;
}

void Registry::add(const Instance& instance) { instances.push_back(instance); }

void Registry::omit(const Omission& omission) { omissions.push_back(omission); }

}  // namespace quantkernels::dispatch
