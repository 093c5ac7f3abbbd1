// What the profiler needs to know of an operation. Each has one file, which registers itself.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/options.hpp"
#include "core/tensor_set.hpp"
#include "quantkernels/call.hpp"
#include "reference/accuracy.hpp"

namespace quantkernels::profiler {

/// Any operation's arguments.
struct Call {
  template <class Args>
  explicit Call(const Args& args)
      : plan([args](const Context& context) { return quantkernels::plan(args, context); }),
        instances(
            [args](const Context& context) { return quantkernels::instances(args, context); }),
        run([args](const Context& context) { quantkernels::run(args, context); }) {
    if constexpr (requires { args.batch_invariant; }) is_batch_invariant = args.batch_invariant;
  }

  std::function<Plan(const Context&)> plan;
  std::function<std::vector<Candidate>(const Context&)> instances;
  std::function<void(const Context&)> run;
  bool is_batch_invariant = false;
};

/// What one call does, for its rate.
struct Work {
  static Work flops(double count) { return {count / 1e12, "TFLOP/s"}; }
  static Work bytes(double count) { return {count / 1e9, "GB/s"}; }

  double amount;  ///< The rate of a call that takes a second.
  std::string_view unit;
  double traffic = 0;  ///< Bytes, for a second rate where either arithmetic or memory may limit.
};

/// How many of the outputs are compared with the reference.
enum class Coverage : std::uint8_t { none, sample, all };

/// The methods are called in this order.
class Operation {
 public:
  virtual ~Operation() = default;

  /// Binds the problem's fields to options: those that QK_VERBOSE prints for the operation.
  virtual void declare(Options& options) = 0;
  /// Fills in the defaults that depend on other options.
  virtual void complete() {}
  /// The problem in a line, for the report.
  virtual std::string summary() const = 0;
  /// The call with null pointers, for the library to judge before any memory is spent.
  virtual Call describe() const = 0;
  virtual Work work() const = 0;
  /// Makes the inputs on the host, and what `verify` will need.
  virtual void prepare(Coverage coverage) = 0;
  /// The call on a new copy of the inputs, with new outputs.
  virtual Call place(TensorSet& tensors) const = 0;
  /// `outputs` are in the order that `place` asked for them.
  virtual reference::Accuracy verify(std::span<const HostTensor> outputs) const = 0;
};

struct Registered {
  std::string description;
  std::function<std::unique_ptr<Operation>()> make;
};

/// By name.
inline std::map<std::string, Registered>& operations() {
  static std::map<std::string, Registered> registered;
  return registered;
}

/// At namespace scope: `const Registration<Gemm> gemm("gemm", "Matrix product");`
template <class Derived>
struct Registration {
  Registration(const char* name, const char* description) {
    operations()[name] = {description, [] { return std::make_unique<Derived>(); }};
  }
};

}  // namespace quantkernels::profiler
