#include "core/profile.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <climits>
#include <stdexcept>

#include "core/report.hpp"
#include "core/timing.hpp"

namespace quantkernels::profiler {
namespace {

Coverage coverage_of(const Settings& settings) {
  if (settings.verify == "none") return Coverage::none;
  return settings.verify == "all" ? Coverage::all : Coverage::sample;
}

bool matches(const std::string& glob, const Candidate& candidate) {
  return fnmatch(glob.c_str(), std::string(candidate.instance).c_str(), FNM_CASEFOLD) == 0;
}

std::vector<Candidate> select(std::vector<Candidate> candidates,
                              const std::vector<std::string>& globs) {
  if (globs.empty()) return candidates;
  for (const std::string& glob : globs) {
    if (std::ranges::any_of(candidates, [&](const Candidate& one) { return matches(glob, one); }))
      continue;
    std::string message = "--instance \"" + glob +
                          "\" matches no instance for these types and scales on this device; give "
                          "a whole name, or a glob with *, from:";
    for (const Candidate& candidate : candidates) message.append("\n  ").append(candidate.instance);
    throw std::invalid_argument(message);
  }
  std::erase_if(candidates, [&](const Candidate& candidate) {
    return std::ranges::none_of(globs,
                                [&](const std::string& glob) { return matches(glob, candidate); });
  });
  return candidates;
}

/// The problem's tensors on the device, on which the instances take turns.
class Bench {
 public:
  Bench(Operation& operation, const Settings& settings, Context context,
        std::size_t workspace_bytes)
      : operation_(&operation),
        settings_(&settings),
        context_(std::move(context)),
        workspace_(context_.device, workspace_bytes) {
    context_.workspace = workspace_.data();
    context_.workspace_bytes = workspace_.size();
    operation.prepare(coverage_of(settings));
    do {
      calls_.push_back(operation.place(sets_.emplace_back(context_.device)));
    } while (!settings.skips_timing && sets_.size() < tensor_sets_for(sets_.front().bytes()));
  }

  /// What is verified is what the timed calls wrote, unless each adds to the one before.
  void measure(Result& result) {
    const bool verifies = coverage_of(*settings_) != Coverage::none;
    context_.instance = result.candidate.instance;
    if (verifies) sets_.front().poison_outputs();
    if (!settings_->skips_timing) result.microseconds = time_calls(calls_, context_);
    if (sets_.front().restore_updated() || settings_->skips_timing) {
      calls_.front().run(context_);
      synchronize(context_);
    }
    if (verifies) result.accuracy = operation_->verify(sets_.front().read_outputs());
  }

 private:
  const Operation* operation_;
  const Settings* settings_;
  Context context_;
  Buffer workspace_;
  std::vector<TensorSet> sets_;
  std::vector<Call> calls_;
};

}  // namespace

void Settings::declare(Options& options) {
  options.device("--device", device, "Default: the first GPU that is built for, or else the CPU");
  options.size("--threads", threads, "The most CPU threads; 0 follows OpenMP");
  options.texts("--instance", instances, "Names or globs of the instances to take. Default: all");
  options.flag("--list", only_lists, "List the instances, best first, and run nothing");
  options.word("--verify", verify, {"sample", "all", "none"}, "How many outputs to check");
  options.flag("--no-time", skips_timing, "Run each instance once");
  options.flag("--csv", is_csv, "Print CSV instead of a table");
}

Outcome profile(const std::string& name, Operation& operation, const Settings& settings) {
  if (settings.threads > INT_MAX) {
    throw std::invalid_argument("--threads is " + std::to_string(settings.threads) + "; use fewer");
  }
  const Context context{.device = settings.device ? *settings.device : best_device(),
                        .threads = static_cast<int>(settings.threads)};
  operation.complete();
  const Call described = operation.describe();
  const Plan chosen = described.plan(context);
  if (!chosen) throw Error(chosen.status, chosen.refusal);
  const std::vector<Candidate> candidates =
      select(described.instances(context), settings.instances);

  std::optional<Bench> bench;
  if (!settings.only_lists) {
    const Candidate& best = candidates.front();
    if (!best.can_run()) {
      throw std::invalid_argument("--instance selects " + std::string(best.instance) + ", but " +
                                  best.refusal);
    }
    bench.emplace(operation, settings, context, chosen.max_workspace_bytes);
  }

  const Report report({name, operation.summary(), operation.work()}, context, candidates,
                      settings.is_csv);
  report.print_header();
  Outcome outcome = Outcome::success;
  for (const Candidate& candidate : candidates) {
    Result result{.candidate = candidate, .is_default = candidate.instance == chosen.instance};
    if (bench && candidate.can_run()) bench->measure(result);
    report.print(result);
    if (result.is_wrong()) outcome = Outcome::wrong_result;
  }
  return outcome;
}

}  // namespace quantkernels::profiler
