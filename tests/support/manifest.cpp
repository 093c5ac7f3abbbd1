#include "support/manifest.hpp"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace quantkernels::test {
namespace {

Instance instance_from(const nlohmann::json& entry) {
  const auto text = [&](const char* key) {
    return entry.at(key).is_null() ? std::string() : entry.at(key).get<std::string>();
  };
  Instance instance{.name = text("name"),
                    .operation = text("operation"),
                    .kernel = text("kernel"),
                    .types = {},
                    .scale_mode = text("scale_mode"),
                    .tile = {},
                    .target = text("target")};
  for (const auto& type : entry.at("types").items()) {
    instance.types[type.key()] = dtype_named(type.value().get<std::string>()).value_or(DType::none);
  }
  for (const auto& field : entry.at("tile").items()) {
    instance.tile[field.key()] = field.value().get<int>();
  }
  return instance;
}

nlohmann::json read_manifest() {
  const std::string path = build_path("generated/manifest.json");
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path + "; keep generated/ beside bin/");
  return nlohmann::json::parse(file);
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Instance& instance) {
  return stream << instance.name;
}

std::vector<Instance> instances_of(std::string_view operation) {
  static const nlohmann::json manifest = read_manifest();
  std::vector<Instance> instances;
  for (const nlohmann::json& entry : manifest.at("instances")) {
    Instance instance = instance_from(entry);
    if (instance.operation == operation) instances.push_back(std::move(instance));
  }
  return instances;
}

std::string build_path(std::string_view relative) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / relative;
}

}  // namespace quantkernels::test
