// Trial memory on a device without memory pools.

#include <gtest/gtest.h>

#include <cstdlib>
#include <set>

#include "tuner/device/block_cache.h"

#ifndef SIMMER_CPU_ONLY
#include <ATen/ops/full.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "tuner/device/cuda/trial_pool.h"
#endif

namespace simmer::tuner {
namespace {

TEST(BlockCache, KeepsBlocksWithinTheLimitAndFreesThemWhenTrimmed) {
  std::set<void*> live;
  BlockCache blocks([&](std::size_t bytes) { return *live.insert(std::malloc(bytes)).first; },
                    [&](void* block) {
                      live.erase(block);
                      std::free(block);
                    });
  void* const first = blocks.take(60, 100);
  EXPECT_EQ(blocks.take(60, 100), nullptr);
  blocks.give_back(first, 60);
  EXPECT_EQ(blocks.take(60, 100), first);
  blocks.give_back(first, 60);

  void* const larger = blocks.take(70, 100);
  EXPECT_EQ(live, std::set{larger});
  blocks.trim();
  EXPECT_EQ(blocks.reserved_bytes(), 70);
  blocks.give_back(larger, 70);
  blocks.trim();
  EXPECT_TRUE(live.empty());
  EXPECT_EQ(blocks.reserved_bytes(), 0);
}

#ifndef SIMMER_CPU_ONLY
TEST(TrialPool, WorksWithoutMemoryPools) {
  if (c10::cuda::device_count() == 0) {
    GTEST_SKIP() << "needs a GPU";
  }
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const auto torch_bytes = [] {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(0).allocated_bytes[0].allocated;
  };
  const std::int64_t before = torch_bytes();
  TrialPool pool(0, /*has_memory_pools=*/false);
  {
    const TrialPool::Scope scope(pool);
    const c10::cuda::CUDAStreamGuard stream(c10::cuda::getStreamFromExternal(pool.stream(), 0));
    for (int value = 1; value <= 3; ++value) {
      const at::Tensor ones = at::full({1 << 20}, value, at::TensorOptions(c10::kCUDA));
      EXPECT_EQ(ones.sum().item().toLong(), value << 20);
    }
  }
  pool.release();
  EXPECT_EQ(torch_bytes(), before);
}
#endif

}  // namespace
}  // namespace simmer::tuner
