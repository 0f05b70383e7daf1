#include "references/ops/convolution.h"

#include <ATen/Context.h>
#include <ATen/native/ConvUtils.h>
#include <ATen/ops/_convolution.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <c10/core/MemoryFormat.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_set>

#include "references/core/aten.h"
#include "references/core/bypass.h"
#include "references/core/case_hash.h"
#include "references/support/precision.h"

namespace simmer {
namespace {

/// The attributes of one argument: in depth, down and across.
using Directions = std::array<Convolution::Attribute, 3>;
constexpr Directions kStrides{Convolution::kStrideD, Convolution::kStrideH, Convolution::kStrideW};
constexpr Directions kPaddings{Convolution::kPaddingD, Convolution::kPaddingH,
                               Convolution::kPaddingW};
constexpr Directions kDilations{Convolution::kDilationD, Convolution::kDilationH,
                                Convolution::kDilationW};
constexpr Directions kOutputPaddings{Convolution::kOutputPaddingD, Convolution::kOutputPaddingH,
                                     Convolution::kOutputPaddingW};

bool is_convolved_rank(std::int64_t rank) { return rank >= 3 && rank <= 5; }

Convolution::Extents extents_of(std::span<const std::int64_t> attributes, const Directions& which,
                                std::int64_t directions) {
  Convolution::Extents extents;
  for (const Convolution::Attribute attribute : std::span(which).last(directions)) {
    extents.push_back(attributes[attribute]);
  }
  return extents;
}

/// `neutral` is the extent down an image of one row.
Convolution::Extents image_extents(const Case& c, const Directions& which, std::int64_t neutral) {
  Convolution::Extents extents = extents_of(c.attributes, which, c.inputs[0].dim() - 2);
  if (extents.size() == 1) {
    extents.insert(extents.begin(), neutral);
  }
  return extents;
}

TensorSpec image_spec(TensorSpec spec) {
  if (spec.dim() == 3) {
    spec.strides.insert(spec.strides.begin() + 2, spec.sizes[2] * spec.strides[2]);
    spec.sizes.insert(spec.sizes.begin() + 2, 1);
  }
  return spec;
}

bool is_channels_last(const TensorSpec& spec) {
  return spec.dim() == 4 ? c10::is_channels_last_strides_2d<std::int64_t>(spec.sizes, spec.strides)
                         : c10::is_channels_last_strides_3d<std::int64_t>(spec.sizes, spec.strides);
}

/// Channels first and channels last are the same for it.
bool has_one_layout(const TensorSpec& spec) {
  return spec.sizes[1] == 1 || spec.numel() == spec.sizes[0] * spec.sizes[1];
}

std::string format_text(const TensorSpec& spec) {
  return std::string(is_channels_last(spec) ? " last" : " first") +
         (spec.is_dense() ? "" : "-strided") + std::to_string(spec.alignment);
}

std::string extents_text(c10::IntArrayRef extents) { return " " + c10::Join("x", extents); }

bool reads_every_pixel(const Convolution& conv) {
  for (std::size_t i = 0; i < conv.stride.size() && !conv.transposed; ++i) {
    const std::int64_t end = ((conv.output_sizes[2 + i] - 1) * conv.stride[i]) + conv.kernel()[i];
    if (conv.dilation[i] > 1 || conv.kernel()[i] < conv.stride[i] ||
        end - conv.padding[i] < conv.input.sizes[2 + i]) {
      return false;
    }
  }
  return true;
}

bool has_valid_attributes(const Case& c) {
  constexpr std::int64_t kLargest = 1 << 20;
  const auto& a = c.attributes;
  const auto is_within = [&](int attribute, std::int64_t least, std::int64_t most) {
    return a[attribute] >= least && a[attribute] <= most;
  };
  const bool transposed = a[Convolution::kTransposed] != 0;
  for (int i = 5 - c.inputs[0].dim(); i < 3; ++i) {
    // With more output padding than that, stock leaves cuDNN.
    if (!is_within(kStrides[i], 1, kLargest) || !is_within(kDilations[i], 1, kLargest) ||
        !is_within(kPaddings[i], 0, kLargest) ||
        !is_within(kOutputPaddings[i], 0, transposed ? a[kStrides[i]] - 1 : 0)) {
      return false;
    }
  }
  return is_within(Convolution::kGroups, 1, transposed ? 1 : kLargest);
}

/// Torch offers these only through a function that reads `cudnn.benchmark` itself.
template <typename Stub>
typename Stub::FnPtr cuda_kernel_of(Stub& stub) {
  static_assert(sizeof(Stub) == sizeof(at::native::DispatchStubImpl));
  return reinterpret_cast<typename Stub::FnPtr>(
      reinterpret_cast<at::native::DispatchStubImpl&>(stub).cuda_dispatch_ptr);
}

/// Whether this thread meets the call's case for the first time.
bool is_new_here(const Op& op, const Call& call) {
  constexpr std::size_t kMostCases = 10000;  // as many as torch keeps plans
  thread_local std::unordered_set<std::uint64_t> met;
  if (met.size() > kMostCases) {
    met.clear();
  }
  return met.insert(CaseHash(op, call, 0).value()).second;
}

class ConvolutionOp final : public Op {
 public:
  static constexpr const char* kNormal = "normal data";
  static constexpr const char* kIntegers = "small integers";
  static constexpr const char* kNan = "NaN";

  ConvolutionOp(Declaration declaration, bool is_backward)
      : Op(std::move(declaration)), is_backward_(is_backward) {}

  bool admit(BoundCall& call) const override {
    Convolution::read_settings(call.input(Convolution::kInput).scalar_type(), call.attributes);
    if (!Convolution::may_be_tuned()) {
      return false;
    }
    // cuDNN searches when it would on stock, whatever serves. Later, stock might take over in the
    // capture of a graph, where a search fails.
    if (call.attributes[Convolution::kBenchmark] != 0 && call.device == c10::kCUDA &&
        is_new_here(*this, call.call())) {
      const Bypass bypass;
      Op::stock(call.call());
    }
    return true;
  }

  bool accepts(const Case& c) const override {
    if (!is_functional(c) || !is_convolved_rank(c.inputs[0].dim()) ||
        c.inputs[1].dim() != c.inputs[0].dim() || !has_valid_attributes(c)) {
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
    const bool third_fits =
        is_backward_
            ? third.dim() == c.inputs[0].dim() && image_spec(third).sizes == conv.output_sizes
            : !third.defined() || third.sizes == c10::DimVector{conv.filters()};
    // Stock has kernels of its own for these, with another layout.
    const bool is_depthwise_volume = conv.directions == 3 && conv.is_depthwise();
    // Such an input lies in both layouts, and then the weight's gradient does not follow the
    // weight.
    const bool has_mixed_results = is_backward_ && conv.channels_last &&
                                   !is_channels_last(conv.input) && has_one_layout(conv.input) &&
                                   !has_one_layout(conv.weight);
    return is_training_dtype(dtype) && !has_mixed_results && third_fits &&
           std::ranges::all_of(c.inputs, is_usual) && conv.is_backward() == is_backward_ &&
           !is_depthwise_volume &&
           conv.channels() == conv.weight.sizes[conv.transposed ? 0 : 1] * conv.groups &&
           conv.filters() % conv.groups == 0 && std::ranges::min(conv.output_sizes) > 0 &&
           outputs(conv) <= std::numeric_limits<std::int32_t>::max();
  }

  bool settings_hold(const Case& c) const override {
    std::vector<std::int64_t> now = c.attributes;
    Convolution::read_settings(c.inputs[0].dtype, now);
    return Convolution::may_be_tuned() && now == c.attributes;
  }

  void apply_settings(const Case& c) const override {
    at::globalContext().setAllowTF32CuDNN(c.attributes[Convolution::kTf32] != 0);
    at::globalContext().setDeterministicCuDNN(c.attributes[Convolution::kDeterministic] != 0);
    at::globalContext().setBenchmarkCuDNN(c.attributes[Convolution::kBenchmark] != 0);
    set_cublas_reduction(static_cast<CublasReduction>(c.attributes[Convolution::kReduction]));
    runs_no_job_ = true;
  }

  bool stock_searches(const Case& c) const override {
    return c.attributes[Convolution::kBenchmark] != 0;
  }

  /// A search waits for the whole device, which would break a job's capture of a graph, and empties
  /// the job's allocator. So beside a job, stock gets no search but that of admit().
  Outputs stock(const Call& call) const override {
    if (!at::globalContext().benchmarkCuDNN() || runs_no_job_) {
      return Op::stock(call);
    }
    const Convolution conv(Case::of(*this, call));
    const at::Tensor& input = *call.inputs[Convolution::kInput];
    return compute(conv, conv.directions == 1 ? input.contiguous() : input,
                   *call.inputs[Convolution::kWeight], *call.inputs[Convolution::kBias]);
  }

  std::string class_of(const Case& c) const override {
    const Convolution conv(c);
    std::string text(dtype_name(conv.input.dtype));
    text += format_text(conv.input) + format_text(conv.weight);
    if (is_backward_) {
      text += format_text(image_spec(c.inputs[Convolution::kGradient]));
    } else if (c.inputs[Convolution::kBias].defined()) {
      text += " bias";
    }
    text += extents_text(conv.kernel()) + extents_text(conv.stride) + extents_text(conv.padding) +
            extents_text(conv.dilation);
    text += conv.groups == 1 ? " " : conv.is_depthwise() ? " depthwise " : " grouped ";
    for (const std::int64_t extent : {conv.channels(), conv.filters(), conv.output_pixels()}) {
      // Whole chunks, or ragged.
      text += extent * conv.input.element_size() % kFullAlignment == 0 ? 'w' : 'r';
    }
    text += conv.is_depthwise() ? extents_text(conv.pack_widths()) + " " : " ";
    for (int i = Convolution::kWanted; i < Convolution::kReduction; ++i) {
      text += std::to_string(c.attributes[i]);
    }
    const std::int64_t reduction = c.attributes[Convolution::kReduction];
    text += reduction == 0 ? "" : std::to_string(reduction);
    text += conv.directions == 1 ? " row" : "";
    text += conv.transposed ? " transposed" + extents_text(conv.output_padding) : "";
    return stock_searches(c) ? text + " benchmark" : text;
  }

  Work work(const Case& c) const override {
    const Convolution conv(c);
    const double passes = conv.wanted[0] && conv.wanted[1] ? 2 : 1;
    const auto windows = static_cast<double>(
        conv.input.sizes[0] * (conv.transposed ? conv.input_pixels() : conv.output_pixels()));
    const auto operands = static_cast<double>(conv.input.numel() + conv.weight.numel());
    return {2 * passes * windows * static_cast<double>(conv.weight.numel()),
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
    return {
        scale(conv.input.sizes[0], 6), scale(conv.channels(), 7), scale(conv.filters(), 7),
        scale(conv.output_pixels(), 9), scale(conv.taps(), 2),
        scale(c10::multiply_integers(conv.stride), 0), static_cast<float>(conv.is_depthwise()),
        static_cast<float>(conv.channels_last), static_cast<float>(is_backward_),
        static_cast<float>(conv.input.element_size() == 4),
        static_cast<float>(conv.channels() * conv.input.element_size() % kFullAlignment != 0),
        static_cast<float>(conv.is_depthwise() && !conv.channels_last),
        static_cast<float>(std::log2(needed.flops / needed.bytes) - 6) / 4,
        static_cast<float>(conv.filters() * conv.input.element_size() % kFullAlignment != 0),
        static_cast<float>(conv.has_separate_patches() && conv.taps() > 1),
        static_cast<float>(conv.is_pointwise()), static_cast<float>(conv.wanted[0]),
        // What a change of layout moves, against all that the call must.
        static_cast<float>(static_cast<double>(conv.input.bytes()) / needed.bytes),
        static_cast<float>(conv.input_pixels() * conv.input.element_size() % kFullAlignment != 0)};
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
    const int of_channels = conv.transposed ? 0 : 1;  // in the weight
    if (is_backward_) {
      return {conv.groups > 1
                  ? Axis{conv.groups, {1, 0, 1}, {1, 0, 0}}
                  : Axis{conv.channels(), {1, of_channels, kNo}, {1, of_channels, kNo}}};
    }
    return {{conv.input.sizes[0], {0, kNo, kNo}, {0}},
            conv.groups > 1 ? Axis{conv.groups, {1, 0, 0}, {1}}
                            : Axis{conv.filters(), {kNo, 1 - of_channels, 0}, {1}}};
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
    return std::accumulate(conv.output_sizes.begin(), conv.output_sizes.end(), 1.0,
                           std::multiplies<double>());
  }

  Outputs compute(const Convolution& conv, const at::Tensor& input, const at::Tensor& weight,
                  const at::Tensor& third) const {
    const at::Tensor x = Convolution::as_image(input);
    const at::Tensor w = Convolution::as_image(weight);
    return conv.as_called(is_backward_
                              ? conv.backward(x, w, Convolution::as_image(third), conv.wanted)
                              : Outputs{conv.forward(x, w, third)});
  }

  bool is_backward_;
  mutable std::atomic<bool> runs_no_job_ = false;
};

/// A list with a value for each direction of the input, or one for all.
template <const Directions& kWhich>
struct PerDirection : role::Role {
  static bool take(const auto& argument, BoundCall& call) {
    const auto values = role::integers_of(argument);
    const std::int64_t rank = call.input(Convolution::kInput).dim();
    if (!values || !is_convolved_rank(rank) || call.input(Convolution::kWeight).dim() != rank ||
        (values->size() != 1 && std::ssize(*values) != rank - 2)) {
      return false;
    }
    for (std::int64_t i = 0; i < rank - 2; ++i) {
      call.attributes[kWhich[5 - rank + i]] = (*values)[values->size() == 1 ? 0 : i];
    }
    return true;
  }
  static Convolution::Extents give(const Call& call) {
    return extents_of(call.attributes, kWhich, call.inputs[Convolution::kInput]->dim() - 2);
  }
  /// Users' implementations stand for conv2d.
  static bool is_open(const Case& c) { return c.inputs[Convolution::kInput].dim() == 4; }
};

/// Stock needs them only in order to sum the bias's gradient.
struct BiasSizes : role::Role {
  static bool take(at::OptionalSymIntArrayRef /*sizes*/, BoundCall& /*call*/) { return true; }
  static c10::SymIntArrayRef give(const Call& call) {
    return call.inputs[Convolution::kGradient]->sym_sizes().slice(1, 1);
  }
};

const bool kHasConvolution = [] {
  using namespace role;
  using X = Input<Convolution::kInput>;
  using Weight = Input<Convolution::kWeight>;
  using Third = Input<Convolution::kBias>;
  using Stride = PerDirection<kStrides>;
  using Padding = PerDirection<kPaddings>;
  using Dilation = PerDirection<kDilations>;
  using Transposed = Hidden<Flag<Convolution::kTransposed>, Convolution::kTransposed>;
  using OutputPadding = Hidden<PerDirection<kOutputPaddings>>;
  using Groups = Integer<Convolution::kGroups>;
  const std::string window = " stride_h=1 stride_w=1 dilation_h=1 dilation_w=1 groups=1";
  const Declaration op{
      .name = "convolution",
      .family = "convolution",
      .inputs = 3,
      .attributes = {"stride_h", "stride_w", "padding_h", "padding_w", "dilation_h", "dilation_w",
                     "groups", "wanted", "tf32", "deterministic", "reduction", "benchmark",
                     "stride_d", "padding_d", "dilation_d", "transposed", "output_padding_d",
                     "output_padding_h", "output_padding_w"},
      .overloads = {hook<aten::convolution, X, Weight, Third, Stride, Padding, Dilation, Transposed,
                         OutputPadding, Groups>()},
      .typical = "[2,k,14,14] [n,k,3,3] none" + window,
      .entry = "aten::conv2d",
      .example = "[2,m,14,14] [n,m,3,3]",
      .opinfo = {"nn.functional.conv1d", "nn.functional.conv2d", "nn.functional.conv3d",
                 "nn.functional.conv_transpose1d", "nn.functional.conv_transpose2d",
                 "nn.functional.conv_transpose3d"}};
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
  return context.userEnabledCuDNN() && !context.allowFP16AccumulationCuBLAS() &&
         !names_depthwise_kernels(context) && is_known_precision(cudnn_precision(context)) &&
         !is_overridden<aten::convolution>(c10::DispatchKey::CUDA) &&
         !is_overridden<aten::convolution_backward>(c10::DispatchKey::CUDA);
}

void Convolution::read_settings(at::ScalarType dtype, std::span<std::int64_t> attributes) {
  const at::Context& context = at::globalContext();
  attributes[kTf32] =
      static_cast<int>(dtype == at::kFloat && cudnn_precision(context) == Precision::TF32);
  attributes[kDeterministic] =
      static_cast<int>(context.deterministicCuDNN() || context.deterministicAlgorithms());
  attributes[kBenchmark] = static_cast<int>(context.benchmarkCuDNN());
  if (dtype != at::kFloat) {
    attributes[kReduction] = static_cast<int>(cublas_reduction(context, dtype));
  } else {
    attributes[kReduction] = 0;
  }
}

TensorSpec Convolution::dense(at::ScalarType dtype, c10::IntArrayRef sizes, bool channels_last) {
  TensorSpec spec = TensorSpec::contiguous(dtype, sizes);
  if (channels_last) {
    spec.strides[1] = 1;
    for (int dim = 2; dim < spec.dim(); ++dim) {
      spec.strides[dim] *= sizes[1];
    }
  }
  return spec;
}

at::MemoryFormat Convolution::format(std::int64_t rank, bool channels_last) {
  const auto last = rank == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
  return channels_last ? last : at::MemoryFormat::Contiguous;
}

at::Tensor Convolution::as_image(const at::Tensor& operand) {
  return operand.defined() && operand.dim() == 3 ? operand.unsqueeze(2) : operand;
}

at::Tensor Convolution::bias_gradient(const at::Tensor& gradient) {
  return gradient.dim() == 4 ? gradient.sum({0, 2, 3}) : gradient.sum({0, 2, 3, 4});
}

at::Tensor Convolution::with_bias(const at::Tensor& images, const at::Tensor& bias) {
  c10::DimVector sizes(images.dim(), 1);
  sizes[1] = images.size(1);
  return bias.defined() ? images.add_(bias.reshape(sizes)) : images;
}

std::int64_t Convolution::volume(c10::IntArrayRef extents) {
  return c10::multiply_integers(extents);
}

Convolution::Convolution(const Case& c)
    : directions(c.inputs[kInput].dim() - 2),
      input(image_spec(c.inputs[kInput])),
      weight(image_spec(c.inputs[kWeight])),
      output_alignment(c.attributes[kWanted] != 0 && c.inputs.size() > kGradient
                           ? c.inputs[kGradient].alignment
                           : kFullAlignment),
      stride(image_extents(c, kStrides, 1)),
      padding(image_extents(c, kPaddings, 0)),
      dilation(image_extents(c, kDilations, 1)),
      output_padding(image_extents(c, kOutputPaddings, 0)),
      transposed(c.attributes[kTransposed] != 0),
      groups(c.attributes[kGroups]),
      wanted{(c.attributes[kWanted] & 1) != 0, (c.attributes[kWanted] & 2) != 0,
             (c.attributes[kWanted] & 4) != 0},
      output_sizes{input.sizes[0], filters()},
      // Stock first makes a one-dimensional input contiguous.
      channels_last(((directions > 1 || input.is_contiguous()) && is_channels_last(input)) ||
                    is_channels_last(weight)) {
  for (std::size_t i = 0; i < stride.size(); ++i) {
    const std::int64_t overhang = (dilation[i] * (kernel()[i] - 1)) + 1 - (2 * padding[i]);
    const std::int64_t extent = input.sizes[2 + i];
    if (transposed) {
      output_sizes.push_back(((extent - 1) * stride[i]) + overhang + output_padding[i]);
    } else {
      output_sizes.push_back(extent < overhang ? 0 : ((extent - overhang) / stride[i]) + 1);
    }
  }
}

Outputs Convolution::as_called(Outputs results) const {
  for (at::Tensor& result : results) {
    if (directions == 1 && result.defined() && result.dim() == 4) {
      result = result.squeeze(2);
    }
  }
  return results;
}

bool Convolution::is_padded() const { return std::ranges::max(padding) > 0; }

bool Convolution::has_separate_patches() const {
  return !is_padded() && !is_dilated() && std::ranges::equal(kernel(), stride, std::less_equal());
}

Convolution::Pair Convolution::pack_widths() const {
  const auto width = [&](c10::IntArrayRef sizes, std::int64_t alignment) {
    return std::gcd(channels_last ? sizes[1] : sizes.back(), alignment / input.element_size());
  };
  return {width(input.sizes, input.alignment), width(output_sizes, output_alignment)};
}

at::Tensor Convolution::forward(const at::Tensor& x, const at::Tensor& w,
                                const at::Tensor& bias) const {
  Attributes now{};
  read_settings(at::kFloat, now);
  return at::_convolution(x, w, bias, stride, padding, dilation, transposed, output_padding,
                          transposed ? 1 : x.size(1) / w.size(1), /*benchmark=*/false,
                          now[kDeterministic] != 0, at::globalContext().userEnabledCuDNN(),
                          now[kTf32] != 0);
}

Outputs Convolution::backward(const at::Tensor& x, const at::Tensor& w, const at::Tensor& gradient,
                              std::array<bool, 3> which) const {
  namespace native = at::native;
  const std::int64_t own_groups = transposed ? 1 : x.size(1) / w.size(1);
  const auto is_cudnns = [&] {
    const auto symbolic = [](const Extents& extents) { return c10::fromIntArrayRefSlow(extents); };
    const native::ConvBackend backend = native::select_conv_backend(
        x, w, std::nullopt, symbolic(stride), symbolic(padding), symbolic(dilation), transposed,
        symbolic(output_padding), own_groups, std::nullopt);
    return backend == native::ConvBackend::Cudnn || backend == native::ConvBackend::CudnnTranspose;
  };
  Attributes now{};
  read_settings(at::kFloat, now);
  if (now[kBenchmark] == 0 || !is_cudnns()) {
    const auto [of_input, of_weight, of_bias] =
        at::convolution_backward(gradient, x, w, gradient.sizes().slice(1, 1), stride, padding,
                                 dilation, transposed, output_padding, own_groups, which);
    return {of_input, of_weight, of_bias};
  }
  const at::MemoryFormat layout = native::cudnn_conv_suggest_memory_format(x, w);
  const at::Tensor images = which[1] ? x.contiguous(layout) : x;
  const at::Tensor filters = w.contiguous(layout);
  const bool deterministic = now[kDeterministic] != 0;
  const bool tf32 = now[kTf32] != 0;
  const auto [of_input, of_weight] =
      transposed ? cuda_kernel_of(native::cudnn_convolution_transpose_backward_stub)(
                       images, gradient, filters, padding, output_padding, stride, dilation,
                       own_groups, /*benchmark=*/false, deterministic, tf32, {which[0], which[1]})
                 : cuda_kernel_of(native::cudnn_convolution_backward_stub)(
                       images, gradient, filters, padding, stride, dilation, own_groups,
                       /*benchmark=*/false, deterministic, tf32, {which[0], which[1]});
  return {of_input, of_weight, which[2] ? bias_gradient(gradient) : at::Tensor()};
}

}  // namespace simmer
