#include "tuner/validation/piece.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <utility>

#include "references/support/transfer.h"

namespace simmer::tuner {
namespace {

/// Small enough that the reference is quick even where fp64 is slow.
constexpr double kMostInputElements = 1 << 22;
constexpr double kMostResultElements = 1 << 16;
constexpr std::int64_t kFewestPositions = 4;

/// Where one position of every axis has this many elements of each result, and needs this much
/// arithmetic, it is sample enough and a grid of them would be slow.
constexpr double kLeastSliceElements = 1 << 12;
constexpr double kLeastSliceFlops = 1e8;

/// How many elements of a dimension belong to each position of an axis, as a group of heads does.
/// 0 if the dimension is broadcast.
std::int64_t block_of(const Axis& axis, std::int64_t size) {
  return size % axis.extent == 0 ? size / axis.extent : 0;
}

/// The elements that the operands keep when each axis is cut to its count.
template <typename Tensors, typename Sizes>
double kept_elements(const Tensors& tensors, const Sizes& sizes_of, const std::vector<Axis>& axes,
                     std::vector<int> Axis::* dims, const std::vector<std::int64_t>& counts) {
  double total = 0;
  for (std::size_t operand = 0; operand < tensors.size(); ++operand) {
    c10::DimVector sizes = sizes_of(tensors[operand]);
    for (std::size_t i = 0; i < axes.size() && !sizes.empty(); ++i) {
      if (const int dim = (axes[i].*dims)[operand]; dim != Axis::kAbsent) {
        sizes[dim] = std::max<std::int64_t>(1, block_of(axes[i], sizes[dim]) * counts[i]);
      }
    }
    total += static_cast<double>(c10::multiply_integers(sizes));
  }
  return total;
}

std::vector<std::int64_t> counts_of(const Case& c, const std::vector<at::Tensor>& results,
                                    const std::vector<Axis>& axes) {
  std::vector<std::int64_t> counts(axes.size());
  std::ranges::transform(axes, counts.begin(), &Axis::extent);
  const auto is_too_large = [&] {
    const auto input_sizes = [](const TensorSpec& spec) { return spec.sizes; };
    const auto result_sizes = [](const at::Tensor& tensor) { return TensorSpec::of(tensor).sizes; };
    const double outputs = kept_elements(results, result_sizes, axes, &Axis::result_dims, counts);
    return outputs > kMostResultElements ||
           (outputs > kMostResultElements / 16 &&
            kept_elements(c.inputs, input_sizes, axes, &Axis::input_dims, counts) >
                kMostInputElements);
  };
  while (!counts.empty() && is_too_large()) {
    std::int64_t& largest = *std::ranges::max_element(counts);
    if (largest <= kFewestPositions) {
      break;
    }
    largest = std::max(largest / 2, kFewestPositions);
  }
  return counts;
}

bool has_heavy_slices(const Case& c, const std::vector<at::Tensor>& results,
                      const std::vector<Axis>& axes) {
  double slices = 1;
  for (const Axis& axis : axes) {
    slices *= static_cast<double>(axis.extent);
  }
  return c.op->work(c).flops >= kLeastSliceFlops * slices &&
         std::ranges::all_of(results, [&](const at::Tensor& result) {
           return !result.defined() ||
                  static_cast<double>(result.numel()) >= kLeastSliceElements * slices;
         });
}

}  // namespace

std::vector<std::vector<Spot>> spots_by_piece(const Case& c, const std::vector<at::Tensor>& results,
                                              const std::vector<Spot>& spots) {
  if (!has_heavy_slices(c, results, c.op->axes(c))) {
    return {spots};
  }
  std::vector<std::vector<Spot>> groups;
  groups.reserve(spots.size());
  for (const Spot& spot : spots) {
    groups.push_back({spot});
  }
  return groups;
}

at::Tensor sample_positions(std::int64_t extent, std::int64_t count,
                            std::vector<std::int64_t> wanted, std::mt19937_64& random) {
  std::ranges::sort(wanted);
  const auto given = std::ssize(wanted);
  const std::int64_t edge = std::clamp<std::int64_t>(count / 8, 1, extent);
  // One from each of equal stretches, so that they come in order and need no sorting.
  const std::int64_t inner = extent - (2 * edge);
  const std::int64_t stretches = std::min(count - given - (2 * edge), inner);
  for (std::int64_t i = 0; i < edge; ++i) {
    wanted.push_back(i);
  }
  for (std::int64_t i = 1, from = 0; i <= stretches; ++i) {
    const std::int64_t to = inner * i / stretches;
    wanted.push_back(edge + std::uniform_int_distribution(std::exchange(from, to), to - 1)(random));
  }
  for (std::int64_t i = std::max(edge, extent - edge); i < extent; ++i) {
    wanted.push_back(i);
  }
  std::ranges::inplace_merge(wanted, wanted.begin() + given);
  wanted.erase(std::ranges::unique(wanted).begin(), wanted.end());
  at::Tensor positions = at::empty({std::ssize(wanted)}, at::kLong);
  std::ranges::copy(wanted, positions.mutable_data_ptr<std::int64_t>());
  return positions;
}

Piece::Piece(const Case& c, const std::vector<at::Tensor>& results, const std::vector<Spot>& spots,
             std::mt19937_64& random) {
  const std::vector<Axis> axes = c.op->axes(c);
  const std::vector<std::int64_t> counts = counts_of(c, results, axes);
  const bool is_one_slice = spots.size() == 1 && has_heavy_slices(c, results, axes);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (counts[i] == axes[i].extent && !is_one_slice) {
      continue;
    }
    std::vector<std::int64_t> wanted;
    for (const Spot& spot : spots) {
      if (const int dim = axes[i].result_dims[spot.result]; dim != Axis::kAbsent) {
        const std::int64_t block = block_of(axes[i], results[spot.result].size(dim));
        wanted.push_back(spot.index[dim] / std::max<std::int64_t>(block, 1));
      }
    }
    const at::Tensor positions = is_one_slice && !wanted.empty()
                                     ? at::full({1}, wanted.front(), at::kLong)
                                     : sample_positions(axes[i].extent, counts[i], wanted, random);
    cuts_.push_back({axes[i], transferred(positions, c.device)});
  }
}

at::Tensor Piece::cut(at::Tensor tensor, std::vector<int> Axis::* dims, std::size_t operand) const {
  for (const auto& [axis, positions] : cuts_) {
    const int dim = operand < (axis.*dims).size() ? (axis.*dims)[operand] : Axis::kAbsent;
    if (tensor.defined() && dim != Axis::kAbsent && block_of(axis, tensor.size(dim)) > 0) {
      tensor = tensor.unflatten(dim, {axis.extent, -1})
                   .index_select(dim, positions)
                   .flatten(dim, dim + 1);
    }
  }
  return tensor;
}

Operands Piece::cut(const Operands& operands, const std::vector<at::Tensor>& totals) const {
  Operands piece;
  piece.attributes = operands.attributes;
  piece.scalars = operands.scalars;
  for (std::size_t i = 0; i < operands.inputs.size(); ++i) {
    const at::Tensor input = cut(operands.inputs[i], &Axis::input_dims, i);
    piece.inputs.push_back(input.defined() && input.is_floating_point() ? input.to(at::kDouble)
                                                                        : input);
  }
  for (const at::Tensor& total : totals) {
    piece.inputs.push_back(cut(total, &Axis::input_dims, piece.inputs.size()));
  }
  return piece;
}

at::Tensor Piece::cut(std::size_t result, const at::Tensor& tensor) const {
  return cut(tensor, &Axis::result_dims, result);
}

}  // namespace simmer::tuner
