#include "runtime/fused/chunked_loss.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/mm.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "kernels/common/integer_math.h"
#include "references/core/fused_operator.h"
#include "runtime/fused/loss.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using Results = std::tuple<Tensor, Tensor, Tensor, Tensor>;

enum Gradient : std::uint8_t { kOfX, kOfWeight, kOfBias };

/// A chunk reads the weight twice and updates its gradient, so it needs thousands of rows for the
/// arithmetic to outweigh that. A power of two, so that a new length brings few new shapes.
std::int64_t rows_per_chunk(std::int64_t rows, std::int64_t classes) {
  constexpr std::int64_t kMostLogits = 1 << 28;
  constexpr std::int64_t kFewestChunks = 4;
  constexpr std::int64_t kFewestRows = 16;
  const std::int64_t most = std::min(rows / kFewestChunks, kMostLogits / classes);
  return static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::max(most, kFewestRows)));
}

/// The output layer in the products' dtype.
///
/// An odd count of classes, such as 50257, would misalign all three products of every chunk. So
/// classes are added once, which a bias of -∞ gives no probability. Smoothing would count them.
struct Head {
  Head(const Tensor& given_weight, const Tensor& given_bias, at::ScalarType dtype, bool may_pad)
      : classes(given_weight.size(0)) {
    constexpr std::int64_t kAligned = 8;
    constexpr std::int64_t kTile = 64;
    bias = given_bias.defined() ? given_bias.to(dtype) : Tensor();
    if (classes % kAligned == 0 || !may_pad) {
      weight = given_weight.to(dtype);
      return;
    }
    const std::int64_t padded = kernels::round_up(classes, kTile);
    weight = given_weight.new_empty({padded, given_weight.size(1)}, at::dtype(dtype));
    weight.slice(0, 0, classes).copy_(given_weight);
    weight.slice(0, classes).zero_();
    bias = at::constant_pad_nd(bias.defined() ? bias : weight.new_zeros({classes}),
                               {0, padded - classes}, -std::numeric_limits<double>::infinity());
  }

  Tensor logits(const Tensor& x) const {
    return bias.defined() ? at::addmm(bias, x, weight.t()) : at::mm(x, weight.t());
  }

  std::int64_t classes;
  Tensor weight;
  Tensor bias;
};

/// A sum of products. Adding one inside the product's kernel costs nothing, but rounds the sum to
/// 16 bits each time. Four such roundings stay within twice the error of one, so after every four
/// the sum moves on into fp32.
class ProductSum {
 public:
  void add(const Tensor& a, const Tensor& b) {
    constexpr int kMostRoundings = 4;
    if (count_ == kMostRoundings && recent_.element_size() < 4) {
      earlier_ = earlier_.defined() ? earlier_.add_(recent_) : recent_.to(at::kFloat);
      recent_.reset();
      count_ = 0;
    }
    recent_ = count_++ == 0 ? at::mm(a, b) : recent_.addmm_(a, b);
  }

  Tensor finish() { return earlier_.defined() ? recent_.copy_(earlier_.add_(recent_)) : recent_; }

 private:
  Tensor recent_;
  Tensor earlier_;
  int count_ = 0;
};

Results fake(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& /*bias*/,
             const Tensor& labels, const Tensor& /*cotangent*/, at::ScalarType dtype,
             std::int64_t /*ignore_index*/, double /*smoothing*/, std::array<bool, 3> wanted) {
  const auto gradient = [&](Gradient of, c10::SymIntArrayRef sizes) {
    return wanted[of] ? x.new_empty_symint(sizes, x.options().dtype(dtype)) : Tensor();
  };
  return {x.new_empty_symint(labels.sym_sizes(), x.options().dtype(widened(dtype))),
          gradient(kOfX, x.sym_sizes()), gradient(kOfWeight, weight.sym_sizes()),
          gradient(kOfBias, {weight.sym_size(0)})};
}

Results run(const Tensor& given_x, const Tensor& weight, const std::optional<Tensor>& bias,
            const Tensor& given_labels, const Tensor& cotangent, at::ScalarType dtype,
            std::int64_t ignore_index, double smoothing, std::array<bool, 3> wanted) {
  const NoAutocast no_autocast;
  const Loss loss{ignore_index, at::Reduction::None, smoothing};
  loss.check_labels("linear_cross_entropy", given_labels, weight.size(0));
  const Tensor x = given_x.to(dtype).contiguous();
  const Head head(weight, bias.value_or(Tensor()), dtype, smoothing == 0);
  Tensor labels = given_labels.contiguous();
  if (head.weight.size(0) > head.classes) {
    // The label of an added class must stay out of range.
    labels = labels.masked_fill(labels.ge(head.classes).logical_and_(labels.ne(ignore_index)),
                                ignore_index == -1 ? -2 : -1);
  }

  const Tensor losses = x.new_empty(labels.sizes(), at::dtype(widened(dtype)));
  const Tensor of_x = wanted[kOfX] ? x.new_empty(x.sizes()) : Tensor();
  ProductSum of_weight;
  const Tensor of_bias = wanted[kOfBias] ? losses.new_zeros({head.weight.size(0)}) : Tensor();
  const std::int64_t step = rows_per_chunk(x.size(0), head.weight.size(0));
  // Without rows, one empty chunk makes the gradients zero.
  for (std::int64_t first = 0; first == 0 || first < x.size(0); first += step) {
    const auto chunk = [&](const Tensor& tensor) { return tensor.slice(0, first, first + step); };
    if (wanted == std::array<bool, 3>{}) {
      chunk(losses).copy_(loss(head.logits(chunk(x)), chunk(labels)));
      continue;
    }
    const auto [of_rows, gradient] =
        loss.with_gradient(head.logits(chunk(x)), chunk(labels), chunk(cotangent));
    chunk(losses).copy_(of_rows);
    if (wanted[kOfX]) {
      Tensor out = chunk(of_x);
      at::mm_out(out, gradient, head.weight);
    }
    if (wanted[kOfWeight]) {
      of_weight.add(gradient.t(), chunk(x));
    }
    if (wanted[kOfBias]) {
      of_bias.add_(gradient.sum(0, false, of_bias.scalar_type()));
    }
  }
  const auto unpadded = [&](const Tensor& gradient) {
    return gradient.defined() ? gradient.slice(0, 0, head.classes).to(dtype) : Tensor();
  };
  return {losses, of_x, unpadded(of_weight.finish()), unpadded(of_bias)};
}

TORCH_LIBRARY_FRAGMENT(simmer, library) {
  const char* const name = "_linear_cross_entropy";
  library.def(
      "_linear_cross_entropy(Tensor x, Tensor weight, Tensor? bias, Tensor labels,"
      " Tensor cotangent, ScalarType dtype, int ignore_index, float smoothing, bool[3] wanted)"
      " -> (Tensor, Tensor, Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  library.impl(name, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, run));
  library.impl(name, torch::dispatch(c10::DispatchKey::Meta, fake));
  library.impl(name, torch::dispatch(c10::DispatchKey::Autograd,
                                     torch::autograd::autogradNotImplementedFallback()));
}

}  // namespace

Results chunked_loss(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                     const Tensor& labels, const Tensor& cotangent, at::ScalarType dtype,
                     std::int64_t ignore_index, double smoothing, std::array<bool, 3> wanted) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("simmer::_linear_cross_entropy", "")
                             .typed<decltype(chunked_loss)>();
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return op.call(x, weight, bias, labels, cotangent, dtype, ignore_index, smoothing, wanted);
}

}  // namespace simmer::runtime
