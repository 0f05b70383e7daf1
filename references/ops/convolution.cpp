#include "references/ops/convolution.h"

#include <ATen/Context.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <c10/core/MemoryFormat.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "references/core/aten.h"
#include "references/support/precision.h"

namespace simmer {
namespace {

bool is_channels_last(const TensorSpec& spec) {
  return c10::is_channels_last_strides_2d<std::int64_t>(spec.sizes, spec.strides);
}

std::string format_text(const TensorSpec& spec) {
  const bool last = is_channels_last(spec);
  const bool is_dense = spec.span() == spec.numel() && !spec.may_overlap_itself();
  return std::string(last ? " last" : " first") + (is_dense ? "" : "-strided") +
         std::to_string(spec.alignment);
}

std::string pair_text(const Convolution::Pair& pair) {
  return " " + std::to_string(pair[0]) + "x" + std::to_string(pair[1]);
}

bool reads_every_pixel(const Convolution& conv) {
  return std::ranges::all_of(std::array{0, 1}, [&](int i) {
    const std::int64_t end = ((conv.output_sizes[2 + i] - 1) * conv.stride[i]) + conv.kernel()[i];
    return conv.dilation[i] == 1 && conv.kernel()[i] >= conv.stride[i] &&
           end - conv.padding[i] >= conv.input.sizes[2 + i];
  });
}

bool has_valid_attributes(const Case& c) {
  constexpr std::int64_t kLargest = 1 << 20;
  for (int i = 0; i <= Convolution::kGroups; ++i) {
    const bool is_padding = i == Convolution::kPaddingH || i == Convolution::kPaddingW;
    if (c.attributes[i] < (is_padding ? 0 : 1) || c.attributes[i] > kLargest) {
      return false;
    }
  }
  return true;
}

class ConvolutionOp final : public Op {
 public:
  static constexpr const char* kNormal = "normal data";
  static constexpr const char* kIntegers = "small integers";
  static constexpr const char* kNan = "NaN";

  ConvolutionOp(Declaration declaration, bool is_backward)
      : Op(std::move(declaration)), is_backward_(is_backward) {}

  bool admit(BoundCall& call) const override {
    const at::Tensor& input = call.input(Convolution::kInput);
    Convolution::read_settings(input.scalar_type(), call.attributes);
    return input.dim() == 4 && Convolution::may_be_tuned();
  }

  bool accepts(const Case& c) const override {
    if (!is_functional(c) || c.inputs[0].dim() != 4 || c.inputs[1].dim() != 4 ||
        !has_valid_attributes(c)) {
      return false;
    }
    const Convolution conv(c);
    const at::ScalarType dtype = conv.input.dtype;
    // Beyond 32-bit offsets, stock splits the batch or changes its backend and its layout.
    const auto is_usual = [&](const TensorSpec& spec) {
      return !spec.defined() ||
             (spec.dtype == dtype &&
              std::max(spec.span(), spec.numel()) <= std::numeric_limits<std::int32_t>::max());
    };
    const TensorSpec& third = c.inputs[2];
    const bool third_fits = is_backward_
                                ? third.sizes == conv.output_sizes
                                : !third.defined() || third.sizes == c10::DimVector{conv.filters()};
    return is_training_dtype(dtype) && third_fits && std::ranges::all_of(c.inputs, is_usual) &&
           conv.is_backward() == is_backward_ &&
           conv.channels() == conv.weight.sizes[1] * conv.groups &&
           conv.filters() % conv.groups == 0 && conv.output_sizes[2] > 0 &&
           conv.output_sizes[3] > 0 && outputs(conv) <= std::numeric_limits<std::int32_t>::max();
  }

  bool settings_hold(const Case& c) const override {
    std::vector<std::int64_t> now = c.attributes;
    Convolution::read_settings(c.inputs[0].dtype, now);
    return Convolution::may_be_tuned() && now == c.attributes;
  }

  void apply_settings(const Case& c) const override {
    at::globalContext().setAllowTF32CuDNN(c.attributes[Convolution::kTf32] != 0);
    at::globalContext().setDeterministicCuDNN(c.attributes[Convolution::kDeterministic] != 0);
    set_cublas_reduction(c.attributes[Convolution::kReduction]);
  }

  std::string class_of(const Case& c) const override {
    const Convolution conv(c);
    std::string text(dtype_name(conv.input.dtype));
    text += format_text(conv.input) + format_text(conv.weight);
    if (is_backward_) {
      text += format_text(c.inputs[Convolution::kGradient]);
    } else if (c.inputs[Convolution::kBias].defined()) {
      text += " bias";
    }
    text += pair_text(conv.kernel()) + pair_text(conv.stride) + pair_text(conv.padding) +
            pair_text(conv.dilation);
    text += conv.groups == 1 ? " " : conv.is_depthwise() ? " depthwise " : " grouped ";
    for (const std::int64_t extent : {conv.channels(), conv.filters(), conv.output_pixels()}) {
      // Whole chunks, or ragged.
      text += extent * conv.input.element_size() % kFullAlignment == 0 ? 'w' : 'r';
    }
    text += conv.is_depthwise() ? pair_text(conv.pack_widths()) + " " : " ";
    for (int i = Convolution::kWanted; i < Convolution::kReduction; ++i) {
      text += std::to_string(c.attributes[i]);
    }
    const std::int64_t reduction = c.attributes[Convolution::kReduction];
    return reduction == 0 ? text : text + std::to_string(reduction);
  }

  Work work(const Case& c) const override {
    const Convolution conv(c);
    const double passes = conv.wanted[0] && conv.wanted[1] ? 2 : 1;
    const auto terms =
        static_cast<double>(conv.weight.numel()) / static_cast<double>(conv.filters());
    const auto operands = static_cast<double>(conv.input.numel() + conv.weight.numel());
    return {2 * passes * terms * outputs(conv),
            (outputs(conv) + (passes * operands)) * static_cast<double>(conv.input.element_size()),
            !conv.is_depthwise() &&
                (conv.input.dtype != at::kFloat || c.attributes[Convolution::kTf32] != 0)};
  }

  Features features(const Case& c) const override {
    const Convolution conv(c);
    const auto scale = [](std::int64_t extent, float typical) {
      return (std::log2(static_cast<float>(extent)) - typical) / 4;
    };
    const Work needed = work(c);
    return {scale(conv.input.sizes[0], 6),
            scale(conv.channels(), 7),
            scale(conv.filters(), 7),
            scale(conv.output_pixels(), 9),
            scale(conv.kernel()[0] * conv.kernel()[1], 2),
            scale(conv.stride[0] * conv.stride[1], 0),
            static_cast<float>(conv.is_depthwise()),
            static_cast<float>(conv.channels_last),
            static_cast<float>(is_backward_),
            static_cast<float>(conv.input.element_size() == 4),
            static_cast<float>(conv.channels() * conv.input.element_size() % kFullAlignment != 0),
            static_cast<float>(conv.is_depthwise() && !conv.channels_last),
            static_cast<float>(std::log2(needed.flops / needed.bytes) - 6) / 4};
  }

  std::vector<Probe> probes(const Case& c) const override {
    std::vector<Probe> probes{{kNormal}};
    // In fp32 cuDNN may choose a transform, which is never exact.
    if (c.inputs[0].dtype != at::kFloat) {
      probes.push_back({kIntegers, true});
    }
    probes.push_back({kNan});
    return probes;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Convolution conv(c);
    const std::string kind = probes(c).at(probe).name;
    // Long sums must stay within the range of fp16.
    const std::array<std::int64_t, 3> terms{
        1, conv.weight.numel() / conv.filters(),
        is_backward_ ? std::min<std::int64_t>(conv.input.sizes[0] * conv.output_pixels(), 256) : 1};
    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (!operands.inputs[i].defined()) {
        continue;
      }
      const at::Tensor operand = writable(operands.inputs[i]);
      if (kind != kIntegers) {
        operand.normal_(0, 1 / std::sqrt(static_cast<double>(terms.at(i))), random);
      } else if (i == Convolution::kBias && !is_backward_) {
        operand.zero_();  // stock too adds it to a sum that is already rounded
      } else {
        operand.random_(-2, 3, random);
      }
    }
    // A whole image, and one whose every result is a true sum: cuDNN's kernels spread a NaN to
    // whichever neighbours they multiply by zero.
    if (kind == kNan) {
      const bool in_gradient = is_backward_ && reads_every_pixel(conv);
      writable(operands.inputs[in_gradient ? Convolution::kGradient : Convolution::kInput])[0]
          .fill_(std::nan(""));
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    constexpr int kNo = Axis::kAbsent;
    const Convolution conv(c);
    if (is_backward_) {
      return {conv.groups > 1 ? Axis{conv.groups, {1, 0, 1}, {1, 0, 0}}
                              : Axis{conv.channels(), {1, 1, kNo}, {1, 1, kNo}}};
    }
    return {{conv.input.sizes[0], {0, kNo, kNo}, {0}},
            conv.groups > 1 ? Axis{conv.groups, {1, 0, 0}, {1}}
                            : Axis{conv.filters(), {kNo, 0, 0}, {1}}};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Convolution conv(c);
    const auto& in = operands.inputs;
    const Outputs values = compute(conv, in[0], in[1], in[2]);
    const Outputs squares =
        compute(conv, in[0].square(), in[1].square(), in[2].defined() ? in[2].square() : in[2]);
    std::vector<Truth> truths;
    truths.reserve(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      truths.push_back({values[i], squares[i].defined() ? squares[i].abs().sqrt() : squares[i]});
    }
    return truths;
  }

 private:
  static double outputs(const Convolution& conv) {
    return static_cast<double>(conv.input.sizes[0] * conv.filters()) *
           static_cast<double>(conv.output_pixels());
  }

  Outputs compute(const Convolution& conv, const at::Tensor& input, const at::Tensor& weight,
                  const at::Tensor& third) const {
    return is_backward_ ? conv.backward(input, weight, third, conv.wanted)
                        : Outputs{conv.forward(input, weight, third)};
  }

  bool is_backward_;
};

/// Stock needs them only in order to sum the bias's gradient.
struct BiasSizes : role::Role {
  static bool take(at::OptionalSymIntArrayRef /*sizes*/, BoundCall& /*call*/) { return true; }
  static c10::SymIntArrayRef give(const Call& call) {
    return call.inputs[Convolution::kWeight]->sym_sizes().slice(0, 1);
  }
};

const bool kHasConvolution = [] {
  using namespace role;
  using X = Input<Convolution::kInput>;
  using Weight = Input<Convolution::kWeight>;
  using Third = Input<Convolution::kBias>;
  using Stride = Pair<Convolution::kStrideH>;
  using Padding = Pair<Convolution::kPaddingH>;
  using Dilation = Pair<Convolution::kDilationH>;
  using Transposed = Hidden<Only<false>>;
  using OutputPadding = Hidden<OnlyPair<0>>;
  using Groups = Integer<Convolution::kGroups>;
  const std::string window = " stride_h=1 stride_w=1 dilation_h=1 dilation_w=1 groups=1";
  const Declaration op{
      .name = "convolution",
      .family = "convolution",
      .inputs = 3,
      .attributes = {"stride_h", "stride_w", "padding_h", "padding_w", "dilation_h", "dilation_w",
                     "groups", "wanted", "tf32", "deterministic", "reduction"},
      .overloads = {hook<aten::convolution, X, Weight, Third, Stride, Padding, Dilation, Transposed,
                         OutputPadding, Groups>()},
      .typical = "[2,k,14,14] [n,k,3,3] none" + window,
      .entry = "aten::conv2d",
      .example = "[2,m,14,14] [n,m,3,3]",
      .opinfo = {"nn.functional.conv2d"}};
  declare<ConvolutionOp>(op, false);
  declare<ConvolutionOp>(
      op.backward(
          3,
          {hook<aten::convolution_backward, Third, X, Weight, Hidden<BiasSizes>, Stride, Padding,
                Dilation, Transposed, OutputPadding, Groups, Mask<Convolution::kWanted, 3>>()},
          "[2,k,14,14] [n,k,3,3] [2,n,12,12] wanted=3" + window),
      true);
  return true;
}();

}  // namespace

bool Convolution::may_be_tuned() {
  const at::Context& context = at::globalContext();
  return context.userEnabledCuDNN() && !context.benchmarkCuDNN() &&
         !context.allowFP16AccumulationCuBLAS() && !names_depthwise_kernels(context) &&
         is_known_precision(
             context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV)) &&
         !is_overridden<aten::convolution>(c10::DispatchKey::CUDA) &&
         !is_overridden<aten::convolution_backward>(c10::DispatchKey::CUDA);
}

void Convolution::read_settings(at::ScalarType dtype, std::span<std::int64_t> attributes) {
  const at::Context& context = at::globalContext();
  attributes[kTf32] =
      static_cast<int>(dtype == at::kFloat && context.allowTF32CuDNN(at::Float32Op::CONV));
  attributes[kDeterministic] =
      static_cast<int>(context.deterministicCuDNN() || context.deterministicAlgorithms());
  if (dtype != at::kFloat) {
    attributes[kReduction] =
        static_cast<int>(dtype == at::kHalf ? context.allowFP16ReductionCuBLAS()
                                            : context.allowBF16ReductionCuBLAS());
  } else {
    attributes[kReduction] = 0;
  }
}

TensorSpec Convolution::dense(at::ScalarType dtype, c10::IntArrayRef sizes, bool channels_last) {
  TensorSpec spec = TensorSpec::contiguous(dtype, sizes);
  if (channels_last) {
    spec.strides = {sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]};
  }
  return spec;
}

Convolution::Convolution(const Case& c)
    : input(c.inputs[kInput]),
      weight(c.inputs[kWeight]),
      output_alignment(c.attributes[kWanted] != 0 && c.inputs.size() > kGradient
                           ? c.inputs[kGradient].alignment
                           : kFullAlignment),
      stride{c.attributes[kStrideH], c.attributes[kStrideW]},
      padding{c.attributes[kPaddingH], c.attributes[kPaddingW]},
      dilation{c.attributes[kDilationH], c.attributes[kDilationW]},
      groups(c.attributes[kGroups]),
      wanted{(c.attributes[kWanted] & 1) != 0, (c.attributes[kWanted] & 2) != 0,
             (c.attributes[kWanted] & 4) != 0},
      output_sizes{input.sizes[0], filters()},
      channels_last(is_channels_last(input) || is_channels_last(weight)) {
  for (std::size_t i = 0; i < stride.size(); ++i) {
    const std::int64_t reach = (dilation[i] * (kernel()[i] - 1)) + 1;
    const std::int64_t room = input.sizes[2 + i] + (2 * padding[i]) - reach;
    output_sizes.push_back(room < 0 ? 0 : (room / stride[i]) + 1);
  }
}

bool Convolution::has_separate_patches() const {
  return !is_padded() && dilation == Pair{1, 1} && kernel()[0] <= stride[0] &&
         kernel()[1] <= stride[1];
}

Convolution::Pair Convolution::pack_widths() const {
  const auto width = [&](c10::IntArrayRef sizes, std::int64_t alignment) {
    return std::gcd(channels_last ? sizes[1] : sizes[3], alignment / input.element_size());
  };
  return {width(input.sizes, input.alignment), width(output_sizes, output_alignment)};
}

at::Tensor Convolution::forward(const at::Tensor& x, const at::Tensor& w,
                                const at::Tensor& bias) const {
  return at::convolution(x, w, bias, stride, padding, dilation, false, {0, 0},
                         x.size(1) / w.size(1));
}

Outputs Convolution::backward(const at::Tensor& x, const at::Tensor& w, const at::Tensor& gradient,
                              std::array<bool, 3> which) const {
  const auto [of_input, of_weight, of_bias] =
      at::convolution_backward(gradient, x, w, w.sizes().slice(0, 1), stride, padding, dilation,
                               false, {0, 0}, x.size(1) / w.size(1), which);
  return {of_input, of_weight, of_bias};
}

}  // namespace simmer
