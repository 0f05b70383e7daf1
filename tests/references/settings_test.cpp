// Every setting that changes what stock computes is in the case, or leaves the call to stock.

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>
#include <gtest/gtest.h>
#include <torch/library.h>

#include "references/core/overrides.h"
#include "references/ops/attention.h"
#include "references/ops/convolution.h"
#include "references/support/precision.h"
#include "references/support/product.h"

namespace simmer {
namespace {

auto with_precision(auto backend, auto op, auto precision) {
  const auto before = at::globalContext().float32Precision(backend, op);
  at::globalContext().setFloat32Precision(backend, op, precision);
  return c10::make_scope_exit(
      [=] { at::globalContext().setFloat32Precision(backend, op, before); });
}

Case product_now(c10::DeviceType device) {
  Case c = Case::parse(op_named("mm"), device, "f32[8,8] f32[8,8]");
  const auto attributes = Product::attributes(at::kFloat, device, 1, 0);
  c.attributes.assign(attributes.begin(), attributes.end());
  return c;
}

Case attention_now() {
  Case c = Case::parse(op_named("scaled_dot_product_attention"), c10::kCUDA,
                       "f32[1,1,8,8] f32[1,1,8,8] f32[1,1,8,8] none");
  c.attributes[Attention::kMathMode] = Attention::math_mode();
  return c;
}

Case convolution_now() {
  Case c = Case::parse(op_named("convolution"), c10::kCUDA, "bf16[2,8,4,4] bf16[8,8,1,1] none");
  Convolution::Attributes attributes{1, 1, 0, 0, 1, 1, 1};
  Convolution::read_settings(at::kBFloat16, attributes);
  c.attributes.assign(attributes.begin(), attributes.end());
  return c;
}

void do_nothing(const c10::OperatorHandle& /*op*/, torch::jit::Stack* /*stack*/) {}

/// Replaces an op's kernel as Python's torch.library does.
torch::Library overriding(const char* name, c10::DispatchKey backend) {
  torch::Library library(torch::Library::IMPL, "aten", backend, __FILE__, __LINE__);
  library.impl(name, torch::CppFunction::makeFromBoxedFunction<do_nothing>());
  return library;
}

TEST(Settings, AReducedPrecisionOnTheCpuLeavesProductsToStock) {
  EXPECT_TRUE(op_named("mm").accepts(product_now(c10::kCPU)));
#if TORCH_VERSION_MINOR >= 10
  const auto restore =
      with_precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL, at::Float32Precision::BF16);
#else
  const auto restore = with_precision("mkldnn", "matmul", "bf16");
#endif
  EXPECT_FALSE(op_named("mm").accepts(product_now(c10::kCPU)));
}

// Torch 2.9 refuses a precision that it does not know.
#if TORCH_VERSION_MINOR >= 10
using at::Float32Backend;
using at::Float32Op;

/// One that a later torch adds, as 2.16 does BF16X9.
constexpr auto kLaterPrecision = static_cast<at::Float32Precision>(17);

TEST(Settings, AnUnknownPrecisionLeavesProductsAndAttentionToStock) {
  const Case product = product_now(c10::kCUDA);
  const Case attention = attention_now();
  EXPECT_EQ(product.text(), "f32[8,8] f32[8,8]");
  for (const Case& c : {product, attention}) {
    EXPECT_TRUE(c.op->accepts(c) && c.op->settings_hold(c)) << c.text();
  }
  const auto restore = with_precision(Float32Backend::CUDA, Float32Op::MATMUL, kLaterPrecision);
  EXPECT_FALSE(op_named("mm").settings_hold(product));
  EXPECT_FALSE(op_named("mm").accepts(product_now(c10::kCUDA)));
  EXPECT_FALSE(op_named("scaled_dot_product_attention").settings_hold(attention));
  EXPECT_FALSE(op_named("scaled_dot_product_attention").accepts(attention_now()));
}

TEST(Settings, AnUnknownPrecisionLeavesConvolutionsToStock) {
  EXPECT_TRUE(Convolution::may_be_tuned());
  const auto restore = with_precision(Float32Backend::CUDA, Float32Op::CONV, kLaterPrecision);
  EXPECT_FALSE(Convolution::may_be_tuned());
}
#endif

TEST(Settings, AChoiceOfDepthwiseKernelsIsSeenWhereTorchHasOne) {
  struct LaterContext {
    // NOLINTBEGIN(readability-identifier-naming): torch's names
    enum class Kernel : std::uint8_t { AUTO, CUDNN, NATIVE };
    Kernel cudnnDepthwiseKernel() const { return kernel; }
    // NOLINTEND(readability-identifier-naming)
    Kernel kernel;
  };
  EXPECT_FALSE(names_depthwise_kernels(at::globalContext()));
  EXPECT_FALSE(names_depthwise_kernels(LaterContext{LaterContext::Kernel::AUTO}));
  EXPECT_TRUE(names_depthwise_kernels(LaterContext{LaterContext::Kernel::CUDNN}));
  EXPECT_TRUE(names_depthwise_kernels(LaterContext{LaterContext::Kernel::NATIVE}));
}

TEST(Settings, AConvolutionsCaseNamesHowCublasMayAddUp) {
  const Case usual = convolution_now();
  EXPECT_EQ(usual.text(),
            "bf16[2,8,4,4] bf16[8,8,1,1] none stride_h=1 stride_w=1 dilation_h=1 dilation_w=1 "
            "groups=1");
  EXPECT_EQ(op_named("convolution").class_of(usual),
            "bf16 first16 first16 1x1 1x1 0x0 1x1 www 000");
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  const auto restore =
      c10::make_scope_exit([] { at::globalContext().setAllowBF16ReductionCuBLAS(true); });
  EXPECT_FALSE(op_named("convolution").settings_hold(usual));
  EXPECT_EQ(convolution_now().text(), usual.text() + " reduction=1");
  EXPECT_NE(op_named("convolution").class_of(convolution_now()),
            op_named("convolution").class_of(usual));
}

TEST(Settings, NoTrialRunsWhileAKernelIsOverridden) {
  const auto flash =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::_flash_attention_forward", "");
  if (dispatch_entry(flash, c10::DispatchKey::CUDA) == nullptr) {
    GTEST_SKIP() << "this torch has no GPU kernels";
  }
  for (const auto& [name, c] :
       {std::pair{"_flash_attention_forward", attention_now()},
        std::pair{"_scaled_dot_product_efficient_attention_backward", attention_now()},
        std::pair{"mm", product_now(c10::kCUDA)}, std::pair{"convolution", convolution_now()}}) {
    {
      const torch::Library library = overriding(name, c10::DispatchKey::CUDA);
      EXPECT_FALSE(c.op->settings_hold(c)) << name;
    }
    EXPECT_TRUE(c.op->settings_hold(c)) << name;
  }
}

}  // namespace
}  // namespace simmer
