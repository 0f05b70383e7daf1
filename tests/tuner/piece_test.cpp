#include "tuner/validation/piece.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <set>
#include <span>

namespace simmer::tuner {
namespace {

TEST(SampledPositions, AscendAndHaveBothEndsAndThoseWanted) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int run = 0; run < 500; ++run) {
    const auto extent = std::uniform_int_distribution<std::int64_t>(1, 300)(random);
    const auto count = std::uniform_int_distribution<std::int64_t>(1, extent)(random);
    std::uniform_int_distribution<std::int64_t> anywhere(0, extent - 1);
    const std::vector wanted{anywhere(random), anywhere(random)};
    const at::Tensor sample = sample_positions(extent, count, wanted, random);
    const std::span positions(sample.const_data_ptr<std::int64_t>(), sample.numel());
    EXPECT_EQ(std::ranges::adjacent_find(positions, std::greater_equal{}), positions.end());
    EXPECT_EQ(positions.front(), 0);
    EXPECT_EQ(positions.back(), extent - 1);
    EXPECT_TRUE(std::ranges::binary_search(positions, wanted[0]));
    EXPECT_TRUE(std::ranges::binary_search(positions, wanted[1]));
    EXPECT_GE(sample.numel(), count - 2);
  }
}

TEST(SampledPositions, MayBeAny) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::set<std::int64_t> seen;
  for (int run = 0; run < 200; ++run) {
    const at::Tensor sample = sample_positions(101, 16, {}, random);
    seen.insert(sample.const_data_ptr<std::int64_t>(),
                sample.const_data_ptr<std::int64_t>() + sample.numel());
  }
  EXPECT_EQ(seen.size(), 101);
}

}  // namespace
}  // namespace simmer::tuner
