#include "references/ops/sum.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "references/core/aten.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

constexpr int kMostDims = 16;

bool has_bit(std::int64_t mask, std::int64_t dim) { return (mask >> dim & 1) != 0; }

c10::DimVector dims_of(std::int64_t mask) {
  c10::DimVector dims;
  for (int dim = 0; dim < kMostDims; ++dim) {
    if (has_bit(mask, dim)) {
      dims.push_back(dim);
    }
  }
  return dims;
}

/// Small integers whose partial sums grow and then cancel: a dropped term or a partial sum kept in
/// 16 bits shows as an error where there may be none.
void fill_cancelling(const at::Tensor& input, c10::IntArrayRef dims, std::int64_t terms,
                     at::Generator& random) {
  if (terms >= (1 << 21)) {
    input.random_(-1, 2, random);  // partial sums that grew would pass 2^24
    return;
  }
  input.random_(1, 8, random);
  const std::int64_t dim = std::ranges::max(dims, {}, [&](auto one) { return input.size(one); });
  const std::int64_t half = input.size(dim) / 2;
  input.slice(dim, input.size(dim) - half).copy_(input.slice(dim, 0, half).neg());
  input.select(dim, -1).sub_(1);
}

/// `order` has the input's dimensions of more than one element, the innermost first.
auto places_of(const TensorSpec& input, std::int64_t reduced, c10::IntArrayRef order) {
  c10::DimVector kept_sizes = input.sizes;
  for (const std::int64_t dim : dims_of(reduced)) {
    kept_sizes[dim] = 1;
  }
  const TensorSpec result = TensorSpec::contiguous(input.dtype, kept_sizes);
  decltype(Reduction::places) places;
  for (const std::int64_t dim : order) {
    if (has_bit(reduced, dim)) {
      continue;
    }
    if (!places.empty() && places.back().size * places.back().stride == result.strides[dim]) {
      places.back().size *= result.sizes[dim];
    } else {
      places.push_back({result.sizes[dim], result.strides[dim]});
    }
  }
  return places;
}

class SumOp final : public Op {
 public:
  enum Probes : std::uint8_t { kNormal, kCancelling, kNonFinite, kOneSign };

  using Op::Op;

  bool accepts(const Case& c) const override {
    if (!is_functional(c)) {
      return false;
    }
    const TensorSpec& input = c.inputs[0];
    const std::int64_t dims = c.attributes[Reduction::kDims];
    return is_training_dtype(input.dtype) && input.dim() <= kMostDims && dims > 0 &&
           dims >> input.dim() == 0 && !input.may_overlap_itself() && Reduction(c).is_regular;
  }

  std::string class_of(const Case& c) const override {
    const Reduction problem(c);
    const auto& [outer, middle, inner] = problem.extents;
    const auto alignment = [&](std::int64_t elements) {
      return " " +
             std::to_string(std::gcd(elements * problem.input.element_size(), kFullAlignment));
    };
    return (problem.is_along_rows ? "along " + rows::class_of(problem.input, inner.size)
                                  : "down " + std::string(dtype_name(problem.input.dtype))) +
           " to " + std::string(dtype_name(problem.result.dtype)) + " @" +
           std::to_string(problem.input.alignment) + alignment(outer.stride) +
           alignment(middle.stride) + alignment(inner.size) + (outer.size > 1 ? " stacked" : "") +
           (middle.stride == inner.size ? "" : " gaps") + (problem.is_long() ? " long" : "") +
           (problem.input.span() > std::numeric_limits<std::int32_t>::max() ? " huge" : "") +
           (problem.is_permuted() ? " permuted" : "");
  }

  Work work(const Case& c) const override {
    const Reduction problem(c);
    return {static_cast<double>(problem.input.numel()),
            static_cast<double>(problem.input.bytes() + problem.result.bytes())};
  }

  Features features(const Case& c) const override {
    const Reduction problem(c);
    const std::int64_t columns = problem.extents.back().size;
    Features features = rows::features(problem.input.numel() / columns, columns);
    features.push_back(problem.is_along_rows ? 1 : 0);
    return features;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const at::Tensor& input = operands.inputs[0];
    if (probe == kCancelling) {
      fill_cancelling(input, dims_of(c.attributes[Reduction::kDims]), Reduction(c).terms(), random);
    } else if (probe == kOneSign) {
      // Partial sums keep growing, and so do their roundings. The total stays in fp16's range.
      input.uniform_(0, 1 / std::sqrt(static_cast<double>(Reduction(c).terms())), random);
    } else {
      input.normal_(0, 1, random);
    }
    if (probe == kNonFinite) {
      const at::Tensor memory = input.as_strided({c.inputs[0].span()}, {1});
      memory.select(0, 0).fill_(std::numeric_limits<double>::infinity());
      memory.select(0, -1).fill_(std::numeric_limits<double>::quiet_NaN());
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    std::vector<Axis> axes;
    for (int dim = 0; dim < c.inputs[0].dim(); ++dim) {
      if (!has_bit(c.attributes[Reduction::kDims], dim)) {
        const bool keepdim = c.attributes[Reduction::kKeepDim] != 0;
        const int result_dim = keepdim ? dim : static_cast<int>(axes.size());
        axes.push_back({c.inputs[0].sizes[dim], {dim}, {result_dim}});
      }
    }
    return axes;
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const c10::DimVector dims = dims_of(c.attributes[Reduction::kDims]);
    const bool keepdim = c.attributes[Reduction::kKeepDim] != 0;
    const auto divisor = static_cast<double>(Reduction(c).is_mean ? Reduction(c).terms() : 1);
    const at::Tensor& input = operands.inputs[0];
    return {{input.sum(c10::IntArrayRef(dims), keepdim) / divisor,
             input.norm(2, c10::IntArrayRef(dims), keepdim) / divisor}};
  }
};

/// A bit for each reduced dimension. The overloads without dimensions arrive here too.
struct ReducedDims : role::Role {
  static bool take(at::OptionalIntArrayRef dims, BoundCall& call) {
    const std::int64_t rank = call.input(0).dim();
    std::int64_t& mask = call.attributes[Reduction::kDims];
    if (rank > kMostDims) {
      return false;
    }
    for (const std::int64_t dim : dims.value_or(c10::IntArrayRef())) {
      if (dim < -rank || dim >= rank || has_bit(mask, (dim + rank) % rank)) {
        return false;
      }
      mask |= std::int64_t{1} << ((dim + rank) % rank);
    }
    mask = mask != 0 ? mask : (std::int64_t{1} << rank) - 1;
    return true;
  }
  static c10::DimVector give(const Call& call) {
    return dims_of(call.attributes[Reduction::kDims]);
  }
};

template <typename Stock>
const Op& declare_reduction(const std::string& name, const char* example) {
  using namespace role;
  using Widening = Hidden<Conversion<Reduction::kToFloat, at::kFloat>, Reduction::kToFloat>;
  return declare<SumOp>(
      {.name = name,
       .family = "sum",
       .inputs = 1,
       .attributes = {"dims", "keepdim", "to_float"},
       .overloads = {hook<Stock, Input<0>, ReducedDims, Flag<Reduction::kKeepDim>, Widening>()},
       .fewest_elements = 1 << 19,
       .probes = {{"normal data"},
                  {"cancelling integers", name == "sum"},
                  {"NaN and infinity"},
                  {"data of one sign"}},
       .typical = "[m,n] dims=1",
       .example = example,
       .opinfo = {name}});
}

const Op& kSum = declare_reduction<aten::sum_dim_IntList>("sum", "[16,m,n] (0,1)");
const Op& kMean = declare_reduction<aten::mean_dim>("mean", "[16,m,n] (2)");

}  // namespace

Reduction::Reduction(const Case& c) : input(c.inputs[0]), is_mean(c.op->name() == "mean") {
  const auto is_reduced = [&](std::int64_t dim) { return has_bit(c.attributes[kDims], dim); };
  c10::DimVector sizes = input.sizes;
  c10::DimVector order;
  for (int dim = input.dim() - 1; dim >= 0; --dim) {
    if (is_reduced(dim) && c.attributes[kKeepDim] != 0) {
      sizes[dim] = 1;
    } else if (is_reduced(dim)) {
      sizes.erase(sizes.begin() + dim);
    }
    if (input.sizes[dim] > 1) {
      order.push_back(dim);
    }
  }
  result = TensorSpec::contiguous(c.attributes[kToFloat] != 0 ? at::kFloat : input.dtype, sizes);

  // From the innermost dimension outwards, runs of kept and of reduced dimensions alternate.
  std::ranges::sort(order, {}, [&](std::int64_t dim) { return input.strides[dim]; });
  if (terms() == 1 || input.strides[order[0]] != 1) {
    return;
  }
  is_along_rows = is_reduced(order[0]);
  int slot = 2;
  for (const std::int64_t dim : order) {
    const Extent extent{input.sizes[dim], input.strides[dim]};
    const auto joins = [&](int index) {
      const Extent& run = extents[index];
      return is_reduced(dim) == (is_along_rows == (index != 1)) &&
             (run.size == 1 || run.size * run.stride == extent.stride);
    };
    while (slot >= 0 && !joins(slot)) {
      --slot;
    }
    if (slot < 0) {
      return;
    }
    Extent& run = extents[slot];
    run = {run.size * extent.size, run.size == 1 ? extent.stride : run.stride};
  }
  places = places_of(input, c.attributes[kDims], order);
  is_regular = extents[2].size <= rows::kMostColumns && places.size() <= kMostPlaces &&
               !(is_permuted() && result.is_huge());
}

bool Reduction::is_long() const {
  return is_along_rows ? terms() > 8192 && (result.numel() < 2048 || extents[0].size > 1)
                       : terms() > 256;
}

}  // namespace simmer
