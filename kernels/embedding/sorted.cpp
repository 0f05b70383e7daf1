// An embedding's gradient, as the sums of its tokens' rows.

#include <numeric>

#include "kernels/cuda/jit.h"
#include "kernels/embedding/row_sums.h"
#include "references/ops/embedding.h"

namespace simmer::kernels::embedding {
namespace {

RowSums sums_of(const Case& c) {
  const EmbeddingBackward problem(c);
  const TensorSpec& cotangent = c.inputs[0];
  return {.dtype = cotangent.dtype,
          .index_dtype = c.inputs[1].dtype,
          .width = static_cast<int>(
              std::gcd(cotangent.alignment / cotangent.element_size(), problem.columns)),
          .tokens = problem.tokens,
          .rows = problem.rows,
          .columns = problem.columns,
          .padding_row = problem.padding_row};
}

/// `counting`: sorts by counting, in place of stock's sort. The results have the same bits.
class Sorted final : public JitImplementation {
 public:
  Sorted() : JitImplementation(__FILE__, {.name = "sorted", .compiles = true}) {}

  bool supports(const Case& /*c*/) const override { return true; }

  std::vector<Configuration> configurations(const Case& c) const override {
    return {sums_of(c).counting_pays() ? Configuration{{"counting", 1}} : Configuration{}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    RowSums sums = sums_of(c);
    sums.counts = configuration.get("counting") != 0;
    if (sums.counts && (configuration.get("counting") != 1 || !sums.counting_pays())) {
      return {};
    }
    return launching(sums.sources(), [sums, result = EmbeddingBackward(c).result](
                                         const Call& call, Memory& memory, const Kernels& kernels) {
      const at::Tensor gradient = memory.output(result);
      sums.launch({kernels.data(), kernels.size()}, *call.inputs[1],
                  call.inputs[0]->const_data_ptr(), gradient.mutable_data_ptr(), memory);
      return Outputs{gradient};
    });
  }
};

const Registered<Sorted> kRegistered({"embedding_backward"});

}  // namespace
}  // namespace simmer::kernels::embedding
