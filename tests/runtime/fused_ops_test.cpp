// The public header against the operators, whose C++ signatures it must repeat exactly.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <gmock/gmock.h>
#include <simmer/ops.h>

namespace simmer::test {
namespace {

bool is_close(const at::Tensor& found, const at::Tensor& expected) {
  return found.sizes() == expected.sizes() && found.allclose(expected, 1e-9, 1e-9);
}

TEST(FusedOpsHeader, ReachesEachOp) {
  const at::Tensor x = at::randn({5, 8}, at::kDouble);
  const at::Tensor y = at::randn({5, 8}, at::kDouble);
  const at::Tensor row = at::randn({8}, at::kDouble);
  const at::Tensor labels = at::randint(5, {5}, at::kLong);
  const auto normed = [&](const at::Tensor& rows) {
    return rows / (rows.square().mean(1, true) + 0.5).sqrt() * row;
  };

  EXPECT_TRUE(is_close(simmer::rms_norm(x, row, 0.5), normed(x)));
  const auto [output, sum] = simmer::add_rms_norm(x, y, row, 0.5);
  EXPECT_TRUE(is_close(output, normed(x + y)) && is_close(sum, x + y));
  EXPECT_TRUE(is_close(simmer::swiglu(x, y), x * x.sigmoid() * y));
  EXPECT_TRUE(is_close(simmer::geglu(x, y, "tanh"), at::gelu(x, "tanh") * y));
  EXPECT_TRUE(is_close(simmer::bias_gelu(x, row), at::gelu(x + row)));
  EXPECT_TRUE(is_close(simmer::rope(x, y, row),
                       x * y + at::cat({-x.slice(1, 4), x.slice(1, 0, 4)}, 1) * row));
  EXPECT_TRUE(is_close(simmer::cross_entropy(x, labels), at::cross_entropy_loss(x, labels)));
  EXPECT_TRUE(is_close(simmer::linear_cross_entropy(x, y, labels),
                       at::cross_entropy_loss(x.mm(y.t()), labels)));
}

TEST(FusedOpsHeader, NamesAnUndefinedArgument) {
  EXPECT_THAT([] { simmer::swiglu(at::randn({2}), at::Tensor()); },
              testing::ThrowsMessage<c10::ValueError>(
                  testing::HasSubstr("simmer::swiglu: expected up to be a tensor")));
}

}  // namespace
}  // namespace simmer::test
