// fp32 products on tensor cores, with fp32's accuracy and range.

#include <algorithm>
#include <cmath>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/wgmma/instruction.h"
#include "kernels/matmul/cuda/sliced/arguments.cuh"
#include "kernels/matmul/product_call.h"

namespace simmer::kernels::sliced {
namespace {

constexpr int kThreads = 256;
constexpr int kBand = 64;
constexpr int kTileHeight = 128;
constexpr int kStagedBytes = 8 * kUnitBytes;

StridedMatrix strided(const Matrix& matrix) {
  return {nullptr, matrix.batch_stride, matrix.row_stride, matrix.column_stride};
}

SlicedOperand operand_of(const Matrix& matrix, std::int64_t batch, std::int64_t tile) {
  return {.matrix = strided(matrix),
          .rows = static_cast<int>(matrix.rows),
          .bands = static_cast<int>(round_up(matrix.rows, tile) / kBand),
          .batch = static_cast<int>(matrix.batch_stride == 0 ? 1 : batch)};
}

class SlicedPlan final : public Plan {
 public:
  SlicedPlan(const Product& product, int width, int multiprocessors, Kernels kernels)
      : product_(product),
        shape_{.a = operand_of(product.a, product.batch, kTileHeight),
               .b = operand_of(product.b.transposed(), product.batch, width),
               .addend = strided(product.addend.value_or(Matrix())),
               .out = strided(product.out),
               .terms = static_cast<int>(product.k()),
               .steps = static_cast<int>(ceil_div(product.k(), kBand)),
               .batch = static_cast<int>(product.batch)},
        blocks_(std::min<std::int64_t>(
            product.batch * ceil_div(product.m(), kTileHeight) * ceil_div(product.n(), width),
            std::max(1, multiprocessors - product.carveout))),
        kernels_(std::move(kernels)) {}

  Outputs run(const Call& call, Memory& memory) const override {
    ProductCall data(product_, call, memory);
    const std::int64_t of_a = units_of(shape_.a);
    const std::int64_t units = of_a + units_of(shape_.b);
    const c10::DataPtr scratch = memory.scratch(units * std::int64_t{kUnitBytes + sizeof(int)});

    const auto floats = [](const void* data) {
      return static_cast<float*>(const_cast<void*>(data));
    };
    SlicedProduct arguments = shape_;
    arguments.a.matrix.data = floats(data.a);
    arguments.b.matrix.data = floats(data.b);
    arguments.addend.data = floats(data.addend);
    arguments.out.data = floats(data.out);
    arguments.a.units = static_cast<char*>(scratch.get());
    arguments.b.units = arguments.a.units + (of_a * kUnitBytes);
    arguments.a.is_beyond = reinterpret_cast<int*>(arguments.a.units + (units * kUnitBytes));
    arguments.b.is_beyond = arguments.a.is_beyond + of_a;
    arguments.alpha = static_cast<float>(call.scalars[0]);
    arguments.beta = static_cast<float>(call.scalars[1]);
    kernels_[0].launch({dim3(units), dim3(kThreads)}, arguments);
    kernels_[1].launch({dim3(blocks_), dim3(kThreads), kStagedBytes + wgmma::kTileAlignment},
                       arguments);
    return std::move(data.outputs);
  }

 private:
  std::int64_t units_of(const SlicedOperand& operand) const {
    return std::int64_t{operand.batch} * operand.bands * shape_.steps;
  }

  Product product_;
  SlicedProduct shape_;
  std::int64_t blocks_;
  Kernels kernels_;
};

/// `width`: of a block's tile.
class Sliced final : public JitImplementation {
 public:
  Sliced() : JitImplementation(__FILE__, {.name = "sliced", .compiles = true}) {}

  bool supports(const Case& c) const override {
    // Below these, slicing costs more than the tensor cores save.
    constexpr std::int64_t kShortestSide = 96;
    constexpr std::int64_t kLongestSide = 1 << 30;
    const Product product = Product(c).with_row_major_output();
    const auto [shortest, longest] = std::minmax({product.m(), product.n(), product.k()});
    return product.result.dtype == at::kFloat && !product.tf32 && product.out.is_row_major() &&
           shortest >= kShortestSide && longest < kLongestSide && wgmma::runs_on(c.device);
  }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"width", 128}, {"apart", 1}},
            {{"width", 64}, {"apart", 1}},
            {{"width", 128}, {"apart", 0}}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const Product product = Product(c).with_row_major_output();
    const auto width = static_cast<int>(configuration.get("width"));
    const Matrix& out = product.out;
    Prelude prelude;
    prelude.constant("kWidth", width)
        .constant("kApart", static_cast<int>(configuration.get("apart")))
        .constant("kStages", kStagedBytes / (width / kBand * kUnitBytes))
        .constant("kWritesPairs", out.alignment >= 8 && out.columns % 2 == 0 &&
                                      out.row_stride % 2 == 0 && out.batch_stride % 2 == 0)
        .code(wgmma::definition(at::kBFloat16, width, wgmma::OperandA::kInRegisters));
    const KernelSource multiplying{"sliced_product", prelude.text(),
                                   embedded("kernels/matmul/cuda/sliced/product.cu")};
    return {{{"slice_operands", "", embedded("kernels/matmul/cuda/sliced/slices.cu")},
             wgmma::for_hopper(multiplying, kStagedBytes)},
            [=, &c](const Kernels& kernels) {
              return std::make_unique<SlicedPlan>(product, width,
                                                  target_of(c.device).multiprocessors, kernels);
            }};
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const Product product = Product(c).with_row_major_output();
    const auto tiles =
        static_cast<double>(product.batch * ceil_div(product.m(), kTileHeight) *
                            ceil_div(product.n(), configuration.get("width", kBand)));
    const double waves = tiles / target_of(c.device).multiprocessors;
    const double slicing =
        (1 / static_cast<double>(product.m())) + (1 / static_cast<double>(product.n()));
    return {log2_parameter(configuration, "width") - 7,
            static_cast<float>(std::log(std::ceil(waves) / waves)),
            static_cast<float>(std::log1p(slicing * 256))};
  }
};

const Registered<Sliced> kRegistered({"matmul"});

}  // namespace
}  // namespace simmer::kernels::sliced
