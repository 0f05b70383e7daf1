// simmer::rope: x · cos + (-second half of x, first half of x) · sin, along the last of four
// dimensions. The backward op takes the result's gradient in place of x.

#include <ATen/ExpandUtils.h>
#include <ATen/ops/cat.h>

#include "references/core/fused_operator.h"
#include "references/support/argument_check.h"
#include "references/support/packs.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

class Rope final : public RowOp {
 public:
  Rope(Declaration declaration, bool back) : RowOp(std::move(declaration), 3), back_(back) {}

  bool accepts(const Case& c) const override {
    if (!has_rows_of_rank(c, 4)) {
      return false;
    }
    const auto [x, cos, sin] = std::tie(c.inputs[0], c.inputs[1], c.inputs[2]);
    return x.sizes.back() % 2 == 0 && cos.sizes.back() == x.sizes.back() &&
           at::is_expandable_to(cos.sizes, x.sizes) && sin.dtype == cos.dtype &&
           sin.sizes == cos.sizes;
  }

  std::string class_of(const Case& c) const override {
    const TensorSpec& x = c.inputs[0];
    return c10::str(dtype_name(x.dtype), " by ", dtype_name(c.inputs[1].dtype), " width",
                    common_pack_width(x.dtype, x.sizes.back() / 2, c.inputs),
                    x.is_contiguous() ? "" : " view", x.is_huge() ? " huge" : "");
  }

  Features features(const Case& c) const override {
    const TensorSpec& x = c.inputs[0];
    return rows::features(x.numel() / x.sizes.back(), x.sizes.back() / 2);
  }

  Outputs stock(const Call& call) const override {
    const auto [own, opposite] = terms(*call.inputs[0], *call.inputs[1], *call.inputs[2]);
    return {(own + opposite).to(call.inputs[0]->scalar_type()).contiguous()};
  }

  std::vector<Truth> reference(const Case& /*c*/, const Operands& in) const override {
    const auto [own, opposite] = terms(in.inputs[0], in.inputs[1], in.inputs[2]);
    return {{own + opposite, own.hypot(opposite)}};
  }

 private:
  /// What each element gives to itself, and what it gets from the other half.
  std::array<at::Tensor, 2> terms(const auto& x, const auto& cos, const auto& sin) const {
    const std::vector<at::Tensor> halves = (back_ ? x * sin : x).chunk(2, -1);
    return {x * cos, back_ ? at::cat({halves[1], -halves[0]}, -1)
                           : at::cat({-halves[1], halves[0]}, -1) * sin};
  }

  bool back_;
};

Declaration rope_pass(const std::string& name, const std::string& first) {
  const std::string schema = name + "(Tensor " + first + ", Tensor cos, Tensor sin) -> Tensor";
  return {.name = name,
          .family = "rope",
          .inputs = 3,
          .overloads = {fused(schema, Layouts::kDenseRows, like_first)},
          .probes = RowOp::usual_probes(),
          .typical = "[2,m,3,n] [1,m,1,n] [1,m,1,n]",
          .entry = "simmer::rope",
          .example = "[2,m,3,2*n] [m,1,2*n] [m,1,2*n]"};
}

const Op* const kRope = &declare<Rope>(rope_pass("rope", "x"), false);
const Op* const kRopeBackward = &declare<Rope>(rope_pass("rope_backward", "grad"), true);

at::Tensor rope(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  const ArgumentCheck check("rope", "x", x);
  check.expect(x.dim() <= 4 && x.sym_size(-1) % 2 == 0, "x",
               "have at most four dimensions, the last of even size", x.sym_sizes());
  check.broadcast_rows("cos", cos);
  check.broadcast_rows("sin", sin);
  // Heads usually come as a transposed view of a projection, and attention wants them to stay so.
  const bool swaps = x.dim() == 4 && x.sym_stride(1) < x.sym_stride(2);
  const auto laid_out = [&](const at::Tensor& tensor) {
    return swaps ? with_rank(tensor, 4).transpose(1, 2) : with_rank(tensor, 4);
  };
  const at::Tensor result =
      apply_linear<kRope, kRopeBackward>(laid_out(x), laid_out(cos), laid_out(sin));
  return swaps ? result.transpose(1, 2) : result.view_symint(x.sym_sizes());
}

const PublicOperator kPublicRope("rope(Tensor x, Tensor cos, Tensor sin) -> Tensor", rope);

}  // namespace
}  // namespace simmer
