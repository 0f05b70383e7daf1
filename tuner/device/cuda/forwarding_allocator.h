#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/version.h>

#include <utility>

namespace simmer::tuner {

namespace caching = c10::cuda::CUDACachingAllocator;

/// Passes every call on to another CUDA allocator, as a base for one that changes a few.
class ForwardingAllocator : public caching::CUDAAllocator {
  using Index = c10::DeviceIndex;
  using Pool = c10::MempoolId_t;
  using Annotation = std::vector<std::pair<std::string, std::string>>;

 public:
  explicit ForwardingAllocator(CUDAAllocator& inner) : inner_(inner) {}

  using CUDAAllocator::recordStream;

  c10::DataPtr allocate(std::size_t bytes) override { return inner_.allocate(bytes); }
  bool is_simple_data_ptr(const c10::DataPtr& data) const override {
    return inner_.is_simple_data_ptr(data);
  }
  c10::DeleterFnPtr raw_deleter() const override { return inner_.raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    inner_.copy_data(to, from, bytes);
  }
  bool initialized() override { return inner_.initialized(); }
  void emptyCache(Pool pool) override { inner_.emptyCache(pool); }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(Index device) override {
    return inner_.getDeviceStats(device);
  }
  void resetAccumulatedStats(Index device) override { inner_.resetAccumulatedStats(device); }
  void resetPeakStats(Index device) override { inner_.resetPeakStats(device); }
  void* raw_alloc(std::size_t bytes) override { return inner_.raw_alloc(bytes); }
  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    return inner_.raw_alloc_with_stream(bytes, stream);
  }
  void raw_delete(void* data) override { inner_.raw_delete(data); }
  void init(int devices) override { inner_.init(devices); }
  double getMemoryFraction(Index device) override { return inner_.getMemoryFraction(device); }
  void setMemoryFraction(double fraction, Index device) override {
    inner_.setMemoryFraction(fraction, device);
  }
  void enable(bool value) override { inner_.enable(value); }
  bool isEnabled() const override { return inner_.isEnabled(); }
  void cacheInfo(Index device, std::size_t* largest) override { inner_.cacheInfo(device, largest); }
  void* getBaseAllocation(void* data, std::size_t* bytes) override {
    return inner_.getBaseAllocation(data, bytes);
  }
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    inner_.recordStream(data, stream);
  }
  void beginAllocateToPool(Index device, Pool pool,
                           std::function<bool(cudaStream_t)> filter) override {
    inner_.beginAllocateToPool(device, pool, std::move(filter));
  }
  void endAllocateToPool(Index device, Pool pool) override {
    inner_.endAllocateToPool(device, pool);
  }
  void releasePool(Index device, Pool pool) override { inner_.releasePool(device, pool); }
  int getPoolUseCount(Index device, Pool pool) override {
    return inner_.getPoolUseCount(device, pool);
  }
  bool checkPoolLiveAllocations(Index device, Pool pool,
                                const std::unordered_set<void*>& live) override {
    return inner_.checkPoolLiveAllocations(device, pool, live);
  }
  caching::ShareableHandle shareIpcHandle(void* data) override {
    return inner_.shareIpcHandle(data);
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return inner_.getIpcDevPtr(std::move(handle));
  }
  bool isHistoryEnabled() override { return inner_.isHistoryEnabled(); }
  void recordAnnotation(const Annotation& annotation) override {
    inner_.recordAnnotation(annotation);
  }
  void pushCompileContext(std::string& context) override { inner_.pushCompileContext(context); }
  void popCompileContext() override { inner_.popCompileContext(); }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    inner_.attachOutOfMemoryObserver(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    inner_.attachAllocatorTraceTracker(std::move(tracker));
  }
  void enablePeerAccess(Index device, Index peer) override {
    inner_.enablePeerAccess(device, peer);
  }
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t bytes, cudaStream_t stream, bool peer) override {
    return inner_.memcpyAsync(to, to_device, from, from_device, bytes, stream, peer);
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(Index device, Pool pool) override {
    return inner_.getCheckpointState(device, pool);
  }
  caching::CheckpointDelta setCheckpointPoolState(
      Index device, std::shared_ptr<caching::AllocatorState> state) override {
    return inner_.setCheckpointPoolState(device, std::move(state));
  }
  std::string name() override { return inner_.name(); }

#if TORCH_VERSION_MINOR >= 10
  std::pair<std::size_t, std::size_t> getMemoryInfo(Index device) override {
    return inner_.getMemoryInfo(device);
  }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(Index device) override {
    return inner_.getExpandableSegmentSizes(device);
  }
  void setNoSplit(Index device, Pool pool) override { inner_.setNoSplit(device, pool); }
  void setUserMetadata(const std::string& metadata) override { inner_.setUserMetadata(metadata); }
  std::string getUserMetadata() override { return inner_.getUserMetadata(); }
#endif
#if TORCH_VERSION_MINOR >= 11
  caching::SnapshotInfo snapshot(Pool pool, bool traces) override {
    return inner_.snapshot(pool, traces);
  }
  void createOrIncrefPool(Index device, Pool pool,
                          std::shared_ptr<CUDAAllocator> allocator) override {
    inner_.createOrIncrefPool(device, pool, std::move(allocator));
  }
  void setUseOnOOM(Index device, Pool pool, bool value) override {
    inner_.setUseOnOOM(device, pool, value);
  }
  void recordHistory(bool enabled, caching::CreateContextFn recorder, std::size_t entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    inner_.recordHistory(enabled, recorder, entries, when, clear, skipped);
  }
#else
  caching::SnapshotInfo snapshot(Pool pool) override { return inner_.snapshot(pool); }
  void createOrIncrefPool(Index device, Pool pool, CUDAAllocator* allocator) override {
    inner_.createOrIncrefPool(device, pool, allocator);
  }
  void setUseOnOOM(Index device, Pool pool) override { inner_.setUseOnOOM(device, pool); }
  void recordHistory(bool enabled, caching::CreateContextFn recorder, std::size_t entries,
                     caching::RecordContext when, bool clear) override {
    inner_.recordHistory(enabled, recorder, entries, when, clear);
  }
#endif
#if TORCH_VERSION_MINOR >= 12
  std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* data) override {
    return inner_.getContextForPointer(data);
  }
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    inner_.attachOomRejectionObserver(std::move(observer));
  }
#endif
#if TORCH_VERSION_MINOR >= 13
  void markCaptureBegin(Index device) override { inner_.markCaptureBegin(device); }
  void markCaptureEnd(Index device) override { inner_.markCaptureEnd(device); }
  c10::DataPtr allocateWithAddress(std::size_t bytes, void* address) override {
    return inner_.allocateWithAddress(bytes, address);
  }
#endif
#if TORCH_VERSION_MINOR >= 14
  bool supportsUserMetadata() override { return inner_.supportsUserMetadata(); }
  void annotateMemory(const void* data, const std::string& metadata) override {
    inner_.annotateMemory(data, metadata);
  }
#endif
#if TORCH_VERSION_MINOR >= 16
  bool isCaptureContext(Index device) override { return inner_.isCaptureContext(device); }
  std::optional<c10::AllocationStreamInfo> allocation_stream_info(const void* data) const override {
    return inner_.allocation_stream_info(data);
  }
  void restoreExpandableSegment(
      Index device, cudaStream_t stream, Pool pool, bool is_small, std::size_t address,
      std::size_t reserved_bytes, std::size_t segment_bytes,
      caching::Expandable_Segments_Handle_Type handle_type,
      const std::vector<std::pair<std::size_t, std::size_t>>& mapped) override {
    inner_.restoreExpandableSegment(device, stream, pool, is_small, address, reserved_bytes,
                                    segment_bytes, handle_type, mapped);
  }
#endif

 protected:
  CUDAAllocator& inner() { return inner_; }

 private:
  CUDAAllocator& inner_;
};

}  // namespace simmer::tuner
