#include "engine/grid.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>

#include "engine/devices.hpp"
#include "engine/parallel.hpp"
#include "engine/sanitizer.hpp"

namespace simulator {
namespace {

constexpr std::array<std::string_view, 3> order_names{"ascending", "descending", "shuffled"};

/// The handler is reset on entry, so the access is repeated and ends the program.
void report_stray_access(int /*signal*/, siginfo_t* access, void* /*context*/) {
  if (!is_in_kernel()) return;
  // The host reports a misaligned vector access without its address.
  dprintf(STDERR_FILENO, "wave simulator: block %u, thread %u made %s access at %p\n", block_id(),
          thread_id(), access->si_code == SI_KERNEL ? "a misaligned or wild" : "an out-of-bounds",
          access->si_addr);
}

void watch_for_stray_accesses() {
  if constexpr (has_address_sanitizer) return;  // Its own report says more.
  struct sigaction action{};
  action.sa_sigaction = report_stray_access;
  action.sa_flags = static_cast<int>(SA_SIGINFO | SA_RESETHAND);
  sigaction(SIGSEGV, &action, nullptr);
}

hipError_t check_launch(const Dispatch& dispatch) {
  const std::string target = dispatch.chip->target;
  if (target != dispatch.kernel->target) {
    return fail(hipErrorNoBinaryForGpu, std::string("a kernel for ") + dispatch.kernel->target +
                                            " cannot run on " + target);
  }
  if (!loader_reaches_current_chip()) {
    return fail(hipErrorNoBinaryForGpu, "no kernel image is available");
  }
  const std::uint64_t threads = std::uint64_t{dispatch.blocks} * dispatch.threads;
  if (threads == 0 || threads > UINT32_MAX || dispatch.threads > max_threads ||
      dispatch.dynamic_lds_bytes > dispatch.chip->lds_bytes) {
    return fail(hipErrorInvalidConfiguration,
                target + " cannot launch " + std::to_string(dispatch.blocks) + " blocks of " +
                    std::to_string(dispatch.threads) + " threads with " +
                    std::to_string(dispatch.dynamic_lds_bytes) + " bytes of LDS");
  }
  return hipSuccess;
}

}  // namespace

hipError_t run_grid(const Dispatch& dispatch) {
  static std::once_flag watching;
  std::call_once(watching, watch_for_stray_accesses);
  if (const hipError_t error = check_launch(dispatch)) return error;

  const char* pinned = std::getenv("QK_SIMULATED_ORDER");  // NOLINT(concurrency-mt-unsafe)
  static std::atomic<std::size_t> launches{0};
  const std::size_t first_order = pinned != nullptr
                                      ? std::ranges::find(order_names, pinned) - order_names.begin()
                                      : launches++ % order_names.size();
  if (first_order == order_names.size()) {
    return fail(hipErrorInvalidValue, std::string("QK_SIMULATED_ORDER is ") + pinned +
                                          "; use ascending, descending or shuffled");
  }

  std::atomic<bool> has_failed{false};
  std::string first_fault;
  for_each_in_parallel(dispatch.blocks, [&](unsigned step) {
    if (has_failed) return;
    const unsigned index = first_order == 1 ? dispatch.blocks - 1 - step : step;
    const std::size_t order = (first_order + (pinned != nullptr ? 0 : step)) % order_names.size();
    const std::string fault = run_block(dispatch, index, static_cast<Order>(order));
    if (!fault.empty() && !has_failed.exchange(true)) {
      first_fault = "block " + std::to_string(index) + ", " + fault;
    }
  });
  return has_failed ? fail(hipErrorLaunchFailure, first_fault) : hipSuccess;
}

}  // namespace simulator
