#include "core/bench.hpp"

#include "core/timing.hpp"

namespace quantkernels::profiler {

Bench::Bench(Operation& operation, Method method, Context context, std::size_t workspace_bytes)
    : operation_(&operation),
      method_(method),
      context_(std::move(context)),
      workspace_(context_.device, workspace_bytes) {
  context_.workspace = workspace_.data();
  context_.workspace_bytes = workspace_.size();
  operation.prepare(method.coverage);
  do {
    calls_.push_back(operation.place(sets_.emplace_back(context_.device)));
  } while (method.is_timed && sets_.size() < tensor_sets_for(sets_.front().bytes()));
}

void Bench::run(const Candidate& candidate) {
  context_.instance = candidate.instance;
  calls_.front().run(context_);
  synchronize(context_);
}

void Bench::race(std::span<Result> results) {
  std::vector<Context> contexts;
  std::string_view usual;
  for (const Result& result : results) {
    contexts.emplace_back(context_).instance = result.candidate.instance;
    if (result.is_default) usual = result.candidate.instance;
  }
  const std::vector<double> times = profiler::race(calls_, contexts, usual);
  for (std::size_t index = 0; index < times.size(); ++index) {
    results[index].microseconds = times[index];
  }
}

void Bench::verify(Result& result) {
  if (method_.coverage == Coverage::none) return;
  sets_.front().poison_outputs();
  sets_.front().restore_updated();
  run(result.candidate);
  result.accuracy = operation_->verify(sets_.front().read_outputs());
}

void Bench::measure(Result& result) {
  const bool verifies = method_.coverage != Coverage::none;
  context_.instance = result.candidate.instance;
  if (verifies) sets_.front().poison_outputs();
  if (method_.is_timed) result.microseconds = time_calls(calls_, context_);
  if (sets_.front().restore_updated() || !method_.is_timed) run(result.candidate);
  if (verifies) result.accuracy = operation_->verify(sets_.front().read_outputs());
}

}  // namespace quantkernels::profiler
