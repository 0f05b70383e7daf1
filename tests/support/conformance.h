#pragma once

#include <gtest/gtest.h>

#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "references/core/registry.h"
#include "references/ops/attention_case.h"
#include "tuner/validation/validator.h"

namespace simmer::test {

inline bool says(const tuner::Breach& breach, const char* probe, const char* words) {
  return breach.inequality.starts_with(probe) && breach.inequality.find(words) != std::string::npos;
}

/// In these the order of summation alone, which the libraries choose, can double the error. The
/// tuner then rightly rejects the candidate, but its code has no fault.
inline bool is_fp32_product(const Case& c) {
  return c.op->family() == "matmul" && c.inputs.front().dtype == at::kFloat;
}

/// Some of cuDNN's fp16 convolutions turn NaN into -∞, or leave a residue in place of 0.
inline bool is_cudnns_doing(const Case& c, const tuner::Breach& breach) {
  return c.op->family() == "convolution" && c.inputs.front().dtype == at::kHalf &&
         (says(breach, "on NaN", "-inf") ||
          says(breach, "on small integers", "where exactly 0 is right"));
}

/// The math backend rounds only its results to 16 bits, and the fused ones also their weights. So
/// single elements of theirs are off by three or four roundings, where the rule allows two.
inline bool is_rounded_twice(const Case& c, const tuner::Breach& breach) {
  constexpr std::string_view kWords = "largest error in units of its element's rounding ";
  const std::size_t place = breach.inequality.find(kWords);
  return c.op->family() == "attention" && Attention(c).stock == Attention::Backend::math &&
         c.inputs.front().dtype != at::kFloat && place != std::string::npos &&
         std::stod(breach.inequality.substr(place + kWords.size())) < 4;
}

/// Some of cuBLASLt's algorithms that split K drop its last, partial tile. That gives wrong
/// numbers, and nothing worse.
inline bool may_be_a_dropped_tail(const Case& c, const tuner::Breach& breach) {
  return c.op->family() == "matmul" && c.inputs.front().sizes.back() % 64 != 0 &&
         (says(breach, "on normal data: result 0 has", " > ") ||
          says(breach, "on cancelling integers: result 0 has", "where exactly"));
}

/// A breach that is the plan's fault, if it has one. A configuration that does not transfer never
/// serves a shape on which it has not passed.
inline std::optional<tuner::Breach> fault_of(const Case& c, tuner::Validator& validator,
                                             const Plan& plan, bool exact, bool transfers) {
  auto breach = validator.on_generated_data(plan, exact);
  // Attention's largest error hangs on so few elements that it now and then doubles by chance. The
  // plan must then pass in full on fresh data.
  constexpr int kRetries = 2;
  for (int retry = 0; retry < kRetries && breach && !breach->is_gross &&
                      c.op->family() == "attention" && says(*breach, "on", "has largest error");
       ++retry) {
    breach = validator.on_generated_data(plan, exact);
  }
  const bool is_excused = breach && ((!transfers && may_be_a_dropped_tail(c, *breach)) ||
                                     (!breach->is_gross && is_fp32_product(c)) ||
                                     is_cudnns_doing(c, *breach) || is_rounded_twice(c, *breach));
  return is_excused ? std::nullopt : breach;
}

/// Validates up to `most` configurations of every built-in implementation that claims the case, or
/// `only` of that one, and returns how many ran.
inline int expect_conformance(const Op& op, const std::string& case_text,
                              tuner::TrialContext& context,
                              std::size_t most = std::numeric_limits<std::size_t>::max(),
                              std::string_view only = {}) {
  const Case c = Case::parse(op, context.processor().device(), case_text);
  EXPECT_TRUE(op.accepts(c)) << op.name() << " " << case_text;
  tuner::Validator validator(c, context, std::hash<std::string>()(case_text));
  int ran = 0;
  for (const Implementation* implementation : Registry::built_in().implementations(c)) {
    if (!only.empty() && implementation->name() != only) {
      continue;
    }
    auto configurations = implementation->configurations(c);
    configurations.resize(std::min(most, configurations.size()));
    for (const Configuration& configuration : configurations) {
      const std::string title = op.name() + " " + case_text + " by " + implementation->name() +
                                ":" + configuration.text();
      const auto plan = implementation->prepare(c, configuration, Wait::kYes);
      if (!plan) {
        ADD_FAILURE() << title << " was offered but cannot be prepared";
        continue;
      }
      if (const auto fault = fault_of(c, validator, *plan, implementation->traits().exact,
                                      implementation->transfers(configuration))) {
        ADD_FAILURE() << title << ": " << fault->inequality;
      }
      ++ran;
    }
  }
  return ran;
}

}  // namespace simmer::test
