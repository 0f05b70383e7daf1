#include "kernels/cuda/kernel.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "kernels/cuda/kernel_store.h"

namespace simmer::kernels {
namespace {

template <typename Function>
void look_up(Function& function, const char* name) {
  constexpr unsigned kApiVersion = 12000;
  void* address = nullptr;
  C10_CUDA_CHECK(
      cudaGetDriverEntryPointByVersion(name, &address, kApiVersion, cudaEnableDefault, nullptr));
  if (address == nullptr) {
    throw std::runtime_error(fmt::format("the CUDA driver lacks {}", name));
  }
  function = reinterpret_cast<Function>(address);
}

/// The Driver API, looked up at first use so that Simmer also loads where there is no driver.
struct Driver {
  /// Throws without a driver.
  static const Driver& get() {
    static const Driver driver = [] {
      Driver found{};
      look_up(found.error_string, "cuGetErrorString");
      look_up(found.current_context, "cuCtxGetCurrent");
      look_up(found.load_library, "cuLibraryLoadData");
      look_up(found.find_kernel, "cuLibraryGetKernel");
      look_up(found.load_kernel, "cuKernelGetFunction");
      look_up(found.count_resident_blocks, "cuOccupancyMaxActiveBlocksPerMultiprocessor");
      look_up(found.launch, "cuLaunchKernelEx");
      return found;
    }();
    return driver;
  }

  void check(CUresult result, const char* action) const {
    if (result != CUDA_SUCCESS) {
      const char* text = nullptr;
      error_string(result, &text);
      throw std::runtime_error(
          fmt::format("cannot {}: {}", action, text != nullptr ? text : "unknown CUDA error"));
    }
  }

  /// Autograd's threads have no context until their first call into the CUDA runtime.
  void bind_context() const {
    CUcontext context = nullptr;
    if (current_context(&context) != CUDA_SUCCESS || context == nullptr) {
      C10_CUDA_CHECK(cudaSetDevice(c10::cuda::current_device()));
    }
  }

  decltype(&cuGetErrorString) error_string;
  decltype(&cuCtxGetCurrent) current_context;
  decltype(&cuLibraryLoadData) load_library;
  decltype(&cuLibraryGetKernel) find_kernel;
  decltype(&cuKernelGetFunction) load_kernel;
  decltype(&cuOccupancyMaxActiveBlocksPerMultiprocessor) count_resident_blocks;
  decltype(&cuLaunchKernelEx) launch;
};

/// One source's code, which serves every device of its compute capability.
class Code {
 public:
  /// The same for the whole process.
  static Code& of(const KernelSource& source, int capability) {
    static auto* const mutex = new std::mutex;
    static auto* const all = new std::map<std::string, Code>;
    const std::scoped_lock lock(*mutex);
    return (*all)[fmt::format("{} {} {} {}", capability, source.file.name, source.entry,
                              source.prelude)];
  }

  /// Waits for another thread that is already at it.
  void compile(const KernelSource& source, int capability) {
    const std::scoped_lock lock(mutex_);
    if (!is_compiled_) {
      cubin_ = KernelStore::in_use().get(source, capability);
      is_compiled_ = true;
    }
  }

  /// Null until it has been loaded.
  CUkernel kernel() const { return kernel_; }

  void load(const std::string& entry) {
    const std::scoped_lock lock(mutex_);
    if (kernel_ != nullptr) {
      return;
    }
    const Driver& driver = Driver::get();
    CUlibrary library = nullptr;
    driver.check(
        driver.load_library(&library, cubin_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a compiled kernel");
    CUkernel kernel = nullptr;
    driver.check(driver.find_kernel(&kernel, library, entry.c_str()), "find a kernel");
    kernel_ = kernel;
    cubin_ = std::string();  // the driver has its own copy
  }

 private:
  std::mutex mutex_;
  bool is_compiled_ = false;
  std::string cubin_;
  std::atomic<CUkernel> kernel_ = nullptr;
};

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
  Code& code = Code::of(source, capability);
  if (wait == Wait::kOnlyToCompile) {
    code.compile(source, capability);
    return Kernel(nullptr, device.index());
  }
  const Driver& driver = Driver::get();
  driver.bind_context();
  if (code.kernel() == nullptr) {
    if (wait == Wait::kNo) {
      return std::nullopt;
    }
    code.compile(source, capability);
    code.load(source.entry);
  }
  CUfunction function = nullptr;
  driver.check(driver.load_kernel(&function, code.kernel()), "load a kernel on the device");
  return Kernel(function, device.index());
}

int Kernel::resident_blocks(int threads) const {
  int blocks = 1;
  if (function_ != nullptr) {
    const Driver& driver = Driver::get();
    driver.check(driver.count_resident_blocks(&blocks, function_, threads, 0),
                 "count a kernel's resident blocks");
  }
  return std::max(blocks, 1);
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
