// Deliberately wrong implementations of every family of ops. The validator must reject each for the
// right reason, and pass a correct one on the same case. validator_test.cpp has more for products.

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <set>
#include <string>
#include <vector>

#include "references/ops/attention.h"
#include "references/ops/batch_norm.h"
#include "references/ops/convolution.h"
#include "references/ops/cross_entropy.h"
#include "references/ops/embedding.h"
#include "references/ops/layer_norm.h"
#include "references/ops/sum.h"
#include "references/support/product.h"
#include "support/devices.h"
#include "support/planted.h"
#include "tuner/validation/validator.h"

namespace simmer::test {
namespace {

using at::Tensor;

struct Subject {
  const Op& op() const { return op_named(name); }

  const char* name;
  const char* text;
  bool exact = false;
};

/// Stock in fp64, rounded once: as right as can be, and yet not stock's bits.
Outputs precisely(const Op& op, Operands& operands) {
  Operands wide = operands;
  for (Tensor& input : wide.inputs) {
    input = input.defined() && input.is_floating_point() ? input.to(at::kDouble) : input;
  }
  for (Tensor& destination : wide.destinations) {
    destination = wide.inputs.at(alias_of(destination, operands.call()));
  }
  Outputs outputs = op.stock(wide.call());
  for (Tensor& output : outputs) {
    output = output.defined() ? output.to(operands.inputs.front().dtype()) : output;
  }
  // The rule asks for stock's infinities, and its loss overflows on masked logits.
  if (&op == &op_named("cross_entropy_loss")) {
    const Tensor stock = op.stock(operands.call())[0].detach();
    outputs[0] = outputs[0] + stock.where(stock.isinf() & outputs[0].isfinite(), 0);
  }
  for (std::size_t i = 0; i < wide.destinations.size(); ++i) {
    operands.destinations[i].copy_(wide.destinations[i]);
  }
  return outputs;
}

/// A call, which a mutant may alter as it likes.
struct Victim {
  const Subject& subject;
  Operands operands;
  Memory& memory;

  Tensor& in(int index) { return operands.inputs.at(index); }

  Outputs correct() {
    return subject.exact ? subject.op().stock(operands.call()) : precisely(subject.op(), operands);
  }
};

using Fault = std::function<Outputs(Victim&)>;

/// Computes correctly, from the wrong arguments.
Fault before(const std::function<void(Victim&)>& change) {
  return [=](Victim& victim) {
    change(victim);
    return victim.correct();
  };
}

/// Computes correctly, and then does harm.
Fault after(const std::function<void(Victim&, Outputs&)>& change) {
  return [=](Victim& victim) {
    Outputs outputs = victim.correct();
    change(victim, outputs);
    return outputs;
  };
}

Fault with_scalar(int index, double value) {
  return before([=](Victim& v) { v.operands.scalars.at(index) = value; });
}

Fault with_attribute(int index, std::int64_t value) {
  return before([=](Victim& v) { v.operands.attributes.at(index) = value; });
}

Fault without_input(int index) {
  return before([=](Victim& v) { v.in(index).reset(); });
}

/// With the last `count` positions along `dim` replaced, as if a kernel had skipped its last tile.
Fault without_tail(int index, int dim, int count, double neutral = 0) {
  return before([=](Victim& v) {
    v.in(index) = v.in(index).clone();
    v.in(index).slice(dim, -count).fill_(neutral);
  });
}

/// The values stay, and only the gradient is off by the factor.
Fault with_gradient_times(int index, double factor) {
  return before([=](Victim& v) {
    const Tensor wide = v.in(index).to(at::kDouble);
    const Tensor change = wide.sub(wide.detach()).nan_to_num(0, 0, 0).mul(factor - 1);
    v.in(index) = wide.add(change).to(v.in(index).dtype());
  });
}

Tensor truncated_to_bf16(const Tensor& values) {
  return values.to(at::kFloat)
      .view(at::kInt)
      .bitwise_and(-65536)
      .view(at::kFloat)
      .to(at::kBFloat16);
}

struct Mutant {
  const char* name;
  const Subject& subject;
  const char* reason;  // a regular expression
  Fault fault;
};

const Subject kProduct{"mm", "bf16[96,130] bf16[130,72]"};
const Subject kScaledProduct{"addmm", "f32[64,48] f32[48,40] f32[64,40] scaled=1 beta=2"};
const Subject kProductWithBetaZero{"addmm", "f32[64,48] f32[48,40] f32[40]"};
const Subject kAccumulation{"baddbmm", "f32[3,32,48] f32[3,48,40] f32[3,32,40] -> #2 beta=1"};
const Subject kLayerNorm{"layer_norm", "f32[1001,65] f32[65] f32[65] dims=1"};
const Subject kLayerNormBackward{
    "layer_norm_backward",
    "f32[65,1001] f32[1001] f32[1001] f32[65,1001] f32[65,1] f32[65,1] dims=1 mask=7"};
const Subject kBatchNorm{"batch_norm",
                         "f32[6,1001,7] f32[1001] f32[1001] f32[1001] f32[1001] -> #3 #4"};
const Subject kSoftmax{"softmax", "f32[24,1001]"};
const Subject kSoftmaxBackward{"softmax_backward", "f32[24,1001] f32[24,1001]"};
const Subject kLoss{"cross_entropy_loss",
                    "f32[64,301] i64[64] f32[301] reduction=1 ignore=7 grad=1"};
const Subject kSmoothedLoss{"cross_entropy_loss", "f32[1001,33] i64[1001] none smoothed=1 grad=1"};
const Subject kVocabularyLoss{"cross_entropy_loss", "bf16[12,50257] i64[12] none ignore=-100"};
const Subject kSum{"sum", "bf16[8192,16] dims=1"};
const Subject kEmbedding{"embedding_backward", "bf16[4096,16] i64[4096] rows=80 padding=3"};
const Subject kTwoWordEmbedding{"embedding_backward", "bf16[4096,64] i64[4096] rows=2 padding=-1"};
const Subject kCausalAttention{
    "scaled_dot_product_attention",
    "f32[2,2,33,16] f32[2,2,33,16] f32[2,2,33,16] none causal=1 gradients=3"};
const Subject kBiasedAttention{
    "scaled_dot_product_attention",
    "f32[2,2,33,16] f32[2,2,33,16] f32[2,2,33,16] f32[2,2,33,33] gradients=4"};
const Subject kConvolution{"convolution",
                           "f32[2,4,12,12] f32[6,4,3,3] f32[6] stride_h=1 stride_w=1 padding_h=1 "
                           "padding_w=1 dilation_h=1 dilation_w=1 groups=1"};
const Subject kCast{"copy", "f32[33,72]:[80,1] -> bf16[33,72]", true};
const Subject kAddition{"add", "f32[37,64] f32[64] scaled=1", true};
const Subject kDivision{"div", "f32[37,64] f32[37,1]", true};

std::vector<Mutant> wrong_products() {
  return {
      {"ProductTruncates", kProduct, "result 0 has .* > ",
       [](Victim& v) -> Outputs {
         return {truncated_to_bf16(v.in(0).to(at::kDouble).mm(v.in(1).to(at::kDouble)))};
       }},
      {"ProductIgnoresAlpha", kScaledProduct, "normal data: result 0 has .* > ", with_scalar(0, 1)},
      {"ProductIgnoresBeta", kScaledProduct, "normal data: result 0 has .* > ", with_scalar(1, 1)},
      {"ProductRoundsItsOperandsLikeTf32", kScaledProduct, "normal data: result 0 has .* > ",
       before([](Victim& v) { v.in(0) = v.in(0).to(at::kHalf).to(at::kFloat); })},
      {"ProductReadsTheAddendAtBetaZero", kProductWithBetaZero, "result 0 has -?nan where stock",
       after([](Victim& v, Outputs& out) { out[0].add_(v.in(2).mul(0)); })},
      {"ProductAccumulatesTwice", kAccumulation, "normal data: result 0 has .* > ",
       after([](Victim& v, Outputs&) { v.correct(); })},
      {"ProductAddsDirtyScratch", kProduct, "result 0 has -?nan where stock",
       after(
           [](Victim& v, Outputs& out) { out[0].add_(v.memory.output(TensorSpec::of(out[0]))); })},
      {"ProductOverrunsItsScratch", kProduct, "wrote out of bounds", after([](Victim& v, Outputs&) {
         const Tensor scratch = v.memory.output(TensorSpec::contiguous(at::kFloat, {64}));
         scratch.as_strided({65}, {1}).zero_();
       })},
      {"ProductReturnsFp32", kProduct, "is f32.* where stock's is bf16",
       after([](Victim&, Outputs& out) { out[0] = out[0].to(at::kFloat); })},
      {"ProductLeavesAnInputTransposed", kProduct, "changed the sizes or strides of an input",
       after([](Victim& v, Outputs&) { v.in(1).t_(); })},
      {"ProductReusesItsOutput", kProduct, "returned the memory of an earlier call",
       after([kept = Tensor()](Victim&, Outputs& out) mutable {
         kept = kept.defined() ? kept.copy_(out[0]) : out[0];
         out[0] = kept;
       })},
  };
}

std::vector<Mutant> wrong_norms() {
  return {
      {"NormIgnoresEps", kLayerNorm, "normal data: result [02] has .* > ", with_scalar(0, 1e-5)},
      {"NormIgnoresTheBias", kLayerNorm, "normal data: result 0 has .* > ",
       without_input(LayerNorm::kBias)},
      {"NormTakesVarianceFromRawMoments", kLayerNorm, "far from zero: result 2 has",
       after([](Victim& v, Outputs& out) {
         const Tensor variance = v.in(0).square().mean(1, true).sub(out[1].square());
         out[2] = variance.add(v.operands.scalars[0]).rsqrt();
       })},
      {"NormSavesTheDeviationForItsReciprocal", kLayerNorm, "result 2 has .* > ",
       after([](Victim&, Outputs& out) { out[2].reciprocal_(); })},
      {"NormLeavesItsMeanUnwritten", kLayerNorm, "result 1 has -?nan where stock",
       after([](Victim& v, Outputs& out) { out[1] = v.memory.output(TensorSpec::of(out[1])); })},
      {"NormForgetsAResult", kLayerNorm, "result 2 is missing",
       after([](Victim&, Outputs& out) { out.pop_back(); })},
      {"NormWorksInPlace", kLayerNorm, "changed input 0",
       after([](Victim& v, Outputs& out) { out[0] = v.in(0).copy_(out[0]); })},
      {"NormPacksItsStatisticsTogether", kLayerNorm, "share memory differently",
       after([](Victim&, Outputs& out) {
         const Tensor both = out[1].new_empty({2, out[1].size(0), 1});
         out[1] = both[0].copy_(out[1]);
         out[2] = both[1].copy_(out[2]);
       })},
      {"NormBackwardSkipsARowOfTheBiasGradient", kLayerNormBackward, "result 2 has .* > ",
       after([](Victim& v, Outputs& out) { out[2].sub_(v.in(LayerNorm::kGrad)[-1]); })},
      {"NormBackwardRoundsTheWeightGradient", kLayerNormBackward, "result 1 has .* > ",
       after([](Victim&, Outputs& out) { out[1].copy_(out[1].to(at::kHalf)); })},
      {"BatchNormUpdatesItsStatisticsTwice", kBatchNorm, "result 3 has .* > ",
       after([](Victim& v, Outputs&) { v.correct(); })},
      {"BatchNormIgnoresTheMomentum", kBatchNorm, "result 3 has .* > ", with_scalar(1, 0.1)},
      {"BatchNormTracksTheBiasedVariance", kBatchNorm, "result 4 has .* > ",
       after([](Victim& v, Outputs&) {
         const Tensor channels = v.in(0).transpose(0, 1).flatten(1);
         const Tensor excess = channels.var(1).div(channels.size(1));
         v.in(BatchNorm::kRunningVariance).sub_(excess, v.operands.scalars[1]);
       })},
  };
}

std::vector<Mutant> wrong_rows() {
  return {
      {"SoftmaxDoesNotSubtractTheMaximum", kSoftmax, "heavy ends: result 0 has -?nan",
       [](Victim& v) -> Outputs {
         const Tensor powers = v.in(0).to(at::kDouble).exp().to(at::kFloat).to(at::kDouble);
         return {powers.div(powers.sum(1, true)).to(at::kFloat)};
       }},
      {"SoftmaxHidesAMaskedRow", kSoftmax, "has a finite value where stock has -?nan",
       after([](Victim&, Outputs& out) { out[0].nan_to_num_(); })},
      {"SoftmaxBackwardDropsAColumn", kSoftmaxBackward, "result 0 has .* > ",
       without_tail(0, 1, 1)},
      {"LossDropsTheEndOfTheVocabulary", kVocabularyLoss, "heavy ends: result 0 has .* > ",
       without_tail(CrossEntropy::kLogits, 1, 17, -30)},
      {"LossIgnoresClassWeights", kLoss, "result [01] has .* > ",
       without_input(CrossEntropy::kWeight)},
      {"LossCountsIgnoredLabels", kLoss, "result [01] has .* > ",
       with_attribute(CrossEntropy::kIgnore, -100)},
      {"LossIgnoresSmoothing", kSmoothedLoss, "result 0 has .* > ", with_scalar(0, 0)},
      {"LossIsRightButItsGradientIsNot", kLoss, "result 1 has .* > ",
       with_gradient_times(CrossEntropy::kLogits, 1.001)},
      {"SumKeepsPartialSumsIn16Bits", kSum, "cancelling integers: .* where exactly",
       [](Victim& v) -> Outputs {
         const Tensor halves = v.in(0).unflatten(0, {2, -1}).sum(1);
         return {halves.sum(0)};
       }},
      {"SumDropsItsLastTerm", kSum, "result 0 has", without_tail(0, 0, 1)},
      {"EmbeddingIgnoresThePaddingRow", kEmbedding, "result 0 has .* > ",
       with_attribute(EmbeddingBackward::kPadding, -1)},
      {"EmbeddingAccumulatesIn16Bits", kTwoWordEmbedding, "result 0 has .*( > |where exactly)",
       after([](Victim& v, Outputs& out) {
         out[0].zero_();
         for (std::int64_t first = 0; first < v.in(1).size(0); first += 256) {
           Operands run = v.operands;
           run.inputs = {v.in(0).narrow(0, first, 256), v.in(1).narrow(0, first, 256)};
           out[0].add_(precisely(v.subject.op(), run)[0]);
         }
       })},
  };
}

std::vector<Mutant> wrong_attention_and_convolution() {
  return {
      {"AttentionIgnoresTheScale", kCausalAttention, "result 0 has .* > ",
       with_scalar(Attention::kScale, 0.25)},
      {"AttentionIsNotCausal", kCausalAttention, "result 0 has .* > ",
       with_attribute(Attention::kCausal, 0)},
      {"AttentionHasOneWrongGradient", kCausalAttention, "result 2 has .* > ",
       with_gradient_times(Attention::kKey, 1.001)},
      {"AttentionHasAWrongGradientOfTheBias", kBiasedAttention, "result 4 has .* > ",
       with_gradient_times(Attention::kMask, 0.5)},
      {"ConvolutionFlipsItsKernel", kConvolution, "result 0 has .* > ",
       before([](Victim& v) { v.in(Convolution::kWeight) = v.in(Convolution::kWeight).flip(3); })},
      {"ConvolutionReturnsAnotherLayout", kConvolution, "result 0 is f32.*:.* where stock's is",
       after([](Victim&, Outputs& out) {
         out[0] = out[0].contiguous(at::MemoryFormat::ChannelsLast);
       })},
  };
}

std::vector<Mutant> inexact_elementwise() {
  return {
      {"CastTruncates", kCast, "normal data: result 0 differs from stock's bits",
       after([](Victim& v, Outputs&) {
         v.operands.destinations[0].copy_(truncated_to_bf16(v.in(0)));
       })},
      {"CastLosesTheSignOfZero", kCast, "special values.* differs from stock's bits",
       after([](Victim& v, Outputs&) { v.operands.destinations[0].add_(0); })},
      {"AdditionFlushesSubnormals", kAddition, "differs from stock's bits",
       after([](Victim&, Outputs& out) { out[0].mul_(out[0].abs().lt(0x1p-126).logical_not()); })},
      {"DivisionMultipliesByTheReciprocal", kDivision, "normal data: .* differs from stock's bits",
       [](Victim& v) -> Outputs { return {v.in(0).mul(v.in(1).reciprocal())}; }},
  };
}

std::vector<Mutant> mutants() {
  std::vector<Mutant> all;
  for (const auto& family : {wrong_products(), wrong_norms(), wrong_rows(),
                             wrong_attention_and_convolution(), inexact_elementwise()}) {
    std::ranges::copy(family, std::back_inserter(all));
  }
  return all;
}

class Mutation : public OnEachDevice {
 protected:
  static std::string verdict(const Subject& subject, const Fault& fault) {
    const Case c = Case::parse(subject.op(), device(), subject.text);
    EXPECT_TRUE(subject.op().accepts(c));
    const PlantedPlan plan([&](const Call& call, Memory& memory) {
      Victim victim{subject, {}, memory};
      const auto tensor_of = [](const Tensor* tensor) { return *tensor; };
      Operands& operands = victim.operands;
      std::ranges::transform(call.inputs, std::back_inserter(operands.inputs), tensor_of);
      std::ranges::transform(call.destinations, std::back_inserter(operands.destinations),
                             tensor_of);
      operands.attributes.assign(call.attributes.begin(), call.attributes.end());
      operands.scalars.assign(call.scalars.begin(), call.scalars.end());
      return fault(victim);
    });
    std::string result;
    in_trial([&](auto& context) {
      const auto breach = tuner::Validator(c, context, 1).on_generated_data(plan, subject.exact);
      result = breach ? breach->inequality : "passed";
    });
    return result;
  }
};

TEST_P(Mutation, EveryWrongImplementationIsRejectedForItsFault) {
  for (const auto& [name, subject, reason, fault] : mutants()) {
    EXPECT_THAT(verdict(subject, fault), testing::ContainsRegex(reason)) << name;
  }
}

TEST_P(Mutation, ACorrectImplementationOfEachCasePasses) {
  std::set<const Subject*> tried;
  for (const Mutant& mutant : mutants()) {
    if (const Subject& subject = mutant.subject; tried.insert(&subject).second) {
      EXPECT_EQ(verdict(subject, &Victim::correct), "passed")
          << subject.op().name() << " " << subject.text;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Mutation, each_device(), device_name);

}  // namespace
}  // namespace simmer::test
