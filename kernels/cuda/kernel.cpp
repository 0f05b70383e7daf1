#include "kernels/cuda/kernel.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAMacros.h>
#include <c10/cuda/CUDAStream.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "kernels/common/launch_observer.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/kept_launches.h"
#include "kernels/cuda/kernel_store.h"

namespace simmer::kernels {
namespace {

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

  /// False if it had been compiled before. Waits for another thread that is already at it.
  bool compile(const KernelSource& source, int capability) {
    const std::scoped_lock lock(mutex_);
    if (!is_compiled_) {
      cubin_ = KernelStore::in_use().get(source, capability);
    }
    return !std::exchange(is_compiled_, true);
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

/// Loading a kernel waits until the GPU has done all that the job has enqueued, which may be most
/// of a step. So each load takes along a few of the kernels that have been compiled ahead.
class LoadQueue {
 public:
  static LoadQueue& of(c10::DeviceIndex device) {
    static auto* const all = new std::array<LoadQueue, C10_COMPILE_TIME_MAX_GPUS>;
    return all->at(device);
  }

  void add(Code& code, const std::string& entry) {
    const std::scoped_lock lock(mutex_);
    waiting_.emplace_back(&code, entry);
  }

  /// Each keeps the job from launching for about a millisecond.
  void load_some(const Driver& driver) {
    constexpr int kMostAtOnce = 10;
    for (int count = 0; count < kMostAtOnce; ++count) {
      const auto [code, entry] = take();
      if (code == nullptr) {
        return;
      }
      try {
        code->load(entry);
      } catch (const std::exception&) {
        continue;  // whoever needs it meets the same failure
      }
      CUfunction function = nullptr;
      driver.load_kernel(&function, code->kernel());
    }
  }

 private:
  std::pair<Code*, std::string> take() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(waiting_, [](const auto& one) { return one.first->kernel() != nullptr; });
    if (waiting_.empty()) {
      return {};
    }
    auto first = std::move(waiting_.front());
    waiting_.pop_front();
    return first;
  }

  std::mutex mutex_;
  std::deque<std::pair<Code*, std::string>> waiting_;
};

/// The names of the loaded kernels, for the launch observer.
class EntryNames {
 public:
  static EntryNames& all() {
    static auto* const names = new EntryNames;
    return *names;
  }

  void add(CUfunction function, const std::string& entry) {
    const std::scoped_lock lock(mutex_);
    names_.try_emplace(function, entry);
  }

  const std::string& of(CUfunction function) {
    const std::scoped_lock lock(mutex_);
    return names_[function];
  }

 private:
  std::mutex mutex_;
  std::map<CUfunction, std::string> names_;
};

}  // namespace

Target target_of(c10::Device device) {
  if (const auto& assumed = assumed_target()) {
    return *assumed;
  }
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(device.index());
  return {(gpu.major * 10) + gpu.minor, gpu.multiProcessorCount,
          static_cast<std::int64_t>(gpu.sharedMemPerMultiprocessor),
          gpu.maxThreadsPerMultiProcessor};
}

std::optional<Kernel> Kernel::load(const KernelSource& source, c10::Device device, Wait wait) {
  const int capability = target_of(device).capability;
  if (assumed_target()) {
    KernelStore::in_use().get(source, capability);
    return Kernel(nullptr, nullptr, device.index());
  }
  Code& code = Code::of(source, capability);
  if (wait == Wait::kOnlyToCompile) {
    if (code.compile(source, capability)) {
      LoadQueue::of(device.index()).add(code, source.entry);
    }
    return Kernel(nullptr, nullptr, device.index());
  }
  const Driver& driver = Driver::get();
  driver.bind_context();
  const bool is_new = code.kernel() == nullptr;
  if (is_new) {
    if (wait == Wait::kNo) {
      return std::nullopt;
    }
    code.compile(source, capability);
    code.load(source.entry);
  }
  CUfunction function = nullptr;
  driver.check(driver.load_kernel(&function, code.kernel()), "load a kernel on the device");
  if (is_new) {
    LoadQueue::of(device.index()).load_some(driver);
  }
  if (source.most_shared_bytes > 0) {
    driver.check(driver.set_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      source.most_shared_bytes),
                 "give a kernel its shared memory");
  }
  EntryNames::all().add(function, source.entry);
  return Kernel(&driver, function, device.index());
}

int Kernel::resident_blocks(int threads) const {
  int blocks = 1;
  if (function_ != nullptr) {
    driver_->check(driver_->count_resident_blocks(&blocks, function_, threads, 0),
                   "count a kernel's resident blocks");
  }
  return std::max(blocks, 1);
}

std::pair<CUcontext, CUstream> Kernel::current_stream(c10::Device device) {
  return {Driver::get().bind_context(), c10::cuda::getCurrentCUDAStream(device.index()).stream()};
}

CUresult Kernel::launch_on(CUstream stream, const Geometry& geometry,
                           void** arguments) const noexcept {
  if (const auto observer = launch_observer.load(std::memory_order_relaxed)) [[unlikely]] {
    observer(EntryNames::all().of(function_));
  }
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (geometry.cluster > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {geometry.cluster, 1, 1};
  }
  if (geometry.starts_early) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config{.gridDimX = geometry.grid.x,
                              .gridDimY = geometry.grid.y,
                              .gridDimZ = geometry.grid.z,
                              .blockDimX = geometry.block.x,
                              .blockDimY = geometry.block.y,
                              .blockDimZ = geometry.block.z,
                              .sharedMemBytes = geometry.shared_bytes,
                              .hStream = stream,
                              .attrs = attributes.data(),
                              .numAttrs = count};
  return driver_->launch(&config, function_, arguments, nullptr);
}

void Kernel::launch_packed(const Geometry& geometry, void** arguments,
                           std::span<const std::size_t> sizes) const {
  if (KeptLaunches* const kept = KeptLaunches::open()) {
    kept->add(*this, geometry, arguments, sizes);
  } else {
    driver_->check(launch_on(current_stream({c10::kCUDA, device_}).second, geometry, arguments),
                   "launch a kernel");
  }
}

}  // namespace simmer::kernels
