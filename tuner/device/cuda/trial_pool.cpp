#include "tuner/device/cuda/trial_pool.h"

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>

#include "tuner/device/cuda/forwarding_allocator.h"

namespace simmer::tuner {
namespace {

constexpr std::chrono::seconds kLongestYield{10};

thread_local TrialPool* current_pool = nullptr;

/// Stands in front of torch's allocator from the first trial on.
class Switch final : public ForwardingAllocator {
 public:
  using ForwardingAllocator::ForwardingAllocator;

  c10::DataPtr allocate(std::size_t bytes) override {
    if (current_pool != nullptr) {
      return current_pool->allocate(bytes);
    }
    return with_retry([&] { return inner().allocate(bytes); });
  }

  void* raw_alloc(std::size_t bytes) override {
    return with_retry([&] { return inner().raw_alloc(bytes); });
  }

  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    return with_retry([&] { return inner().raw_alloc_with_stream(bytes, stream); });
  }

 private:
  template <typename Allocate>
  static auto with_retry(const Allocate& allocate) -> decltype(allocate()) {
    try {
      return allocate();
    } catch (const c10::OutOfMemoryError&) {
      if (current_pool != nullptr) {
        throw;
      }
    }
    TrialPool::of(c10::cuda::current_device()).yield();
    return allocate();
  }
};

void install_switch() {
  static auto* const installed = new Switch(*c10::cuda::CUDACachingAllocator::get());
  c10::cuda::CUDACachingAllocator::allocator.store(installed);
}

bool supports_memory_pools(c10::DeviceIndex device) {
  int is_supported = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&is_supported, cudaDevAttrMemoryPoolsSupported, device));
  return is_supported != 0;
}

void* allocate_plainly(std::size_t bytes) {
  void* data = nullptr;
  return cudaMalloc(&data, bytes) == cudaSuccess ? data : nullptr;
}

}  // namespace

std::size_t unused_bytes(c10::DeviceIndex device, std::size_t held_by_trials) {
  std::size_t free = 0;
  std::size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  auto& torch = *c10::cuda::CUDACachingAllocator::get();
  double unused = static_cast<double>(free + held_by_trials);
  if (torch.name() == "native") {
    const auto reserved = static_cast<double>(torch.getDeviceStats(device).reserved_bytes[0].peak);
    unused =
        std::min(unused, (torch.getMemoryFraction(device) * static_cast<double>(total)) - reserved);
  }
  return static_cast<std::size_t>(std::max(unused, 0.0));
}

TrialPool& TrialPool::of(c10::DeviceIndex device) {
  static auto* const pools = [] {
    auto* const all = new std::deque<TrialPool>;
    for (int i = 0; i < C10_COMPILE_TIME_MAX_GPUS; ++i) {
      all->emplace_back(static_cast<c10::DeviceIndex>(i));
    }
    return all;
  }();
  return pools->at(device);
}

TrialPool::Scope::Scope(TrialPool& pool) : lock_(pool.in_use_) {
  pool.open();
  pool.allowance_ = unused_bytes(pool.device_, pool.reserved_bytes()) / 2;
  current_pool = &pool;
}

TrialPool::Scope::~Scope() { current_pool = nullptr; }

void TrialPool::open() {
  if (pool_ != nullptr || plain_) {
    return;
  }
  // At the job's priority, each small kernel of a trial would queue behind a large one of the
  // job's.
  int lowest = 0;
  int highest = 0;
  C10_CUDA_CHECK(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  if (stream_ == nullptr) {
    C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest));
  }
  install_switch();
  if (!has_memory_pools_.value_or(supports_memory_pools(device_))) {
    plain_.emplace(allocate_plainly, [](void* data) { C10_CUDA_CHECK(cudaFree(data)); });
    return;
  }
  const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                    .location = {cudaMemLocationTypeDevice, device_}};
  C10_CUDA_CHECK(cudaMemPoolCreate(&pool_, &properties));
  std::uint64_t keep_all = std::numeric_limits<std::uint64_t>::max();
  C10_CUDA_CHECK(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep_all));
}

std::size_t TrialPool::reserved_bytes() const {
  if (plain_) {
    return plain_->reserved_bytes();
  }
  std::uint64_t bytes = 0;
  C10_CUDA_CHECK(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &bytes));
  return bytes;
}

void* TrialPool::take(std::size_t bytes) {
  if (plain_) {
    return plain_->take(bytes, allowance_);
  }
  void* data = nullptr;
  return cudaMallocFromPoolAsync(&data, bytes, pool_, stream_) == cudaSuccess ? data : nullptr;
}

void TrialPool::give_back(void* data, std::size_t bytes) {
  allocated_ -= bytes;
  if (plain_) {
    plain_->give_back(data, bytes);
    return;
  }
  // torch frees its cuBLAS workspaces on any thread, also in a capture and after the driver is
  // gone.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  if (cudaFreeAsync(data, stream_) != cudaSuccess) {
    cudaGetLastError();
  }
  cudaThreadExchangeStreamCaptureMode(&mode);
}

c10::DataPtr TrialPool::allocate(std::size_t bytes) {
  const c10::Device device(c10::kCUDA, device_);
  if (bytes == 0) {
    return {nullptr, device};
  }
  void* const data = allocated_ + bytes > allowance_ || is_wanted() ? nullptr : take(bytes);
  if (data == nullptr) {
    cudaGetLastError();
    TORCH_CHECK_WITH(OutOfMemoryError, false, "the job leaves too little memory for this trial");
  }
  allocated_ += bytes;

  struct Block {
    TrialPool* pool;
    void* data;
    std::size_t bytes;
  };
  const auto free = [](void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    block->pool->give_back(block->data, block->bytes);
  };
  return {data, new Block{this, data, bytes}, free, device};
}

void TrialPool::release() {
  const std::unique_lock lock(in_use_, kLongestYield);
  if (!lock || (pool_ == nullptr && !plain_)) {
    return;
  }
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  C10_CUDA_CHECK(cudaStreamSynchronize(stream_));
  if (plain_) {
    plain_->trim();
  } else {
    C10_CUDA_CHECK(cudaMemPoolTrimTo(pool_, 0));
  }
}

void TrialPool::yield() {
  ++waiting_jobs_;
  const auto done = c10::make_scope_exit([&] { --waiting_jobs_; });
  release();
}

}  // namespace simmer::tuner
