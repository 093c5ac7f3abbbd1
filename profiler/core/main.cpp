// qk-profile's command line. This is the one file that includes CLI11.
#include <CLI/CLI.hpp>
#include <iostream>
#include <new>

#include "core/matrix_query.hpp"
#include "core/operation.hpp"
#include "core/profile.hpp"
#include "core/words.hpp"
#include "quantkernels/device.hpp"

namespace quantkernels::profiler {

void Options::add(const std::string& name, const std::string& form, const std::string& fallback,
                  const std::string& help, const std::function<void(const std::string&)>& read) {
  const auto read_each = [name, read](const CLI::results_t& texts) {
    for (const std::string& text : texts) {
      try {
        read(text);
      } catch (const std::invalid_argument& fix) {
        throw std::invalid_argument(name + " is \"" + text + "\"; " + fix.what());
      }
    }
    return true;
  };
  command_->add_option(name, read_each, help)->type_name(form)->default_str(fallback)->take_all();
}

void Options::flag(const std::string& name, bool& value, const std::string& help) {
  command_->add_flag(name, value, help);
}

void Options::size(const std::string& name, std::int64_t& value, const std::string& help) {
  add(name, "N", std::to_string(value), help,
      [&value](const std::string& text) { value = read_size(text); });
}

void Options::size(const std::string& name, std::optional<std::int64_t>& value,
                   const std::string& help) {
  add(name, "N", "", help, [&value](const std::string& text) { value = read_size(text); });
}

void Options::sizes(const std::string& name, Dims& value, const std::string& help) {
  std::string fallback;
  for (const std::int64_t size : value)
    fallback += (fallback.empty() ? "" : ",") + std::to_string(size);
  add(name, "N,...", fallback, help,
      [&value](const std::string& text) { value = read_sizes(text); });
}

namespace {

std::string either_of(const std::vector<std::string>& choices) {
  std::string form;
  for (const std::string& choice : choices) form += (form.empty() ? "" : "|") + choice;
  return form;
}

}  // namespace

void Options::word(const std::string& name, std::string& value,
                   const std::vector<std::string>& choices, const std::string& help) {
  add(name, either_of(choices), value, help,
      [&value, choices](const std::string& text) { value = read_choice(text, choices); });
}

void Options::type(const std::string& name, DType& value, std::initializer_list<DType> choices,
                   const std::string& help) {
  std::vector<std::string> names;
  for (const DType choice : choices) names.emplace_back(to_string(choice));
  add(name, either_of(names), value == DType::none ? "" : std::string(to_string(value)), help,
      [&value, names](const std::string& text) { value = *dtype_named(read_choice(text, names)); });
}

void Options::device(const std::string& name, std::optional<Device>& value,
                     const std::string& help) {
  add(name, "cpu|gpu|gpu:N", "", help,
      [&value](const std::string& text) { value = read_device(text); });
}

void Options::texts(const std::string& name, std::vector<std::string>& values,
                    const std::string& help) {
  add(name, "TEXT,...", "", help, [&values](const std::string& text) {
    for (const std::string& piece : split(text, ",; ")) values.push_back(piece);
  });
}

namespace {

std::string operation_names() {
  std::vector<std::string> names;
  for (const auto& [name, registered] : operations()) names.push_back(name);
  names.emplace_back("matrix");
  return either_of(names);
}

Outcome run_command(int count, char** arguments) {
  CLI::App program("Lists, verifies and times quantkernels' instances for one problem.",
                   "qk-profile");
  program.set_version_flag("--version", std::string(build_info().version));
  program.ignore_case()->require_subcommand(0, 1)->option_defaults()->ignore_case();
  Settings settings;
  for (const auto& [name, registered] : operations()) {
    CLI::App& command = *program.add_subcommand(name, registered.description);
    Options options(command);
    command.option_defaults()->group("Problem");
    registered.operation->declare(options);
    command.option_defaults()->group("Run");
    settings.declare(options);
  }
  MatrixQuery matrix;
  Options matrix_options(*program.add_subcommand("matrix", "List the matrix instructions"));
  matrix.declare(matrix_options);

  try {
    program.parse(count, arguments);
  } catch (const CLI::Success& request) {
    program.exit(request);
    return Outcome::success;
  } catch (const CLI::ParseError& error) {
    if (!program.get_subcommands().empty()) {
      throw std::invalid_argument(std::string(error.what()) + "; --help lists the options");
    }
  }
  if (program.get_subcommands().empty()) {
    const std::string given = count > 1 ? "\"" + std::string(arguments[1]) + "\"" : "missing";
    throw std::invalid_argument("the operation is " + given + "; start with " + operation_names());
  }
  const std::string name = program.get_subcommands().front()->get_name();
  if (name == "matrix") {
    matrix.print();
    return Outcome::success;
  }
  return profile(name, *operations().at(name).operation, settings);
}

}  // namespace
}  // namespace quantkernels::profiler

int main(int count, char** arguments) {
  using namespace quantkernels::profiler;
  try {
    return static_cast<int>(run_command(count, arguments));
  } catch (const std::bad_alloc&) {
    std::cerr << "qk-profile: the host is out of memory; use a smaller problem, or --list\n";
  } catch (const std::exception& error) {
    std::cerr << "qk-profile: " << error.what() << "\n";
  }
  return static_cast<int>(Outcome::error);
}
