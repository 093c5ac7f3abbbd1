#include "support/device_tensor.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "quantkernels/device.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {
namespace {

constexpr std::int64_t guard_bytes = 4096;
// Of a wider gap, only the guards at its two ends are poisoned and checked.
constexpr std::int64_t widest_poisoned_gap = 1 << 20;

std::int64_t round_up(std::int64_t number, std::int64_t multiple) {
  return (number + multiple - 1) / multiple * multiple;
}

/// Ends at a page that cannot be touched. Pages that are never used cost nothing.
std::shared_ptr<std::byte> allocate_on_host(std::int64_t bytes) {
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::int64_t usable = round_up(bytes, page);
  void* mapping = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::byte* end = static_cast<std::byte*>(mapping) + usable;
  EXPECT_EQ(mprotect(end, page, PROT_NONE), 0);
  return {end - bytes, [=](std::byte*) { munmap(mapping, usable + page); }};
}

std::shared_ptr<std::byte> allocate(Device device, std::int64_t bytes) {
  if (device.kind == DeviceKind::cpu || is_simulated(device)) return allocate_on_host(bytes);
  const auto buffer = std::make_shared<Buffer>(device, bytes);
  return {buffer, static_cast<std::byte*>(buffer->data())};
}

}  // namespace

Dims strides_for(const Dims& shape, const Dims& order, std::int64_t padding,
                 std::int64_t multiple) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int place = order.size() - 1; place >= 0; --place) {
    const int axis = static_cast<int>(order[place]);
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
    if (place == order.size() - 1) stride = round_up(stride, multiple) + padding;
  }
  return strides;
}

DeviceTensor::DeviceTensor(Device device, const HostTensor& contents, const Layout& layout)
    : device_(device) {
  if (!contents.is_present()) return;
  place(contents.dtype(), contents.shape(), layout);
  const std::byte* run = contents.bytes().data();
  for (const std::int64_t start : run_starts_) {
    std::memcpy(locate(initial_, start), run, run_bytes_);
    run += run_bytes_;
  }
  upload();
}

DeviceTensor::DeviceTensor(Device device, DType dtype, const Dims& shape, const Layout& layout)
    : device_(device) {
  place(dtype, shape, layout);
  upload();
}

void DeviceTensor::place(DType dtype, const Dims& shape, const Layout& layout) {
  const Dims strides =
      layout.strides.size() != 0 ? layout.strides : Tensor(nullptr, dtype, shape).strides();
  view_ = {nullptr, dtype, shape, strides};
  if (shape.product() == 0) return;

  const std::int64_t guard = layout.is_tight ? 0 : guard_bytes;
  const std::int64_t first = guard + storage_bytes(dtype, layout.offset);
  int outer_axes = shape.size();
  std::int64_t run = 1;
  while (outer_axes > 0 && strides[outer_axes - 1] == run) run *= shape[--outer_axes];
  run_bytes_ = storage_bytes(dtype, run);
  run_starts_ = {first};
  for (int axis = outer_axes - 1; axis >= 0; --axis) {
    const std::size_t inner = run_starts_.size();
    for (std::size_t index = 0; index < inner * (shape[axis] - 1); ++index) {
      run_starts_.push_back(run_starts_[index] + storage_bytes(dtype, strides[axis]));
    }
  }

  std::vector<std::int64_t> starts = run_starts_;
  std::ranges::sort(starts);
  std::int64_t end = 0;
  for (const std::int64_t start : starts) {
    if (initial_.empty() || start - end > widest_poisoned_gap) {
      initial_.push_back({start - guard, {}});
    }
    end = start + run_bytes_ + guard;
    initial_.back().bytes.resize(end - initial_.back().start, poison);
  }
  memory_ = allocate(device_, layout.is_tight ? end : round_up(end, 256));
  view_ = {memory_.get() + first, dtype, shape, strides};
}

std::byte* DeviceTensor::locate(std::vector<Patch>& patches, std::int64_t offset) {
  Patch& patch = *std::prev(std::ranges::upper_bound(patches, offset, {}, &Patch::start));
  return &patch.bytes[offset - patch.start];
}

void DeviceTensor::upload() const {
  for (const auto& [start, bytes] : initial_) {
    copy(memory_.get() + start, bytes.data(), bytes.size(), {.device = device_});
  }
}

std::vector<DeviceTensor::Patch> DeviceTensor::download() const {
  synchronize({.device = device_});
  std::vector<Patch> patches = initial_;
  for (auto& [start, bytes] : patches) {
    copy(bytes.data(), memory_.get() + start, bytes.size(), {.device = device_});
  }
  return patches;
}

HostTensor DeviceTensor::read() const {
  HostTensor contents(view_.dtype(), view_.shape());
  std::vector<Patch> patches = download();
  std::byte* run = contents.bytes().data();
  for (const std::int64_t start : run_starts_) {
    std::memcpy(run, locate(patches, start), run_bytes_);
    run += run_bytes_;
  }
  for (const std::int64_t start : run_starts_) {
    std::memset(locate(patches, start), static_cast<int>(poison), run_bytes_);
  }
  for (const auto& [start, bytes] : patches) {
    const auto stray = std::ranges::find_if(bytes, [](std::byte byte) { return byte != poison; });
    if (stray == bytes.end()) continue;
    ADD_FAILURE() << "a byte outside the " << to_string(view_.dtype()) << " tensor "
                  << testing::PrintToString(
                         std::vector(contents.shape().begin(), contents.shape().end()))
                  << " was written, " << start + (stray - bytes.begin()) - run_starts_.front()
                  << " bytes from its start";
    break;
  }
  return contents;
}

bool DeviceTensor::is_unchanged() const {
  return std::ranges::equal(download(), initial_, [](const Patch& now, const Patch& before) {
    return std::memcmp(now.bytes.data(), before.bytes.data(), now.bytes.size()) == 0;
  });
}

DeviceOperand::DeviceOperand(Device device, const HostOperand& contents,
                             const Layout& values_layout, const Layout& scales_layout)
    : values(device, contents.values, values_layout),
      scales(device, contents.scales, scales_layout),
      zero_points(device, contents.zero_points, scales_layout),
      tensor_scale(device, contents.tensor_scale, {.is_tight = scales_layout.is_tight}),
      block(contents.block) {}

}  // namespace quantkernels::test
