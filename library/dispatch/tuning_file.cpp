#include "dispatch/tuning_file.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>
#include <system_error>

#include "base/messages.hpp"

namespace quantkernels::dispatch {
namespace {

using Json = nlohmann::json;

constexpr const char* format_name = "quantkernels tuning";
constexpr int format_version = 1;
constexpr std::size_t max_mebibytes = 64;
constexpr std::size_t max_bytes = max_mebibytes << 20U;

constexpr std::array<std::string_view, 3> file_fields{"format", "version", "entries"};
constexpr std::array<std::string_view, 6> entry_fields{
    "device", "problem", "instance", "microseconds", "default_instance", "default_microseconds"};

[[noreturn]] void fail_to_read() {
  fail(Status::invalid, "cannot be read ({})", std::generic_category().message(errno));
}

std::string contents_of(const std::string& path) {
  const auto close = [](std::FILE* open) { std::fclose(open); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  if (!file) fail_to_read();
  std::string text;
  std::array<char, 4096> piece{};
  while (std::feof(file.get()) == 0) {
    text.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
    if (std::ferror(file.get()) != 0) fail_to_read();
    if (text.size() > max_bytes) fail(Status::invalid, "is larger than {} MiB", max_mebibytes);
  }
  return text;
}

Json parsed(const std::string& text) try {
  // The parser would take a zero byte for the end, and a crash can leave a file full of them.
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    fail(Status::invalid, "is not UTF-8 text (byte {} is zero)", zero + 1);
  }
  return Json::parse(text);
} catch (const Json::exception& error) {
  // "[json.exception.parse_error.101] parse error at line 1, column 2: ...; last read: <bytes>"
  std::string_view message = error.what();
  message.remove_prefix(message.find("] ") + 2);
  fail(Status::invalid, "is not valid JSON ({:.200})", message.substr(0, message.find("; last")));
}

/// An object of the file, whose faults are reported under its name.
class Fields {
 public:
  Fields(const Json& object, std::string name, std::span<const std::string_view> known)
      : object_(&object), name_(std::move(name)) {
    if (!object.is_object()) {
      fail(Status::invalid, "has a JSON {} as {}, where an object belongs", object.type_name(),
           name_);
    }
    for (const auto& field : object.items()) {
      if (std::ranges::find(known, field.key()) != known.end()) continue;
      fail(Status::invalid, "has the field \"{:.100}\" in {}, whose fields are {}", field.key(),
           name_, fmt::join(known, ", "));
    }
  }

  bool has(const char* key) const { return object_->contains(key); }

  const Json& get(const char* key, std::string_view type) const {
    if (!has(key)) fail(Status::invalid, "lacks \"{}\" in {}", key, name_);
    const Json& value = object_->at(key);
    if (value.type_name() != type) {
      fail(Status::invalid, "has a JSON {} as \"{}\" in {}, where a JSON {} belongs",
           value.type_name(), key, name_, type);
    }
    return value;
  }

  std::string text(const char* key) const { return get(key, "string").get<std::string>(); }
  double number_or_zero(const char* key) const {
    return has(key) ? get(key, "number").get<double>() : 0;
  }

 private:
  const Json* object_;
  std::string name_;
};

/// In lower case with single spaces, as the library writes problems and names.
std::string tidied(const std::string& text) {
  std::istringstream words(text);
  std::string tidy;
  for (std::string word; words >> word;) tidy += (tidy.empty() ? "" : " ") + word;
  for (char& letter : tidy) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return tidy;
}

void require_format(const Json& file) {
  if (!file.contains("format") || file.at("format") != format_name) {
    fail(Status::invalid, R"(lacks "format": "{}")", format_name);
  }
  if (!file.contains("version") || !file.at("version").is_number_unsigned() ||
      file.at("version") == 0) {
    fail(Status::invalid, R"(lacks a whole number from 1 as its "version")");
  }
  if (const auto version = file.at("version").get<std::uint64_t>(); version > format_version) {
    fail(Status::unsupported, "is of version {}, and this release reads up to {}", version,
         format_version);
  }
}

std::vector<TunedProblem> entries_of(const Json& file) {
  require_format(file);
  std::vector<TunedProblem> entries;
  const Fields top(file, "the top level", file_fields);
  for (const Json& object : top.get("entries", "array")) {
    const Fields entry(object, formatted("entry {}", entries.size() + 1), entry_fields);
    entries.push_back(
        {.device = entry.text("device"),
         .problem = tidied(entry.text("problem")),
         .instance = tidied(entry.text("instance")),
         .microseconds = entry.number_or_zero("microseconds"),
         .default_instance = entry.has("default_instance") ? entry.text("default_instance") : "",
         .default_microseconds = entry.number_or_zero("default_microseconds")});
  }
  return entries;
}

/// One line, so that tools made for lines can compare and edit the file.
std::string line_of(const TunedProblem& entry) {
  std::string line;
  const auto add = [&](const char* key, const Json& value) {
    line += formatted("{}\"{}\": {}", line.empty() ? "" : ", ", key, value.dump());
  };
  add("device", entry.device);
  add("problem", entry.problem);
  add("instance", entry.instance);
  if (entry.microseconds != 0) add("microseconds", entry.microseconds);
  if (!entry.default_instance.empty()) add("default_instance", entry.default_instance);
  if (entry.default_microseconds != 0) add("default_microseconds", entry.default_microseconds);
  return "\n    {" + line + "}";
}

}  // namespace

std::string tuning_device_name(std::string_view name, std::string_view target, int gpu_units) {
  return gpu_units == 0 ? formatted("{} ({})", name, target)
                        : formatted("{} ({}, {} units)", name, target, gpu_units);
}

std::vector<TunedProblem> read_tuning_file(const std::string& path) try {
  return entries_of(parsed(contents_of(path)));
} catch (const Error& fault) {
  fail(fault.status(), "the tuning file \"{}\" {}; {}", path, fault.what(),
       fault.status() == Status::unsupported
           ? "upgrade the library"
           : "check the path, mend the file, or make a new one with qk-profile tune");
}

std::string tuning_file_text(std::span<const TunedProblem> entries) {
  std::vector<std::string> lines;
  for (const TunedProblem& entry : entries) lines.push_back(line_of(entry));
  std::string text =
      formatted("{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"entries\": [{}\n  ]\n}}\n",
                format_name, format_version, fmt::join(lines, ","));
  if (text.size() > max_bytes) {
    fail(Status::invalid, "a tuning file holds at most {} MiB; start another", max_mebibytes);
  }
  return text;
}

}  // namespace quantkernels::dispatch
