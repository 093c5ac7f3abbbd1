#include "dispatch/choose.hpp"

#include <fmt/args.h>

#include <algorithm>
#include <ranges>
#include <tuple>

#include "base/messages.hpp"
#include "dispatch/devices.hpp"
#include "formats/built_types.hpp"
#include "generated/targets.hpp"

namespace quantkernels::dispatch {
namespace {

// Only these may be called: other targets' code may need instructions that the processor lacks.
auto candidates(const Request& request) {
  return std::views::filter(request.registry.with_key(request.key), [&](const Instance& instance) {
    return runs_on(request.device, instance.target);
  });
}

/// Lowest is best: a tier, the target's rank among the device's targets, and microseconds.
using Standing = std::tuple<Tier, std::ptrdiff_t, double>;

Standing standing_of(const Instance& instance, const Request& request) {
  if (!request.tuned.empty() && request.tuned == instance.name) return {Tier::tuned, 0, 0};
  const auto& targets = request.device.targets;
  return {instance.tier(request.problem),
          std::ranges::find(targets, instance.target) - targets.begin(),
          instance.cost(request.problem, request.device)};
}

std::string text_of(const Refusal& refusal) {
  if (!refusal) return {};
  fmt::dynamic_format_arg_store<fmt::format_context> values;
  for (const Refusal::Value& value : refusal.values) {
    if (value.text != nullptr) {
      values.push_back(value.text);
    } else {
      values.push_back(value.number);
    }
  }
  return format_packed(refusal.format, values);
}

std::string types_of(const InstanceKey& key) {
  std::string types;
  for (const auto& [element, scales] : key.operands) {
    if (element != DType::none) types += formatted("{}{}", types.empty() ? "" : " with ", element);
  }
  return types;
}

// fp32 needs its flag only when it stands alone, as in the generator.
void require_flags(const InstanceKey& key) {
  const auto types = std::views::transform(key.operands, &OperandFormat::element);
  const bool only_fp32 = std::ranges::all_of(
      types, [](DType type) { return type == DType::fp32 || type == DType::none; });
  for (const DType type : types) {
    const bool needs_flag = type != DType::fp32 || only_fp32;
    if (needs_flag && !is_enabled(type)) throw Error(Status::not_built, why_not_built(type));
  }
}

void require_built(const Request& request) {
  require_flags(request.key);
  if (request.device.is_gpu && !lists(targets::known_gpus, request.device.targets.front())) {
    fail(Status::unsupported, "{} is {}, but the library has kernels only for {}; use the CPU{}",
         request.device.name, request.device.targets.front(), targets::known_gpus,
         advice_on_mixed_gpus(request.device));
  }
  if (!is_built_for(request.device)) {
    fail(Status::not_built,
         "{0} is {1}, which is not in this build (GPU_TARGETS=\"{2}\"); reconfigure with {1} "
         "added to GPU_TARGETS{3}",
         request.device.name, request.device.targets.front(), QK_GPU_TARGETS,
         advice_on_mixed_gpus(request.device));
  }
}

[[noreturn]] void explain_lack_of_instance(const Request& request) {
  require_built(request);
  const std::string_view target = request.device.targets.front();
  std::string refusals;
  for (const Verdict& verdict : rank(request)) {
    refusals += formatted("\n  {}: {}", verdict.instance->name, verdict.refusal);
  }
  for (const Omission& omission : request.registry.omissions) {
    if (omission.key != request.key || !runs_on(request.device, omission.target)) continue;
    const std::string fix = omission.option == Option::dl_kernels
                                ? "reconfigure with DL_KERNELS=ON"
                                : "widen INSTANCE_FILTER (\"" QK_INSTANCE_FILTER "\")";
    fail(Status::not_built, "this build has no instance for this {} problem on {}; {}{}",
         types_of(request.key), target, fix, refusals);
  }
  if (refusals.empty()) {
    fail(Status::unsupported,
         "there is no instance for {} with these scales on {}; use another type or device",
         types_of(request.key), target);
  }
  fail(Status::unsupported, "every instance for {} on {} refuses this problem:{}",
       types_of(request.key), target, refusals);
}

const Instance& pinned(const Request& request, std::string_view name) {
  const auto& instances = request.registry.instances;
  const auto found = std::ranges::find(instances, name, &Instance::name);
  if (found == instances.end()) {
    require_built(request);
    fail(Status::not_built,
         "the context pins \"{}\", but this build has no such instance of the operation; take a "
         "name from instances() or qk-profile",
         name);
  }
  if (!runs_on(request.device, found->target)) {
    fail(Status::unsupported, "the context pins {}, which is for {}, but the device is {}", name,
         found->target, request.device.targets.front());
  }
  if (found->key != request.key) {
    fail(Status::unsupported,
         "the context pins {}, which is for other types or scales than this {} problem has; take "
         "a name from instances()",
         name, types_of(request.key));
  }
  if (const Refusal refusal = found->check(request.problem, request.device)) {
    fail(Status::unsupported, "the context pins {}, but {}", name, text_of(refusal));
  }
  return *found;
}

}  // namespace

const Instance& choose(const Request& request, std::string_view pinned_name) {
  if (!pinned_name.empty()) return pinned(request, pinned_name);
  const Instance* best = nullptr;
  Standing best_standing{Tier::refused, 0, 0};
  for (const Instance& instance : candidates(request)) {
    if (instance.check(request.problem, request.device)) continue;
    const Standing standing = standing_of(instance, request);
    if (standing < best_standing) {
      best = &instance;
      best_standing = standing;
    }
  }
  if (best == nullptr) explain_lack_of_instance(request);
  return *best;
}

std::vector<Verdict> rank(const Request& request) {
  require_built(request);
  std::vector<Verdict> verdicts;
  for (const Instance& instance : candidates(request)) {
    verdicts.push_back({&instance, text_of(instance.check(request.problem, request.device))});
  }
  std::ranges::stable_sort(verdicts, {}, [&](const Verdict& verdict) {
    return verdict.refusal.empty() ? standing_of(*verdict.instance, request)
                                   : Standing{Tier::refused, 0, 0};
  });
  return verdicts;
}

std::size_t max_workspace_bytes(const Request& request) {
  std::size_t bytes = 0;
  for (const Instance& instance : candidates(request)) {
    bytes = std::max(bytes, instance.max_workspace_bytes(request.problem, request.device));
  }
  return bytes;
}

std::string why_not_built(DType dtype) {
  return formatted("{} is not in this build (DTYPES=\"{}\"); reconfigure with {} added to DTYPES",
                   dtype, QK_DTYPES, format_of(dtype).flag);
}

}  // namespace quantkernels::dispatch
