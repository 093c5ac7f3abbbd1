// The one file that includes CLI11.
#include "core/command_line.hpp"

#include <CLI/CLI.hpp>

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
    const std::vector<std::string> pieces = split(text, ",; ");
    if (pieces.empty()) throw std::invalid_argument("give a value, or leave the option out");
    values.insert(values.end(), pieces.begin(), pieces.end());
  });
}

void Options::path(const std::string& name, std::string& value, const std::string& help) {
  add(name, "FILE", "", help, [&value](const std::string& text) {
    if (text.empty()) throw std::invalid_argument("name a file");
    value = text;
  });
  command_->get_option(name)->required()->multi_option_policy(CLI::MultiOptionPolicy::Throw);
}

namespace {

std::string command_names() {
  std::vector<std::string> names;
  for (const auto& [name, registered] : operations()) names.push_back(name);
  names.insert(names.end(), {"matrix", "tune"});
  return either_of(names);
}

/// `parse` hands the program its arguments.
Command read(const std::function<void(CLI::App&)>& parse) {
  CLI::App program("Lists, verifies, times and tunes quantkernels' instances.", "qk-profile");
  program.set_version_flag("--version", std::string(build_info().version));
  program.ignore_case()->require_subcommand(0, 1)->option_defaults()->ignore_case();
  Command command;
  std::map<std::string, std::unique_ptr<Operation>> made;
  for (const auto& [name, registered] : operations()) {
    CLI::App& subcommand = *program.add_subcommand(name, registered.description);
    Options options(subcommand);
    subcommand.option_defaults()->group("Problem");
    (made[name] = registered.make())->declare(options);
    subcommand.option_defaults()->group("Run");
    command.settings.declare(options);
  }
  Options matrix_options(*program.add_subcommand("matrix", "List the matrix instructions"));
  command.matrix.declare(matrix_options);
  Options tune_options(*program.add_subcommand("tune", "Save the fastest instances for a list"));
  command.tune.declare(tune_options);

  try {
    parse(program);
  } catch (const CLI::Success& request) {
    program.exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    if (!program.get_subcommands().empty()) {
      throw std::invalid_argument(std::string(error.what()) + "; --help lists the options");
    }
  }
  if (program.get_subcommands().empty()) {
    const std::vector<std::string> given = program.remaining();
    throw std::invalid_argument("the operation is " +
                                (given.empty() ? "missing" : "\"" + given.front() + "\"") +
                                "; start with " + command_names());
  }
  command.name = program.get_subcommands().front()->get_name();
  command.operation = std::move(made[command.name]);
  return command;
}

}  // namespace

Command read_command(int count, char** arguments) {
  return read([&](CLI::App& program) { program.parse(count, arguments); });
}

Command read_problem(const std::string& line) {
  Command command = read([&](CLI::App& program) { program.parse(line); });
  if (!command.operation) throw std::invalid_argument("it is not a problem; remove it");
  return command;
}

}  // namespace quantkernels::profiler
