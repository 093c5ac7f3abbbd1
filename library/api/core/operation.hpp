// The three C entry points of an operation: run, plan and instances. An operation supplies:
//
//   using Args = qk_..._args;
//   using Problem = ...;  // with `operation`, `key()` and `is_empty()`
//   static Problem validate(const Args&, MemoryUse&);
//   static std::string profile_options(const Args&, const Problem&);  // to repeat the call
//   static std::optional<Problem> split_off(Problem&, const DeviceProperties&);  // optional
//
// Tuning files name a problem by its `profile_options` and then its argument table's flags, so what
// they say of a call must not change, nor depend on its pointers, which a plan may lack.
//
// `split_off` takes a part of the work that another instance does better. That part runs second, in
// the same workspace. A pinned instance does all the work itself.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "api/core/boundary.hpp"
#include "api/core/memory_use.hpp"
#include "dispatch/choose.hpp"
#include "dispatch/devices.hpp"
#include "dispatch/log.hpp"
#include "dispatch/tuning.hpp"
#include "generated/flags.hpp"

namespace quantkernels::api::inline core {

/// Skips a tuned instance that lacks its workspace, so that tuning breaks no program.
const dispatch::Instance& choose_to_run(const dispatch::Request& request,
                                        const qk_context& context);
qk_plan make_plan(const dispatch::Request& request, const qk_context& context);
/// `other_bytes` is workspace that the call needs beside its instance's.
void visit_candidates(const dispatch::Request& request, qk_candidate_visitor visit, void* user_data,
                      std::size_t other_bytes = 0);

/// The first `bytes` of the context's workspace, as a tensor. `user` needs them.
qk_tensor require_workspace(std::string_view user, std::size_t bytes, const qk_context& context);
/// The part of the context's workspace that the instance needs, as a tensor.
qk_tensor claim_workspace(const dispatch::Instance& instance, const dispatch::Request& request,
                          const qk_context& context);
void launch(const dispatch::Instance& instance, const dispatch::Request& request,
            const qk_context& context);

void log_choice(const dispatch::Instance& instance, const dispatch::Request& request,
                const std::string& profile_options);

/// A call whose arguments are valid.
template <class Operation>
class Call {
 public:
  using Args = typename Operation::Args;
  using Problem = typename Operation::Problem;

  Call(const Args* args, const qk_context* context)
      : args_(read_struct("args", args)),
        context_(read_context(context)),
        problem_(Operation::validate(args_, memory_)),
        request_{registry(), dispatch::properties_of(context_.device), &problem_, problem_.key()} {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  void run() {
    const std::optional<Problem> rest = split_off();
    const dispatch::Instance& instance = choose_for(problem_);
    const dispatch::Instance* second = rest ? &choose_for(*rest) : nullptr;
    if (problem_.is_empty()) return;
    qk_tensor workspace = claim_workspace(instance, request_, context_);
    if (rest) {
      const qk_tensor other = claim_workspace(*second, request_for(*rest), context_);
      if (other.shape[0] > workspace.shape[0]) workspace = other;
    }
    memory_.writes({Argument("context.workspace", workspace)});
    memory_.check();
    launch(instance, request_, context_);
    if (rest) launch(*second, request_for(*rest), context_);
  }

  void plan(qk_plan* plan) {
    const std::optional<Problem> rest = split_off();
    qk_plan found = make_plan(tuned_request_for(problem_), context_);
    if (rest) {
      const qk_plan other = make_plan(tuned_request_for(*rest), context_);
      found.workspace_bytes = std::max(found.workspace_bytes, other.workspace_bytes);
      found.max_workspace_bytes = std::max(found.max_workspace_bytes, other.max_workspace_bytes);
    }
    write_struct("plan", plan, found);
  }

  void list(qk_candidate_visitor visit, void* user_data) const {
    visit_candidates(tuned_request_for(problem_), visit, user_data);
  }

 private:
  static const dispatch::Registry& registry() {
    static const dispatch::Registry instances = dispatch::Registry::of(Problem::operation);
    return instances;
  }

  bool is_pinned() const { return context_.instance != nullptr && *context_.instance != '\0'; }

  std::string profile_options(const Problem& part) const {
    return Operation::profile_options(args_, part) + table_flags(args_, part);
  }

  dispatch::Request request_for(const Problem& part) const {
    return {registry(), request_.device, &part, part.key()};
  }

  dispatch::Request tuned_request_for(const Problem& part) const {
    dispatch::Request request = request_for(part);
    if (!dispatch::is_tuned(Problem::operation) || is_pinned()) return request;
    // Tuning depends on the batch size, and instances differ in their bits.
    if constexpr (requires { part.batch_invariant; }) {
      if (part.batch_invariant) return request;
    }
    request.tuned = dispatch::tuned_instance(
        request.device, std::string(Problem::operation) + " " + profile_options(part));
    return request;
  }

  const dispatch::Instance& choose_for(const Problem& part) const {
    const dispatch::Instance& instance = choose_to_run(tuned_request_for(part), context_);
    if (dispatch::logs_choices()) {
      log_choice(instance, request_, profile_options(part));
    }
    return instance;
  }

  std::optional<Problem> split_off() {
    if constexpr (requires { &Operation::split_off; }) {
      if (!is_pinned()) return Operation::split_off(problem_, request_.device);
    }
    return std::nullopt;
  }

  Args args_;
  qk_context context_;
  MemoryUse memory_;
  Problem problem_;
  dispatch::Request request_;
};

}  // namespace quantkernels::api::inline core

/// Defines qk_<name>, qk_<name>_plan and qk_<name>_instances.
#define QK_DEFINE_ENTRY_POINTS(name, Operation) \
  QK_DEFINE_ENTRY_POINTS_OF_CALL(name, Call<Operation>)

/// The same, for an operation of several steps, which has a class like `Call` of its own.
#define QK_DEFINE_ENTRY_POINTS_OF_CALL(name, OwnCall)                                      \
  qk_status qk_##name(const qk_##name##_args* args, const qk_context* context) {           \
    using namespace quantkernels::api;                                                     \
    return guarded(#name, [&] { OwnCall(args, context).run(); });                          \
  }                                                                                        \
  qk_status qk_##name##_plan(const qk_##name##_args* args, const qk_context* context,      \
                             qk_plan* plan) {                                              \
    using namespace quantkernels::api;                                                     \
    return guarded(#name, [&] { OwnCall(args, context).plan(plan); });                     \
  }                                                                                        \
  qk_status qk_##name##_instances(const qk_##name##_args* args, const qk_context* context, \
                                  qk_candidate_visitor visit, void* user_data) {           \
    using namespace quantkernels::api;                                                     \
    return guarded(#name, [&] { OwnCall(args, context).list(visit, user_data); });         \
  }
