#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/Sleep.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <array>
#include <utility>

#include "tuner/device/cuda/trial_pool.h"
#include "tuner/device/processor.h"

namespace simmer::tuner {
namespace {

/// Without it, a call from this thread can break a graph capture on any other.
struct RelaxedCapture : c10::cuda::CUDAStreamCaptureModeGuard {
  RelaxedCapture() : CUDAStreamCaptureModeGuard(cudaStreamCaptureModeRelaxed) {}
};

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(c10::DeviceIndex device) : device_(device) {
    const c10::cuda::CUDAGuard guard(device);
    C10_CUDA_CHECK(cudaEventCreate(&event_));
  }
  ~CudaEvent() override { cudaEventDestroy(event_); }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  void place() override {
    const c10::cuda::CUDAGuard guard(device_);
    C10_CUDA_CHECK(cudaEventRecord(event_, c10::cuda::getCurrentCUDAStream(device_)));
  }

  void hold_stream() const override {
    const c10::cuda::CUDAGuard guard(device_);
    C10_CUDA_CHECK(cudaStreamWaitEvent(c10::cuda::getCurrentCUDAStream(device_), event_));
  }

  cudaError_t status() const { return cudaEventQuery(event_); }

  bool is_reached() const override {
    const RelaxedCapture relaxed;
    const cudaError_t status = cudaEventQuery(event_);
    if (status == cudaErrorNotReady) {
      cudaGetLastError();  // or the next launch check would report it
      return false;
    }
    C10_CUDA_CHECK(status);
    return true;
  }

  double us_since(const Event& earlier) const override {
    const RelaxedCapture relaxed;
    float ms = 0;
    C10_CUDA_CHECK(
        cudaEventElapsedTime(&ms, dynamic_cast<const CudaEvent&>(earlier).event_, event_));
    return ms * 1e3;
  }

 private:
  c10::DeviceIndex device_;
  cudaEvent_t event_ = nullptr;
};

class Gpu final : public Processor {
 public:
  explicit Gpu(c10::DeviceIndex index)
      : index_(index),
        properties_(*at::cuda::getDeviceProperties(index)),
        cycles_per_us_(attribute(cudaDevAttrClockRate) * 1e-3),
        bytes_per_us_(attribute(cudaDevAttrMemoryClockRate) * 1e-3 * properties_.memoryBusWidth /
                      4),
        pool_(TrialPool::of(index)),
        witness_(index) {}

  c10::Device device() const override { return {c10::kCUDA, index_}; }

  cache::Gpu identity() const override {
    return {properties_.name, (properties_.major * 10) + properties_.minor,
            properties_.multiProcessorCount};
  }

  double floor_us(const Work& work) const override {
    // Flops per cycle and multiprocessor. Rough: the cost model learns the rest.
    const double on_tensor_cores = properties_.major >= 9 ? 3072 : 1536;
    const double per_cycle = work.tensor_cores ? on_tensor_cores : 256;
    constexpr double kLaunchUs = 4;
    return kLaunchUs +
           std::max(work.flops / (per_cycle * properties_.multiProcessorCount * cycles_per_us_),
                    work.bytes / bytes_per_us_);
  }

  // The tuner has a core of its own, but shares the driver's locks and launches small kernels.
  double host_share() const override { return 0.1; }

  std::unique_ptr<Event> make_event() const override { return std::make_unique<CudaEvent>(index_); }

  at::Generator make_generator(std::uint64_t seed) const override {
    at::Generator generator = at::cuda::detail::createCUDAGenerator(index_);
    generator.set_current_seed(seed);
    return generator;
  }

  bool is_capturing() const override {
    const c10::cuda::CUDAGuard guard(index_);
    return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
  }

  bool has_failed() const override {
    // Every call returns a fault that has killed the context. This one needs no current device.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    const cudaError_t status = witness_.status();
    cudaThreadExchangeStreamCaptureMode(&mode);
    constexpr std::array kFaults{cudaErrorIllegalAddress,      cudaErrorMisalignedAddress,
                                 cudaErrorIllegalInstruction,  cudaErrorInvalidPc,
                                 cudaErrorInvalidAddressSpace, cudaErrorHardwareStackError,
                                 cudaErrorLaunchFailure};
    return std::ranges::count(kFaults, status) > 0;
  }

  bool has_room_to_double() const override {
    bool has_room = false;
    with_device([&] {
      const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(index_);
      has_room = std::cmp_greater(unused_bytes(index_, 0), stats.reserved_bytes[0].peak);
    });
    return has_room;
  }

  void copy(void* to, const void* from, std::int64_t bytes) const override {
    const c10::cuda::CUDAGuard guard(index_);
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice,
                                   c10::cuda::getCurrentCUDAStream(index_)));
  }

  void stall(double us) const override {
    at::cuda::sleep(static_cast<std::int64_t>(us * cycles_per_us_));
  }

  void with_device(Body body) const override {
    // First, so that a new thread does not create a context on device 0.
    const c10::cuda::CUDAGuard guard(index_);
    const RelaxedCapture relaxed;
    body();
  }

  void run_trial(Body body) override {
    with_device([&] {
      C10_CUDA_CHECK(cudaSetDevice(index_));  // binds the context, which cuBLAS expects
      const TrialPool::Scope scope(pool_);
      const c10::cuda::CUDAStreamGuard stream(
          c10::cuda::getStreamFromExternal(pool_.stream(), index_));
      body();
    });
  }

  bool is_memory_wanted() const override { return pool_.is_wanted(); }

  void rest() override {
    with_device([&] { pool_.release(); });
  }

 private:
  double attribute(cudaDeviceAttr which) const {
    int value = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, index_));
    return value;
  }

  c10::DeviceIndex index_;
  const cudaDeviceProp& properties_;
  double cycles_per_us_;
  double bytes_per_us_;
  TrialPool& pool_;
  CudaEvent witness_;  // never placed
};

}  // namespace

std::unique_ptr<Processor> make_gpu(c10::Device device) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return std::make_unique<Gpu>(device.index());
}

}  // namespace simmer::tuner
