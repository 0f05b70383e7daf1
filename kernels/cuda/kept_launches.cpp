#include "kernels/cuda/kept_launches.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>

#include "kernels/cuda/driver.h"

namespace simmer::kernels {
namespace {

class KeepingMemory final : public Memory {
 public:
  explicit KeepingMemory(Memory& memory) : memory_(memory) {}

  at::Tensor output(const TensorSpec& spec) override { return memory_.output(spec); }
  c10::DataPtr scratch(std::int64_t bytes) override {
    const c10::DataPtr& block = kept.emplace_back(memory_.scratch(bytes));
    return {block.get(), block.device()};
  }

  std::vector<c10::DataPtr> kept;

 private:
  Memory& memory_;
};

}  // namespace

chain::Host::Kept KeptLaunches::keep(c10::Device device, Memory& memory,
                                     c10::function_ref<Outputs(Memory&)> plan) {
  KeepingMemory keeping(memory);
  const auto launches = std::make_shared<KeptLaunches>(device);
  open_ = launches.get();
  const auto close = c10::make_scope_exit([] { open_ = nullptr; });
  Outputs outputs = plan(keeping);
  return {std::move(outputs), launches, std::move(keeping.kept)};
}

void KeptLaunches::add(const Kernel& kernel, const Geometry& geometry, void** arguments,
                       std::span<const std::size_t> sizes) {
  Launch& launch = launches_.emplace_back(Launch{kernel, geometry});
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const auto* const bytes = static_cast<const std::byte*>(arguments[i]);
    launch.offsets.push_back(arguments_.size());
    arguments_.append(bytes, bytes + sizes[i]);
  }
}

void KeptLaunches::add_fill(void* address, unsigned char value, std::size_t bytes) {
  launches_.push_back({.address = address, .value = value, .bytes = bytes});
}

void KeptLaunches::make() const {
  Driver::get().check(make_on(Kernel::current_stream(device_).second, nullptr, nullptr),
                      "launch a kernel");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the arguments fit the vector's own room
CUresult KeptLaunches::make_on(CUstream stream, const Kernel* chained, void* ports) const noexcept {
  for (const Launch& launch : launches_) {
    c10::SmallVector<void*, 32> arguments;
    for (const std::size_t offset : launch.offsets) {
      arguments.push_back(const_cast<std::byte*>(&arguments_[offset]));
    }
    CUresult error = CUDA_SUCCESS;
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is checked on this line
    const Kernel* const kernel = launch.kernel ? &*launch.kernel : nullptr;
    if (kernel == nullptr) {
      error = Driver::get().fill(reinterpret_cast<CUdeviceptr>(launch.address), launch.value,
                                 launch.bytes, stream);
    } else if (chained != nullptr && kernel->anchor) {
      arguments.back() = ports;
      error = chained->launch_on(stream, launch.geometry, arguments.data());
    } else {
      error = kernel->launch_on(stream, launch.geometry, arguments.data());
    }
    if (error != CUDA_SUCCESS) {
      return error;
    }
  }
  return CUDA_SUCCESS;
}

void fill_bytes(void* address, unsigned char value, std::size_t bytes) {
  if (KeptLaunches* const kept = KeptLaunches::open()) {
    kept->add_fill(address, value, bytes);
  } else {
    C10_CUDA_CHECK(cudaMemsetAsync(address, value, bytes, c10::cuda::getCurrentCUDAStream()));
  }
}

}  // namespace simmer::kernels
