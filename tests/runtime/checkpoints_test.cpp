#include <gtest/gtest.h>
#include <torch/csrc/autograd/custom_function.h>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// A reentrant checkpoint around `call`, as Python makes one.
struct Reentrant : torch::autograd::Function<Reentrant> {
  static inline std::function<bool()> call;
  static inline std::vector<bool> replaced;

  static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& x) {
    const c10::AutoFwGradMode as_in_python(false);
    replaced.push_back(call());
    return x.mul(2);
  }

  static variable_list backward(AutogradContext* /*context*/, variable_list gradients) {
    const c10::AutoGradMode recomputes(true);
    replaced.push_back(call());
    return gradients;
  }
};

TEST_F(Tuning, ARejectedPredictionServesOnlyTheCheckpointsThatHaveBegunWithIt) {
  plant("even", taking(0.5, [](auto& x) { return x.mul(x.numel() % 2 == 0 ? 2 : 3); }));
  Job job = start();
  job.train_until_idle(step(job));
  Reentrant::replaced.clear();
  Reentrant::call = [&] {
    const std::int64_t before = job.counters().calls().replaced;
    Operands odd;
    odd.inputs = {at::randn({2001})};
    job.call(op, odd);
    return job.counters().calls().replaced > before;
  };
  const auto checkpoint = [] { return Reentrant::apply(at::randn({}).set_requires_grad(true)); };

  job.tuner().pause();
  const at::Tensor in_flight = checkpoint();
  job.tuner().resume();
  job.train([] {}, [&] { return job.counters().rejected.get() > 0; });
  job.await_worker();
  EXPECT_FALSE(Reentrant::call());

  checkpoint().backward();
  in_flight.backward();
  EXPECT_EQ(Reentrant::replaced, (std::vector{true, false, false, true}));
}

}  // namespace
}  // namespace simmer::test
