#include <ATen/ops/mm.h>
#include <ATen/ops/randint.h>

#include "references/support/product.h"
#include "runtime/job.h"
#include "support/devices.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

using PlantedProduct = OnEachDevice;

TEST_P(PlantedProduct, TheFastestNeverServesIfItIsWrong) {
  // It skips all but 16 terms of each sum, so nothing that is right can match its speed.
  const Body short_sum = [](const Call& call, Memory& /*memory*/) -> Outputs {
    return {at::mm(call.inputs[0]->slice(1, 0, 16), call.inputs[1]->slice(0, 0, 16))};
  };
  Registry registry = Registry::built_in();
  registry.add(op_named("mm"),
               std::make_shared<Planted>(Implementation::Traits{"planted", GetParam()}, short_sum));

  const std::int64_t size = GetParam() == c10::kCUDA ? 1024 : 96;
  const auto integers = [](c10::IntArrayRef sizes) {
    return at::randint(-3, 4, sizes, at::dtype(at::kFloat).device(device()));
  };
  Operands operands;
  operands.inputs = {integers({size, 4096}), integers({4096, size})};
  operands.attributes.resize(op_named("mm").attribute_names().size());
  operands.scalars = {1, 0};
  const at::Tensor expected = at::mm(operands.inputs[0], operands.inputs[1]);

  // Only a would-be winner is validated, and on a busy machine it may not look like one.
  for (int attempt = 0; attempt < 10; ++attempt) {
    const TemporaryCache cache;
    for (int run = 0; run < 2; ++run) {
      Job job(registry, cache, {.budget_percent = 100});
      job.train_until_idle(
          [&] { ASSERT_TRUE(job.call(op_named("mm"), operands).equal(expected)); });
    }
    for (const cache::Record& record : cache.records()) {
      ASSERT_NE(record.winner, "planted");
      for (const cache::Finding& finding : record.findings) {
        if (finding.implementation == "planted" && finding.verdict == cache::Verdict::kRejected) {
          return;
        }
      }
    }
  }
  ADD_FAILURE() << "the planted candidate was never rejected";
}

INSTANTIATE_TEST_SUITE_P(On, PlantedProduct, each_device(), device_name);

}  // namespace
}  // namespace simmer::test
