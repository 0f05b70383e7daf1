// The conformance check excuses what libraries are known to do, and nothing else.

#include "support/conformance.h"

#include <gmock/gmock.h>

#include "references/ops/attention.h"
#include "references/support/product.h"
#include "support/devices.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

using testing::HasSubstr;

class Conformance : public OnEachDevice {
 protected:
  static std::string verdict(const Op& op, const char* text, bool transfers, const Body& body) {
    const Case c = Case::parse(op, device(), text);
    std::string result;
    in_trial([&](auto& context) {
      tuner::Validator validator(c, context, 1);
      const auto fault = fault_of(c, validator, PlantedPlan(body), false, transfers);
      result = fault ? fault->inequality : "conforms";
    });
    return result;
  }
};

TEST_P(Conformance, AConfigurationThatDoesNotTransferMayOnlyDropTheTailOfK) {
  const Body drops_a_term = [](const Call& call, Memory& /*memory*/) -> Outputs {
    return {call.inputs[0]->slice(1, 0, -1).mm(call.inputs[1]->slice(0, 0, -1))};
  };
  const Body overruns = [](const Call& call, Memory& memory) -> Outputs {
    const at::Tensor out = memory.output(TensorSpec::contiguous(at::kBFloat16, {32, 32}));
    out.as_strided({out.numel() + 1}, {1}).zero_();
    return {out.copy_(call.inputs[0]->mm(*call.inputs[1]))};
  };
  const char* const ragged = "bf16[32,65] bf16[65,32]";
  EXPECT_EQ(verdict(op_named("mm"), ragged, false, drops_a_term), "conforms");
  EXPECT_THAT(verdict(op_named("mm"), ragged, true, drops_a_term), HasSubstr("error"));
  EXPECT_THAT(verdict(op_named("mm"), "bf16[32,64] bf16[64,32]", false, drops_a_term),
              HasSubstr("error"));
  EXPECT_THAT(verdict(op_named("mm"), ragged, false, overruns), HasSubstr("wrote out of bounds"));
}

TEST_P(Conformance, AttentionMayNotErrAFewTimesAsMuchAsStock) {
  const auto too_large_by = [](double share) {
    return [share](const Call& call, Memory& /*memory*/) -> Outputs {
      return {op_named("scaled_dot_product_attention").stock(call).front().mul(1 + share)};
    };
  };
  const char* const text = "bf16[2,2,33,16] bf16[2,2,33,16] bf16[2,2,33,16] none";
  EXPECT_EQ(verdict(op_named("scaled_dot_product_attention"), text, true, too_large_by(0)),
            "conforms");
  EXPECT_THAT(verdict(op_named("scaled_dot_product_attention"), text, true, too_large_by(0.005)),
              HasSubstr("error"));
}

INSTANTIATE_TEST_SUITE_P(On, Conformance, testing::Values(c10::kCPU), device_name);

}  // namespace
}  // namespace simmer::test
