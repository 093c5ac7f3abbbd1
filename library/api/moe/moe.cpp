// A call of moe: its instance permutes the tokens, the experts run, and the instance combines.
#include "api/core/operation.hpp"
#include "api/moe/experts.hpp"
#include "api/moe/layer.hpp"

namespace quantkernels::api::moe {
namespace {

class MoeCall {
 public:
  MoeCall(const qk_moe_args* args, const qk_context* context)
      : args_(read_struct("args", args)), context_(read_context(context)), layer_(args_, memory_) {}
  MoeCall(const MoeCall&) = delete;
  MoeCall& operator=(const MoeCall&) = delete;

  void run() {
    const dispatch::Instance& instance = choose_to_run(request_for(layer_.problem), context_);
    const std::size_t bytes = sizes().workspace_bytes;
    if (dispatch::logs_choices()) {
      log_choice(instance, request_for(layer_.problem), layer_.profile_options());
    }
    if (layer_.problem.is_empty()) return;
    const qk_tensor workspace = require_workspace(instance.name, bytes, context_);
    memory_.writes({Argument("context.workspace", workspace)});
    memory_.check();

    const Experts experts(layer_, context_.workspace);
    const auto run_step = [&](MoeStep step) {
      MoeProblem problem = experts.problem();
      problem.step = step;
      launch(instance, request_for(problem), context_);
    };
    // The calls may use no more of the workspace than was checked for overlaps.
    qk_context claimed = context_;
    claimed.workspace_bytes = bytes;
    run_step(MoeStep::permute);
    experts.run(claimed);
    run_step(MoeStep::combine);
  }

  void plan(qk_plan* plan) const {
    const char* instance = make_plan(request_for(layer_.problem), context_).instance;
    qk_plan found = sizes();
    found.instance = instance;
    write_struct("plan", plan, found);
  }

  void list(qk_candidate_visitor visit, void* user_data) const {
    visit_candidates(request_for(layer_.problem), visit, user_data, sizes().workspace_bytes);
  }

 private:
  qk_plan sizes() const { return Experts(layer_, nullptr).plan(context_); }

  dispatch::Request request_for(const MoeProblem& problem) const {
    static const dispatch::Registry registry = dispatch::Registry::of(MoeProblem::operation);
    return {registry, dispatch::properties_of(context_.device), &problem, problem.key()};
  }

  qk_moe_args args_;
  qk_context context_;
  MemoryUse memory_;
  Layer layer_;
};

}  // namespace
}  // namespace quantkernels::api::moe

QK_DEFINE_ENTRY_POINTS_OF_CALL(moe, moe::MoeCall)
