// _scaled_mm: products of FP8 matrices, whose cases Product::scaled describes.

#include <algorithm>
#include <cmath>

#include "references/core/aten.h"
#include "references/core/dtype_code.h"
#include "references/support/input_or_none.h"
#include "references/support/product.h"
#include "references/support/product_probes.h"

namespace simmer::scaled_mm {
namespace {

struct OutDtype : role::Role {
  static bool take(std::optional<at::ScalarType> dtype, BoundCall& call) {
    call.attributes[Product::kOutDtype] = dtype ? dtype_code(*dtype) : 0;
    return dtype && is_training_dtype(*dtype);
  }
  static at::ScalarType give(const Call& call) {
    return dtype_of_code(call.attributes[Product::kOutDtype]);
  }
};

/// An FP8 matrix whose sums run along dimension `along`, in whole and aligned chunks.
bool is_factor(const TensorSpec& spec, int along) {
  return (spec.dtype == at::kFloat8_e4m3fn || spec.dtype == at::kFloat8_e5m2) && spec.dim() == 2 &&
         spec.alignment == kFullAlignment && spec.strides[along] == 1 &&
         spec.sizes[along] % kFullAlignment == 0 && spec.strides[1 - along] % kFullAlignment == 0 &&
         spec.strides[1 - along] >= spec.sizes[along];
}

bool is_plain(const TensorSpec& spec, at::ScalarType dtype, c10::IntArrayRef sizes) {
  return spec.dtype == dtype && sizes.equals(spec.sizes) && spec.is_contiguous() &&
         spec.alignment == kFullAlignment;
}

class ScaledMatmul final : public Op {
 public:
  using Op::Op;

  bool admit(BoundCall& call) const override {
    const double beta = call.input(Product::kAddend).defined() ? 1 : 0;
    call.set_scalar(0, 1);
    call.set_scalar(1, beta);
    std::ranges::copy(Product::attributes(call.input(0).scalar_type(), call.device, 1, beta),
                      call.attributes.begin());
    return true;
  }

  bool accepts(const Case& c) const override {
    const std::int64_t code = c.attributes[Product::kOutDtype];
    if (!is_functional(c) || code < 0 || code >= std::ssize(kCodedDtypes) ||
        !is_training_dtype(dtype_of_code(code)) || c.attributes[Product::kScaled] != 0) {
      return false;
    }
    const TensorSpec& a = c.inputs[Product::kA];
    const TensorSpec& b = c.inputs[Product::kB];
    if (!is_factor(a, 1) || !is_factor(b, 0) || a.sizes[1] != b.sizes[0] ||
        b.sizes[1] % kFullAlignment != 0 ||
        (a.dtype == at::kFloat8_e5m2 && b.dtype == at::kFloat8_e5m2)) {
      return false;
    }
    const at::ScalarType out = dtype_of_code(code);
    const TensorSpec& bias = c.inputs[Product::kAddend];
    const TensorSpec& of_a = c.inputs[Product::kScaleOfA];
    const TensorSpec& of_b = c.inputs[Product::kScaleOfB];
    const auto is_one = [](const TensorSpec& spec) {
      return spec.dtype == at::kFloat && spec.numel() == 1 && spec.dim() <= 2;
    };
    return c.attributes[Product::kBeta] == (bias.defined() ? 1 : 0) &&
           (!bias.defined() || (out != at::kFloat && is_plain(bias, out, {b.sizes[1]}))) &&
           ((is_one(of_a) && is_one(of_b)) || (is_plain(of_a, at::kFloat, {a.sizes[0], 1}) &&
                                               is_plain(of_b, at::kFloat, {1, b.sizes[1]})));
  }

  bool settings_hold(const Case& c) const override {
    return Product::settings_hold(c) && Op::settings_hold(c);
  }

  void apply_settings(const Case& c) const override { Product::apply_settings(c); }

  std::string class_of(const Case& c) const override {
    const Product product = Product::scaled(c);
    std::string text;
    for (const TensorSpec& factor : {c.inputs[Product::kA], c.inputs[Product::kB]}) {
      text += std::string(dtype_name(factor.dtype)) + (factor.is_huge() ? " huge " : " ");
    }
    text += product.scales == Product::Scales::kWhole ? "whole " : "lines ";
    text += product.result.is_huge() ? "huge " : "";
    text += product.m() % kFullAlignment == 0 ? "w " : "r ";
    for (const std::int64_t attribute : c.attributes) {
      text += std::to_string(attribute);
    }
    return text;
  }

  Work work(const Case& c) const override {
    const Product product = Product::scaled(c);
    return {2 * static_cast<double>(product.result.numel()) * static_cast<double>(product.k()),
            static_cast<double>(c.inputs[0].bytes() + c.inputs[1].bytes() + product.result.bytes()),
            true};
  }

  Features features(const Case& c) const override {
    const Product product = Product::scaled(c);
    const auto scale = [](std::int64_t extent) {
      return (std::log2(static_cast<float>(extent)) - 12) / 4;
    };
    const auto flag = [](bool is_set) { return is_set ? 1.0F : 0.0F; };
    return {scale(product.m()),          scale(product.n()),
            scale(product.k()),          flag(product.scales == Product::Scales::kLines),
            flag(product.sums_coarsely), flag(product.element_size() == 4)};
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Product product = Product::scaled(c);
    const bool is_exact = probe == kCancellingTerms;
    for (const int input : {Product::kA, Product::kB, Product::kAddend}) {
      if (const at::Tensor& tensor = operands.inputs[input]; tensor.defined()) {
        // Torch draws no FP8 numbers. Sums of these integers fit the few bits that FP8's sums have.
        const at::Tensor values = tensor.new_empty(tensor.sizes(), at::kHalf);
        is_exact ? values.random_(-2, 3, random) : values.normal_(0, 8, random);
        if (probe == kNonFiniteTerms) {
          values.view(-1).select(0, input == Product::kB ? -1 : 0).fill_(kNotANumber);
        }
        tensor.copy_(values);
      }
    }
    for (const int input : {Product::kScaleOfA, Product::kScaleOfB}) {
      const at::Tensor& scale = operands.inputs[input];
      is_exact ? scale.random_(1, 3, random)
               : scale.uniform_(0.05, 0.2, random).div_(std::pow(product.k(), 0.25));
    }
    operands.scalars = {1, product.addend ? 1.0 : 0.0};
  }

  std::vector<Axis> axes(const Case& c) const override {
    constexpr int kAbsent = Axis::kAbsent;
    const Product product = Product::scaled(c);
    const bool has_lines = product.scales == Product::Scales::kLines;
    return {{product.n(),
             {kAbsent, 1, product.addend ? 0 : kAbsent, kAbsent, has_lines ? 1 : kAbsent},
             {1}},
            {product.m(), {0, kAbsent, kAbsent, has_lines ? 0 : kAbsent, kAbsent}, {0}}};
  }

  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    const at::Tensor a = operands.inputs[Product::kA].mul(operands.inputs[Product::kScaleOfA]);
    const at::Tensor b = operands.inputs[Product::kB].mul(operands.inputs[Product::kScaleOfB]);
    const at::Tensor value = a.mm(b);
    const at::Tensor squares = a.square().mm(b.square());
    if (const at::Tensor& bias = operands.inputs[Product::kAddend]; bias.defined()) {
      value.add_(bias);
      squares.add_(bias.square());
    }
    return {{value, squares.sqrt()}};
  }
};

std::vector<std::string> attribute_names() {
  std::vector<std::string> names = Product::attribute_names();
  names.insert(names.end(), {"out", "fast"});
  return names;
}

const Op& kScaledMatmul = declare<ScaledMatmul>(
    {.name = "scaled_mm",
     .inputs = 5,
     .attributes = attribute_names(),
     .overloads = {hook<aten::_scaled_mm, role::Input<Product::kA>, role::Input<Product::kB>,
                        role::Input<Product::kScaleOfA>, role::Input<Product::kScaleOfB>,
                        role::InputOrNone<Product::kAddend>, role::Hidden<role::None>, OutDtype,
                        role::Flag<Product::kSumsCoarsely>>()},
     .probes = {{"normal data"}, {"small integers", true}, {"NaN"}},
     .typical = "e4m3[m,256] e4m3[256,512]:[1,256] none f32[] f32[] out=2"});

}  // namespace
}  // namespace simmer::scaled_mm
