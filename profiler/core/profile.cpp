#include "core/profile.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <climits>
#include <stdexcept>

#include "core/bench.hpp"
#include "core/report.hpp"

namespace quantkernels::profiler {
namespace {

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

}  // namespace

void Settings::declare(Options& options) {
  declare_choice(options, "Default: the first GPU that is built for, or else the CPU");
  options.flag("--list", only_lists, "List the instances, best first, and run nothing");
  options.flag("--no-time", skips_timing, "Run each instance once");
  options.flag("--csv", is_csv, "Print CSV instead of a table");
}

void Settings::declare_choice(Options& options, const std::string& device_help) {
  options.device("--device", device, device_help);
  options.size("--threads", threads, "The most CPU threads; 0 follows OpenMP");
  options.texts("--instance", instances, "Names or globs of the instances to take. Default: all");
  options.word("--verify", verify, {"sample", "all", "none"}, "How many outputs to check");
}

Coverage Settings::coverage() const {
  if (verify == "none") return Coverage::none;
  return verify == "all" ? Coverage::all : Coverage::sample;
}

Selection select_instances(Operation& operation, const Settings& settings) {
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
  if (const Candidate& best = candidates.front(); !settings.only_lists && !best.can_run()) {
    throw std::invalid_argument("--instance selects " + std::string(best.instance) + ", but " +
                                best.refusal);
  }
  return {context, chosen, candidates};
}

Outcome profile(const std::string& name, Operation& operation, const Settings& settings) {
  const auto [context, chosen, candidates] = select_instances(operation, settings);
  std::optional<Bench> bench;
  if (!settings.only_lists) {
    bench.emplace(operation, Bench::Method{settings.coverage(), !settings.skips_timing}, context,
                  chosen.max_workspace_bytes);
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
