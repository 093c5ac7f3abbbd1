// Choosing among an operation's instances, and saying why none will do.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "dispatch/instance.hpp"

namespace quantkernels::dispatch {

/// A validated problem, with the instances and the device that might run it.
struct Request {
  const Registry& registry;
  const DeviceProperties& device;
  const void* problem;
  InstanceKey key;
  std::string_view tuned{};  ///< An instance that counts as the cheapest, unless it refuses.
};

struct Verdict {
  const Instance* instance;
  std::string refusal;  ///< Empty when it can run the problem.
};

/// The cheapest instance that accepts the problem, or the one named. Throws if there is none.
const Instance& choose(const Request& request, std::string_view pinned_name);

/// Every instance for the problem's types on this device: cheapest first, then those that refuse.
std::vector<Verdict> rank(const Request& request);

/// Enough for every instance on this problem and on any smaller one.
std::size_t max_workspace_bytes(const Request& request);

/// For a type that DTYPES left out: names the flag to add.
std::string why_not_built(DType dtype);

}  // namespace quantkernels::dispatch
