// Declaring an operation's options, without the cost of including CLI11.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "formats/traits.hpp"
#include "generated/accepted.hpp"
#include "quantkernels/call.hpp"
#include "quantkernels/tensor.hpp"

namespace CLI {
class App;
}

namespace quantkernels::profiler {

/// Each method binds an option to a variable, whose value is the default. An empty one has a
/// default that depends on other options, which `help` should state.
class Options {
 public:
  explicit Options(CLI::App& command) : command_(&command) {}

  void flag(const std::string& name, bool& value, const std::string& help);
  /// A whole number, from 0.
  void size(const std::string& name, std::int64_t& value, const std::string& help);
  void size(const std::string& name, std::optional<std::int64_t>& value, const std::string& help);
  /// Sizes separated by ',' or 'x'.
  void sizes(const std::string& name, Dims& value, const std::string& help);
  /// One of `choices`, whatever its letter case and separators.
  void word(const std::string& name, std::string& value, const std::vector<std::string>& choices,
            const std::string& help);
  void type(const std::string& name, DType& value, std::initializer_list<DType> choices,
            const std::string& help);
  /// "cpu", "gpu" or "gpu:N".
  void device(const std::string& name, std::optional<Device>& value, const std::string& help);
  /// May be repeated, or separated by ','.
  void texts(const std::string& name, std::vector<std::string>& values, const std::string& help);
  /// Required. A name without dashes is a positional argument.
  void path(const std::string& name, std::string& value, const std::string& help);

 private:
  /// `read` throws std::invalid_argument with the fix.
  void add(const std::string& name, const std::string& form, const std::string& fallback,
           const std::string& help, const std::function<void(const std::string&)>& read);

  CLI::App* command_;
};

/// The enumerator that a checked `word` names. They must count from 0.
template <class Enum>
Enum named(const std::string& name) {
  int value = 0;
  while (to_string(static_cast<Enum>(value)) != name) ++value;
  return static_cast<Enum>(value);
}

}  // namespace quantkernels::profiler
