// Attention's backward pass on the CPU, in fp32 whatever the input type.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/attention_backward/worker.hpp"
#include "cpu/threads.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention_backward {
inline namespace HWY_NAMESPACE {

inline void run_tasks(const Call& call, const Schedule& schedule, int threads) {
  Arena size;
  Worker(call, Task{}, size);
  const std::int64_t most_chains = std::max(schedule.of_rows.size(), schedule.chains.size());
  const Scratch scratch(worker_count(most_chains, threads), size.used());
  const auto run_all = [&](const std::vector<Chain>& chains, void (Worker::*step)()) HWY_ATTR {
    parallel_for(std::ssize(chains), threads, [&](std::int64_t index, int worker) HWY_ATTR {
      for (const Task& task : chains[index]) {
        Arena arena = scratch.arena(worker);
        (Worker(call, task, arena).*step)();
      }
    });
  };
  run_all(schedule.of_rows, &Worker::find_statistics);
  run_all(schedule.chains, &Worker::differentiate);
}

inline void sum_sinks(const Call& call, const Schedule& schedule) {
  const AttentionBackwardProblem& problem = call.problem;
  for (int head = 0; head < problem.forward.heads; ++head) {
    double sum = 0;
    for (const Sequence& sequence : schedule.sequences) {
      const RowStatistics* rows = problem.statistics(call.workspace, sequence, head);
      for (int query = 0; query < sequence.queries; ++query) sum += rows[query].grad_sink;
    }
    problem.grad_sinks[head * problem.grad_sinks_stride] = static_cast<float>(sum);
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention_backward
HWY_AFTER_NAMESPACE();

// Dispatch may ask any instance for its verdict, so this part keeps to the baseline instructions.
namespace quantkernels::cpu::attention_backward {
inline namespace HWY_NAMESPACE {

template <class Config>
struct AttentionBackward {
  using Problem = AttentionBackwardProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& /*device*/) {
    return problem.workspace_bytes();
  }

  static void run(const Problem& problem, const Launch& launch) {
    const Schedule schedule(problem, launch.threads);
    const Call call{problem, attention::format_of<typename Config::Input>, launch.workspace,
                    schedule.most_rows};
    run_tasks(call, schedule, launch.threads);
    if (problem.grad_sinks != nullptr) sum_sinks(call, schedule);
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention_backward
