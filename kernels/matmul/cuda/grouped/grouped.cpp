// Grouped products of 16-bit operands on Hopper, in one launch.

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cuda/driver.h"
#include "kernels/cuda/wgmma/instruction.h"
#include "kernels/matmul/cuda/grouped/arguments.cuh"
#include "kernels/matmul/cuda/tiles/tiling.h"
#include "kernels/matmul/product_call.h"

namespace simmer::kernels::grouped {
namespace {

constexpr int kElementBytes = 2;
constexpr int kPanelSide = 64;

/// A TensorMap but for its address.
class Mapping {
 public:
  /// `lines` is row-major. A box has `box_lines` of them.
  Mapping(const Matrix& lines, std::int64_t batch, int box_lines, bool has_windows)
      : sizes_{static_cast<cuuint64_t>(lines.columns), static_cast<cuuint64_t>(lines.rows), 1},
        box_{kPanelSide, static_cast<cuuint32_t>(box_lines), 1} {
    strides_.fill(lines.pitch() * kElementBytes);
    if (has_windows) {
      sizes_[1] = box_lines;
      sizes_[2] = lines.rows + 1;
    } else if (lines.batch_stride != 0) {
      sizes_[2] = batch;
      strides_[1] = lines.batch_stride * kElementBytes;
    }
  }

  /// `lines_before` moves each window up.
  TensorMap at(const void* data, int lines_before = 0) const {
    constexpr std::array<cuuint32_t, 3> kEveryElement{1, 1, 1};
    static_assert(sizeof(TensorMap) == sizeof(CUtensorMap));
    const Driver& driver = Driver::get();
    TensorMap map;
    driver.check(
        driver.encode_tensor_map(
            reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes_.size(),
            static_cast<char*>(const_cast<void*>(data)) - (lines_before * strides_[0]),
            sizes_.data(), strides_.data(), box_.data(), kEveryElement.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an operand to the copy engine");
    return map;
  }

 private:
  std::array<cuuint64_t, 3> sizes_;
  std::array<cuuint64_t, 2> strides_{};
  std::array<cuuint32_t, 3> box_;
};

struct Tile {
  explicit Tile(const Configuration& configuration)
      : width(static_cast<int>(std::clamp<std::int64_t>(configuration.get("width"), 64, 256))),
        cluster(configuration.get("cluster") == 2 ? 2 : 1),
        stages(width > 128 ? 4 : 6) {}

  int stage_bytes() const { return (kTileHeight + width) * kTileDepth * kElementBytes; }
  /// As many as the rest of the shared memory holds.
  int boxes() const {
    constexpr int kMostBytes = 224 << 10;
    return std::min(width / kPanelSide,
                    (kMostBytes - (stages * stage_bytes())) / (kStoringWarps * kBoxBytes));
  }
  int bytes() const { return (stages * stage_bytes()) + (boxes() * kStoringWarps * kBoxBytes); }
  ProductTiling tiling(const Product& product, c10::Device device) const {
    return {product, device, cluster * kTileHeight, width};
  }

  int width;
  int cluster;
  int stages;
};

class GroupedPlan final : public Plan {
 public:
  GroupedPlan(const Product& product, const ProductTiling& tiling, const Tile& tile, Kernel kernel)
      : product_(product),
        tiling_(tiling),
        geometry_{dim3(tiling.blocks()), dim3(kTileThreads),
                  static_cast<unsigned>(tile.bytes() + wgmma::kTileAlignment),
                  static_cast<unsigned>(tile.cluster)},
        a_(of_factor(product.a)),
        b_(of_factor(product.b.transposed())),
        out_(product.out, product.batch, kRowsOfBox, divides_rows()),
        kernel_(std::move(kernel)) {}

  Outputs run(const Call& call, Memory& memory) const override {
    ProductCall data(product_, call, memory);
    Driver::get().bind_context();
    kernel_.launch(geometry_, GroupedProduct{a_.at(data.a), b_.at(data.b),
                                             out_.at(data.out, divides_rows() ? kRowsOfBox : 0),
                                             tiling_.shape(data.ends)});
    return std::move(data.outputs);
  }

 private:
  bool divides_rows() const { return product_.divided == Product::Divided::kRows; }

  Mapping of_factor(const Matrix& by_side) const {
    return {by_side.is_row_major() ? by_side : by_side.transposed(), product_.batch, kPanelSide,
            product_.divided == Product::Divided::kTerms};
  }

  Product product_;
  ProductTiling tiling_;
  Geometry geometry_;
  Mapping a_;
  Mapping b_;
  Mapping out_;
  Kernel kernel_;
};

/// `width`: of a block's tile. `cluster`: the blocks that share B.
class Persistent final : public JitImplementation {
 public:
  Persistent() : JitImplementation(__FILE__, {.name = "persistent", .compiles = true}) {}

  bool supports(const Case& c) const override {
    const Product product = Product::grouped(c);
    const auto can_map = [&](const TensorSpec& spec, const Matrix& matrix) {
      const bool is_broadcast = spec.dim() == 3 && product.batch > 1 && matrix.batch_stride == 0;
      return matrix.line_alignment(kElementBytes) == kFullAlignment && !is_broadcast;
    };
    // The copy engine stores whole chunks, and the last row has no padding.
    return product.element_size() == kElementBytes &&
           product.n() * kElementBytes % kFullAlignment == 0 &&
           !product.has_groups_within_lines() &&
           std::min({product.m(), product.n(), product.k()}) > 1 &&
           can_map(c.inputs[Product::kA], product.a) && can_map(c.inputs[Product::kB], product.b) &&
           ProductTiling::can_count(product) && wgmma::runs_on(c.device);
  }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"width", 256}, {"cluster", 1}},
            {{"width", 256}, {"cluster", 2}},
            {{"width", 192}, {"cluster", 1}},
            {{"width", 128}, {"cluster", 1}}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const Product product = Product::grouped(c);
    const Tile tile(configuration);
    const ProductTiling tiling = tile.tiling(product, c.device);
    Prelude prelude = tiling.prelude();
    prelude.type("T", product.result.dtype)
        .constant("kStages", tile.stages)
        .constant("kBoxes", tile.boxes())
        .constant("kCluster", tile.cluster)
        .code(wgmma::definition(product.result.dtype, tile.width));
    return {{wgmma::for_hopper({"grouped_product", prelude.text(),
                                embedded("kernels/matmul/cuda/grouped/product.cu")},
                               tile.bytes())},
            [=](const Kernels& kernels) {
              return std::make_unique<GroupedPlan>(product, tiling, tile, kernels[0]);
            }};
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const Tile tile(configuration);
    Features features = tile.tiling(Product::grouped(c), c.device).features();
    features.push_back(static_cast<float>(tile.cluster - 1));
    return features;
  }
};

const Registered<Persistent> kRegistered({"grouped_mm"});

}  // namespace
}  // namespace simmer::kernels::grouped
