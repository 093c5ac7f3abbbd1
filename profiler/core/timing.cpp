#include "core/timing.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <thread>
#include <vector>

namespace quantkernels::profiler {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr std::size_t cycled_bytes = 200'000'000;
constexpr std::size_t max_tensor_sets = 24;
constexpr double batch_microseconds = 2000;
constexpr double max_batch_calls = 2000;
constexpr std::size_t replays = 9;
// Lets a GPU's clock recover, so that a figure does not depend on what ran before.
constexpr std::chrono::milliseconds rest{30};
// After this long, an instance gets only the minimum number of replays.
constexpr std::chrono::seconds patience{3};
constexpr std::size_t fewest_replays = 3;

// A race only ranks instances, so clock drift that they share cancels.
constexpr double race_batch_microseconds = 500;
constexpr std::chrono::milliseconds race_rest{2};
constexpr std::size_t race_rounds = 7;
// How many times slower than the leader an entrant may be and stay in: after a lone call, whose
// time includes its launch, and after each round.
constexpr double lone_margin = 3;
constexpr std::array<double, race_rounds> round_margins{1.6, 1.2, 1.1, 1.1, 1.1, 1.1, 1.1};

Replay repeat_on_cpu(const Batch& batch, const Context& context) {
  return [batch, context] {
    Microseconds elapsed{};
    // The first run wakes the threads. It counts only if it is longer than the rest period.
    for (int run = 0; run < 2 && elapsed < rest; ++run) {
      const Clock::time_point start = Clock::now();
      batch(context);
      elapsed = Clock::now() - start;
    }
    return elapsed.count();
  };
}

Replay record(std::span<const Call> calls, std::size_t count, const Context& context) {
  const Batch batch = [calls, count](const Context& in) {
    for (std::size_t index = 0; index < count; ++index) calls[index % calls.size()].run(in);
  };
  return context.device.kind == DeviceKind::gpu ? capture_graph(batch, context)
                                                : repeat_on_cpu(batch, context);
}

double time_lone_call(std::span<const Call> calls, const Context& context) {
  // A kernel's first call loads it.
  calls.front().run(context);
  synchronize(context);
  return record(calls, 1, context)();
}

std::size_t calls_in(double microseconds, double each) {
  return static_cast<std::size_t>(std::clamp(std::ceil(microseconds / each), 1.0, max_batch_calls));
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

struct Entrant {
  Entrant(std::span<const Call> calls, const Context& pinned)
      : context(pinned),
        lone_time(time_lone_call(calls, pinned)),
        count(calls_in(race_batch_microseconds, lone_time)) {}

  /// Noise only ever adds to a time, so this is what an entrant is dropped by.
  double least_time() const { return times.empty() ? lone_time : std::ranges::min(times); }

  Context context;
  double lone_time;
  std::size_t count;
  Replay replay;
  std::vector<double> times;
};

}  // namespace

std::size_t tensor_sets_for(std::size_t bytes_per_set) {
  return std::min((cycled_bytes - 1) / std::max<std::size_t>(bytes_per_set, 1) + 1,
                  max_tensor_sets);
}

double time_calls(std::span<const Call> calls, const Context& context) {
  std::size_t count = calls_in(batch_microseconds, time_lone_call(calls, context));
  // Again, as a lone call's time is mostly the launch when the kernel is short.
  if (count > 1) count = calls_in(batch_microseconds, record(calls, count, context)() / count);

  const Replay replay = record(calls, count, context);
  const Clock::time_point deadline = Clock::now() + patience;
  std::vector<double> times;
  while (times.size() < (Clock::now() < deadline ? replays : fewest_replays)) {
    std::this_thread::sleep_for(rest);
    times.push_back(replay() / count);
  }
  return median(times);
}

std::vector<double> race(std::span<const Call> calls, std::span<const Context> contexts,
                         std::string_view finisher) {
  std::vector<Entrant> entrants;
  for (const Context& context : contexts) entrants.emplace_back(calls, context);
  std::vector<Entrant*> running;
  running.reserve(entrants.size());
  for (Entrant& entrant : entrants) running.push_back(&entrant);
  const auto drop_beyond = [&](double margin) {
    const double lead = std::ranges::min(running, {}, &Entrant::least_time)->least_time();
    std::erase_if(running, [&](const Entrant* one) {
      return one->least_time() > margin * lead && one->context.instance != finisher;
    });
  };

  drop_beyond(lone_margin);
  for (Entrant* one : running) one->replay = record(calls, one->count, one->context);
  const Clock::time_point deadline = Clock::now() + patience;
  for (std::size_t round = 0; round < (Clock::now() < deadline ? race_rounds : fewest_replays);
       ++round) {
    for (Entrant* one : running) {
      std::this_thread::sleep_for(race_rest);
      one->times.push_back(one->replay() / one->count);
    }
    drop_beyond(round_margins.at(round));
    std::ranges::reverse(running);
  }

  std::vector<double> times;
  times.reserve(entrants.size());
  for (const Entrant& one : entrants) {
    times.push_back(one.times.empty() ? one.lone_time : median(one.times));
  }
  return times;
}

}  // namespace quantkernels::profiler
