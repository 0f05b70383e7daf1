#include "tuner/validation/comparison.h"

#include <ATen/ops/empty_strided.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include "references/support/transfer.h"
#include "tuner/stats/log.h"
#include "tuner/validation/piece.h"

namespace simmer::tuner {
namespace {

constexpr std::int64_t kMostJudgedElements = 1 << 16;

struct Range {
  Precision precision;
  double largest;
};

template <typename T>
Range range_of() {
  using Limits = std::numeric_limits<T>;
  // The smallest normal number, because kernels may flush subnormal ones to zero; fp16 never does.
  const T smallest = std::is_same_v<T, at::Half> ? Limits::denorm_min() : Limits::min();
  return {{Limits::epsilon(), smallest}, Limits::max()};
}

Range range_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return range_of<at::Half>();
    case at::kBFloat16:
      return range_of<at::BFloat16>();
    case at::kFloat:
      return range_of<float>();
    default:
      return range_of<double>();
  }
}

at::Tensor bits_of(const at::Tensor& tensor) {
  switch (tensor.element_size()) {
    case 1:
      return tensor.view(at::kChar);
    case 2:
      return tensor.view(at::kShort);
    case 4:
      return tensor.view(at::kInt);
    default:
      return tensor.view(at::kLong);
  }
}

at::Tensor both_nan(const at::Tensor& a, const at::Tensor& b) {
  return a.isnan().logical_and_(b.isnan());
}

/// Zero where the two are the same, even if not finite.
at::Tensor distance(const at::Tensor& a, const at::Tensor& b) {
  return a.sub(b).abs_().masked_fill_(both_nan(a, b).logical_or_(a.eq(b)), 0);
}

/// Strides along a dimension of one element say nothing.
bool same_layout(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) {
    return a.defined() == b.defined();
  }
  bool same = a.dtype() == b.dtype() && a.device() == b.device() && a.sizes() == b.sizes();
  for (std::int64_t dim = 0; same && dim < a.dim(); ++dim) {
    same = a.size(dim) == 1 || a.stride(dim) == b.stride(dim);
  }
  return same;
}

/// Where stock has a NaN and the candidate has none; undefined unless the two can be compared.
at::Tensor disputed_nans(const at::Tensor& stock, const at::Tensor& candidate) {
  return stock.defined() && stock.is_floating_point() && same_layout(stock, candidate)
             ? stock.isnan().logical_and_(candidate.isnan().logical_not_())
             : at::Tensor();
}

/// Reasons are stored and shipped, so they must not quote the job's data.
std::string kind_of(double value) {
  return std::isfinite(value) ? "a finite value" : log::number(value);
}

/// Whether the reference can compute all of the case in a moment.
bool is_small(const Case& c) {
  constexpr double kMostFlops = 1 << 30;
  constexpr double kMostBytes = 1 << 23;
  const Work work = c.op->work(c);
  return work.flops <= kMostFlops && work.bytes <= kMostBytes;
}

c10::DimVector unravel(std::int64_t flat, c10::IntArrayRef sizes) {
  c10::DimVector index(sizes.size());
  for (std::int64_t dim = std::ssize(sizes) - 1; dim >= 0; --dim) {
    index[dim] = flat % sizes[dim];
    flat /= sizes[dim];
  }
  return index;
}

}  // namespace

template <typename T>
T Comparison::read(const at::Tensor& scalar) {
  context_.finish();
  return transferred(scalar, c10::kCPU).item().to<T>();
}

void Comparison::fail(std::size_t result, const std::string& fault) {
  if (!fault_) {
    fault_ = Breach{"result " + std::to_string(result) + " " + fault};
  }
}

std::optional<std::int64_t> Comparison::worst_difference(std::size_t result,
                                                         const at::Tensor& stock,
                                                         const at::Tensor& candidate) {
  if (standard_ == Standard::kStocksBits || !stock.is_floating_point()) {
    const auto same_bits = [&] { return bits_of(stock).eq(bits_of(candidate)); };
    if (!read<bool>(same_bits().all()) &&
        !read<bool>(same_bits().logical_or_(both_nan(stock, candidate)).all())) {
      fail(result, "differs from stock's bits");
    }
    return std::nullopt;
  }
  // Where all is finite, which is usual, the plain difference will do.
  at::Tensor difference = candidate.sub(stock).abs_();
  auto largest = read<double>(difference.max());
  if (!std::isfinite(largest)) {
    difference.reset();
    difference = distance(stock, candidate);
    largest = read<double>(difference.max());
  }
  if (largest == 0) {
    return std::nullopt;
  }
  const at::Tensor worst = difference.argmax();
  if (std::isfinite(largest)) {
    return read<std::int64_t>(worst);
  }
  const auto expected = read<double>(stock.take(worst));
  const auto found = read<double>(candidate.take(worst));
  const double edge = range_of(stock.scalar_type()).largest;
  if (standard_ != Standard::kErrorRuleOnLiveData ||
      std::clamp(expected, -edge, edge) != std::clamp(found, -edge, edge)) {
    fail(result, "has " + kind_of(found) + " where stock has " + kind_of(expected));
  }
  return std::nullopt;
}

void Comparison::judge(std::size_t result, const Truth& truth, const at::Tensor& stock,
                       const at::Tensor& candidate) {
  std::vector<at::Tensor> rows{
      truth.value,
      truth.magnitude.defined() ? truth.magnitude.expand_as(truth.value)
                                : at::zeros_like(truth.value),
      // On an exact probe the only right answer is the truth, rounded once.
      standard_ == Standard::kNoError ? truth.value.to(stock.scalar_type()) : stock, candidate};
  if (stock.numel() > kMostJudgedElements) {
    const at::Tensor positions = transferred(
        sample_positions(stock.numel(), kMostJudgedElements,
                         {read<std::int64_t>(distance(stock, candidate).argmax())}, random_),
        stock.device());
    std::ranges::transform(rows, rows.begin(),
                           [&](const auto& row) { return row.take(positions); });
  }
  std::ranges::transform(rows, rows.begin(),
                         [](const auto& row) { return row.to(at::kDouble).flatten(); });
  const at::Tensor table = at::stack(rows, 1);
  context_.finish();
  const at::Tensor on_host = transferred(table, c10::kCPU);
  const auto values = on_host.accessor<double, 2>();

  const Precision precision = range_of(stock.scalar_type()).precision;
  for (std::int64_t i = 0; i < values.size(0); ++i) {
    const Element element{values[i][0], values[i][1], values[i][2], values[i][3]};
    if (standard_ != Standard::kNoError) {
      errors_[result].add(element, precision);
    } else if (std::isfinite(element.stock) && element.candidate != element.stock) {
      fail(result, "has " + log::number(element.candidate) + " where exactly " +
                       log::number(element.stock) + " is right");
      return;
    }
  }
}

std::vector<at::Tensor> Comparison::without_stray_nans(const Operands& operands,
                                                       std::vector<at::Tensor> stock,
                                                       const std::vector<at::Tensor>& candidate) {
  Operands whole;
  whole.attributes = operands.attributes;
  whole.scalars = operands.scalars;
  for (const at::Tensor& input : operands.inputs) {
    whole.inputs.push_back(input.defined() && input.is_floating_point() ? input.to(at::kDouble)
                                                                        : input);
  }
  std::ranges::copy(case_.op->totals(case_, operands), std::back_inserter(whole.inputs));
  const std::vector<Truth> truths = case_.op->reference(case_, whole);
  for (std::size_t i = 0; i < stock.size(); ++i) {
    if (const at::Tensor disputed = disputed_nans(stock[i], candidate[i]); disputed.defined()) {
      stock[i] = at::empty_strided(stock[i].sizes(), stock[i].strides(), stock[i].options())
                     .copy_(at::where(disputed, truths.at(i).value, stock[i]));
    }
  }
  return stock;
}

// Libraries spread a NaN to neighbours that they multiply by zero, as oneDNN does with AMX. A
// candidate need not follow, but a piece could not tell those from the NaNs that it must keep.
void Comparison::add(const Operands& operands, const std::vector<at::Tensor>& stock,
                     const std::vector<at::Tensor>& candidate) {
  bool is_disputed = false;
  if (standard_ != Standard::kStocksBits && stock.size() == candidate.size() && is_small(case_)) {
    for (std::size_t i = 0; i < stock.size() && !is_disputed; ++i) {
      const at::Tensor disputed = disputed_nans(stock[i], candidate[i]);
      is_disputed = disputed.defined() && read<bool>(disputed.any());
    }
  }
  compare(operands, is_disputed ? without_stray_nans(operands, stock, candidate) : stock,
          candidate);
}

bool Comparison::have_same_bits(const std::vector<at::Tensor>& stock,
                                const std::vector<at::Tensor>& candidate) {
  std::vector<at::Tensor> verdicts;
  for (std::size_t i = 0; i < stock.size(); ++i) {
    if (!same_layout(stock[i], candidate[i]) || !stock[i].defined() ||
        stock[i].device() != case_.device) {
      return false;
    }
    verdicts.push_back(bits_of(stock[i]).eq(bits_of(candidate[i])).all());
  }
  return read<bool>(at::stack(verdicts).all());
}

void Comparison::compare(const Operands& operands, const std::vector<at::Tensor>& stock,
                         const std::vector<at::Tensor>& candidate) {
  if (stock.size() != candidate.size()) {
    fail(std::min(stock.size(), candidate.size()), "is missing or extra");
    return;
  }
  errors_.resize(stock.size());
  // An op on lists has hundreds of results, and a wait for each would take several steps.
  const bool are_all_alike =
      standard_ == Standard::kStocksBits && stock.size() > 1 && have_same_bits(stock, candidate);
  std::vector<Spot> spots;
  std::int64_t fewest = ErrorStats::kEnoughElements;
  for (std::size_t i = 0; i < stock.size() && !fault_; ++i) {
    if (!same_layout(stock[i], candidate[i])) {
      fail(i, "is " + TensorSpec::of(candidate[i]).text() + " where stock's is " +
                  TensorSpec::of(stock[i]).text());
    } else if (stock[i].defined() && stock[i].numel() > 0) {
      fewest = std::min(fewest, stock[i].numel());
      if (const auto worst =
              are_all_alike ? std::nullopt : worst_difference(i, stock[i], candidate[i])) {
        spots.push_back({i, unravel(*worst, stock[i].sizes())});
      }
    }
  }
  fewest_elements_ += fewest;
  if (fault_ || spots.empty()) {
    return;
  }
  const std::vector<at::Tensor> totals = case_.op->totals(case_, operands);
  for (const std::vector<Spot>& group : spots_by_piece(case_, stock, spots)) {
    const Piece piece(case_, stock, group, random_);
    const Operands cut = piece.cut(operands, totals);
    context_.pace();
    const std::vector<Truth> truths = case_.op->reference(case_, cut);
    context_.pace();
    for (const Spot& spot : group) {
      const std::size_t i = spot.result;
      judge(i, truths.at(i), piece.cut(i, stock[i]), piece.cut(i, candidate[i]));
    }
  }
}

std::optional<Breach> Comparison::breach() const {
  std::optional<Breach> worst = fault_;
  for (std::size_t i = 0; i < errors_.size() && !(worst && worst->is_gross); ++i) {
    if (auto found = errors_[i].breach()) {
      found->inequality = "result " + std::to_string(i) + " has " + found->inequality;
      worst = std::move(found);
    }
  }
  return worst;
}

bool Comparison::is_grossly_off() const {
  const auto worst = breach();
  return worst && worst->is_gross;
}

double Comparison::error_to_limit() const {
  double greatest = 0;
  for (const ErrorStats& errors : errors_) {
    greatest = std::max(greatest, errors.error_to_limit());
  }
  return greatest;
}

bool Comparison::has_enough() const { return fewest_elements_ >= ErrorStats::kEnoughElements; }

}  // namespace simmer::tuner
