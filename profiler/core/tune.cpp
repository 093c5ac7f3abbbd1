#include "core/tune.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <iostream>
#include <set>
#include <stdexcept>
#include <system_error>

#include "core/bench.hpp"
#include "core/command_line.hpp"
#include "core/problem_list.hpp"
#include "core/tuning_output.hpp"
#include "quantkernels/log.h"
#include "quantkernels/tuning.hpp"

namespace quantkernels::profiler {
namespace {

using dispatch::TunedProblem;

// A smaller gain than this is as likely to be noise.
constexpr double least_gain = 1.02;

double time_of(const Result& result) { return result.microseconds.value_or(0); }

ProblemList read_list(const std::string& path) try {
  std::ifstream file;
  if (path != "-") {
    file.open(path);
    if (!file) {
      throw std::invalid_argument("cannot be read (" + std::generic_category().message(errno) +
                                  ")");
    }
  }
  ProblemList list = read_problem_list(path != "-" ? file : std::cin);
  if (list.problems.empty()) {
    throw std::invalid_argument(
        "holds no problem; give the standard error of a run with QK_VERBOSE=1, or lines such as "
        "\"gemm --m 64 --n 4096 --k 7168\"");
  }
  return list;
} catch (const std::invalid_argument& fault) {
  throw std::invalid_argument(fmt::format("the list \"{}\" {}", path, fault.what()));
}

/// A line of the list that the library has accepted. It holds no tensors until it is run.
class Trial {
 public:
  Trial(const ListedProblem& listed, const Settings& overrides)
      : command_(read_problem(listed.command)) {
    Settings& settings = command_.settings;
    if (listed.is_logged) {
      problem_ = logged_problem(listed.command);
      if (!problem_) throw std::invalid_argument("the line is cut short; remove it");
    }
    if (overrides.device) settings.device = overrides.device;
    if (overrides.threads != 0) settings.threads = overrides.threads;
    settings.instances = overrides.instances;
    settings.verify = overrides.verify;
    selection_ = select_instances(*command_.operation, settings);
    std::erase_if(selection_.candidates, [](const Candidate& one) { return !one.can_run(); });
  }

  std::string device() const {
    const Device which = selection_.context.device;
    const DeviceInfo info = device_info(which);
    return dispatch::tuning_device_name(info.name, info.target,
                                        which.kind == DeviceKind::gpu ? info.compute_units : 0);
  }

  /// For a typed line, known once it has run.
  const std::optional<std::string>& problem() const { return problem_; }

  bool is_batch_invariant() const { return command_.operation->describe().is_batch_invariant; }

  /// Best first. They are verified in that order, until one is right.
  std::vector<Result> run() {
    Bench bench(*command_.operation, {command_.settings.coverage(), true}, selection_.context,
                selection_.plan.max_workspace_bytes);
    if (!problem_) problem_ = problem_as_logged(bench);
    std::vector<Result> results;
    results.reserve(selection_.candidates.size());
    for (const Candidate& candidate : selection_.candidates) {
      results.push_back(
          {.candidate = candidate, .is_default = candidate.instance == selection_.plan.instance});
    }
    bench.race(results);
    std::ranges::stable_sort(results, {}, [](const Result& result) {
      return time_of(result) / (result.is_default ? least_gain : 1);
    });
    for (Result& result : results) {
      bench.verify(result);
      if (!result.is_wrong()) break;
    }
    return results;
  }

 private:
  std::optional<std::string> problem_as_logged(Bench& bench) const {
    struct Capture {
      Capture() {
        qk_set_logger([](const char* text, void* to) { *static_cast<std::string*>(to) = text; },
                      &line);
      }
      Capture(const Capture&) = delete;
      Capture& operator=(const Capture&) = delete;
      ~Capture() { qk_set_logger(nullptr, nullptr); }

      std::string line;
    } capture;
    bench.run(selection_.candidates.front());
    return logged_problem(capture.line.substr(capture.line.find(' ')));
  }

  Command command_;
  Selection selection_;
  std::optional<std::string> problem_;
};

/// Those worth timing. A log of several GPUs of one model repeats its problems.
std::vector<ListedProblem> check_lines(const ProblemList& list, const TuneSettings& settings) {
  std::vector<ListedProblem> distinct;
  std::set<std::pair<std::string, std::string>> seen;
  for (const ListedProblem& listed : list.problems) {
    try {
      const Trial trial(listed, settings.run);
      if (seen.emplace(trial.device(), trial.problem().value_or(listed.command)).second) {
        distinct.push_back(listed);
      }
    } catch (const std::exception& fault) {
      throw std::invalid_argument(
          fmt::format("line {} of \"{}\": {}", listed.line, settings.problems, fault.what()));
    }
  }
  return distinct;
}

double hundredths(double microseconds) { return std::round(microseconds * 100) / 100; }

/// `results` is not empty, and is best first.
TunedProblem winner_of(const Trial& trial, std::span<const Result> results) {
  const Result& best = results.front();
  TunedProblem entry{.device = trial.device(),
                     .problem = trial.problem().value_or(""),
                     .instance = std::string(best.candidate.instance),
                     .microseconds = hundredths(time_of(best))};
  if (const auto usual = std::ranges::find_if(results, &Result::is_default);
      usual != results.end()) {
    entry.default_instance = usual->candidate.instance;
    entry.default_microseconds = hundredths(time_of(*usual));
  }
  return entry;
}

std::string verdict_on(const TunedProblem& entry) {
  std::string time = fmt::format("  {}: {:.2f} us", entry.instance, entry.microseconds);
  if (entry.default_instance.empty()) return time;
  if (entry.default_instance == entry.instance) return time + ", the default";
  return fmt::format("{}, against {:.2f} for the default {}", time, entry.default_microseconds,
                     entry.default_instance);
}

}  // namespace

void TuneSettings::declare(Options& options) {
  options.path("problems", problems, "A log of QK_VERBOSE=1, or a command a line; - is stdin");
  options.path("--out", out, "The tuning file to make, or to add to");
  options.flag("--show-all", shows_losers, "Print every instance's time, not only the winner's");
  run.declare_choice(options, "Default: each line's own, or else the first GPU or the CPU");
}

Outcome tune(const TuneSettings& settings) {
  clear_tuning();  // QK_TUNING_FILE would change what the default is.
  const TuningOutput output(settings.out);
  const ProblemList list = read_list(settings.problems);
  const std::vector<ListedProblem> problems = check_lines(list, settings);
  if (list.other_lines != 0) {
    print_line(fmt::format("Lines that hold no problem are passed over: {}, from line {}.",
                           list.other_lines, list.first_other_line));
  }

  Outcome outcome = Outcome::success;
  int saved = 0;
  int improved = 0;
  for (std::size_t index = 0; index < problems.size(); ++index) {
    Trial trial(problems[index], settings.run);
    print_line(fmt::format("[{}/{}] {}", index + 1, problems.size(),
                           trial.problem().value_or(problems[index].command)));
    if (trial.is_batch_invariant()) {
      print_line("  not tuned, as a batch-invariant call must keep its instance at every size");
      continue;
    }
    std::vector<Result> results = trial.run();
    for (const Result& result : results) {
      if (!result.is_wrong() || !result.accuracy) continue;
      print_line(
          fmt::format("  {}: FAIL: {}", result.candidate.instance, result.accuracy->describe()));
      outcome = Outcome::wrong_result;
    }
    std::erase_if(results, [](const Result& result) { return result.is_wrong(); });
    if (results.empty()) continue;

    const TunedProblem entry = winner_of(trial, results);
    output.save(entry);
    print_line(verdict_on(entry));
    if (settings.shows_losers) {
      for (const Result& result : std::span(results).subspan(1)) {
        print_line(fmt::format("    {}: {:.2f} us", result.candidate.instance, time_of(result)));
      }
    }
    ++saved;
    improved += entry.instance != entry.default_instance ? 1 : 0;
  }
  print_line(fmt::format("Saved to {}: {} of {} problems, {} with a new choice.", settings.out,
                         saved, problems.size(), improved));
  return outcome;
}

}  // namespace quantkernels::profiler
