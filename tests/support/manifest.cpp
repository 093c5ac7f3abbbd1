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

std::vector<Instance> read_manifest() {
  // Found from the executable, so that the build folder can be moved.
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const std::string path = build / "generated/manifest.json";
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path + "; keep generated/ beside bin/");
  const nlohmann::json manifest = nlohmann::json::parse(file);
  std::vector<Instance> instances;
  for (const nlohmann::json& entry : manifest.at("instances")) {
    instances.push_back(instance_from(entry));
  }
  return instances;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Instance& instance) {
  return stream << instance.name;
}

const std::vector<Instance>& built_instances() {
  static const std::vector<Instance> instances = read_manifest();
  return instances;
}

std::vector<Instance> instances_of(std::string_view operation) {
  std::vector<Instance> instances;
  for (const Instance& instance : built_instances()) {
    if (instance.operation == operation) instances.push_back(instance);
  }
  return instances;
}

}  // namespace quantkernels::test
