// Entry points whose calls are of two kinds, each with its own Problem and kernels.
#pragma once

#include "api/core/operation.hpp"

namespace quantkernels::api::inline core {

/// The operation `Special` for the calls that `Special::takes(args)`, and `Usual` for the others.
/// Their problems have different keys, since a key chooses the kernels that are given a problem.
template <class Special, class Usual>
struct Either {};

template <class Special, class Usual>
class Call<Either<Special, Usual>> {
 public:
  using Args = typename Usual::Args;

  Call(const Args* args, const qk_context* context) : args_(args), context_(context) {}

  void run() const {
    with_call([](auto&& call) { call.run(); });
  }
  void plan(qk_plan* plan) const {
    with_call([&](auto&& call) { call.plan(plan); });
  }
  void list(qk_candidate_visitor visit, void* user_data) const {
    with_call([&](auto&& call) { call.list(visit, user_data); });
  }

 private:
  void with_call(const auto& use) const {
    if (Special::takes(read_struct("args", args_))) return use(Call<Special>(args_, context_));
    use(Call<Usual>(args_, context_));
  }

  const Args* args_;
  const qk_context* context_;
};

}  // namespace quantkernels::api::inline core
