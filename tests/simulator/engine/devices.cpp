// HIP's calls for devices, their memory and errors.
#include "engine/devices.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/pages.hpp"

namespace simulator {
namespace {

constexpr std::size_t kib = 1024;
constexpr std::array chips{
    Chip{"gfx90a", ":sramecc+:xnack-", 64, 64 * kib, false, true},
    Chip{"gfx942", ":sramecc+:xnack-", 64, 64 * kib, true},
    Chip{"gfx950", ":sramecc+:xnack-", 64, 160 * kib},
    Chip{"gfx1030", "", 32, 64 * kib},
    Chip{"gfx1100", "", 32, 64 * kib},
    Chip{"gfx1201", "", 32, 64 * kib},
    // One that the library has no kernels for.
    Chip{"gfx906", ":sramecc-:xnack-", 64, 64 * kib},
};

// Few, so that small problems reach the code for more tiles than compute units.
constexpr int compute_units = 8;

struct Machine {
  Machine() {
    const char* chosen = std::getenv("QK_SIMULATED_GPUS");  // NOLINT(concurrency-mt-unsafe)
    std::string list = chosen != nullptr ? chosen : QK_DEFAULT_GPUS;
    std::ranges::transform(list, list.begin(), [](unsigned char letter) {
      return letter == ',' || letter == ';' ? ' ' : static_cast<char>(std::tolower(letter));
    });
    std::istringstream words(list);
    for (std::string word; words >> word;) {
      const auto* chip = std::ranges::find(chips, word, &Chip::target);
      if (chip == chips.end()) {
        why_none = "QK_SIMULATED_GPUS has the unknown target " + word;
        gpus.clear();
        return;
      }
      gpus.push_back(chip);
    }
  }

  std::vector<const Chip*> gpus;
  std::string why_none = "QK_SIMULATED_GPUS is empty";
};

const Machine& machine() {
  static const Machine found;
  return found;
}

hipError_t check_index(int device) {
  if (device >= 0 && std::cmp_less(device, machine().gpus.size())) return hipSuccess;
  return fail(hipErrorInvalidDevice, "there is no GPU " + std::to_string(device));
}

/// Ends as near to an untouchable page as hipMalloc's alignment allows.
struct Allocation {
  explicit Allocation(std::size_t bytes)
      : pages(bytes), begin(pages.end() - round_up(bytes, 256)), gap(begin + bytes, pages.end()) {
    // Tests make vast allocations and touch a little of them.
    std::fill_n(begin, std::min<std::size_t>(bytes, 16 << 20), poison);
  }

  Pages pages;
  unsigned char* begin;
  Gap gap;
};

std::mutex allocations_mutex;
std::map<void*, std::unique_ptr<Allocation>> allocations;

thread_local int current_device = 0;
thread_local hipError_t last_error = hipSuccess;
thread_local std::string last_reason;

}  // namespace

const Chip& current_chip() { return *machine().gpus.at(current_device); }

bool loader_reaches_current_chip() {
  static const char* loader = std::getenv("QK_SIMULATED_LOADER");  // NOLINT(concurrency-mt-unsafe)
  if (loader == nullptr || std::string_view(loader) != "strict") return true;
  const auto& gpus = machine().gpus;
  return std::count(gpus.begin(), gpus.begin() + current_device, &current_chip()) == current_device;
}

hipError_t fail(hipError_t error, std::string why) {
  last_reason = std::move(why);
  return last_error = error;
}

}  // namespace simulator

using namespace simulator;  // NOLINT(google-build-using-namespace)

const char* hipGetErrorString(hipError_t error) {
  return error == hipSuccess ? "no error" : last_reason.c_str();
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

hipError_t hipGetDeviceCount(int* count) {
  *count = static_cast<int>(machine().gpus.size());
  return *count > 0 ? hipSuccess : fail(hipErrorNoDevice, machine().why_none);
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  if (const hipError_t error = check_index(device)) return error;
  const Chip& chip = *machine().gpus[device];
  *properties = {.name = {}, .gcnArchName = {}, .multiProcessorCount = compute_units};
  (std::string("Simulated ") + chip.target).copy(properties->name, sizeof(properties->name) - 1);
  (std::string(chip.target) + chip.features)
      .copy(properties->gcnArchName, sizeof(properties->gcnArchName) - 1);
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = current_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  if (const hipError_t error = check_index(device)) return error;
  current_device = device;
  return hipSuccess;
}

hipError_t hipMalloc(void** memory, std::size_t bytes) try {
  auto allocation = std::make_unique<Allocation>(bytes);
  *memory = allocation->begin;
  const std::scoped_lock lock(allocations_mutex);
  allocations.emplace(*memory, std::move(allocation));
  return hipSuccess;
} catch (const std::bad_alloc&) {
  return fail(hipErrorOutOfMemory, "out of memory");
}

hipError_t hipFree(void* memory) {
  if (memory == nullptr) return hipSuccess;
  const std::scoped_lock lock(allocations_mutex);
  const auto entry = allocations.extract(memory);
  if (!entry) return fail(hipErrorInvalidValue, "the pointer is not one that hipMalloc gave");
  if (!entry.mapped()->gap.close()) {
    // Destructors free memory, and would drop an error.
    static_cast<void>(
        std::fputs("wave simulator: an allocation was written past its end\n", stderr));
    std::abort();
  }
  return hipSuccess;
}
