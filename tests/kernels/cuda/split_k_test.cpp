#include "kernels/matmul/cuda/split_k.h"

#include <ATen/ops/stack.h>
#include <fmt/format.h>

#include <iostream>
#include <map>

#include "../helpers.h"
#include "kernels/matmul/cuda/lt_algorithm.h"
#include "references/support/product_probes.h"
#include "tuner/validation/shadow.h"

namespace simmer::test {
namespace {

TEST(SplitK, TheRuleExcludesEveryProductWithTheKnownFault) {
  int faulty = 0;
  for (std::int64_t k = 1; k < 40000; ++k) {
    for (std::int64_t splits = 2; splits <= 132; ++splits) {
      if (k % 64 != 0 && k / 64 % splits == 0 && splits > k % 64) {
        ASSERT_TRUE(kernels::may_drop_tail(k, splits)) << k << " in " << splits;
        ++faulty;
      }
    }
  }
  EXPECT_GT(faulty, 0);
  EXPECT_FALSE(kernels::may_drop_tail(11520, 9));
}

TEST(SplitK, NothingIsProvenBeyondWhatWasProbed) {
  const auto is_proven = [](int capability, const char* text, const char* algorithm) {
    const AssumedGpu gpu(capability);
    const Case c = gpu_case(op_named("mm"), text);
    return kernels::is_proven_split(Configuration::parse(algorithm), Product(c), c.device);
  };
  constexpr const char* kSplit = "algo=66 splits=9 reduction=2";
  EXPECT_EQ(is_proven(90, "f16[8,11520] f16[11520,8]", kSplit), cublasLtGetVersion() == 130100);
  EXPECT_FALSE(is_proven(90, "f16[1,11528] f16[11528,8]", kSplit));
  EXPECT_FALSE(is_proven(100, "f16[8,11520] f16[11520,8]", kSplit));
  EXPECT_FALSE(is_proven(90, "f32[8,11520] f32[11520,8]", kSplit));
  EXPECT_FALSE(is_proven(90, "f16[8,11520] f16[11520,8] carveout=8", kSplit));
  EXPECT_FALSE(is_proven(90, "f16[8,11520] f16[11520,8]", "algo=13 splits=9 reduction=2"));
}

/// A product with a small result, in any layout and with any addend, whose K is left open.
struct ThinProduct {
  explicit ThinProduct(std::mt19937& random) {
    const auto one_in = [&](unsigned count) { return random() % count == 0; };
    const auto extent = [&] {
      const int any = 1 << (random() % 11);
      return (any + static_cast<int>(random() % any) + step - 1) / step * step;
    };
    step = std::array{8, 8, 8, 4, 2, 1}.at(random() % 6);
    dtype = std::array{at::kBFloat16, at::kHalf, at::kFloat}.at(random() % 3);
    batch = one_in(6) ? 2 + static_cast<int>(random() % 6) : 1;
    m = extent();
    n = extent();
    a_is_transposed = one_in(2);
    b_is_transposed = one_in(3);
    addend = random() % 6;
  }

  Case with(std::int64_t k) const {
    const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool is_transposed) {
      return TensorSpec{dtype,
                        {batch, rows, columns},
                        {rows * columns, is_transposed ? 1 : columns, is_transposed ? rows : 1},
                        kFullAlignment}
          .text();
    };
    const std::string whole = matrix(m, n, false);
    const std::array<std::string, 3> addends{TensorSpec::contiguous(dtype, {n}).text() + " beta=1",
                                             whole + " scaled=1 beta=2", whole + " -> #2 beta=1"};
    const bool adds = addend < addends.size();
    return gpu_case(op_named(adds ? "baddbmm" : "bmm"),
                    fmt::format("{} {} {} tf32={:d}", matrix(m, k, a_is_transposed),
                                matrix(k, n, b_is_transposed), adds ? addends.at(addend) : "",
                                dtype == at::kFloat));
  }

  int step = 1;  // divides every extent
  at::ScalarType dtype;
  std::int64_t batch, m, n;
  bool a_is_transposed, b_is_transposed;
  std::size_t addend;
};

/// Runs algorithms on cancelling integers, where one lost or doubled term changes the result.
class ExactProbes {
 public:
  explicit ExactProbes(at::Generator random) : random_(std::move(random)) {}

  void run(const Case& c, const std::vector<Configuration>& configurations) {
    tuner::Shadow data(c);
    Operands& operands = data.operands();
    c.op->generate(c, kCancellingTerms, operands, random_);
    const auto wide = [&](int input) { return operands.inputs[input].to(at::kDouble); };
    at::Tensor truth = wide(Product::kA).matmul(wide(Product::kB)).mul_(operands.scalars[0]);
    if (operands.inputs.size() > Product::kAddend) {
      truth.add_(wide(Product::kAddend), operands.scalars[1]);
    }
    const at::Tensor addend = operands.inputs.back().clone();
    TorchMemory memory(c.device);
    for (const Configuration& configuration : configurations) {
      if (const auto plan = cublaslt().prepare(c, configuration, Wait::kYes)) {
        const Outputs outputs = plan->run(operands.call(), memory);
        const bool is_in_place = !c.destinations.empty();
        wrong_.push_back((is_in_place ? operands.inputs.back() : outputs[0]).ne(truth).any());
        runs_.emplace_back(c, configuration);
        if (is_in_place) {
          operands.inputs.back().copy_(addend);
        }
      }
    }
  }

  /// Waits for the runs so far.
  void judge() {
    ASSERT_FALSE(wrong_.empty());
    const at::Tensor wrong = at::stack(std::exchange(wrong_, {})).cpu();
    const bool* is_wrong = wrong.const_data_ptr<bool>();
    for (const auto& [c, configuration] : std::exchange(runs_, {})) {
      const bool is_admitted = !kernels::names_algorithm(configuration) ||
                               kernels::is_proven_split(configuration, Product(c), c.device);
      EXPECT_FALSE(is_admitted && *is_wrong) << c.text() << " by " << configuration.text();
      Tally& tally = tallies_[configuration.get("algo", -1)];
      ++(is_admitted ? tally.admitted : tally.excluded);
      tally.wrong += *is_wrong++ ? 1 : 0;
    }
  }

  void print() const {
    for (const auto& [algorithm, tally] : tallies_) {
      std::cout << fmt::format("{}: {} runs admitted, {} excluded, {} wrong\n",
                               algorithm < 0 ? "default" : fmt::format("algo={}", algorithm),
                               tally.admitted, tally.excluded, tally.wrong);
    }
  }

  static const Implementation& cublaslt() {
    return implementation_named(op_named("bmm"), "cublaslt");
  }

 private:
  struct Tally {
    int admitted = 0;
    int excluded = 0;
    int wrong = 0;
  };

  at::Generator random_;
  std::vector<std::pair<Case, Configuration>> runs_;
  std::vector<at::Tensor> wrong_;
  std::map<std::int64_t, Tally> tallies_;
};

class SplitKProof : public OnEachDevice {};

// `--gtest_shuffle --gtest_repeat=N` draws other products each time.
TEST_P(SplitKProof, AdmittedAlgorithmsSumEveryTerm) {
  std::mt19937 random(GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed()
                                              : 0);
  in_trial([&](tuner::TrialContext& context) {
    ExactProbes probes(context.processor().make_generator(random()));
    for (int i = 0; i < 300; ++i) {
      const ThinProduct thin(random);
      const std::int64_t most = std::min<std::int64_t>(
          64 << (random() % 12), (1 << 24) / (thin.batch * std::max(thin.m, thin.n)));
      std::int64_t k = most + static_cast<std::int64_t>(random() % most);
      // Where K runs along no line, it can be odd without misaligning anything.
      const int step = thin.a_is_transposed && !thin.b_is_transposed ? 1 : thin.step;
      k -= k % step;
      if (!ExactProbes::cublaslt().supports(thin.with(k))) {
        continue;
      }
      auto offered = ExactProbes::cublaslt().configurations(thin.with(k));
      std::erase_if(offered, [](const Configuration& one) {
        return kernels::names_algorithm(one) && !kernels::splits_k(one);
      });
      probes.run(thin.with(k), offered);
      // Chance seldom meets the edges of the rule, where the parts are whole tiles or nearly so.
      for (const Configuration& configuration : offered) {
        const std::int64_t splits = configuration.get("splits");
        const std::int64_t whole = splits << (3 + (random() % 5));
        if (splits > 1 && k > whole) {
          const auto steps = static_cast<std::int64_t>(random() % (1 + (2 * splits / step)));
          probes.run(thin.with((k / whole * whole) + (step * (steps - 1))), {configuration, {}});
        }
      }
    }
    probes.judge();
    probes.print();
  });
}

TEST_P(SplitKProof, VectorsThatAreAddedInPlaceGetNoFaultyDefault) {
  in_trial([&](tuner::TrialContext& context) {
    ExactProbes probes(context.processor().make_generator(0));
    for (const char* dtype : {"bf16", "f16", "f32"}) {
      for (const int n : {2, 6, 29, 63, 500}) {
        for (const int k : {60, 459, 3001, 20000, 243029}) {
          for (const std::string& strides : {std::string(), fmt::format(":[{},1,{}]", k * n, k)}) {
            probes.run(
                gpu_case(op_named("baddbmm"),
                         fmt::format(
                             "{0}[1,1,{1}] {0}[1,{1},{2}]{3} {0}[1,1,{2}] -> #2 beta=1 tf32={4:d}",
                             dtype, k, n, strides, std::string_view(dtype) == "f32")),
                {Configuration()});
          }
        }
      }
    }
    probes.judge();
    probes.print();
  });
}

INSTANTIATE_TEST_SUITE_P(On, SplitKProof, testing::Values(c10::kCUDA), device_name);

}  // namespace
}  // namespace simmer::test
