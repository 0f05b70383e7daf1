#include <ATen/ops/mm.h>
#include <ATen/ops/randint.h>
#include <c10/util/ScopeExit.h>

#include "references/support/product.h"
#include "runtime/job.h"
#include "support/devices.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

using PlantedProduct = OnEachDevice;

TEST_P(PlantedProduct, TheFastestNeverServesIfItIsWrong) {
  // On the CPU every launch is scripted to take a millisecond. A GPU's own events time it.
  const bool is_scripted = GetParam() == c10::kCPU;
  scripted_launch_us = tuner::kMillisecond;
  const auto restore = c10::make_scope_exit([] { scripted_launch_us = 0; });
  // It skips all but 16 terms of each sum, so nothing that is right can match its speed.
  const Body short_sum = [](const Call& call, Memory& /*memory*/) -> Outputs {
    scripted_clock_us -= 0.9 * scripted_launch_us;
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

  // Only a would-be winner is validated, and on a busy GPU it may not look like one.
  for (int attempt = 0; attempt < 10; ++attempt) {
    const TemporaryCache cache;
    for (int run = 0; run < 2; ++run) {
      Job job(registry, cache.locations(), {.budget_percent = 100},
              is_scripted ? ScriptedCpu::make : tuner::make_processor);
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
