// An embedding's gradient: sort.cu or stock sorts the indices, and backward.cu does the rest.

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/embedding/arguments.cuh"
#include "references/ops/embedding.h"

namespace simmer::kernels::embedding {
namespace {

constexpr int kSortThreads = 1024;
constexpr int kSortRows = 256;
constexpr int kRun = 64;
constexpr std::int64_t kMostThreads = 256;
/// Most rows of a large vocabulary are zero, and too little work for a block of their own.
constexpr std::int64_t kMostRowsPerBlock = 8;
constexpr std::int64_t kEnoughBlocks = 8192;

int width_of(const Case& c) {
  const TensorSpec& cotangent = c.inputs[0];
  return static_cast<int>(
      std::gcd(cotangent.alignment / cotangent.element_size(), cotangent.sizes.back()));
}

std::int64_t sort_blocks(const EmbeddingBackward& problem) {
  return ceil_div(problem.rows + 1, kSortRows);
}

/// Every block of the counting sort reads all indices, which beyond this takes longer than stock's.
bool counting_pays(const EmbeddingBackward& problem) {
  constexpr std::int64_t kMostTokens = 1 << 17;
  constexpr std::int64_t kMostReads = 1 << 25;
  return problem.tokens <= kMostTokens && problem.tokens * sort_blocks(problem) <= kMostReads;
}

class SortedPlan final : public Plan {
 public:
  SortedPlan(const Case& c, bool counts, Kernels kernels)
      : problem_(c), counts_(counts), kernels_(std::move(kernels)) {
    const std::int64_t chunks = problem_.columns / width_of(c);
    threads_ = std::min(round_up(chunks, 32), kMostThreads);
    strips_ = ceil_div(chunks, threads_);
    rows_per_block_ =
        std::clamp<std::int64_t>(problem_.rows * strips_ / kEnoughBlocks, 1, kMostRowsPerBlock);
  }

  Outputs run(const Call& call, Memory& memory) const override {
    const std::int64_t runs = problem_.tokens / kRun;
    const at::Tensor gradient = memory.output(problem_.result);
    const c10::DataPtr starts = memory.scratch((problem_.rows + 1) * std::int64_t{sizeof(int)});
    const c10::DataPtr run_sums = memory.scratch(std::max<std::int64_t>(runs, 1) *
                                                 problem_.columns * std::int64_t{sizeof(float)});
    const at::Tensor& indices = *call.inputs[1];
    const auto places = [&](at::ScalarType dtype) {
      return memory.output(TensorSpec::contiguous(dtype, {problem_.tokens}));
    };
    // Narrower keys take stock fewer passes to sort.
    const auto [sorted, tokens] =
        counts_ ? std::tuple(places(at::kInt), places(at::kLong))
                : indices.to(at::kInt).flatten().contiguous().sort(true, 0, false);
    const EmbeddingArguments arguments{.cotangent = call.inputs[0]->const_data_ptr(),
                                       .sorted = sorted.mutable_data_ptr<int>(),
                                       .tokens = static_cast<long long*>(tokens.mutable_data_ptr()),
                                       .starts = static_cast<int*>(starts.get()),
                                       .run_sums = static_cast<float*>(run_sums.get()),
                                       .gradient = gradient.mutable_data_ptr(),
                                       .places = static_cast<int>(problem_.tokens),
                                       .rows = static_cast<int>(problem_.rows),
                                       .columns = static_cast<int>(problem_.columns),
                                       .padding_row = static_cast<int>(problem_.padding_row),
                                       .rows_per_block = static_cast<int>(rows_per_block_)};
    if (counts_) {
      kernels_[0].launch({dim3(sort_blocks(problem_)), dim3(kSortThreads)},
                         indices.contiguous().const_data_ptr(), arguments);
    } else {
      kernels_[0].launch({dim3(ceil_div(problem_.rows + 1, kMostThreads)), dim3(kMostThreads)},
                         arguments);
    }
    if (runs > 0) {
      kernels_[1].launch({dim3(runs, strips_), dim3(threads_)}, arguments);
    }
    kernels_[2].launch({dim3(ceil_div(problem_.rows, rows_per_block_), strips_), dim3(threads_)},
                       arguments);
    return {gradient};
  }

 private:
  EmbeddingBackward problem_;
  bool counts_;
  Kernels kernels_;
  std::int64_t threads_;
  std::int64_t strips_;
  std::int64_t rows_per_block_;
};

/// `counting`: sorts by counting, in place of stock's sort. The results have the same bits.
class Sorted final : public JitImplementation {
 public:
  Sorted() : JitImplementation(__FILE__, {.name = "sorted", .compiles = true}) {}

  bool supports(const Case& /*c*/) const override { return true; }

  std::vector<Configuration> configurations(const Case& c) const override {
    return {counting_pays(EmbeddingBackward(c)) ? Configuration{{"counting", 1}} : Configuration{}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const bool counts = configuration.get("counting") != 0;
    if (counts && (configuration.get("counting") != 1 || !counting_pays(EmbeddingBackward(c)))) {
      return {};
    }
    Prelude prelude;
    prelude.type("T", c.inputs[0].dtype).constant("kWidth", width_of(c)).constant("kRun", kRun);
    const auto backward = [&](const char* entry) {
      return KernelSource{entry, prelude.text(), embedded("kernels/embedding/backward.cu")};
    };
    const KernelSource sort{
        "embedding_sort",
        Prelude().type("Index", c.inputs[1].dtype).constant("kRows", kSortRows).text(),
        embedded("kernels/embedding/sort.cu")};
    return {{counts ? sort : backward("embedding_find_starts"), backward("embedding_add_runs"),
             backward("embedding_write_rows")},
            [&c, counts](const Kernels& kernels) {
              return std::make_unique<SortedPlan>(c, counts, kernels);
            }};
  }
};

const Registered<Sorted> kRegistered({"embedding_backward"});

}  // namespace
}  // namespace simmer::kernels::embedding
