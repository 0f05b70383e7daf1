// A bundle may have been edited, so its cases and configurations can be anything.

#include <array>
#include <limits>
#include <set>
#include <string>

#include "helpers.h"
#include "references/core/text.h"
#include "tuner/validation/validator.h"

namespace simmer::test {
namespace {

struct Sample {
  const char* op;
  const char* text;

  Case parsed(c10::Device device) const {
    return Case::parse(*Registry::built_in().find_op(op), device, text);
  }
};

/// They reach every implementation that has parameters.
constexpr std::array<Sample, 18> kSamples{{
    {"mm", "f16[33,1100] f16[1100,1001]"},
    {"addmm", "f32[64,64] f32[64,67] f32[67] beta=1"},
    {"copy", "bf16[4099] -> f32[4099]"},
    {"copy", "f32[200,136]:[1,200] -> bf16[200,136]"},
    {"sum", "bf16[4099,1024] dims=1"},
    {"sum", "f32[4099,64] dims=2"},
    {"softmax", "bf16[33,9001]"},
    {"cross_entropy_loss", "bf16[33,30522] i64[33] none reduction=1 grad=1"},
    {"embedding_backward", "f32[64,32] i64[64] rows=100 padding=-1"},
    {"layer_norm_backward",
     "f32[65,768] f32[768] f32[768] f32[65,768] f32[65,1] f32[65,1] dims=1 mask=7"},
    {"batch_norm", "bf16[33,64,28,28] f32[64] f32[64] f32[64] f32[64] -> #3 #4"},
    {"batch_norm", "bf16[777,1024] f32[1024] f32[1024] f32[1024] f32[1024] -> #3 #4"},
    {"group_norm", "f32[4,64,48,48] f32[64] f32[64] groups=32"},
    {"max_pool2d_backward",
     "f32[2,3,4,4] f32[2,3,8,8] i64[2,3,4,4] height=2 width=2 stride_down=2 stride_across=2"},
    {"convolution",
     "bf16[4,3,32,32] bf16[24,3,3,3] none stride_h=1 stride_w=1 dilation_h=1 dilation_w=1 "
     "groups=1"},
    {"convolution_backward",
     "bf16[4,8,9,12] bf16[8,1,3,3] bf16[4,8,7,10] stride_h=1 stride_w=1 dilation_h=1 dilation_w=1 "
     "groups=8 wanted=7"},
    {"foreach_lerp", "f32[64,8] f32[64,8] f32[64,8] f32[64,8] -> #0 #1"},
    {"scaled_dot_product_attention",
     "bf16[1,2,128,64] bf16[1,2,128,64] bf16[1,2,128,64] none gradients=3"},
}};

constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
/// Among them, values that look harmless once they are cut to 32 bits.
constexpr std::array<std::int64_t, 8> kWild{
    -kLargest,         -1,      1 << 20, 1LL << 31, (1LL << 32) + 2, (1LL << 32) + 32,
    (1LL << 32) + 256, kLargest};

/// The first of a name counts.
Configuration with(const Configuration& base, const std::string& name, std::int64_t value) {
  return Configuration::parse(name + "=" + std::to_string(value) + " " + base.text());
}

std::set<std::string> parameters_of(const Configuration& configuration) {
  std::set<std::string> names;
  const std::string text = configuration.text();
  for (const auto word : split(text, ' ')) {
    names.emplace(split_once(word, '=').first);
  }
  return names;
}

const c10::Device kGpu(c10::kCUDA, 0);

/// Those that call cuBLASLt or cuDNN cannot even be asked without a GPU.
bool needs_a_real_gpu(const Sample& sample) {
  const std::string family = sample.parsed(kGpu).op->family();
  return family == "matmul" || family == "attention";
}

// A refusal comes before the compiler runs, so this is quick.
TEST(EditedRecords, OurGpuKernelsRefuseWildValues) {
  const AssumedGpu gpu(90);
  int reached = 0;
  for (const Sample& sample : kSamples) {
    if (Registry::built_in().find_op(sample.op) == nullptr || needs_a_real_gpu(sample)) {
      continue;
    }
    const Case c = sample.parsed(kGpu);
    const auto implementations = Registry::built_in().implementations(c);
    reached += implementations.empty() ? 0 : 1;
    for (const Implementation* implementation : implementations) {
      const Configuration base = implementation->configurations(c).front();
      std::set<std::string> names = parameters_of(base);
      names.erase("prefetch");  // a flag
      for (const std::string& name : names) {
        for (const std::int64_t value : kWild) {
          const Configuration edited = with(base, name, value);
          implementation->features(c, edited);
          EXPECT_EQ(implementation->prepare(c, edited, Wait::kYes), nullptr)
              << implementation->name() << ":" << edited.text();
        }
      }
    }
  }
  if (reached == 0) {
    GTEST_SKIP() << "this build has no GPU kernels";
  }
  EXPECT_EQ(reached, 15);
}

/// With each word left out, doubled or undefined, and with each number replaced.
std::vector<std::string> edits_of(const std::string& text) {
  std::vector<std::string> edits;
  const auto replace = [&](std::size_t at, std::size_t end, const std::string& by) {
    edits.push_back(std::string(text).replace(at, end - at, by));
  };
  for (const std::string_view word : split(text, ' ')) {
    const std::size_t at = word.data() - text.data();
    const std::string twice = std::string(word) + " " + std::string(word);
    for (const char* by : {"", "none", "f32[]", "i64[1]", "->", twice.c_str()}) {
      replace(at, at + word.size(), by);
    }
  }
  for (auto at = text.find_first_of("[,=#"); at != std::string::npos;
       at = text.find_first_of("[,=#", at + 1)) {
    const std::size_t end = std::min(text.find_first_of(",] ", at + 1), text.size());
    for (const std::int64_t value : kWild) {
      replace(at + 1, end, std::to_string(value));
    }
    for (const char* by : {"0", "1", "3", "2,2"}) {
      replace(at + 1, end, by);
    }
  }
  return edits;
}

/// All that a job does with a stored case that it may never meet. False if it is refused.
bool is_taken_in(const Op& op, c10::Device device, const std::string& text) try {
  const Case c = Case::parse(op, device, text);
  const auto implementations = Registry::built_in().implementations(c);
  for (const Implementation* implementation : implementations) {
    op.class_of(c);
    op.work(c);
    op.features(c);
    implementation->features(c, {});
  }
  return !implementations.empty();
} catch (const std::exception&) {
  return false;
}

TEST(EditedRecords, NoCaseCrashesTheJobThatLoadsIt) {
  const AssumedGpu gpu(90);
  int taken = 0;
  int refused = 0;
  for (const Sample& sample : kSamples) {
    const Op* const op = Registry::built_in().find_op(sample.op);
    if (op == nullptr) {
      continue;
    }
    std::string text = sample.text;
    for (const std::string& attribute : op->attribute_names()) {
      text += text.find(" " + attribute + "=") == std::string::npos ? " " + attribute + "=0" : "";
    }
    for (const std::string& edited : edits_of(text)) {
      for (const c10::Device device : {c10::Device(c10::kCPU), kGpu}) {
        ++(is_taken_in(*op, device, edited) ? taken : refused);
      }
    }
  }
  EXPECT_GT(taken, 50);
  EXPECT_GT(refused, 50);
}

using EditedConfigurations = OnEachDevice;

/// Values near the offered ones, and parameters that no offered configuration names.
std::vector<Configuration> near(const Configuration& base) {
  std::vector<Configuration> edits{{}, with(base, "unheard_of", kLargest)};
  for (const std::string& name : parameters_of(base)) {
    const std::int64_t usual = base.get(name);
    for (const std::int64_t value :
         std::set<std::int64_t>{-1, 0, 1, usual / 2, usual + 1, 2 * usual, kLargest}) {
      edits.push_back(with(base, name, value));
    }
  }
  for (const char* name : {"cluster", "patience", "splits"}) {
    for (const std::int64_t value : {-7, 2, 1 << 20}) {
      edits.push_back(with(base, name, value));
    }
  }
  return edits;
}

TEST_P(EditedConfigurations, WhatIsPreparedWritesOnlyItsOutputs) {
  int ran = 0;
  in_trial([&](tuner::TrialContext& context) {
    for (const Sample& sample : kSamples) {
      if (Registry::built_in().find_op(sample.op) == nullptr) {
        continue;
      }
      const Case c = sample.parsed(device());
      for (const Implementation* implementation : Registry::built_in().implementations(c)) {
        tuner::Validator validator(c, context, 1);
        for (const Configuration& edited : near(implementation->configurations(c).front())) {
          const auto plan = implementation->prepare(c, edited, Wait::kYes);
          if (!plan) {
            continue;
          }
          tuner::Shadow data = validator.generate(0);
          double host_us = 0;
          // A library may still refuse at the launch, and stock then serves.
          const auto fault = validator.screen(*plan, data, host_us);
          EXPECT_TRUE(!fault || fault->find("CUBLAS_STATUS") != std::string::npos)
              << implementation->name() << ":" << edited.text() << " " << fault.value_or("");
          ++ran;
        }
      }
    }
  });
  EXPECT_GT(ran, 0);
}

INSTANTIATE_TEST_SUITE_P(, EditedConfigurations, each_device(), device_name);

}  // namespace
}  // namespace simmer::test
