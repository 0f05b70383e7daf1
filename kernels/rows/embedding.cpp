// An embedding's gradient: stock sorts the indices, and embedding_backward.cu does the rest.

#include "references/embedding.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/integer_math.h"
#include "kernels/rows/embedding_arguments.cuh"
#include "kernels/rows/sources.h"
#include "kernels/rows/tiling.h"
#include "references/registry.h"

namespace simmer::kernels {
namespace {

constexpr const char* kText =
#include "kernels/rows/embedding_backward.cu.inc"
    ;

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

class SortedPlan final : public Plan {
 public:
  SortedPlan(const Case& c, std::vector<Kernel> kernels)
      : problem_(c), kernels_(std::move(kernels)) {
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
    // Narrower keys take fewer passes to sort.
    const auto [sorted, tokens] =
        call.inputs[1]->to(at::kInt).flatten().contiguous().sort(true, 0, false);
    const EmbeddingArguments arguments{
        .cotangent = call.inputs[0]->const_data_ptr(),
        .sorted = static_cast<const int*>(sorted.const_data_ptr()),
        .tokens = static_cast<const long long*>(tokens.const_data_ptr()),
        .starts = static_cast<int*>(starts.get()),
        .run_sums = static_cast<float*>(run_sums.get()),
        .gradient = gradient.mutable_data_ptr(),
        .places = static_cast<int>(problem_.tokens),
        .rows = static_cast<int>(problem_.rows),
        .columns = static_cast<int>(problem_.columns),
        .padding_row = static_cast<int>(problem_.padding_row),
        .rows_per_block = static_cast<int>(rows_per_block_)};
    kernels_[0].launch({dim3(ceil_div(problem_.rows + 1, kMostThreads)), dim3(kMostThreads)},
                       arguments);
    if (runs > 0) {
      kernels_[1].launch({dim3(runs, strips_), dim3(threads_)}, arguments);
    }
    kernels_[2].launch({dim3(ceil_div(problem_.rows, rows_per_block_), strips_), dim3(threads_)},
                       arguments);
    return {gradient};
  }

 private:
  EmbeddingBackward problem_;
  std::vector<Kernel> kernels_;
  std::int64_t threads_;
  std::int64_t strips_;
  std::int64_t rows_per_block_;
};

class Sorted final : public Implementation {
 public:
  Sorted() : Implementation({.name = "sorted"}) {}

  std::string fingerprint() const override { return row_kernels_fingerprint(); }

  bool supports(const Case& /*c*/) const override { return true; }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& /*configuration*/,
                                Wait wait) const override {
    auto kernels = load_all(embedding_sources(c), c.device, wait);
    return kernels.empty() ? nullptr : std::make_unique<SortedPlan>(c, std::move(kernels));
  }
};

const Registered<Sorted> kRegistered(embedding_backward_op);

}  // namespace

std::vector<KernelSource> embedding_sources(const Case& c) {
  const Prelude prelude =
      Prelude().type("T", c.inputs[0].dtype).constant("kWidth", width_of(c)).constant("kRun", kRun);
  return {row_kernel("embedding_find_starts", kText, prelude),
          row_kernel("embedding_add_runs", kText, prelude),
          row_kernel("embedding_write_rows", kText, prelude)};
}

}  // namespace simmer::kernels
