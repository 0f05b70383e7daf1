#pragma once

#include <c10/core/Allocator.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>

#include "tuner/device/block_cache.h"

namespace simmer::tuner {

/// What the job may still take: less than is free if it has limited its share of the GPU.
std::size_t unused_bytes(c10::DeviceIndex device, std::size_t held_by_trials);

/// The stream and the memory of one GPU's trials.
///
/// In torch's caching allocator, trial memory would raise the job's peak and stay reserved. So
/// trials, and the stock ops that they run, allocate from a pool of the driver's, which takes at
/// most half of what the job leaves free and is handed back when the tuner rests or the job runs
/// short. Thread-safe; pools live as long as the process.
class TrialPool {
 public:
  /// While one lives, every CUDA tensor that this thread creates comes from the pool.
  class Scope {
   public:
    explicit Scope(TrialPool& pool);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    std::unique_lock<std::timed_mutex> lock_;
  };

  static TrialPool& of(c10::DeviceIndex device);
  /// Without a word on `has_memory_pools`, it asks the driver.
  explicit TrialPool(c10::DeviceIndex device, std::optional<bool> has_memory_pools = std::nullopt)
      : device_(device), has_memory_pools_(has_memory_pools) {}

  cudaStream_t stream() const { return stream_; }
  bool is_wanted() const { return waiting_jobs_ > 0; }
  /// Hands the memory back to the driver. Outside a scope.
  void release();
  /// Throws c10::OutOfMemoryError beyond the allowance.
  c10::DataPtr allocate(std::size_t bytes);
  /// For a job that ran out of memory: ends the running trial, then release().
  void yield();

 private:
  void open();
  std::size_t reserved_bytes() const;
  void* take(std::size_t bytes);
  void give_back(void* data, std::size_t bytes);

  c10::DeviceIndex device_;
  std::optional<bool> has_memory_pools_;
  std::timed_mutex in_use_;
  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  std::optional<BlockCache> plain_;  // in its place
  std::size_t allowance_ = 0;
  std::atomic<std::size_t> allocated_ = 0;
  std::atomic<int> waiting_jobs_ = 0;
};

}  // namespace simmer::tuner
