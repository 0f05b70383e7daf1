// Sums and means of many short rows, with stock's bits.

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/cuda/prelude.h"
#include "kernels/sum/common.h"

namespace simmer::kernels::sum::short_rows {
namespace {

constexpr std::int64_t kThreads = 256;
/// Beyond it, stock's warps have enough to do.
constexpr std::int64_t kLongestRow = 512;

struct Team {
  explicit Team(const Reduction& problem)
      : columns(problem.terms()), width(kFullAlignment / problem.input.element_size()) {}

  bool is_vectorized() const { return columns >= 128; }
  std::int64_t lanes() const {
    constexpr std::int64_t kWarp = 32;
    if (!is_vectorized()) {
      return kWarp / width;
    }
    return columns / width < kWarp ? kWarp / 2 : kWarp;
  }

  std::int64_t columns;
  std::int64_t width;
};

class ShortRows final : public JitImplementation {
 public:
  ShortRows()
      : JitImplementation(__FILE__, {.name = "short_rows", .exact = true, .compiles = true}) {}

  bool supports(const Case& c) const override {
    const Reduction problem(c);
    return needs_stocks_bits(c, problem) && problem.terms() <= kLongestRow &&
           problem.input.alignment == kFullAlignment &&
           problem.extents[1].stride % Team(problem).width == 0 &&
           problem.input.span() <= chain::kMostSpanOfRows;
  }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"unroll", 4}}, {{"unroll", 2}}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const std::int64_t unroll = configuration.get("unroll");
    if (unroll != 2 && unroll != 4) {
      return {};
    }
    const Reduction problem(c);
    const Team team(problem);
    Prelude prelude;
    prelude.constant("kBlock", kThreads)
        .constant("kColumns", team.columns)
        .constant("kLanes", team.lanes())
        .constant("kUnroll", unroll)
        .constant("kIsVectorized", team.is_vectorized() ? 1 : 0)
        .type("In", problem.input.dtype)
        .type("Out", problem.result.dtype);
    const std::int64_t rows = problem.extents[1].size;
    const Geometry geometry{.grid = dim3(ceil_div(rows, kThreads / team.lanes() * unroll)),
                            .block = dim3(kThreads)};
    // Stock's mean multiplies by this, and does not divide.
    const float factor =
        problem.is_mean ? static_cast<float>(rows) / static_cast<float>(problem.input.numel()) : 1;
    return launching(
        {{"sum_short_rows", prelude.text(), embedded("kernels/sum/short_rows.cu")}},
        [problem, geometry, factor](const Call& call, Memory& memory, const Kernels& kernels) {
          const at::Tensor result = memory.output(problem.result);
          kernels[0].launch(geometry, call.inputs[0]->const_data_ptr(),
                            static_cast<unsigned>(problem.extents[1].size),
                            static_cast<unsigned>(problem.extents[1].stride), factor,
                            output_to(result, problem, 1));
          return Outputs{result};
        });
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "unroll") - 2};
  }
};

const Registered<ShortRows> kRegistered({"sum"});

}  // namespace
}  // namespace simmer::kernels::sum::short_rows
