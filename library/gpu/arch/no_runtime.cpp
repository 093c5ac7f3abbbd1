// The runtime of a build without GPU_TARGETS. Its inventory is empty, so callers stop there.
#include "gpu/arch/runtime.hpp"
#include "quantkernels/error.hpp"

namespace quantkernels::gpu::inline arch {
namespace {

[[noreturn]] void refuse_gpu() { throw Error(Status::not_built, inventory().why_none); }

}  // namespace

const Inventory& inventory() {
  static const Inventory none{
      0, "this build is for the CPU alone; reconfigure with GPU_TARGETS, such as sm_90 or gfx942"};
  return none;
}

DeviceProperties examine(int /*index*/) { refuse_gpu(); }
int exchange_device(int /*index*/) { refuse_gpu(); }
void restore_device(int /*index*/) noexcept {}
void* allocate(std::size_t /*bytes*/) { refuse_gpu(); }
void release(void* /*memory*/) { refuse_gpu(); }
void copy_async(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, void* /*stream*/) {
  refuse_gpu();
}
void synchronize(void* /*stream*/) { refuse_gpu(); }

}  // namespace quantkernels::gpu::inline arch
