#include "helpers.h"
#include "references/ops/add_rms_norm.h"
#include "support/planted.h"

namespace simmer::test::fused_kernels {
namespace {

using c10::str;

struct Example {
  const Op* op;
  std::string text;

  Case on(c10::Device device) const { return Case::parse(*op, device, text); }
};

class Examples : public std::vector<Example> {
 public:
  Examples& activation(const std::string& name, const std::string& x, const std::string& other,
                       const char* attributes = "") {
    push_back({&op_named(name), str(x, " ", other, attributes)});
    push_back({&op_named(name + "_backward"), str(x, " ", other, " ", dense(x), attributes)});
    return *this;
  }

  Examples& rope(const std::string& x, const std::string& table) {
    for (const char* op : {"rope", "rope_backward"}) {
      push_back({&op_named(op), str(x, " ", table, " ", table)});
    }
    return *this;
  }

  /// The others are dtypes, and all but `to` may be empty.
  Examples& norm(const std::string& x, const std::string& weight, const std::string& addend,
                 const std::string& to, bool weight_grad = true) {
    const TensorSpec spec = TensorSpec::parse(x);
    const std::string sizes = str("[", spec.sizes[0], ",", spec.sizes[1], "]");
    const std::string first =
        str(x, " ", weight.empty() ? "none" : str(weight, "[", spec.sizes[1], "]"), " ");
    push_back({&op_named("add_rms_norm"),
               str(first, addend.empty() ? "none" : addend + sizes, " to=", to)});
    const bool converts = !addend.empty() && addend != dtype_name(spec.dtype);
    push_back({&op_named("add_rms_norm_backward"),
               str(first, addend.empty() ? "none" : dense(x), " ", to, sizes, " f32[",
                   spec.sizes[0], ",1]", converts ? " to=" + addend : "",
                   weight_grad && !weight.empty() ? " weight_grad=1" : "")});
    return *this;
  }

 private:
  static std::string dense(const std::string& text) { return text.substr(0, text.find(']') + 1); }
};

/// Between them they take every branch that a kernel's variants choose between.
Examples usual() {
  return Examples()
      .activation("swiglu", "bf16[37,264]", "bf16[37,264]")
      .activation("geglu", "f32[37,132]:[264,1]", "f32[37,132]:[264,1]")
      .activation("bias_gelu", "bf16[37,264]", "f32[264]", " tanh=1")
      .activation("bias_gelu", "f16[37,264]", "none")
      .rope("bf16[2,19,3,64]", "f32[1,19,1,64]")
      .norm("f32[37,2048]", "f32", "bf16", "bf16")
      .norm("f32[37,768]", "f32", "", "bf16")
      .norm("bf16[37,1024]", "bf16", "bf16", "bf16");
}

Examples awkward() {
  return Examples()
      .activation("swiglu", "f32[3,4097]", "f32[3,4097]")
      .activation("swiglu", "f16[65,18]:[36,1]", "f16[65,18]:[36,1]@4")
      .activation("swiglu", "bf16[1100,1]", "bf16[1100,1]")
      .activation("geglu", "bf16[1,2056]", "bf16[1,2056]@2", " tanh=1")
      .activation("geglu", "f32[33,40]:[42,1]", "f32[33,40]", " tanh=1")
      .activation("bias_gelu", "f32[129,17]", "bf16[17]")
      .activation("bias_gelu", "bf16[33,64]", "f32[64]@8")
      .rope("f32[3,5,41,2]", "f32[3,1,41,2]")
      .rope("f16[2,7,4,24]:[2016,288,24,1]", "f16[2,7,1,24]")
      .rope("bf16[2,3,17,80]:[4080,80,240,1]@2", "bf16[1,1,17,80]")
      .rope("f32[1,1,9,260]", "bf16[1,1,1,260]@8")
      .norm("f32[300,7]", "f32", "f32", "f32")
      .norm("f16[129,33]", "f32", "f16", "f32")
      .norm("bf16[65,128]", "f32", "", "f32")
      .norm("f32[5,4097]", "", "f16", "f16")
      .norm("bf16[70,40]@2", "bf16", "bf16", "bf16", false)
      .norm("f32[3,16384]", "bf16", "bf16", "bf16");
}

/// Those of the llama and gpt2 benchmarks.
Examples full_sized() {
  return Examples()
      .activation("swiglu", "bf16[8192,8192]", "bf16[8192,8192]")
      .activation("bias_gelu", "bf16[16384,3072]", "none", " tanh=1")
      .rope("bf16[4,2048,32,64]", "f32[1,2048,1,64]")
      .norm("f32[8192,2048]", "f32", "bf16", "bf16")
      .norm("f32[8192,2048]", "f32", "", "bf16");
}

class FusedKernels : public OnEachDevice {
 protected:
  static void expect_all_to_conform(const Examples& examples) {
    for (const Example& example : examples) {
      in_trial([&](tuner::TrialContext& context) {
        EXPECT_GT(expect_conformance(*example.op, example.text, context), 0) << example.text;
      });
    }
  }
};

TEST_P(FusedKernels, ConformOnUsualCases) { expect_all_to_conform(usual()); }

TEST_P(FusedKernels, ConformOnAwkwardCases) { expect_all_to_conform(awkward()); }

TEST_P(FusedKernels, ConformAtFullSize) { expect_all_to_conform(full_sized()); }

TEST_P(FusedKernels, ReachRowsBeyond32BitOffsets) {
  expect_all_to_conform(Examples()
                            .activation("swiglu", "bf16[2,1024]:[2147484672,1]", "bf16[2,1024]")
                            .rope("bf16[2,4,4,64]:[2147484672,256,64,1]", "f32[1,4,1,64]"));
}

INSTANTIATE_TEST_SUITE_P(Devices, FusedKernels, testing::Values(c10::kCUDA), device_name);

#ifndef SIMMER_CPU_ONLY
TEST(FusedSources, Compile) {
  for (const auto& [capability, examples] : {std::pair{90, usual()}, {80, awkward()}}) {
    const AssumedGpu gpu(capability);
    for (const Example& example : examples) {
      const Case c = example.on({c10::kCUDA, 0});
      const auto implementations = Registry::built_in().implementations(c);
      ASSERT_EQ(implementations.size(), 1) << c.text();
      const Implementation& fused = *implementations.front();
      EXPECT_NE(fused.prepare(c, fused.configurations(c).at(0), Wait::kYes), nullptr) << c.text();
    }
  }
}

TEST(FusedSources, RefuseConfigurationsFromADamagedFile) {
  const Examples examples =
      Examples().activation("swiglu", "f32[4,8]", "f32[4,8]").norm("f32[4,8]", "", "", "f16");
  for (const Example& example : examples) {
    const Case c = example.on({c10::kCUDA, 0});
    const Implementation& fused = *Registry::built_in().implementations(c).at(0);
    for (const std::int64_t value : {-1L, 0L, 3L, (1L << 32) + 2}) {
      EXPECT_EQ(fused.prepare(c, {{"packs", value}, {"threads", value}}, Wait::kYes), nullptr);
    }
  }
}
#endif

class FusedDefinitions : public OnEachDevice {};

TEST_P(FusedDefinitions, RejectAResultWhoseLastElementIsWrong) {
  for (const Example& example : usual()) {
    in_trial([&](tuner::TrialContext& context) {
      const Case c = example.on(device());
      ASSERT_TRUE(c.op->accepts(c)) << c.text();
      EXPECT_EQ(Case::parse(*c.op, c.device, c.text()), c);
      const PlantedPlan wrong([&](const Call& call, Memory& /*memory*/) {
        Outputs results = c.op->stock(call);
        results.front().view(-1)[-1].add_(2);
        return results;
      });
      const auto breach = tuner::Validator(c, context, 1).on_generated_data(wrong, false);
      EXPECT_TRUE(breach && breach->inequality.starts_with("on normal data: result 0 has"))
          << c.op->name() << " " << c.text();
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, FusedDefinitions, each_device(), device_name);

TEST(FusedOps, LeaveOtherCasesToTheirPlainDefinition) {
  const Op& swiglu = op_named("swiglu");
  for (const Example& example : std::vector<Example>{
           {&swiglu, "f32[4,8] f32[4,9]"},
           {&swiglu, "f32[4,8] bf16[4,8]"},
           {&swiglu, "f64[4,8] f64[4,8]"},
           {&swiglu, "f32[4,8]:[16,2] f32[4,8]"},
           {&swiglu, "f32[4,8] none"},
           {&op_named("bias_gelu"), "f32[4,8] f32[4]"},
           {&op_named("geglu_backward"), "f32[4,8] f32[4,8] f32[4,8]:[0,0]"},
           {&op_named("rope"), "f32[1,2,3,7] f32[1,1,3,7] f32[1,1,3,7]"},
           {&op_named("rope"), "f32[1,2,3,8] f32[1,1,2,8] f32[1,1,2,8]"},
           {&op_named("rope"), "f32[1,2,3,8] f32[1,1,3,8] f16[1,1,3,8]"},
           {&op_named("rope"), "f32[1,2,3,8] f32[1,1,3,1] f32[1,1,3,1]"},
           {&op_named("add_rms_norm"), "f32[4,8] f32[8] none"},
           {&op_named("add_rms_norm"), "f32[4,8] f32[8] none to=f64"},
           {&op_named("add_rms_norm"), "f32[4,8] f32[7] none to=f32"},
           {&op_named("add_rms_norm"), "f32[4,8] none f32[4,8]:[16,1] to=f32"},
           {&op_named("add_rms_norm_backward"), "f32[4,8] none f16[4,8] f32[4,8] f32[4,1]"},
           {&op_named("add_rms_norm_backward"),
            "f32[4,8] none none f32[4,8] f32[4,1] weight_grad=1"}}) {
    EXPECT_FALSE(example.op->accepts(example.on(c10::kCUDA))) << example.text;
  }
}

}  // namespace
}  // namespace simmer::test::fused_kernels
