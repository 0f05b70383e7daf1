#include "kernels/matmul/cuda/lt_features.h"

#include <gtest/gtest.h>

#include <cmath>

#include "helpers.h"
#include "references/support/product.h"

namespace simmer::kernels {
namespace {

/// The time of whole waves of whole tiles, over that of the elements that are needed.
double waste(const char* text, const char* configuration) {
  const test::AssumedGpu hopper(90);
  const Product product(Case::parse(op_named("mm"), c10::kCUDA, text));
  return std::exp2(
      algorithm_features(product, Configuration::parse(configuration), c10::kCUDA).back());
}

// Tile 23 covers 256 rows and 128 columns of the output, and tile 24 the reverse.
TEST(LtFeatures, WasteCountsPartTilesAndPartWaves) {
  EXPECT_NEAR(waste("bf16[33792,64] bf16[64,128]", "algo=66 tile=23"), 1, 1e-3);
  EXPECT_NEAR(waste("bf16[33792,64] bf16[64,128]", "algo=66 tile=24"), 2, 1e-3);
  EXPECT_NEAR(waste("bf16[33793,64] bf16[64,128]", "algo=66 tile=23"), 2, 1e-3);
  EXPECT_NEAR(waste("bf16[16896,64] bf16[64,128]", "algo=66 tile=23 splits=2"), 1, 1e-3);
}

TEST(LtFeatures, IdsFromADamagedFileAreHarmless) {
  EXPECT_TRUE(std::isfinite(waste("bf16[64,64] bf16[64,64]", "tile=99999 cluster=-3 splits=-1")));
}

}  // namespace
}  // namespace simmer::kernels
