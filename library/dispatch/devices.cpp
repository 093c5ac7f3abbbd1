#include "dispatch/devices.hpp"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "base/messages.hpp"
#include "cpu/processor.hpp"
#include "formats/built_types.hpp"
#include "gpu/arch/runtime.hpp"
#include "quantkernels/matrix_table.hpp"

namespace quantkernels::dispatch {
namespace {

const DeviceProperties& gpu_properties(int index) {
  // Examining a GPU is slow, so one that is never used is never examined.
  struct Slot {
    std::once_flag examined;
    DeviceProperties properties;
  };
  static std::vector<Slot> slots(gpu::inventory().count);

  if (slots.empty()) {
    const bool has_runtime = !std::string_view(QK_GPU_RUNTIME).empty();
    fail(has_runtime ? Status::device_error : Status::not_built,
         "the context asks for GPU {}, but {}", index, gpu::inventory().why_none);
  }
  if (index < 0 || std::cmp_greater_equal(index, slots.size())) {
    fail(Status::invalid, "the context asks for GPU {}, but this machine's are numbered 0 to {}",
         index, slots.size() - 1);
  }
  Slot& slot = slots[index];
  std::call_once(slot.examined, [&] { slot.properties = gpu::examine(index); });
  return slot.properties;
}

}  // namespace

const DeviceProperties& properties_of(qk_device device) {
  if (device.kind == QK_DEVICE_GPU) return gpu_properties(device.index);
  if (device.kind != QK_DEVICE_CPU) {
    fail(Status::invalid, "device.kind is {}; use QK_DEVICE_CPU or QK_DEVICE_GPU", device.kind);
  }
  if (device.index != 0) {
    fail(Status::invalid, "device.index is {} for the CPU; use 0, or the kind QK_DEVICE_GPU",
         device.index);
  }
  static const DeviceProperties processor = cpu::examine();
  return processor;
}

bool runs_on(const DeviceProperties& device, std::string_view target) {
  return std::ranges::find(device.targets, target) != device.targets.end();
}

bool is_built_for(const DeviceProperties& device) {
  return !device.is_gpu || lists(QK_GPU_TARGETS, device.targets.front());
}

std::string advice_on_mixed_gpus(const DeviceProperties& device) {
  if (!device.is_gpu || std::string_view(QK_GPU_RUNTIME) != "hip") return {};
  for (int index = 0; index < gpu::inventory().count; ++index) {
    const DeviceProperties& other = gpu_properties(index);
    if (other.targets.front() == device.targets.front()) continue;
    return formatted(
        ". GPU {} is {} and GPU {} is {}, and HIP may load no kernels while it sees both; set "
        "HIP_VISIBLE_DEVICES to the GPUs of one target",
        device.index, device.targets.front(), index, other.targets.front());
  }
  return {};
}

NativeFormats native_formats(const DeviceProperties& device) {
  for (const auto& [name, begin, end] : detail::matrix_targets) {
    if (name != device.targets.front()) continue;
    for (int row = begin; row < end; ++row) {
      const matrix_type type = detail::matrix_rows[row].atype;
      if (type == matrix_type::e4m3) return {DType::e4m3, DType::e5m2};
      if (type == matrix_type::e4m3fnuz) return {DType::e4m3fnuz, DType::e5m2fnuz};
    }
  }
  return {};
}

}  // namespace quantkernels::dispatch
