// Fits the cost model of Hopper's GEMM to timed tilings, and rewrites its coefficients.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <regex>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "sample.hpp"

namespace quantkernels::gpu::hopper::gemm {
namespace {

using Values = std::array<double, sizeof(Coefficients) / sizeof(double)>;

/// The tilings that compete for one problem, of one type and scale mode, on one device.
struct Contest {
  DeviceProperties device;
  GemmProblem problem;
  std::vector<std::pair<Sample, SharedLayout>> entries;
  double fastest = HUGE_VAL;
};

void read_contests(const std::string& path, std::vector<Contest>& contests) {
  std::ifstream file(path);
  DeviceProperties device;
  with_fields(device, read_from(file));
  std::map<std::tuple<int, int, int, int, Family>, Contest> by_problem;
  for (Sample sample; sample.with_fields(read_from(file)), file;) {
    const auto layout = layout_of(sample.tile, sample.problem(), device, sample.candidate);
    if (!layout) continue;
    Contest& contest =
        by_problem[{sample.m, sample.n, sample.k, sample.groups, family_of(sample.tile)}];
    contest.device = device;
    contest.problem = sample.problem();
    contest.entries.emplace_back(sample, *layout);
    contest.fastest = std::min(contest.fastest, sample.microseconds);
  }
  if (!file.eof() || by_problem.empty())
    throw std::runtime_error(path + " is not a file of timed tilings");
  for (auto& [key, contest] : by_problem) contests.push_back(std::move(contest));
}

struct Score {
  double loss = 0;
  double mean_regret = 0;  ///< The chosen tiling's time over the fastest one's, as a logarithm
  double worst_regret = 0;
};

/// The loss is mostly the regret of a choice that noise may sway, so that it is smooth. The rest
/// keeps the model in real microseconds.
Score score(const std::vector<Contest>& contests, const Values& values) {
  constexpr double noise = 0.02;
  Score total;
  for (const Contest& contest : contests) {
    double weights = 0, weighted_regret = 0, squared_error = 0, least = HUGE_VAL, chosen = 0;
    for (const auto& [sample, layout] : contest.entries) {
      const CostModel model(sample.tile, contest.problem, contest.device,
                            std::bit_cast<Coefficients>(values));
      const double predicted =
          std::log(model.microseconds(sample.candidate, layout) / contest.fastest);
      const double regret = std::log(sample.microseconds / contest.fastest);
      const double weight = std::exp(-std::clamp(predicted, -2.0, 2.0) / noise);
      weights += weight;
      weighted_regret += weight * regret * (1 + 10 * regret);
      squared_error += (predicted - regret) * (predicted - regret);
      if (predicted < least) least = predicted, chosen = regret;
    }
    total.loss += (weighted_regret / weights +
                   1.5 * squared_error / static_cast<double>(contest.entries.size())) /
                  static_cast<double>(contests.size());
    total.mean_regret += chosen / static_cast<double>(contests.size());
    total.worst_regret = std::max(total.worst_regret, chosen);
  }
  return total;
}

/// A search along each coefficient in turn, by factors that grow where they succeed, and then along
/// the whole round's move. A slight pull towards `start` keeps coefficients that cancel in place.
Values fit(const std::vector<Contest>& contests, const Values& start, int rounds) {
  Values values = start;
  double least = score(contests, values).loss;
  const auto improves = [&](const Values& trial) {
    double loss = score(contests, trial).loss;
    for (std::size_t i = 0; i < trial.size(); ++i)
      loss += 2e-4 * std::pow(std::log(trial[i] / start[i]), 2);
    if (loss >= least) return false;
    values = trial;
    least = loss;
    return true;
  };
  Values steps;
  steps.fill(0.1);
  for (int round = 0; round < rounds; ++round) {
    const Values before = values;
    for (std::size_t i = 0; i < values.size(); ++i) {
      Values trial = values;
      trial[i] *= std::exp(steps[i]);
      steps[i] *= improves(trial) ? 1.5 : std::abs(steps[i]) > 0.003 ? -0.7 : -1;
    }
    for (Values trial = values; true;) {
      for (std::size_t i = 0; i < values.size(); ++i) trial[i] *= values[i] / before[i];
      if (!improves(trial)) break;
    }
  }
  return values;
}

void rewrite(const std::string& path, const Values& values) {
  std::string rest = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  std::ostringstream text;
  text.precision(4);
  const std::regex field(R"((double \w+ = )[^;]+)");
  for (const double value : values) {
    std::smatch match;
    if (!std::regex_search(rest, match, field))
      throw std::runtime_error(path + " lacks a coefficient");
    text << match.prefix() << match[1] << value;
    rest = match.suffix();
  }
  std::ofstream(path) << text.str() << rest;
}

}  // namespace
}  // namespace quantkernels::gpu::hopper::gemm

int main(int argc, char** argv) try {
  using namespace quantkernels::gpu::hopper::gemm;
  CLI::App app("Fits the cost model of Hopper's GEMM, and says how well it chooses.");
  std::vector<std::string> paths;
  std::string header;
  int rounds = 0;
  double allowed = HUGE_VAL;
  app.add_option("files", paths, "From qk-time-gemm-tilings")->required()->check(CLI::ExistingFile);
  app.add_option("--rounds", rounds, "Of fitting. With none, it judges the model as it is");
  app.add_option("--write", header, "The path of coefficients.hpp")->check(CLI::ExistingFile);
  app.add_option("--allow", allowed,
                 "Fails if the mean choice is slower than the best by this factor");
  CLI11_PARSE(app, argc, argv);

  std::vector<Contest> contests;
  for (const std::string& path : paths) read_contests(path, contests);
  const Values values = fit(contests, std::bit_cast<Values>(Coefficients{}), rounds);
  const Score result = score(contests, values);
  std::printf(
      "%zu problems. The chosen tiling's time over the fastest: %.3f in the mean, %.3f at worst\n",
      contests.size(), std::exp(result.mean_regret), std::exp(result.worst_regret));
  if (!header.empty()) rewrite(header, values);
  return std::exp(result.mean_regret) <= allowed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
