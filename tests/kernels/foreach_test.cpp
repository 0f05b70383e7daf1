#include "references/ops/foreach.h"

#include <c10/util/ScopeExit.h>

#include <map>

#include "helpers.h"
#include "kernels/common/target.h"
#include "support/conformance.h"
#include "support/devices.h"
#include "tuner/validation/shadow.h"

namespace simmer::test {
namespace {

std::string case_text(const Op& op, const std::string& dtype, const std::string& sizes,
                      int places) {
  const std::string& name = op.name();
  const int lists = name.starts_with("foreach_addc")                     ? 3
                    : name.ends_with("_list") || name.ends_with("_lerp") ? 2
                                                                         : 1;
  std::string text;
  for (int i = 0; i < lists * places; ++i) {
    text.append(dtype).append(sizes).append(" ");
  }
  text += name.ends_with("_by_tensor") ? dtype + "[] " : "";
  for (int i = 0; i < places && !name.ends_with("_sqrt"); ++i) {
    text += (i == 0 ? "-> #" : " #") + std::to_string(i);
  }
  return text;
}

class ForeachKernels : public OnEachDevice {
 protected:
  static void expect_served(const std::string& dtype, const std::string& sizes, int places) {
    in_trial([&](auto& context) {
      for (const Op* op : ops_of_family("foreach")) {
        EXPECT_EQ(expect_conformance(*op, case_text(*op, dtype, sizes, places), context), 1);
      }
    });
  }
};

TEST_P(ForeachKernels, Fp32) { expect_served("f32", "[1001,136]", 8); }
TEST_P(ForeachKernels, Bf16) { expect_served("bf16", "[40008]", 3); }
TEST_P(ForeachKernels, Fp16) { expect_served("f16", "[33,8,3,3]", 1); }

TEST_P(ForeachKernels, OffsetsPast32Bits) {
  in_trial([&](auto& context) {
    EXPECT_EQ(expect_conformance(op_named("foreach_mul"), "bf16[16385,131072] -> #0", context), 1);
  });
}

INSTANTIATE_TEST_SUITE_P(On, ForeachKernels, testing::Values(c10::kCUDA), device_name);

/// For one place. `y` is the factor, if there is one.
at::Tensor definition_of(const Op& op, const at::Tensor& x, const at::Tensor& y,
                         const at::Tensor& z, double scalar) {
  const std::map<std::string, at::Tensor> values{{"foreach_add", x + scalar},
                                                 {"foreach_add_list", x + scalar * y},
                                                 {"foreach_mul", x * scalar},
                                                 {"foreach_mul_by_tensor", x * y},
                                                 {"foreach_div", x / scalar},
                                                 {"foreach_lerp", x + scalar * (y - x)},
                                                 {"foreach_addcmul", x + scalar * y * z},
                                                 {"foreach_addcdiv", x + scalar * y / z},
                                                 {"foreach_sqrt", x.sqrt()}};
  return values.at(op.name());
}

TEST(ForeachOps, TheReferenceAndStockFollowTheDefinition) {
  for (const Op* op : ops_of_family("foreach")) {
    const Case c = Case::parse(*op, c10::kCPU, case_text(*op, "f32", "[5,8]", 3));
    ASSERT_TRUE(op->accepts(c)) << op->name();
    tuner::Shadow data(c);
    at::Generator random = tuner::make_processor(c10::kCPU)->make_generator(1);
    op->generate(c, 0, data.operands(), random);
    const std::vector<Truth> truths = op->reference(c, data.operands());
    ASSERT_EQ(truths.size(), 3);
    const std::vector<at::Tensor>& in = data.operands().inputs;
    for (std::size_t i = 0; i < truths.size(); ++i) {
      const auto of_list = [&](std::size_t list) {
        return in[std::min((3 * list) + i, in.size() - 1)];
      };
      const at::Tensor expected =
          definition_of(*op, in[i], of_list(1), of_list(2), data.operands().scalars[i]);
      EXPECT_TRUE(truths[i].value.allclose(expected, 1e-4, 1e-5, true)) << op->name();
    }
    const Outputs outputs = op->stock(data.operands().call());
    for (std::size_t i = 0; i < truths.size(); ++i) {
      const at::Tensor& result = outputs.empty() ? data.operands().destinations[i] : outputs[i];
      EXPECT_TRUE(result.allclose(truths[i].value, 1e-4, 1e-5, true)) << op->name();
    }
  }
}

TEST(ForeachOps, RefuseBatchesThatAreNotAllAlike) {
  const Op& op = op_named("foreach_lerp");
  const auto accepts = [&](const char* text) {
    return op.accepts(Case::parse(op, c10::kCPU, text));
  };
  EXPECT_TRUE(accepts("f32[4,8] f32[4,8] -> #0"));
  for (const char* text :
       {"f32[4,8] f32[8,4] -> #0", "f32[4,8] f16[4,8] -> #0", "f32[4,8] f32[4,8] -> #1",
        "f32[4,8] f32[4,8]", "f32[4,8] -> #0", "f32[3,3] f32[3,3] -> #0", "f64[8] f64[8] -> #0",
        "f32[8]@4 f32[8]@4 -> #0", "f32[4,8]:[1,4] f32[4,8]:[1,4] -> #0"}) {
    EXPECT_FALSE(accepts(text)) << text;
  }
}

TEST(ForeachSources, CompileWithoutAGpu) {
  kernels::assumed_target() = kernels::Target::of_kind(80, 108);
  const auto restore = c10::make_scope_exit([] { kernels::assumed_target().reset(); });
  for (const Op* op : ops_of_family("foreach")) {
    const Case c = Case::parse(*op, {c10::kCUDA, 0}, case_text(*op, "bf16", "[64]", 2));
    const auto implementations = Registry::built_in().implementations(c);
    if (implementations.empty()) {
      GTEST_SKIP() << "this build has no GPU kernels";
    }
    EXPECT_NE(implementations.front()->prepare(c, {}, Wait::kYes), nullptr);
  }
}

}  // namespace
}  // namespace simmer::test
