#include "kernels/cuda/packs/grid.h"

#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "references/support/packs.h"

namespace simmer::kernels {

PackGrid::PackGrid(const Case& c, std::int64_t columns)
    : case_(c),
      width_(common_pack_width(c.inputs[0].dtype, columns, c.inputs)),
      length_(columns / width_),
      count_(c.inputs[0].numel() / c.inputs[0].sizes.back() * length_) {}

Prelude PackGrid::prelude() const {
  return Prelude()
      .type("T", case_.inputs[0].dtype)
      .constant("kWidth", width_)
      .constant("kThreads", kThreads);
}

Program PackGrid::program(KernelSource source, int results, std::int64_t packs) const {
  constexpr int kDims = 4;
  const TensorSpec result = TensorSpec::contiguous(case_.inputs[0].dtype, case_.inputs[0].sizes);
  const auto extent = [&](int dim) {
    const int own_dim = dim + result.dim() - kDims;
    return own_dim < 0 ? 1U : static_cast<unsigned>(result.sizes[own_dim]);
  };
  PackArguments layout{.count = static_cast<unsigned>(count_),
                       .length = static_cast<unsigned>(length_),
                       .extents = {extent(1), extent(2)}};
  for (std::size_t i = 0; i < case_.inputs.size(); ++i) {
    const TensorSpec& input = case_.inputs[i];
    for (int dim = 0; dim + 1 < input.dim(); ++dim) {
      layout.strides[i][kDims - input.dim() + dim] =
          input.sizes[dim] == 1 ? 0 : input.strides[dim] / width_;
    }
  }
  const Geometry geometry{.grid = dim3(ceil_div(count_, kThreads * packs)),
                          .block = dim3(kThreads)};
  const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) {
    PackArguments arguments = layout;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      arguments.inputs[i] = address_of(*call.inputs[i]);
    }
    Outputs outputs;
    for (int i = 0; i < results; ++i) {
      arguments.results[i] = add_output(outputs, memory, result);
    }
    kernels[0].launch(geometry, arguments);
    return outputs;
  };
  return launching({std::move(source)}, launch);
}

}  // namespace simmer::kernels
