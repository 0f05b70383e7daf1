#pragma once

#include <gtest/gtest.h>

#include <limits>
#include <string>

#include "references/registry.h"
#include "tuner/validation/validator.h"

namespace simmer::test {

/// In these the order of summation alone, which the libraries choose, can double the error. The
/// tuner then rightly rejects the candidate, but its code has no fault.
inline bool is_fp32_product(const Case& c) {
  return c.op->family() == "matmul" && c.inputs.front().dtype == at::kFloat;
}

/// Likewise where all the arithmetic is a library's. Torch's attention backends round at different
/// steps. Some of cuDNN's fp16 convolutions turn NaN into -∞, or leave a residue in place of 0.
inline bool is_a_librarys_doing(const Case& c, const tuner::Breach& breach) {
  const auto says = [&](const char* probe, const char* words) {
    return breach.inequality.starts_with(probe) &&
           breach.inequality.find(words) != std::string::npos;
  };
  if (c.op->family() == "convolution" && c.inputs.front().dtype == at::kHalf) {
    return says("on NaN", "-inf") || says("on small integers", "where exactly 0 is right");
  }
  return c.op->family() == "attention" && !breach.is_gross;
}

/// Validates up to `most` configurations of every built-in implementation that claims the case, or
/// `only` of that one, and returns how many ran. One that does not transfer may fail: such
/// configurations are known to be wrong on some shapes, and never serve one on which they have not
/// passed.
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
      if (const auto breach = validator.on_generated_data(*plan, implementation->traits().exact)) {
        EXPECT_TRUE(!implementation->transfers(configuration) ||
                    (!breach->is_gross && is_fp32_product(c)) || is_a_librarys_doing(c, *breach))
            << title << ": " << breach->inequality;
      }
      ++ran;
    }
  }
  return ran;
}

}  // namespace simmer::test
