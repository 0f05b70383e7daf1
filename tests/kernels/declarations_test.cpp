// What every op gets from its declaration: its typical case is checked in each implementation.

#include "helpers.h"
#include "references/core/overload.h"

namespace simmer::test {
namespace {

/// Extents that no tile divides.
Case small_case(const Op& op, c10::Device device, at::ScalarType dtype) {
  return op.typical_case(device, dtype, 33, 72, 40);
}

TEST(Declarations, EachTypicalCaseIsAccepted) {
  for (const Op* op : Registry::built_in().ops()) {
    const Case c = small_case(*op, {c10::kCUDA, 0}, at::kBFloat16);
    EXPECT_TRUE(op->accepts(c)) << op->name() << " " << c.text();
    EXPECT_FALSE(op->probes(c).empty()) << op->name();
    EXPECT_LE(c.attributes.size(), std::tuple_size_v<decltype(BoundCall::attributes)>)
        << op->name();
  }
}

#ifndef SIMMER_CPU_ONLY
TEST(Declarations, EachTypicalCaseCompiles) {
  constexpr int kHopper = 90;
  const AssumedGpu gpu(kHopper);
  for (const Op* op : Registry::built_in().ops()) {
    const Case c = small_case(*op, {c10::kCUDA, 0}, at::kBFloat16);
    for (const Implementation* implementation : Registry::built_in().implementations(*op)) {
      // The others' search spaces come from libraries, which need a GPU.
      const bool is_ours =
          dynamic_cast<const kernels::JitImplementation*>(implementation) != nullptr &&
          op->family() != "matmul";
      if (!is_ours || !implementation->supports(c)) {
        continue;
      }
      for (const auto& source :
           sources_of(*implementation, c, implementation->configurations(c).at(0))) {
        EXPECT_TRUE(kernels::compile(source, kHopper).starts_with("\177ELF")) << op->name();
      }
    }
  }
}
#endif

using TypicalCases = OnEachDevice;

TEST_P(TypicalCases, Conform) {
  const auto runs_here = [](const Implementation* implementation) {
    return implementation->traits().device == device().type();
  };
  in_trial([&](auto& context) {
    for (const Op* op : Registry::built_in().ops()) {
      if (std::ranges::any_of(Registry::built_in().implementations(*op), runs_here)) {
        const Case c = small_case(*op, device(), device().is_cuda() ? at::kBFloat16 : at::kFloat);
        const bool needs_a_later_gpu = (op->name() == "grouped_mm" || op->name() == "scaled_mm") &&
                                       Registry::built_in().implementations(c).empty();
        EXPECT_TRUE(needs_a_later_gpu || expect_conformance(*op, c.text(), context, 2) > 0)
            << op->name() << " " << c.text();
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(On, TypicalCases, each_device(), device_name);

}  // namespace
}  // namespace simmer::test
