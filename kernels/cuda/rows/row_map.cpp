#include "kernels/cuda/rows/row_map.h"

#include <algorithm>
#include <utility>

#include "references/support/rows.h"

namespace simmer::kernels {
namespace {

std::int64_t count_rows(const Case& c) { return c.inputs[0].numel() / c.inputs[0].sizes.back(); }

int largest_cluster(c10::Device device) { return target_of(device).capability >= 90 ? 8 : 1; }

}  // namespace

RowTiling RowMap::tiling_of(const Case& c, const RowTiling::Limits& limits) const {
  const std::int64_t columns = c.inputs[0].sizes.back();
  // The rows of a misaligned input start elsewhere within a chunk than those of the result.
  const int full = std::min(full_width(c.inputs[0].dtype), full_width(result_dtype(c)));
  const bool is_chunked =
      std::ranges::all_of(c.inputs, rows::is_like_new) && !is_too_short(columns, full);
  const int width = is_chunked ? full : 1;
  return {columns, width, columns % width != 0, limits};
}

bool RowMap::supports(const Case& c) const { return count_rows(c) <= kMostTeams; }

std::vector<Configuration> RowMap::configurations(const Case& c) const {
  using Limits = RowTiling::Limits;
  const int cluster = largest_cluster(c.device);
  std::vector<Limits> choices{{256, 4, cluster}, {256, 8, cluster}, {512, 4, cluster},
                              {512, 8, cluster}, {256, 2, cluster}, {1024, 4, cluster}};
  if (tiling_of(c, {}).width == 1) {
    std::swap(choices[0], choices[1]);  // single elements: more of them to a thread
  }
  std::erase_if(choices, [&](const Limits& limits) { return tiling_of(c, limits).tiles != 1; });
  choices.push_back({512, 4, cluster});
  choices.push_back({1024, 4, 1});
  return distinct_tilings(choices, [&](const Limits& limits) { return tiling_of(c, limits); });
}

Program RowMap::program(const Case& c, const Configuration& configuration) const {
  const auto limits = RowTiling::Limits::of(configuration);
  if (!limits || limits->cluster > largest_cluster(c.device)) {
    return {};
  }
  const RowTiling tiling = tiling_of(c, *limits);
  const TensorSpec spec = TensorSpec::contiguous(result_dtype(c), c.inputs[0].sizes);
  const std::int64_t rows = count_rows(c);
  const auto columns = static_cast<int>(spec.sizes.back());
  const Geometry geometry = tiling.geometry(rows);
  const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) -> Outputs {
    const at::Tensor result = memory.output(spec);
    const void* const first = call.inputs[0]->const_data_ptr();
    if (call.inputs.size() == 1) {
      kernels[0].launch(geometry, first, result.mutable_data_ptr(), rows, columns, Ports());
    } else {
      kernels[0].launch(geometry, first, call.inputs[1]->const_data_ptr(),
                        result.mutable_data_ptr(), rows, columns, Ports());
    }
    return {result};
  };
  Prelude prelude = tiling.prelude();
  prelude.type("In", c.inputs[0].dtype)
      .type("Out", spec.dtype)
      .constant("kResident", tiling.tiles == 1);
  KernelSource kernel = source(c, std::move(prelude));
  kernel.ports = {0, 0, spec.dtype};
  kernel.rereads = tiling.tiles > 1;
  return launching({kernel}, launch);
}

Features RowMap::features(const Case& /*c*/, const Configuration& configuration) const {
  return row_features(configuration);
}

}  // namespace simmer::kernels
