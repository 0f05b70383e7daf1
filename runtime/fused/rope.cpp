// simmer::rope.

#include "references/ops/rope.h"

#include <ATen/ExpandUtils.h>
#include <torch/csrc/autograd/custom_function.h>

#include <array>

#include "runtime/fused/arguments.h"
#include "runtime/fused/leaf.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

Outputs like_x(const Call& call) {
  return {call.inputs[Rope::kX]->new_empty_symint(call.inputs[Rope::kX]->sym_sizes())};
}

constexpr const char* kExample = "[2,m,3,2*n] [m,1,2*n] [m,1,2*n]";
const Leaf kForward({rope_op, "(Tensor x, Tensor cos, Tensor sin) -> Tensor", like_x, true,
                     "simmer::rope", kExample});
const Leaf kBackward({rope_backward_op, "(Tensor grad, Tensor cos, Tensor sin) -> Tensor", like_x,
                      true, "simmer::rope", kExample});

struct FusedRope : torch::autograd::Function<FusedRope> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& cos,
                        const Tensor& sin) {
    context->save_for_backward({cos, sin});
    return kForward({std::array{&x, &cos, &sin}})[0];
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list tables = context->get_saved_variables();
    return {kBackward({std::array{grads.data(), &tables.front(), &tables.back()}})[0], {}, {}};
  }
};

Tensor with_all_dims(Tensor tensor) {
  while (tensor.dim() < Rope::kDims) {
    tensor = tensor.unsqueeze(0);
  }
  return tensor;
}

Tensor rotated(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  const std::array inputs{&x, &cos, &sin};
  const bool learns_angles =
      c10::GradMode::is_enabled() && (cos.requires_grad() || sin.requires_grad());
  return learns_angles || is_transformed(inputs) ? kForward.plain({inputs})[0]
                                                 : FusedRope::apply(x, cos, sin);
}

Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  const ArgumentCheck check("rope", "x", x);
  check.expect(x.dim() <= Rope::kDims && x.sym_size(-1) % 2 == 0, "x",
               "have at most four dimensions, the last of even size", x.sym_sizes());
  for (const auto& [name, table] : {std::pair{"cos", &cos}, {"sin", &sin}}) {
    check.floating(name, *table);
    if (table->dim() == 0 || table->sym_size(-1) != x.sym_size(-1) ||
        !at::is_expandable_to(table->sym_sizes(), x.sym_sizes())) {
      check.expect(false, name,
                   c10::str("end in the last size of x and broadcast to ", x.sym_sizes()),
                   table->sym_sizes());
    }
  }

  const Tensor whole = with_all_dims(x);
  // Heads usually come as a transposed view of a projection, and attention wants them to stay so.
  if (x.dim() == Rope::kDims && whole.sym_stride(1) < whole.sym_stride(2)) {
    return rotated(whole.transpose(1, 2), with_all_dims(cos).transpose(1, 2),
                   with_all_dims(sin).transpose(1, 2))
        .transpose(1, 2);
  }
  return rotated(whole, with_all_dims(cos), with_all_dims(sin)).view_symint(x.sym_sizes());
}

TORCH_LIBRARY_FRAGMENT(simmer, library) {
  define_composite(library, "rope(Tensor x, Tensor cos, Tensor sin) -> Tensor", rope);
}

}  // namespace
}  // namespace simmer::runtime
