#include "tuner/validation/validator.h"

#include <gmock/gmock.h>

#include "references/support/product.h"
#include "support/devices.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

using at::Tensor;
using testing::HasSubstr;

/// Gets a, b and the poisoned output.
using Multiplier = std::function<void(const Tensor&, const Tensor&, Tensor&)>;

Tensor product(const Tensor& a, const Tensor& b) { return a.to(at::kDouble).mm(b.to(at::kDouble)); }

class Mutants : public OnEachDevice {
 protected:
  static std::string verdict(const Multiplier& mutant,
                             const char* text = "bf16[600,2048] bf16[2048,520]",
                             bool exact = false) {
    const Case c = Case::parse(op_named("mm"), device(), text);
    const PlantedPlan plan([&](const Call& call, Memory& memory) -> Outputs {
      Tensor out =
          call.destinations.empty() ? memory.output(Product(c).result) : *call.destinations.front();
      mutant(*call.inputs[0], *call.inputs[1], out);
      return call.destinations.empty() ? Outputs{out} : Outputs{};
    });
    std::string result;
    in_trial([&](auto& context) {
      const auto breach = tuner::Validator(c, context, 1).on_generated_data(plan, exact);
      result = breach ? breach->inequality : "passed";
    });
    return result;
  }

  /// The right product, and then `fault`.
  static Multiplier then(const Multiplier& fault) {
    return [fault](const Tensor& a, const Tensor& b, Tensor& out) {
      out.copy_(product(a, b));
      fault(a, b, out);
    };
  }
};

TEST_P(Mutants, ACorrectOnePasses) {
  const Multiplier correct = then([](auto&, auto&, auto&) {});
  EXPECT_EQ(verdict(correct), "passed");
  EXPECT_EQ(verdict(correct, "f32[1,300] f32[300,1]"), "passed");
  EXPECT_EQ(verdict(correct, "f16[40,32]:[64,2] f16[32,50] -> f16[40,50]:[64,1]@2"), "passed");
}

TEST_P(Mutants, DroppedTailOfK) {
  const Multiplier drops_one_term = [](auto& a, auto& b, auto& out) {
    out.copy_(product(a.slice(1, 0, -1), b.slice(0, 0, -1)));
  };
  EXPECT_THAT(verdict(drops_one_term), HasSubstr(" > "));
  // Here the term is below rounding size on ordinary data.
  EXPECT_THAT(verdict(drops_one_term, "bf16[8,600000] bf16[600000,8]"), HasSubstr("exactly"));
}

TEST_P(Mutants, PartialSumsIn16Bits) {
  EXPECT_THAT(verdict([](auto& a, auto& b, auto& out) {
                const auto half = [&](int i) {
                  return product(a.chunk(2, 1)[i], b.chunk(2, 0)[i]).to(at::kBFloat16);
                };
                out.copy_(half(0).add(half(1)));
              }),
              HasSubstr("cancelling integers"));
}

TEST_P(Mutants, OneWrongElementInTheMiddle) {
  EXPECT_THAT(verdict(then([](auto&, auto&, auto& out) { out[301][263].add_(0.5); })),
              HasSubstr("largest error"));
}

TEST_P(Mutants, HalfOfTheOutputUnwritten) {
  EXPECT_THAT(verdict([](auto& a, auto& b, auto& out) {
                out.chunk(2)[0].copy_(product(a, b).chunk(2)[0]);
              }),
              HasSubstr("nan where stock has"));
}

TEST_P(Mutants, WritesPastTheEndOrIntoAGap) {
  const auto writes_at = [](std::int64_t offset) {
    return then([offset](auto&, auto&, auto& out) {
      out.as_strided({1}, {1}, out.storage_offset() + offset).zero_();
    });
  };
  EXPECT_THAT(verdict(writes_at(600L * 520)), HasSubstr("out of bounds"));
  EXPECT_THAT(verdict(writes_at(-1)), HasSubstr("out of bounds"));
  EXPECT_THAT(verdict(writes_at(50), "f16[40,32] f16[32,50] -> f16[40,50]:[64,1]"),
              HasSubstr("out of bounds"));
}

TEST_P(Mutants, TakesAPaddedRowForATightOne) {
  EXPECT_THAT(verdict([](auto& a, auto& b,
                         auto& out) { out.copy_(product(a.as_strided(a.sizes(), {32, 1}), b)); },
                      "f16[64,32]:[128,1] f16[32,128]"),
              HasSubstr("nan where stock has"));
}

TEST_P(Mutants, ChangesAnInput) {
  EXPECT_THAT(verdict(then([](auto&, auto& b, auto&) { b[5][5].add_(1); })),
              HasSubstr("changed input 1"));
}

TEST_P(Mutants, ReturnsOtherStrides) {
  EXPECT_THAT(verdict(then([](auto&, auto&, auto& out) { out = out.t().contiguous().t(); })),
              HasSubstr("where stock's is bf16[600,520]"));
}

TEST_P(Mutants, HidesAnInfinity) {
  EXPECT_THAT(verdict(then([](auto&, auto&, auto& out) { out.clamp_(-1e30, 1e30); })),
              HasSubstr("inf"));
}

TEST_P(Mutants, Throws) {
  EXPECT_THAT(verdict([](auto&, auto&, auto&) { throw std::runtime_error("no such kernel"); }),
              HasSubstr("failed: no such kernel"));
}

TEST_P(Mutants, AnExactOneMustGiveStocksBits) {
  const char* const text = "f32[64,512] f32[512,64]";
  EXPECT_THAT(verdict(then([](auto&, auto&, auto&) {}), text, true), HasSubstr("stock's bits"));
  EXPECT_EQ(verdict([](auto& a, auto& b, auto& out) { out.copy_(a.mm(b)); }, text, true), "passed");
}

TEST_P(Mutants, ReportsHowCloseTheErrorCameToItsLimit) {
  const Case c = Case::parse(op_named("mm"), device(), "f32[64,512] f32[512,64]");
  const PlantedPlan precise([](const Call& call, Memory&) -> Outputs {
    return {product(*call.inputs[0], *call.inputs[1]).to(at::kFloat)};
  });
  const PlantedPlan stock([](const Call& call, Memory&) { return op_named("mm").stock(call); });
  in_trial([&](auto& context) {
    tuner::Validator validator(c, context, 1);
    EXPECT_FALSE(validator.on_generated_data(precise, false));
    EXPECT_THAT(validator.take_error_to_limit(), testing::AllOf(testing::Gt(0), testing::Lt(0.5)));
    EXPECT_FALSE(validator.on_generated_data(stock, false));
    EXPECT_EQ(validator.take_error_to_limit(), 0);
  });
}

INSTANTIATE_TEST_SUITE_P(On, Mutants, each_device(), device_name);

}  // namespace
}  // namespace simmer::test
