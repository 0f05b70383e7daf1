// Sums and means. A long sum is split among blocks, whose fp32 partial sums a second kernel adds
// in a fixed order.

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/rows/tiling.h"
#include "kernels/sum/common.h"

namespace simmer::kernels::sum {
namespace {

constexpr std::int64_t kBlock = 256;
constexpr std::int64_t kRowsInFlight = 8;
/// Rounding errors grow with the terms that one thread adds one after another.
constexpr std::int64_t kLongestChain = 32;
constexpr std::int64_t kMostBlocksPerSm = 64;

/// As many parts as give about `wanted` blocks or teams, each with `steps` / parts to do.
std::int64_t parts_for(std::int64_t steps, std::int64_t wanted) {
  return std::clamp(wanted, ceil_div(steps, kLongestChain), steps);
}

/// The elements in an access that keeps every row aligned.
int width_for(const TensorSpec& input, std::initializer_list<std::int64_t> extents) {
  std::int64_t width = input.alignment / input.element_size();
  for (const std::int64_t extent : extents) {
    width = std::gcd(width, extent);
  }
  return static_cast<int>(width);
}

/// One launch of columns.cu.
struct ColumnPass {
  /// Completes `layout`, for blocks in which at most `most_groups` threads share a column.
  ColumnPass(std::int64_t matrices, const ColumnSumShape& layout, int width,
             std::int64_t most_groups)
      : matrices(matrices), shape(layout), width(width) {
    const std::int64_t chunks = shape.columns / width;
    const std::int64_t groups =
        std::min(bit_ceil(ceil_div(shape.rows, kRowsInFlight)), most_groups);
    shape.lanes = std::min(kBlock / groups, bit_ceil(chunks));
    shape.strips = ceil_div(chunks, shape.lanes);
    shape.parts = 1;
  }

  void split(std::int64_t blocks) {
    shape.parts = parts_for(ceil_div(shape.rows, kBlock / shape.lanes * kRowsInFlight),
                            blocks / (matrices * shape.strips));
  }

  Geometry geometry() const {
    return {.grid = dim3(matrices * shape.parts * shape.strips), .block = dim3(kBlock)};
  }

  std::int64_t matrices;
  ColumnSumShape shape;
  int width;
};

/// Rows that follow one another can be read several at a time, as one long row that is aligned
/// whatever their width. The second pass then adds up its sections along with the parts.
std::int64_t rows_to_join(const Reduction& problem) {
  const auto& [matrices, rows, columns] = problem.extents;
  if (!problem.is_long() || rows.stride != columns.size) {
    return 1;
  }
  const auto rows_for = [&](std::int64_t bytes) {
    return bytes / std::gcd(bytes, columns.size * problem.input.element_size());
  };
  constexpr std::int64_t kCacheLine = 128;
  constexpr std::int64_t kFewestRowsLeft = 256;
  return rows.size >= kFewestRowsLeft * rows_for(kCacheLine) ? rows_for(kCacheLine)
                                                             : rows_for(kFullAlignment);
}

ColumnPass column_pass(const Reduction& problem) {
  const auto& [matrices, rows, columns] = problem.extents;
  const std::int64_t joined = rows_to_join(problem);
  const ColumnSumShape shape{.matrix_stride = matrices.stride,
                             .rows = rows.size / joined,
                             .row_stride = rows.stride * joined,
                             .columns = columns.size * joined,
                             .tail = rows.size % joined * columns.size};
  return {matrices.size, shape,
          width_for(problem.input, {shape.matrix_stride, shape.row_stride, shape.columns}), 8};
}

RowTiling row_tiling(const Reduction& problem) {
  const auto& [slabs, rows, columns] = problem.extents;
  const int width = full_width(problem.input.dtype);
  if (is_too_short(columns.size, width)) {
    constexpr std::int64_t kElementsPerThread = 16;
    const std::int64_t threads = bit_ceil(ceil_div(columns.size, kElementsPerThread));
    return {columns.size, 1, false, {.threads = static_cast<int>(threads), .chunks = 8}};
  }
  return {columns.size,
          width,
          width_for(problem.input, {slabs.stride, rows.stride, columns.size}) != width,
          {.threads = kBlock}};
}

KernelSource rows_source(const Reduction& problem) {
  Prelude prelude = row_tiling(problem).prelude();
  prelude.type("In", problem.input.dtype).type("Out", problem.result.dtype);
  return {"sum_rows", prelude.text(), embedded("kernels/sum/rows.cu")};
}

KernelSource columns_source(const Reduction& problem, at::ScalarType dtype, int width) {
  Prelude prelude;
  prelude.constant("kBlock", kBlock)
      .constant("kRowsInFlight", kRowsInFlight)
      .constant("kWidth", width)
      .type("In", dtype)
      .type("Out", problem.result.dtype);
  return {"sum_columns", prelude.text(), embedded("kernels/sum/columns.cu")};
}

class SumPlan final : public Plan {
 public:
  SumPlan(const Case& c, std::int64_t blocks, Kernels kernels)
      : problem_(c), kernels_(std::move(kernels)) {
    if (problem_.is_along_rows) {
      plan_rows(blocks);
    } else {
      plan_columns(blocks);
    }
  }

  Outputs run(const Call& call, Memory& memory) const override {
    const at::Tensor result = memory.output(problem_.result);
    const c10::DataPtr partial = second_ ? memory.scratch(partial_bytes_) : c10::DataPtr();
    SumOutput output =
        output_to(result, problem_, problem_.is_mean ? static_cast<float>(problem_.terms()) : 1);
    output.partial = static_cast<float*>(partial.get());
    const void* const input = call.inputs[0]->const_data_ptr();
    if (problem_.is_along_rows) {
      kernels_[0].launch(geometry_, input, row_shape_, output);
    } else {
      kernels_[0].launch(geometry_, input, column_shape_, output, Ports());
    }
    if (second_) {
      output.partial = nullptr;
      kernels_[1].launch(second_->geometry(), partial.get(), second_->shape, output, Ports());
    }
    return {result};
  }

 private:
  void plan_columns(std::int64_t blocks) {
    ColumnPass pass = column_pass(problem_);
    if (problem_.is_long()) {
      pass.split(blocks);
      plan_second(pass.matrices, pass.shape.parts * rows_to_join(problem_));
    }
    geometry_ = pass.geometry();
    column_shape_ = pass.shape;
  }

  void plan_rows(std::int64_t blocks) {
    const auto& [slabs, rows, columns] = problem_.extents;
    const RowTiling tiling = row_tiling(problem_);
    row_shape_ = {
        slabs.size, slabs.stride, rows.size, rows.stride, static_cast<int>(columns.size), 1, 1};
    if (problem_.is_long()) {
      const std::int64_t wanted = blocks * kBlock / tiling.threads / rows.size;
      row_shape_.slab_parts = parts_for(slabs.size, wanted);
      row_shape_.column_parts = parts_for(tiling.tiles, wanted / row_shape_.slab_parts);
      plan_second(1, std::int64_t{row_shape_.slab_parts} * row_shape_.column_parts);
    }
    geometry_ = tiling.geometry(rows.size * row_shape_.slab_parts * row_shape_.column_parts);
  }

  void plan_second(std::int64_t matrices, std::int64_t parts) {
    const std::int64_t columns = problem_.result.numel() / matrices;
    const ColumnSumShape shape{
        .matrix_stride = parts * columns, .rows = parts, .row_stride = columns, .columns = columns};
    second_.emplace(matrices, shape, 1, 32);
    partial_bytes_ = matrices * parts * columns * std::int64_t{sizeof(float)};
  }

  Reduction problem_;
  Kernels kernels_;
  Geometry geometry_;
  RowSumShape row_shape_{};
  ColumnSumShape column_shape_{};
  std::optional<ColumnPass> second_;
  std::int64_t partial_bytes_ = 0;
};

class SplitSum final : public JitImplementation {
 public:
  SplitSum() : JitImplementation(__FILE__, {.name = "split", .compiles = true, .anchors = true}) {}

  bool supports(const Case& c) const override {
    const Reduction problem(c);
    return !needs_stocks_bits(c, problem) &&
           problem.result.numel() * ceil_div(problem.terms(), 16 * kLongestChain) <= kMostTeams;
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    if (!Reduction(c).is_long()) {
      return {{{"blocks", 4}}};
    }
    return {{{"blocks", 4}}, {{"blocks", 2}}, {{"blocks", 8}}, {{"blocks", 24}}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const std::int64_t blocks = configuration.get("blocks");
    if (blocks < 1 || blocks > kMostBlocksPerSm) {
      return {};
    }
    const Reduction problem(c);
    std::vector sources{problem.is_along_rows ? rows_source(problem)
                                              : columns_source(problem, problem.input.dtype,
                                                               column_pass(problem).width)};
    if (!problem.is_along_rows && problem.input.is_dense()) {
      sources[0].ports = {0};
      sources[0].rereads = false;
    }
    if (problem.is_long()) {
      sources.push_back(columns_source(problem, at::kFloat, 1));
    }
    return {std::move(sources), [&c, blocks](const Kernels& kernels) {
              return std::make_unique<SumPlan>(c, blocks * target_of(c.device).multiprocessors,
                                               kernels);
            }};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "blocks") - 2};
  }
};

const Registered<SplitSum> kRegistered({"sum"});

}  // namespace
}  // namespace simmer::kernels::sum
