// The gradients of max and average pooling. Stock writes one element a thread, with the window's
// size known only at run time, and for max pooling it first clears the result.

#include "kernels/pooling/gather.h"

#include <algorithm>

#include "kernels/cuda/kernel.h"
#include "kernels/cuda/prelude.h"
#include "kernels/common/integer_math.h"
#include "kernels/pooling/gather_shape.cuh"
#include "references/core/registry.h"
#include "references/ops/pooling.h"

namespace simmer::kernels {
namespace {

constexpr int kThreads = 256;
/// A thread holds the values of all its windows in registers.
constexpr std::int64_t kMostWindows = 9;

/// The pixels of one thread. With a stride of 2, neighbours share most of their windows.
struct Patch {
  Patch(const Case& c, const Pooling& pooling, int width)
      : rows(c.attributes[Pooling::kStride] == 2 ? 2 : 1), columns(width) {
    if (pooling.is_channels_last) {
      columns = c.attributes[Pooling::kStride + 1] == 2 ? 2 : 1;
    }
  }

  int rows;
  int columns;
};

class GatherPlan final : public Plan {
 public:
  GatherPlan(const Case& c, const Pooling& pooling, int width, const Kernel& kernel)
      : result_(pooling.result), is_max_(pooling.is_max), kernel_(kernel) {
    const auto size = [&](Pooling::Input input, int dim) {
      return static_cast<unsigned>(c.inputs[input].sizes[dim]);
    };
    const Patch patch(c, pooling, width);
    const auto& sizes = result_.sizes;
    const std::int64_t patches = sizes[0] * (sizes[1] / (pooling.is_channels_last ? width : 1)) *
                                 ceil_div(sizes[2], patch.rows) * ceil_div(sizes[3], patch.columns);
    shape_ = {.patches = static_cast<unsigned>(patches),
              .channels = size(Pooling::kX, 1),
              .rows = size(Pooling::kX, 2),
              .columns = size(Pooling::kX, 3),
              .window_rows = size(Pooling::kGradient, 2),
              .window_columns = size(Pooling::kGradient, 3)};
  }

  Outputs run(const Call& call, Memory& memory) const override {
    at::Tensor result = memory.output(result_);
    kernel_.launch({.grid = dim3(ceil_div(shape_.patches, kThreads)), .block = dim3(kThreads)},
                   call.inputs[Pooling::kGradient]->const_data_ptr(),
                   is_max_ ? call.inputs[Pooling::kIndices]->const_data_ptr() : nullptr,
                   result.mutable_data_ptr(), shape_);
    return {std::move(result)};
  }

 private:
  TensorSpec result_;
  bool is_max_;
  Kernel kernel_;
  GatherShape shape_{};
};

class Gather final : public Implementation {
 public:
  Gather() : Implementation({.name = "gather", .exact = true, .compiles = true}) {}

  std::string fingerprint() const override {
    return
#include "kernels/pooling/source_hash.inc"
        " " + compiler_version();
  }

  bool supports(const Case& c) const override {
    const auto windows = [&](int side) {
      return ceil_div(c.attributes[Pooling::kSize + side], c.attributes[Pooling::kStride + side]);
    };
    return windows(0) * windows(1) <= kMostWindows;
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    const Pooling pooling(c);
    // More channels' indices than this would crowd the registers.
    const int widest =
        pooling.is_max && pooling.is_channels_last ? std::min(pooling.widest, 4) : pooling.widest;
    std::vector<Configuration> found;
    for (int width = widest; width > 0 && width >= widest / 2; width /= 2) {
      found.push_back({{"width", width}});
    }
    return found;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const Pooling pooling(c);
    const std::int64_t width = configuration.get("width");
    if (width < 1 || pooling.widest % width != 0) {
      return nullptr;
    }
    const auto kernel = Kernel::load(gather_source(c, width), c.device, wait);
    return kernel ? std::make_unique<GatherPlan>(c, pooling, width, *kernel) : nullptr;
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("width")) / 4};
  }
};

const Registered<Gather> kRegistered(pooling_ops);

}  // namespace

KernelSource gather_source(const Case& c, int width) {
  const Pooling pooling(c);
  const Patch patch(c, pooling, width);
  Prelude prelude;
  prelude.type("Element", pooling.result.dtype)
      .constant("kThreads", kThreads)
      .constant("kWidth", width)
      .constant("kRows", patch.rows)
      .constant("kColumns", patch.columns)
      .constant("kIsMax", pooling.is_max ? 1 : 0)
      .constant("kChannelsLast", pooling.is_channels_last ? 1 : 0)
      .constant("kCountsPad", c.attributes[Pooling::kCountsPad]);
  for (const int side : {0, 1}) {
    const std::string direction = side == 0 ? "Down" : "Across";
    prelude.constant("kSize" + direction, c.attributes[Pooling::kSize + side])
        .constant("kStride" + direction, c.attributes[Pooling::kStride + side])
        .constant("kPad" + direction, c.attributes[Pooling::kPad + side]);
  }
  return {.entry = "gather",
          .prelude = prelude.text(),
          .file =
              {
                  "gather.cu",
#include "kernels/pooling/gather.cu.inc"
              },
          .headers = {{
              "kernels/pooling/gather_shape.cuh",
#include "kernels/pooling/gather_shape.cuh.inc"
          }}};
}

}  // namespace simmer::kernels
