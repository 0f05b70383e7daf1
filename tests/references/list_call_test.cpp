#include "references/support/list_call.h"

#include <ATen/ops/empty.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace simmer::test {
namespace {

using Batches = std::vector<ListCall::Places>;
using Tensors = std::vector<at::Tensor>;

constexpr std::int64_t kMebi = 1 << 20;

/// Their memory is never touched.
Tensors of_sizes(const std::vector<std::int64_t>& sizes) {
  Tensors tensors;
  tensors.reserve(sizes.size());
  for (const std::int64_t size : sizes) {
    tensors.push_back(at::empty({size}, at::kHalf));
  }
  return tensors;
}

Batches of_lerp(const Tensors& from, const Tensors& to, const at::Scalar& weight = 0.1) {
  return ListCall{.lists = {from, to}, .scalars = weight}.batches();
}

TEST(ListCall, LargeTensorsOfOneSizeFormEqualBatches) {
  const std::vector<std::int64_t> sizes{16 * kMebi, 768,        40 * kMebi, 16 * kMebi, 4 * kMebi,
                                        16 * kMebi, 16 * kMebi, 16 * kMebi, 0};
  EXPECT_EQ(of_lerp(of_sizes(sizes), of_sizes(sizes)), (Batches{{0, 3}, {5, 6}, {2}}));
}

TEST(ListCall, AMisalignedTensorStaysWithStock) {
  Tensors from = of_sizes({32 * kMebi, 32 * kMebi});
  const Tensors to = of_sizes({32 * kMebi, 32 * kMebi});
  from[0] = at::empty({(32 * kMebi) + 1}, at::kHalf).slice(0, 1);
  EXPECT_EQ(of_lerp(from, to), (Batches{{1}}));
}

TEST(ListCall, ListsThatAreNotAllOfOneKindStayWithStock) {
  const Tensors from = of_sizes({32 * kMebi, 8});
  const Tensors to = of_sizes({32 * kMebi, 8});
  EXPECT_EQ(of_lerp(from, to).size(), 1);
  for (const at::Tensor& other : {at::empty({8}, at::kFloat), at::empty({9}, at::kHalf),
                                  at::empty({16}, at::kHalf).slice(0, 0, 16, 2), at::Tensor()}) {
    EXPECT_THAT(of_lerp(from, {to[0], other}), testing::IsEmpty());
  }
  EXPECT_THAT(of_lerp(from, {to[0]}), testing::IsEmpty());
  EXPECT_THAT(of_lerp(from, to, 1e39), testing::IsEmpty());
  EXPECT_THAT(of_lerp(from, to, c10::complex<double>(0, 1)), testing::IsEmpty());
}

TEST(ListCall, ListsWhoseOrderMattersStayWithStock) {
  const Tensors all = of_sizes({32 * kMebi, 32 * kMebi, 32 * kMebi});
  EXPECT_EQ(of_lerp({all[0], all[1]}, {all[2], all[2]}).size(), 2);
  EXPECT_THAT(of_lerp({all[0], all[1]}, {all[1], all[2]}), testing::IsEmpty());
  EXPECT_THAT(of_lerp({all[0], all[0].slice(0, 8, 16)}, {all[1], all[2].slice(0, 0, 8)}),
              testing::IsEmpty());
}

}  // namespace
}  // namespace simmer::test
