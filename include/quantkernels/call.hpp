// What every operation's call has in common: its context, its plan and its candidates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "quantkernels/core.h"
#include "quantkernels/error.hpp"

namespace quantkernels {

enum class DeviceKind : qk_device_kind { cpu = QK_DEVICE_CPU, gpu = QK_DEVICE_GPU };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device gpu(int index = 0) { return {DeviceKind::gpu, index}; }
  qk_device to_c() const { return {static_cast<qk_device_kind>(kind), index}; }
};

/// See `qk_index_error`.
enum class IndexError : qk_index_error {
  none = QK_INDEX_ERROR_NONE,
  sequence = QK_INDEX_ERROR_SEQUENCE,
  page = QK_INDEX_ERROR_PAGE,
  slot = QK_INDEX_ERROR_SLOT,
  position = QK_INDEX_ERROR_POSITION,
  group = QK_INDEX_ERROR_GROUP,
  k_order = QK_INDEX_ERROR_K_ORDER,
  expert = QK_INDEX_ERROR_EXPERT,
};

/// Where and how a call runs; see `qk_context`.
struct Context {
  Device device{};
  void* stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  std::string instance{};
  int threads = 0;
  IndexError* index_error = nullptr;

  /// The result borrows `instance`.
  qk_context to_c() const {
    return {sizeof(qk_context),
            device.to_c(),
            stream,
            workspace,
            workspace_bytes,
            instance.c_str(),
            threads,
            reinterpret_cast<qk_index_error*>(index_error)};
  }
};

/// What a call would do, or why it would fail.
struct Plan {
  Status status = Status::ok;
  std::string refusal{};
  std::string_view instance{};
  std::size_t workspace_bytes = 0;
  /// Enough for every instance, on this problem and any smaller one.
  std::size_t max_workspace_bytes = 0;

  explicit operator bool() const { return status == Status::ok; }
};

/// Whether one instance can run a problem, or why not.
struct Candidate {
  std::string_view instance{};
  std::string refusal{};
  std::size_t workspace_bytes = 0;

  bool can_run() const { return refusal.empty(); }
};

/// The arguments' type names the operation: `plan(AttentionArgs{...}, context)`.
template <class Args>
Plan plan(const Args& args, const Context& context = {}) try {
  const auto c_args = args.to_c();
  const qk_context c_context = context.to_c();
  qk_plan found{};
  found.struct_size = sizeof(found);
  detail::throw_on_failure(Args::c_plan(&c_args, &c_context, &found));
  return {Status::ok, {}, found.instance, found.workspace_bytes, found.max_workspace_bytes};
} catch (const Error& error) {
  return {error.status(), error.what()};
}

/// Bytes that are enough for this problem and any smaller one. Throws if nothing can run it.
template <class Args>
std::size_t workspace_size(const Args& args, const Context& context = {}) {
  const Plan found = plan(args, context);
  if (!found) throw Error(found.status, found.refusal);
  return found.max_workspace_bytes;
}

/// The device's instances for these types and scales: best first, then those that refuse.
template <class Args>
std::vector<Candidate> instances(const Args& args, const Context& context = {}) {
  const auto c_args = args.to_c();
  const qk_context c_context = context.to_c();
  std::vector<Candidate> candidates;
  const auto collect = [](const qk_candidate* seen, void* list) {
    static_cast<std::vector<Candidate>*>(list)->push_back(
        {seen->instance, seen->refusal != nullptr ? seen->refusal : "", seen->workspace_bytes});
  };
  detail::throw_on_failure(Args::c_instances(&c_args, &c_context, collect, &candidates));
  return candidates;
}

/// Runs whichever operation the arguments belong to.
template <class Args>
void run(const Args& args, const Context& context = {}) {
  const auto c_args = args.to_c();
  const qk_context c_context = context.to_c();
  detail::throw_on_failure(Args::c_run(&c_args, &c_context));
}

}  // namespace quantkernels
