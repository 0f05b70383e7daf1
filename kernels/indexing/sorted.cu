// Adds rows into a table in the order of their indices, so that every run gives the same bits. The
// kernel here checks the indices, and the embedding's kernels do the rest. Variant: Index, kWraps.

#ifdef __CUDACC_RTC__

#include "kernels/indexing/rows.cuh"

extern "C" __global__ void indexing_check(const Index* indices, int stride, int count, int rows,
                                          int* checked) {
  if (const int own = blockIdx.x * blockDim.x + threadIdx.x; own < count) {
    RowFinder row_at(rows);
    checked[own] = row_at(indices[own * stride]);
    row_at.check();
  }
}

#else

#include <algorithm>
#include <numeric>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/embedding/row_sums.h"
#include "kernels/indexing/operands.h"

namespace simmer::kernels::indexing {
namespace {

embedding::RowSums sums_of(const Indexing& problem) {
  // Values that are not contiguous are copied.
  const int alignment =
      std::min(problem.table.alignment,
               problem.values.is_contiguous() ? problem.values.alignment : kFullAlignment);
  return {
      .dtype = problem.table.dtype,
      .index_dtype = at::kInt,
      .width = static_cast<int>(std::gcd(alignment / problem.table.element_size(), problem.inner)),
      .tokens = problem.count,
      .rows = problem.rows,
      .columns = problem.inner,
      .accumulates = true};
}

/// `counting`: as for the embedding.
class SortedRows final : public JitImplementation {
 public:
  SortedRows() : JitImplementation(__FILE__, {.name = "sorted", .compiles = true}) {}

  /// It visits every row of the table, and so leaves a few indices into a huge one to stock. It
  /// takes the memory for a copy of the values only where stock does too, which is for a subscript.
  bool supports(const Case& c) const override {
    constexpr std::int64_t kMostExtent = 1 << 30;
    constexpr std::int64_t kMostWidth = 1 << 20;
    const Indexing problem(c);
    return problem.action == Indexing::Action::kAdd && problem.outer == 1 &&
           problem.shares_indices && (problem.values.is_contiguous() || problem.wraps) &&
           problem.inner <= kMostWidth && std::max(problem.rows, problem.count) <= kMostExtent &&
           problem.rows <= problem.count * 1024;
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    std::vector<Configuration> found{{}};
    if (sums_of(Indexing(c)).counting_pays()) {
      found.insert(found.begin(), {{"counting", 1}});
    }
    return found;
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("counting") != 0)};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const Indexing problem(c);
    embedding::RowSums sums = sums_of(problem);
    sums.counts = configuration.get("counting") != 0;
    std::vector<KernelSource> sources = sums.sources();
    sources.push_back({"indexing_check", prelude_of(problem).text(), embedded(__FILE__)});
    const int stride = problem.count == 1 ? 0 : (problem.indices.span() - 1) / (problem.count - 1);
    return launching(
        std::move(sources), [=](const Call& call, Memory& memory, const Kernels& kernels) {
          constexpr int kThreads = 256;
          const at::Tensor checked = memory.output(TensorSpec::contiguous(at::kInt, {sums.tokens}));
          kernels.back().launch({dim3(ceil_div(sums.tokens, kThreads)), dim3(kThreads)},
                                call.inputs[Indexing::kIndices]->const_data_ptr(), stride,
                                static_cast<int>(sums.tokens), static_cast<int>(sums.rows),
                                checked.mutable_data_ptr());
          Outputs outputs;
          void* const table = written_table(call, memory, outputs);
          sums.launch({kernels.data(), kernels.size()}, checked,
                      call.inputs[Indexing::kValues]->contiguous().const_data_ptr(), table, memory);
          return outputs;
        });
  }
};

const Registered<SortedRows> kSortedRows({"scattering"});

}  // namespace
}  // namespace simmer::kernels::indexing

#endif
