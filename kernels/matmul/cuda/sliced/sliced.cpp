// fp32 products on tensor cores, with fp32's accuracy and range.

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/wgmma/instruction.h"
#include "kernels/matmul/cuda/sliced/arguments.cuh"
#include "kernels/matmul/cuda/tiles/tiling.h"
#include "kernels/matmul/product_call.h"

namespace simmer::kernels::sliced {
namespace {

StridedMatrix strided(const Matrix& matrix, const void* data) {
  return {static_cast<float*>(const_cast<void*>(data)), matrix.batch_stride, matrix.row_stride,
          matrix.column_stride};
}

int staged_bytes(int width) {
  return (kStagesOfA * kStageBytesOfA) + (kStagesOfB * kSlices * width * kTileDepth * 2);
}

/// `most` if each line of a row-major matrix holds whole, aligned packs of that many, and else 1.
int pack_of(const Matrix& lines, bool is_divided_along_lines, int most) {
  return !is_divided_along_lines && lines.columns % most == 0 && lines.line_alignment(4) >= 4 * most
             ? most
             : 1;
}

/// The product as the first kernel sees it. With several parts, each has a share of the terms and
/// a matrix of scratch memory.
Product in_parts(Product product, std::int64_t parts) {
  if (parts > 1) {
    product.batch = parts;
    product.divided = Product::Divided::kTerms;
    product.out = {product.m(), product.n(), product.n(), 1, product.m() * product.n()};
  }
  return product;
}

std::int64_t steps_of_part(const Product& product, std::int64_t parts) {
  return ceil_div(ceil_div(product.k(), kTileDepth), parts);
}

/// How one case runs in one configuration.
struct Layout {
  Layout(const Product& product, c10::Device device, int width, std::int64_t parts)
      : product(product),
        width(width),
        parts(parts),
        tiling(in_parts(product, parts), device, kTileHeight, width) {}

  /// Few tiles leave multiprocessors idle, unless their terms are divided.
  static Layout best(const Product& product, c10::Device device, int width) {
    constexpr std::int64_t kMostParts = 32;
    constexpr std::int64_t kMostScratchElements = 8 << 20;
    Layout best(product, device, width, 1);
    if (product.batch > 1 || product.divided != Product::Divided::kNothing) {
      return best;
    }
    const std::int64_t most = std::min(kMostParts, kMostScratchElements / product.result.numel());
    for (std::int64_t parts = 2; parts <= most; ++parts) {
      if (const Layout other(product, device, width, parts); other.cost() < best.cost()) {
        best = other;
      }
    }
    return best;
  }

  /// Roughly, in steps of a tile that is 128 wide.
  double cost() const {
    constexpr double kOfTile = 1.5;
    constexpr double kOfLaunch = 2;
    constexpr double kElementsInStep = 8e5;  // that are written and added up meanwhile
    const double of_step = width == 128 ? 1 : 0.6;
    const auto steps = static_cast<double>(steps_of_part(product, parts));
    const auto elements = static_cast<double>(parts * product.result.numel());
    return (tiling.waves() * (steps + kOfTile) * of_step) +
           (parts > 1 ? kOfLaunch + (elements / kElementsInStep) : 0);
  }

  Prelude prelude() const {
    using enum Product::Divided;
    const auto pack_of_factor = [&](const Matrix& by_side, Product::Divided side) {
      return by_side.is_row_major() ? pack_of(by_side, product.divided == kTerms, 4)
                                    : pack_of(by_side.transposed(), product.divided == side, 4);
    };
    // Up to here, one rounding in each step errs less than twice as much as stock at its best.
    constexpr std::int64_t kMostRoundedSteps = 64;
    Prelude prelude = tiling.prelude();
    prelude.constant("kPackOfA", pack_of_factor(product.a, kRows))
        .constant("kPackOfB", pack_of_factor(product.b.transposed(), kColumns))
        .constant("kPackOfOut",
                  pack_of(in_parts(product, parts).out, product.divided == kColumns, 2))
        .constant("kIsLong", steps_of_part(product, parts) > kMostRoundedSteps)
        .code(wgmma::definition(at::kBFloat16, width, wgmma::OperandA::kInRegisters));
    return prelude;
  }

  Product product;
  int width;
  std::int64_t parts;
  ProductTiling tiling;
};

Outputs run(const Layout& layout, const Call& call, Memory& memory, const Kernels& kernels) {
  const auto& [product, width, parts, tiling] = layout;
  ProductCall data(product, call, memory);
  const bool is_scaled = !call.scalars.empty();
  const SlicedResult result{strided(product.out, data.out),
                            strided(product.addend.value_or(Matrix()), data.addend),
                            is_scaled ? static_cast<float>(call.scalars[0]) : 1,
                            is_scaled ? static_cast<float>(call.scalars[1]) : 0};
  SlicedProduct arguments{tiling.shape(data.ends), strided(product.a, data.a),
                          strided(product.b, data.b), result};
  const Geometry geometry{dim3(tiling.blocks()), dim3(kTileThreads),
                          static_cast<unsigned>(staged_bytes(width) + wgmma::kTileAlignment)};
  if (parts == 1) {
    kernels[0].launch(geometry, arguments);
    return std::move(data.outputs);
  }

  constexpr int kThreads = 256;
  const std::int64_t results = product.result.numel();
  const c10::DataPtr scratch = memory.scratch(parts * results * product.element_size());
  arguments.shape.each = static_cast<int>(steps_of_part(product, parts) * kTileDepth);
  arguments.result = {.out = {static_cast<float*>(scratch.get()), results, product.n(), 1},
                      .alpha = 1};
  kernels[0].launch(geometry, arguments);
  kernels[1].launch({dim3(ceil_div(results, kThreads)), dim3(kThreads)}, scratch.get(),
                    arguments.shape, result);
  return std::move(data.outputs);
}

/// `width`: of a block's tile.
class Sliced final : public JitImplementation {
 public:
  Sliced() : JitImplementation(__FILE__, {.name = "sliced", .compiles = true}) {}

  bool supports(const Case& c) const override {
    if (c.inputs.front().dtype != at::kFloat) {
      return false;
    }
    // Below this a tile is mostly empty, and stock's few roundings are hard to match.
    constexpr std::int64_t kShortestSide = 64;
    const Product product = product_of(c);
    const auto has_lines = [](const Matrix& matrix) {
      return matrix.is_row_major() || matrix.is_column_major();
    };
    // With TF32, stock is slower only where it multiplies one group at a time.
    return (!product.tf32 || product.divided != Product::Divided::kNothing) &&
           std::min({product.m(), product.n(), product.k()}) >= kShortestSide &&
           has_lines(product.a) && has_lines(product.b) && product.out.is_row_major() &&
           (!product.addend || product.addend->column_stride == 1) &&
           ProductTiling::can_count(product) && wgmma::runs_on(c.device);
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    const auto cost = [&](int width) {
      return Layout::best(product_of(c), c.device, width).cost();
    };
    std::vector<Configuration> both{{{"width", 128}}, {{"width", 64}}};
    if (cost(64) < cost(128)) {
      std::ranges::reverse(both);
    }
    return both;
  }

  /// Whether it errs no more than twice as much as stock depends on how stock divides the terms of
  /// each shape, and on the data.
  bool transfers(const Configuration& /*configuration*/) const override { return false; }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const Layout layout =
        Layout::best(product_of(c), c.device, static_cast<int>(configuration.get("width")));
    std::vector sources{wgmma::for_hopper({"sliced_product", layout.prelude().text(),
                                           embedded("kernels/matmul/cuda/sliced/product.cu")},
                                          staged_bytes(layout.width))};
    if (layout.parts > 1) {
      sources.push_back({"add_parts", "", embedded("kernels/matmul/cuda/sliced/parts.cu")});
    }
    return launching(std::move(sources),
                     [layout](const Call& call, Memory& memory, const Kernels& kernels) {
                       return run(layout, call, memory, kernels);
                     });
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const Layout layout =
        Layout::best(product_of(c), c.device, configuration.get("width") == 64 ? 64 : 128);
    Features features = layout.tiling.features();
    features.push_back(layout.parts > 1 ? 1 : 0);
    return features;
  }
};

const Registered<Sliced> kRegistered({"matmul", "grouped_mm"});

}  // namespace
}  // namespace simmer::kernels::sliced
