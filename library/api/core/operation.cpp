#include "api/core/operation.hpp"

#include "base/integers.hpp"
#include "base/messages.hpp"
#include "cpu/processor.hpp"
#include "dispatch/devices.hpp"
#include "gpu/arch/runtime.hpp"

namespace quantkernels::api::inline core {

using dispatch::Instance;
using dispatch::Request;

namespace {

const Instance& choose(const Request& request, const qk_context& context) {
  return dispatch::choose(request, context.instance != nullptr ? context.instance : "");
}

std::size_t workspace_bytes_of(const qk_context& context) {
  return context.workspace != nullptr ? context.workspace_bytes : 0;
}

}  // namespace

const Instance& choose_to_run(const Request& request, const qk_context& context) {
  const Instance& best = choose(request, context);
  if (request.tuned.empty() ||
      best.workspace_bytes(request.problem, request.device) <= workspace_bytes_of(context)) {
    return best;
  }
  return choose({request.registry, request.device, request.problem, request.key}, context);
}

qk_plan make_plan(const Request& request, const qk_context& context) {
  const Instance& instance = choose(request, context);
  return {.struct_size = sizeof(qk_plan),
          .instance = instance.name,
          .workspace_bytes = instance.workspace_bytes(request.problem, request.device),
          .max_workspace_bytes = dispatch::max_workspace_bytes(request)};
}

void visit_candidates(const Request& request, qk_candidate_visitor visit, void* user_data,
                      std::size_t other_bytes) {
  require_pointer("visit", reinterpret_cast<const void*>(visit));
  for (const auto& [instance, refusal] : dispatch::rank(request)) {
    const qk_candidate candidate{
        .struct_size = sizeof(qk_candidate),
        .instance = instance->name,
        .refusal = refusal.empty() ? nullptr : refusal.c_str(),
        .workspace_bytes =
            other_bytes + instance->workspace_bytes(request.problem, request.device)};
    visit(&candidate, user_data);
  }
}

qk_tensor require_workspace(std::string_view user, std::size_t bytes, const qk_context& context) {
  if (const std::size_t given = workspace_bytes_of(context); given < bytes) {
    fail(
        Status::workspace_too_small,
        "the context has {} bytes of workspace, but {} needs {}; plan() gives the size to allocate",
        given, user, bytes);
  }
  if (!is_aligned(context.workspace, 16)) {
    fail(Status::invalid, "context.workspace is at {}; align it to 16 bytes", context.workspace);
  }
  const auto size = static_cast<std::int64_t>(bytes);
  return qk_dense_tensor(context.workspace, QK_DTYPE_INT8, 1, &size);
}

qk_tensor claim_workspace(const Instance& instance, const Request& request,
                          const qk_context& context) {
  const std::size_t needed = instance.workspace_bytes(request.problem, request.device);
  if (needed == 0) return {};
  if (workspace_bytes_of(context) < needed && !instance.needs_workspace(request.problem)) return {};
  return require_workspace(instance.name, needed, context);
}

void launch(const Instance& instance, const Request& request, const qk_context& context) {
  const gpu::DeviceScope scope(request.device);
  const bool uses_default_threads = context.threads == 0 && !request.device.is_gpu;
  const int threads =
      uses_default_threads ? cpu::default_threads() : static_cast<int>(context.threads);
  std::optional<cpu::DefaultFloatMode> float_mode;
  if (!request.device.is_gpu) float_mode.emplace();
  try {
    instance.run(request.problem, {request.device,
                                   context.stream,
                                   context.workspace,
                                   workspace_bytes_of(context),
                                   threads,
                                   {context.index_error}});
  } catch (const Error& error) {
    if (error.status() != Status::device_error) throw;
    fail(error.status(), "{}{}", error.what(), dispatch::advice_on_mixed_gpus(request.device));
  }
}

void log_choice(const Instance& instance, const Request& request,
                const std::string& profile_options) {
  const std::string device =
      request.device.is_gpu ? formatted("gpu:{}", request.device.index) : "cpu";
  dispatch::log(formatted("qk-profile {} --device {} {} --instance {}", instance.operation, device,
                          profile_options, instance.name));
}

}  // namespace quantkernels::api::inline core
