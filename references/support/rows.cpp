#include "references/support/rows.h"

#include <algorithm>

#include "references/support/packs.h"

namespace simmer {

std::vector<Probe> RowOp::usual_probes() {
  return {{"normal data"}, {"small integers", true}, {"NaN and infinity"}};
}

TensorSpec RowOp::result(const Case& c) const {
  return TensorSpec::contiguous(result_dtype(c), c.inputs[0].sizes);
}

std::string RowOp::class_of(const Case& c) const {
  return rows::class_of(c.inputs[0], c.inputs[0].sizes.back()) +
         (rows::is_like_new(c.inputs.back()) ? " to " : " view to ") +
         std::string(dtype_name(result_dtype(c)));
}

Work RowOp::work(const Case& c) const {
  std::int64_t bytes = result(c).bytes();
  for (const TensorSpec& input : c.inputs) {
    bytes += input.bytes();
  }
  return {flops_per_element_ * static_cast<double>(c.inputs[0].numel()),
          static_cast<double>(bytes)};
}

Features RowOp::features(const Case& c) const {
  const std::int64_t columns = c.inputs[0].sizes.back();
  return rows::features(c.inputs[0].numel() / columns, columns);
}

void RowOp::generate(const Case& /*c*/, int probe, Operands& operands,
                     at::Generator& random) const {
  enum : std::uint8_t { kNormal, kIntegers, kNonFinite };
  for (const at::Tensor& input : operands.inputs) {
    probe == kIntegers ? input.random_(-8, 9, random) : input.normal_(0, 1, random);
  }
  if (probe == kNonFinite) {
    at::Tensor first = operands.inputs[0];
    at::Tensor last = first;
    while (first.dim() > 0) {
      first = first[0];
      last = last[-1];
    }
    first.fill_(kInfinity);
    last.fill_(kNotANumber);
  }
}

std::vector<Axis> RowOp::axes(const Case& c) const {
  std::vector<Axis> axes;
  for (int dim = 0; dim + 1 < c.inputs[0].dim(); ++dim) {
    axes.push_back({c.inputs[0].sizes[dim], std::vector(c.inputs.size(), dim), {dim}});
  }
  return axes;
}

bool RowOp::has_rows_of_rank(const Case& c, int rank) const {
  return is_functional(c) && std::ranges::all_of(c.inputs, [&](const TensorSpec& spec) {
           return is_training_dtype(spec.dtype) && spec.dim() == rank && has_dense_rows(spec) &&
                  !spec.may_overlap_itself();
         });
}

bool RowOp::has_like_rows(const Case& c) const {
  if (!is_functional(c)) {
    return false;
  }
  const TensorSpec& first = c.inputs[0];
  return is_training_dtype(first.dtype) && first.dim() > 0 &&
         first.sizes.back() <= rows::kMostColumns &&
         std::ranges::all_of(c.inputs, [&](const TensorSpec& spec) {
           return spec.dtype == first.dtype && spec.sizes == first.sizes && spec.is_contiguous();
         });
}

}  // namespace simmer
