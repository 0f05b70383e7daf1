#include "references/ops/attention_truth.h"

#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>

#include "references/ops/attention_dropout.h"

namespace simmer {
namespace {

/// The scores are computed in bands of queries, so that long sequences need little memory.
constexpr std::int64_t kMostScores = 1 << 23;

/// A result whose elements are sums, with the squares of their terms.
struct Sum {
  at::Tensor value;
  at::Tensor squares;

  /// The rows of some queries, or all of it if the queries share one row.
  Sum band(std::int64_t first, std::int64_t count) const {
    return value.size(-2) == 1
               ? *this
               : Sum{value.narrow(-2, first, count), squares.narrow(-2, first, count)};
  }

  Sum transposed() const { return {value.mT(), squares.mT()}; }

  Sum times(const at::Tensor& matrices) const {
    return {value.matmul(matrices), squares.matmul(matrices.square())};
  }

  /// Also sums over the heads of each group.
  void add_grouped(const Sum& terms) const {
    const auto by_group = [&](const at::Tensor& tensor) {
      return tensor.unflatten(1, {value.size(1), -1}).sum(2);
    };
    add({by_group(terms.value), by_group(terms.squares)});
  }

  void add(const Sum& terms) const {
    value.add_(terms.value.sum_to_size(value.sizes()));
    squares.add_(terms.squares.sum_to_size(value.sizes()));
  }
};

Sum zeros_like(const at::Tensor& tensor) {
  return {at::zeros(tensor.sizes(), tensor.options()), at::zeros(tensor.sizes(), tensor.options())};
}

at::Tensor weights_of(const Attention& attention, const at::Tensor& scores, at::Tensor mask,
                      std::int64_t first) {
  const std::int64_t rows = scores.size(-2);
  if (mask.defined()) {
    mask = mask.size(-2) == 1 ? mask : mask.narrow(-2, first, rows);
    scores.add_(mask.is_floating_point()
                    ? mask
                    : at::full(mask.sizes(), attention.hidden_score(), scores.options())
                          .masked_fill_(mask, 0));
  }
  if (attention.causal) {
    scores.add_(
        at::full({rows, attention.keys}, -std::numeric_limits<double>::infinity(), scores.options())
            .triu_(first + 1));
  }
  return at::_safe_softmax(scores, -1);
}

}  // namespace

std::vector<Truth> attention_truth(const Attention& attention, const Operands& operands,
                                   const at::Tensor& cotangent) {
  const auto& inputs = operands.inputs;
  const double scale = operands.scalars[Attention::kScale];
  const double rate = dropout_rate(operands.scalars);
  const std::int64_t group = attention.heads / attention.key_heads;
  const at::Tensor key = inputs[Attention::kKey].repeat_interleave(group, Attention::kHeads);
  const at::Tensor value = inputs[Attention::kValue].repeat_interleave(group, Attention::kHeads);

  const Sum result = zeros_like(cotangent);
  std::vector<Sum> gradients;
  for (const at::Tensor& input : std::span(inputs).first(attention.gradients)) {
    gradients.push_back(zeros_like(input));
  }
  const std::int64_t step = std::max<std::int64_t>(1, kMostScores * attention.width / key.numel());
  for (std::int64_t first = 0; first < attention.queries; first += step) {
    const std::int64_t rows = std::min(step, attention.queries - first);
    const at::Tensor query = inputs[Attention::kQuery].narrow(-2, first, rows).mul(scale);
    const at::Tensor p =
        weights_of(attention, query.matmul(key.mT()), inputs[Attention::kMask], first);
    const auto dropped_out = [&](const at::Tensor& terms) {
      return rate == 0 ? terms : terms.mul(inputs.back().narrow(-2, first, rows)).div_(1 - rate);
    };
    const at::Tensor kept = dropped_out(p);
    const Sum weights{kept, kept.square()};
    const Sum out = weights.times(value);
    result.band(first, rows).add(out);
    if (gradients.empty()) {
      continue;
    }
    const at::Tensor incoming = cotangent.narrow(-2, first, rows);
    const Sum of_weights = Sum{incoming, incoming.square()}.times(value.mT());
    const Sum of_scores{
        dropped_out(of_weights.value).sub_(incoming.mul(out.value).sum(-1, true)).mul_(p),
        of_weights.squares.mul_(p).mul_(p)};
    gradients[Attention::kQuery].band(first, rows).add(of_scores.times(key.mul(scale)));
    gradients[Attention::kKey].add_grouped(of_scores.transposed().times(query));
    gradients[Attention::kValue].add_grouped(weights.transposed().times(incoming));
    if (gradients.size() > Attention::kMask) {
      gradients[Attention::kMask].band(first, rows).add(of_scores);
    }
  }
  std::vector<Truth> truths{{result.value, result.squares.sqrt()}};
  for (const Sum& gradient : gradients) {
    truths.push_back({gradient.value, gradient.squares.sqrt()});
  }
  return truths;
}

}  // namespace simmer
