#include "tuner/device/block_cache.h"

namespace simmer::tuner {

void* BlockCache::take(std::size_t bytes, std::size_t most_bytes) {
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

void BlockCache::give_back(void* block, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  kept_.emplace(bytes, block);
}

void BlockCache::trim() {
  const std::scoped_lock lock(mutex_);
  trim_locked();
}

void BlockCache::trim_locked() {
  for (const auto& [bytes, block] : std::exchange(kept_, {})) {
    free_(block);
    reserved_bytes_ -= bytes;
  }
}

std::size_t BlockCache::reserved_bytes() const {
  const std::scoped_lock lock(mutex_);
  return reserved_bytes_;
}

}  // namespace simmer::tuner
