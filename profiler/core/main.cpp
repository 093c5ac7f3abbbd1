#include <iostream>
#include <new>

#include "core/command_line.hpp"

namespace quantkernels::profiler {
namespace {

Outcome carry_out(const Command& command) {
  if (command.operation) return profile(command.name, *command.operation, command.settings);
  if (command.name == "tune") return tune(command.tune);
  if (command.name == "matrix") command.matrix.print();
  return Outcome::success;
}

}  // namespace
}  // namespace quantkernels::profiler

int main(int count, char** arguments) {
  using namespace quantkernels::profiler;
  try {
    return static_cast<int>(carry_out(read_command(count, arguments)));
  } catch (const std::bad_alloc&) {
    std::cerr << "qk-profile: the host is out of memory; use a smaller problem, or --list\n";
  } catch (const std::exception& error) {
    std::cerr << "qk-profile: " << error.what() << "\n";
  }
  return static_cast<int>(Outcome::error);
}
