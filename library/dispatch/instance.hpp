// The registry that generated files add their instances to.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "base/kernel.hpp"

namespace quantkernels::dispatch {

/// A kernel behind plain function pointers. `problem` points to its operation's Problem.
struct Instance {
  std::string_view operation;
  const char* name;
  std::string_view target;
  InstanceKey key;
  Refusal (*check)(const void* problem, const DeviceProperties&);
  Tier (*tier)(const void* problem);
  double (*cost)(const void* problem, const DeviceProperties&);
  std::size_t (*workspace_bytes)(const void* problem, const DeviceProperties&);
  std::size_t (*max_workspace_bytes)(const void* problem, const DeviceProperties&);
  bool (*needs_workspace)(const void* problem);
  void (*run)(const void* problem, const Launch&);
};

enum class Option { dl_kernels, instance_filter };

/// Instances that a configure option left out.
struct Omission {
  std::string_view operation;
  std::string_view target;
  InstanceKey key;
  Option option;
};

template <class Kernel>
struct Erased {
  using Problem = typename Kernel::Problem;

  static Refusal check(const void* problem, const DeviceProperties& device) {
    return Kernel::check(*static_cast<const Problem*>(problem), device);
  }
  static Tier tier([[maybe_unused]] const void* problem) {
    if constexpr (requires { &Kernel::tier; }) {
      return Kernel::tier(*static_cast<const Problem*>(problem));
    } else {
      return Tier::ordinary;
    }
  }
  static double cost([[maybe_unused]] const void* problem,
                     [[maybe_unused]] const DeviceProperties& device) {
    if constexpr (requires { &Kernel::cost; }) {
      return Kernel::cost(*static_cast<const Problem*>(problem), device);
    } else {
      return HUGE_VAL;
    }
  }
  static std::size_t workspace_bytes([[maybe_unused]] const void* problem,
                                     [[maybe_unused]] const DeviceProperties& device) {
    if constexpr (requires { &Kernel::workspace_bytes; }) {
      return Kernel::workspace_bytes(*static_cast<const Problem*>(problem), device);
    } else {
      return 0;
    }
  }
  static std::size_t max_workspace_bytes(const void* problem, const DeviceProperties& device) {
    if constexpr (requires { &Kernel::max_workspace_bytes; }) {
      return Kernel::max_workspace_bytes(*static_cast<const Problem*>(problem), device);
    } else {
      return workspace_bytes(problem, device);
    }
  }
  static bool needs_workspace([[maybe_unused]] const void* problem) {
    if constexpr (requires { &Kernel::needs_workspace; }) {
      return Kernel::needs_workspace(*static_cast<const Problem*>(problem));
    } else {
      return true;
    }
  }
  static void run(const void* problem, const Launch& launch) {
    Kernel::run(*static_cast<const Problem*>(problem), launch);
  }
};

struct Registry {
  std::vector<Instance> instances;
  std::vector<Omission> omissions;

  /// One operation's part of this build's registry, in order of key.
  static Registry of(std::string_view operation);
  /// For a registry from `of`. A search of all its hundreds would be much of a call's host time.
  std::span<const Instance> with_key(const InstanceKey& key) const;

  template <class Kernel>
  void add(const char* name, std::string_view target, InstanceKey key) {
    using Calls = Erased<Kernel>;
    add({Kernel::Problem::operation, name, target, key, &Calls::check, &Calls::tier, &Calls::cost,
         &Calls::workspace_bytes, &Calls::max_workspace_bytes, &Calls::needs_workspace,
         &Calls::run});
  }
  void add(const Instance& instance);
  void omit(const Omission& omission);
};

}  // namespace quantkernels::dispatch

namespace quantkernels::generated {

void register_all(dispatch::Registry& registry);

}  // namespace quantkernels::generated
