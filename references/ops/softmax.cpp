// Softmax and log-softmax along the last dimension. The backward ops take the cotangent and the
// forward op's result.

#include "references/core/aten.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

class Softmax final : public RowOp {
 public:
  enum Probes : std::uint8_t { kNormal, kHeavyEnds, kNonFinite };

  Softmax(Declaration declaration, bool is_log) : RowOp(std::move(declaration), 8), log_(is_log) {}

  bool accepts(const Case& c) const override {
    const at::ScalarType widening = c.inputs.size() == 2 ? at::kFloat : at::kHalf;
    return has_like_rows(c) &&
           (c.attributes[0] == 0 || (c.device.is_cuda() && c.inputs[0].dtype == widening));
  }

  at::ScalarType result_dtype(const Case& c) const override {
    const at::ScalarType dtype = c.inputs[0].dtype;
    return c.attributes[0] == 0 ? dtype : dtype == at::kHalf ? at::kFloat : at::kHalf;
  }

  void generate(const Case& c, int probe, Operands& in, at::Generator& random) const override {
    const std::int64_t columns = c.inputs[0].sizes.back();
    const at::Tensor first = in.inputs.front().view({-1, columns});
    const at::Tensor logits = in.inputs.back().view({-1, columns});
    // The offset would overflow a sum of exponentials that were not shifted by the maximum.
    logits.normal_(probe == kHeavyEnds ? 100 : 0, 2, random);
    if (probe == kHeavyEnds) {
      rows::every(logits, 3, 0).select(1, -1).add_(16);
      rows::every(logits, 3, 1).select(1, 0).add_(16);
      rows::every(logits, 3, 2).slice(1, -24).add_(12);
    } else if (probe == kNonFinite) {
      for (const auto& [row, mask] :
           {std::pair(0, -kInfinity), {4, rows::lowest_of(c.inputs[0].dtype)}}) {
        rows::every(logits, 8, row).slice(1, 0, columns / 2).fill_(mask);
        rows::every(logits, 8, row + 1).fill_(mask);
      }
    }
    if (c.inputs.size() == 2) {
      logits.copy_(log_ ? logits.log_softmax(1) : logits.softmax(1));
      first.normal_(0, 1, random).select(1, 0).add_(probe == kHeavyEnds ? 64 : 0);
      first.select(1, -1).add_(probe == kHeavyEnds ? 256 : 0);
    }
    if (probe == kNonFinite) {
      rows::every(first, 8, 2).select(1, 0).fill_(kNotANumber);
      rows::every(first, 8, 3).select(1, -1).fill_(kInfinity);
    }
  }

  std::vector<Truth> reference(const Case& c, const Operands& in) const override {
    const at::Tensor& first = in.inputs[0];
    if (c.inputs.size() == 1) {
      // The rounding of a row's sum is relative in its quotients and absolute in its logarithm.
      const at::Tensor value = log_ ? first.log_softmax(-1) : first.softmax(-1);
      return {{value, log_ ? value.new_ones({}) : value}};
    }
    const at::Tensor probabilities = log_ ? in.inputs[1].exp() : in.inputs[1];
    const at::Tensor terms = log_ ? first : first * probabilities;
    return {{terms - (probabilities * terms.sum(-1, true)),
             terms.hypot(probabilities * terms.square().sum(-1, true).sqrt())}};
  }

 private:
  bool log_;
};

template <typename Forward, typename Backward>
const Op& declare_softmax(const std::string& name, bool is_log) {
  using namespace role;
  Declaration op{.name = name,
                 .family = "softmax",
                 .inputs = 1,
                 .attributes = {"half_to_float"},
                 .overloads = {hook<Forward, Input<0>, LastDim, Flag<0>>()},
                 .fewest_elements = 1 << 18,
                 .probes = {{"normal data"}, {"heavy ends"}, {"NaN, infinity and masked rows"}},
                 .typical = "[m,n]",
                 .example = "[16,m,n] -1 false",
                 .opinfo = {name, name + ".with_dtype"}};
  declare<Softmax>(op, is_log);
  using Narrowing = Hidden<Conversion<0, at::kHalf>, 0>;
  return declare<Softmax>(
      op.backward(2, {hook<Backward, Input<0>, Input<1>, Hidden<LastDim>, Narrowing>()},
                  "[m,n] [m,n]"),
      is_log);
}

const Op& kSoftmax =
    declare_softmax<aten::_softmax, aten::_softmax_backward_data>("softmax", false);
const Op& kLogSoftmax =
    declare_softmax<aten::_log_softmax, aten::_log_softmax_backward_data>("log_softmax", true);

}  // namespace
}  // namespace simmer
