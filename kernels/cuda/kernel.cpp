#include "kernels/cuda/kernel.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAStream.h>

#include <map>
#include <mutex>
#include <string>

#include "kernels/cuda/driver.h"
#include "kernels/cuda/kernel_store.h"

namespace simmer::kernels {
namespace {

/// The kernels compiled so far, which serve every device of their compute capability.
class Compiled {
 public:
  static Compiled& instance() {
    static auto* const compiled = new Compiled;
    return *compiled;
  }

  CUkernel find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = kernels_.find(key);
    return found == kernels_.end() ? nullptr : found->second;
  }

  void add(const std::string& key, CUkernel kernel) {
    const std::scoped_lock lock(mutex_);
    kernels_.emplace(key, kernel);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, CUkernel> kernels_;
};

CUkernel build(const KernelSource& source, int capability) {
  const std::string cubin = KernelStore::in_use().get(source, capability);
  const Driver& driver = Driver::get();
  CUlibrary library = nullptr;
  driver.check(
      driver.load_library(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      "load a compiled kernel");
  CUkernel kernel = nullptr;
  driver.check(driver.find_kernel(&kernel, library, source.entry.c_str()), "find a kernel");
  return kernel;
}

}  // namespace

Target target_of(c10::Device device) {
  if (const auto& assumed = assumed_target()) {
    return *assumed;
  }
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(device.index());
  return {(gpu.major * 10) + gpu.minor, gpu.multiProcessorCount,
          static_cast<std::int64_t>(gpu.sharedMemPerMultiprocessor)};
}

std::optional<Kernel> Kernel::load(const KernelSource& source, c10::Device device, Wait wait) {
  const int capability = target_of(device).capability;
  if (assumed_target()) {
    KernelStore::in_use().get(source, capability);
    return Kernel(nullptr, device.index());
  }
  const std::string key =
      std::to_string(capability) + source.file.name + " " + source.entry + " " + source.prelude;
  const Driver& driver = Driver::get();
  driver.bind_context();

  CUkernel kernel = Compiled::instance().find(key);
  if (kernel == nullptr) {
    if (wait == Wait::kNo) {
      return std::nullopt;
    }
    kernel = build(source, capability);
    Compiled::instance().add(key, kernel);
  }
  CUfunction function = nullptr;
  driver.check(driver.load_kernel(&function, kernel), "load a kernel on the device");
  return Kernel(function, device.index());
}

void Kernel::launch_packed(const Geometry& geometry, void** arguments) const {
  CUlaunchAttribute cluster{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  cluster.value.clusterDim = {geometry.cluster, 1, 1};
  const CUlaunchConfig config{.gridDimX = geometry.grid.x,
                              .gridDimY = geometry.grid.y,
                              .gridDimZ = geometry.grid.z,
                              .blockDimX = geometry.block.x,
                              .blockDimY = geometry.block.y,
                              .blockDimZ = geometry.block.z,
                              .sharedMemBytes = geometry.shared_bytes,
                              .hStream = c10::cuda::getCurrentCUDAStream(device_).stream(),
                              .attrs = &cluster,
                              .numAttrs = geometry.cluster > 1 ? 1U : 0U};
  const Driver& driver = Driver::get();
  driver.bind_context();
  driver.check(driver.launch(&config, function_, arguments, nullptr), "launch a kernel");
}

}  // namespace simmer::kernels
