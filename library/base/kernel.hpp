// What a kernel is given, and what it answers. A kernel is a class template over one config struct:
//
//   using Problem = ...;
//   static Refusal check(const Problem&, const DeviceProperties&);
//   static Tier tier(const Problem&);  // optional
//   static double cost(const Problem&, const DeviceProperties&);  // optional
//   static std::size_t workspace_bytes(const Problem&, const DeviceProperties&);  // optional
//   static std::size_t max_workspace_bytes(const Problem&, const DeviceProperties&);  // optional
//   static bool needs_workspace(const Problem&);  // optional; if not, it only runs faster with it
//   static void run(const Problem&, const Launch&);
//
// Of the instances that do not refuse, the best tier wins, then the device's best target, and then
// the least `cost`, in microseconds. A kernel with no rival on its target needs no cost.
// `max_workspace_bytes` is enough for every smaller problem too; without it, `workspace_bytes` must
// be. Both are also asked about problems that `check` refuses. Only `run` is spared empty problems
// and null pointers.
#pragma once

#include <array>
#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/device_model.hpp"
#include "generated/scale_modes.hpp"
#include "quantkernels/call.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::inline base {

struct DeviceProperties {
  bool is_gpu = false;
  int index = 0;
  std::string name;
  std::vector<std::string> targets;  ///< Those whose code it runs, best first.
  int compute_units = 0;             ///< Multiprocessors, or the CPU's default number of threads.
  DeviceModel model{};

  /// Bytes per microsecond, of all the compute units together.
  double dram_rate() const { return compute_units * model.dram_rate; }
  double l2_rate() const { return compute_units * model.l2_rate(); }
};

/// Best first. Dispatch gives the first and the last.
enum class Tier : std::uint8_t { tuned, preferred, ordinary, fallback, refused };

/// Where a GPU reports an index that is out of range.
struct IndexErrorFlag {
  qk_index_error* word;  ///< Null if the caller does not ask.

  /// A plain store, which pinned host memory takes too.
  QK_HOST_DEVICE void raise(IndexError error) const {
    if (word != nullptr) *word = static_cast<qk_index_error>(error);
  }
};

/// A call's resources. On a GPU, its device is the current one.
struct Launch {
  const DeviceProperties& device;
  void* stream;
  void* workspace;
  std::size_t workspace_bytes;
  int threads;  ///< On the CPU, at least 1.
  IndexErrorFlag index_error;
};

/// Why a kernel cannot run a problem; empty when it can. It is formatted only if someone asks.
struct Refusal {
  /// Fills one `{}` of the format.
  struct Value {
    Value() = default;
    Value(const char* literal) : text(literal) {}
    template <std::integral Integer>
    Value(Integer integer) : number(static_cast<std::int64_t>(integer)) {}

    const char* text = nullptr;
    std::int64_t number = 0;
  };

  const char* format = nullptr;
  std::array<Value, 4> values{};

  explicit operator bool() const { return format != nullptr; }
};

/// `refuse("q has head size {}, and this instance takes at most {}", size, limit)`
template <class... Values>
Refusal refuse(const char* format, Values... values) {
  return {format, {values...}};
}

/// The operands that an instance is compiled for, and that a problem must match.
struct InstanceKey {
  std::array<OperandFormat, 3> operands{};  ///< In the order of the operation's roles; then none.

  explicit InstanceKey(std::array<DType, 3> by_role, const ScaleFormats& scales = {}) {
    for (std::size_t role = 0; role < operands.size(); ++role) {
      operands[role] = {by_role[role], scales[role]};
    }
  }
  template <class Mode>
  InstanceKey(std::array<DType, 3> by_role, Mode mode)
      : InstanceKey(by_role, scale_modes<Mode>.at(static_cast<std::size_t>(mode))) {}

  auto operator<=>(const InstanceKey&) const = default;
};

}  // namespace quantkernels::inline base
