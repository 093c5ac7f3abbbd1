#include "dispatch/log.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>

namespace quantkernels::dispatch {
namespace {

struct Client {
  std::mutex mutex;
  std::atomic<qk_logger> logger = nullptr;
  void* user_data = nullptr;
};

constinit Client client;

bool is_verbose() {
  const char* setting = std::getenv("QK_VERBOSE");
  const std::string_view value = setting != nullptr ? setting : "";
  return !value.empty() && value != "0";
}

}  // namespace

void set_logger(qk_logger logger, void* user_data) {
  const std::scoped_lock lock(client.mutex);
  client.logger = logger;
  client.user_data = user_data;
}

bool logs_choices() {
  static const bool verbose = is_verbose();
  return verbose || client.logger != nullptr;
}

void log(const std::string& line) {
  const std::scoped_lock lock(client.mutex);
  if (const qk_logger logger = client.logger) {
    logger(line.c_str(), client.user_data);
  } else {
    std::fputs(("quantkernels: " + line + "\n").c_str(), stderr);
  }
}

}  // namespace quantkernels::dispatch
