#pragma once

#include <c10/core/Allocator.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <mutex>

namespace simmer::tuner {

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

  c10::DeviceIndex device_ = 0;
  std::timed_mutex in_use_;
  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  std::size_t allowance_ = 0;
  std::atomic<std::size_t> allocated_ = 0;
  std::atomic<int> waiting_jobs_ = 0;
};

}  // namespace simmer::tuner
