#include "runtime/fusion/device.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include <array>
#include <atomic>
#include <stdexcept>

#include "kernels/chain/dropout.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/kernel.h"

namespace simmer::fusion {
namespace {

using kernels::Driver;

class Gpus final : public Device {
 public:
  std::optional<chain::Stream> stream(c10::Device device) override {
    CUcontext context = Driver::get().context();
    CUstream stream = c10::cuda::getCurrentCUDAStream(device.index()).stream();
    // Kernels are loaded into the primary context, and another thread may have to launch them.
    if (context != primary_context(device) || stream == CU_STREAM_PER_THREAD) {
      return std::nullopt;
    }
    return chain::Stream{context, stream};
  }

  bool is_capturing(chain::Stream stream) const override {
    CUstreamCaptureStatus status{};
    return Driver::get().capture_status(static_cast<CUstream>(stream.handle), &status) !=
               CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  bool is_idle(chain::Stream stream) const override {
    const Driver& driver = Driver::get();
    const Driver::InContext in_context(driver, static_cast<CUcontext>(stream.context));
    // Or the query would break a capture on another stream.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.exchange_capture_mode(&mode);
    const CUresult status = driver.query_stream(static_cast<CUstream>(stream.handle));
    driver.exchange_capture_mode(&mode);
    return status != CUDA_ERROR_NOT_READY;
  }

  bool owns(const at::Tensor& tensor) const override {
    // Sharing with another process, copy-on-write and from_blob all bring deleters of their own.
    const c10::DataPtr& memory = tensor.unsafeGetTensorImpl()->unsafe_storage().data_ptr();
    if (memory.get_deleter() != c10::cuda::CUDACachingAllocator::get()->raw_deleter()) {
      return false;
    }
    // A pool or an allocator of the user's may hand out any kind of memory.
    std::array questions{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                         CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<unsigned, 3> answers{};
    std::array<void*, 3> places{answers.data(), &answers[1], &answers[2]};
    return Driver::get().pointer_attributes(questions.size(), questions.data(), places.data(),
                                            reinterpret_cast<CUdeviceptr>(memory.get())) ==
               CUDA_SUCCESS &&
           answers == std::array<unsigned, 3>{CU_MEMORYTYPE_DEVICE, 0,
                                              static_cast<unsigned>(tensor.get_device())};
  }

  at::Tensor allocate(const TensorSpec& spec, c10::Device device) override {
    return at::detail::empty_strided_cuda(spec.sizes, spec.strides, spec.dtype, device);
  }

  bool has_room(c10::Device device, std::int64_t bytes) const override {
    // The other allocators keep no peak, or ask the driver for it.
    static const bool is_native = c10::cuda::CUDACachingAllocator::name() == "native";
    if (!is_native) {
      return false;
    }
    // A block may be this much larger than what is asked for.
    constexpr std::int64_t kSlack = 1 << 20;
    const auto all =
        c10::cuda::CUDACachingAllocator::getDeviceStats(device.index()).allocated_bytes[0];
    return all.current + bytes + std::min(bytes + 512, kSlack) <= all.peak;
  }

  std::optional<Draw> next_draw(c10::Device device, std::int64_t elements) const override {
    at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator(device.index());
    const kernels::chains::DropoutGrid grid(kernels::target_of(device), elements);
    const std::scoped_lock lock(generator.mutex());
    const std::uint64_t offset = generator.get_offset();
    return Draw{{generator.current_seed(), offset}, offset + grid.offset};
  }

  bool move_generator(c10::Device device, std::uint64_t from, std::uint64_t to) override {
    at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator(device.index());
    const std::scoped_lock lock(generator.mutex());
    if (generator.get_offset() != from) {
      return false;
    }
    generator.set_offset(to);
    return true;
  }

 private:
  /// It exists already, since the device has tensors.
  CUcontext primary_context(c10::Device device) {
    std::atomic<CUcontext>& known = contexts_.at(device.index());
    if (CUcontext context = nullptr; known.load(std::memory_order_relaxed) == nullptr) {
      Driver::get().check(Driver::get().retain_primary_context(&context, device.index()),
                          "find a device's context");
      known = context;
    }
    return known.load(std::memory_order_relaxed);
  }

  std::array<std::atomic<CUcontext>, C10_COMPILE_TIME_MAX_GPUS> contexts_{};
};

}  // namespace

std::unique_ptr<Device> make_gpus() {
  // No self-test can show that a library never launches past the gate. tests/gate has CUPTI show
  // it, on a GPU, and has done so only for the libraries of CUDA 13.
  if constexpr (CUDA_VERSION < 13000) {
    throw std::runtime_error("chains need a torch for CUDA 13");
  }
  return std::make_unique<Gpus>();
}

}  // namespace simmer::fusion
