// Launches direct.cu. Stock moves one element with each instruction unless a gather takes whole,
// aligned rows of a matrix, and it reads an index again for each element.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/indexing/loop.cuh"
#include "kernels/indexing/operands.h"

namespace simmer::kernels::indexing {
namespace {

using Action = Indexing::Action;
using Dim = Indexing::Dim;

constexpr int kDirectThreads = 256;

/// The longest run of elements, up to `most`, that is aligned at the start of every pack.
std::int64_t aligned_run(const Indexing& problem, const TensorSpec& spec,
                         std::int64_t Dim::* stride, std::int64_t most) {
  std::int64_t run = problem.dims.back().*stride != 1 ? 1
                     : spec.alignment == kFullAlignment
                         ? most
                         : std::gcd(most, spec.alignment / spec.element_size());
  for (std::size_t dim = 0; dim + 1 < problem.dims.size(); ++dim) {
    run = std::gcd(run, problem.dims[dim].*stride);
  }
  return run;
}

int widest_pack(const Indexing& problem) {
  const std::int64_t most =
      std::gcd(kFullAlignment / problem.table.element_size(), problem.dims.back().size);
  const std::int64_t width = aligned_run(problem, problem.values, &Dim::values, most);
  return problem.moves_slices()
             ? aligned_run(problem, problem.table, &Dim::table, std::gcd(width, problem.row_stride))
             : std::min<std::int64_t>(width, 4);  // each element has an index of 8 bytes
}

/// First comes the dimension to unroll: the longest whose steps share their indices, if there is
/// one.
c10::SmallVector<Dim, Indexing::kMostDims> ordered_dims(const Indexing& problem) {
  auto dims = problem.dims;
  if (dims.size() == 1) {
    dims.insert(dims.begin(), Dim());
  }
  const auto shared =
      std::ranges::max_element(dims.begin(), dims.end() - 1, {},
                               [](const Dim& dim) { return dim.indices == 0 ? dim.size : 0; });
  std::rotate(dims.begin(), shared, shared + 1);
  return dims;
}

IndexingLoop loop_of(const Indexing& problem, int width, int unroll) {
  const auto strides_of = [](const Dim& dim, std::int64_t step) {
    return IndexingLoop::Strides{static_cast<int>(dim.table * step),
                                 static_cast<int>(dim.indices * step),
                                 static_cast<int>(dim.values * step)};
  };
  const auto dims = ordered_dims(problem);
  IndexingLoop loop{.lane = strides_of(dims.back(), 1),
                    .threads = 1,
                    .rows = static_cast<int>(problem.rows),
                    .row_stride = static_cast<int>(problem.row_stride)};
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const int step = i + 1 == dims.size() ? width : 1;
    const auto size = static_cast<unsigned>(dims[i].size / step);
    const MagicDivisor divisor(size, 32);
    loop.dims[i] = {size, static_cast<unsigned>(divisor.magic), divisor.shift,
                    strides_of(dims[i], step)};
    loop.threads *= i == 0 ? ceil_div(size, unroll) : size;
  }
  return loop;
}

KernelSource direct_source(const Indexing& problem, int width, int unroll) {
  constexpr std::array kEntries{"indexing_read", "indexing_write", "indexing_add"};
  constexpr std::array kWordsBySize{at::kByte, at::kShort, at::kInt, at::kLong};
  const auto dims = ordered_dims(problem);
  const at::ScalarType dtype = problem.table.dtype;
  Prelude prelude = prelude_of(problem);
  prelude.constant("kRank", static_cast<int>(dims.size()))
      .constant("kWidth", width)
      .constant("kUnroll", unroll)
      .constant("kSharesIndices", int{dims.front().indices == 0})
      .constant("kMovesSlices", int{problem.moves_slices()})
      .constant("kHasPackedIndices",
                int{aligned_run(problem, problem.indices, &Dim::indices, width) == width});
  if (problem.action == Action::kAdd) {
    prelude.type("T", dtype)
        .code(dtype == at::kFloat
                  ? R"(#define ADD_WORDS(count) "red.global.add" count ".f32")"
                  : fmt::format(R"(#define ADD_WORDS(count) "red.global.add.noftz" count ".{}x2")",
                                dtype == at::kHalf ? "f16" : "bf16"));
  } else {
    prelude.type("T", kWordsBySize.at(std::countr_zero(c10::elementSize(dtype))));
  }
  return {kEntries.at(static_cast<int>(problem.action)), prelude.text(),
          embedded("kernels/indexing/direct.cu")};
}

/// `unroll`: the packs of each thread.
class Direct : public JitImplementation {
 public:
  Direct() : Direct({.name = "direct", .exact = true, .compiles = true}) {}
  explicit Direct(Traits traits) : JitImplementation(__FILE__, std::move(traits)) {}

  bool supports(const Case& /*c*/) const override { return true; }

  std::vector<Configuration> configurations(const Case& c) const override {
    if (Indexing(c).dims.size() == 1) {
      return {{{"unroll", 1}}};
    }
    return {{{"unroll", 4}}, {{"unroll", 2}}, {{"unroll", 8}}, {{"unroll", 1}}};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "unroll") - 2};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const Indexing problem(c);
    const int width = widest_pack(problem);
    const int unroll = configuration.get("unroll");
    return launching(
        {direct_source(problem, width, unroll)},
        [blank = loop_of(problem, width, unroll), values = problem.values,
         reads = problem.action == Action::kRead](const Call& call, Memory& memory,
                                                  const Kernels& kernels) {
          const auto input = [&](int which) {
            return const_cast<void*>(call.inputs[which]->const_data_ptr());
          };
          Outputs outputs;
          IndexingLoop loop = blank;
          loop.table = reads ? input(Indexing::kTable) : written_table(call, memory, outputs);
          loop.indices = input(Indexing::kIndices);
          loop.values = reads ? outputs.emplace_back(memory.output(values)).mutable_data_ptr()
                              : input(Indexing::kValues);
          kernels[0].launch({dim3(ceil_div(loop.threads, kDirectThreads)), dim3(kDirectThreads)},
                            loop);
          return outputs;
        });
  }
};

/// As on stock, values for the same place arrive in any order.
class Unordered final : public Direct {
 public:
  Unordered() : Direct({.name = "direct", .deterministic = false, .compiles = true}) {}

  bool supports(const Case& c) const override {
    constexpr int kHopper = 90;
    const Indexing problem(c);
    // Stock's accumulating subscript is deterministic.
    return problem.moves_slices() && widest_pack(problem) > 1 &&
           (problem.action == Action::kWrite ||
            (!problem.wraps && target_of(c.device).capability >= kHopper));
  }
};

const Registered<Direct> kDirect({"gathering"});
const Registered<Unordered> kUnordered({"scattering"});

}  // namespace
}  // namespace simmer::kernels::indexing
