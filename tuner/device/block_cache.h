#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

namespace simmer::tuner {

/// Trial memory for a device without memory pools, as a vGPU may be. Freeing there waits for the
/// whole device, so blocks are kept for later work of the same stream. Thread-safe.
class BlockCache {
 public:
  /// `allocate` returns null if there is no room.
  BlockCache(std::function<void*(std::size_t)> allocate, std::function<void(void*)> free)
      : allocate_(std::move(allocate)), free_(std::move(free)) {}

  /// Null if the blocks, the kept ones included, cannot stay within `most_bytes`.
  void* take(std::size_t bytes, std::size_t most_bytes) {
    const std::scoped_lock lock(mutex_);
    if (const auto kept = kept_.extract(bytes)) {
      return kept.mapped();
    }
    if (reserved_bytes_ + bytes > most_bytes) {
      trim_locked();
    }
    void* const block = reserved_bytes_ + bytes <= most_bytes ? allocate_(bytes) : nullptr;
    reserved_bytes_ += block != nullptr ? bytes : 0;
    return block;
  }

  void give_back(void* block, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    kept_.emplace(bytes, block);
  }

  /// Frees the blocks that are not in use.
  void trim() {
    const std::scoped_lock lock(mutex_);
    trim_locked();
  }

  std::size_t reserved_bytes() const {
    const std::scoped_lock lock(mutex_);
    return reserved_bytes_;
  }

 private:
  void trim_locked() {
    for (const auto& [bytes, block] : std::exchange(kept_, {})) {
      free_(block);
      reserved_bytes_ -= bytes;
    }
  }

  std::function<void*(std::size_t)> allocate_;
  std::function<void(void*)> free_;
  mutable std::mutex mutex_;
  std::multimap<std::size_t, void*> kept_;
  std::size_t reserved_bytes_ = 0;
};

}  // namespace simmer::tuner
