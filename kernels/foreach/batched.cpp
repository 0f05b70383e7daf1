// The optimizers' ops on lists. Stock launches 320 blocks at a time, each with one load in flight
// for each thread, which is too little to keep a large GPU's memory busy.

#include <iterator>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/foreach/arguments.cuh"
#include "references/chain/function.h"
#include "references/ops/foreach.h"

namespace simmer::kernels::foreach {
namespace {

constexpr int kThreads = 256;
constexpr int kUnroll = 2;

static_assert(std::size(ForeachArguments{}.places) == ForeachBatch::kMostPlaces);

std::int64_t width_of(const ForeachBatch& batch) {
  return kFullAlignment / batch.tensor.element_size();
}

class BatchedPlan final : public Plan {
 public:
  BatchedPlan(const Case& c, const Kernel& kernel)
      : batch_(c), kernel_(kernel), packs_(batch_.tensor.numel() / width_of(batch_)) {}

  Outputs run(const Call& call, Memory& memory) const override {
    Outputs outputs;
    ForeachArguments arguments{.packs = static_cast<std::uint64_t>(packs_)};
    for (int i = 0; i < batch_.places; ++i) {
      auto& [inputs, result, scalar] = arguments.places[i];
      // First, since it moves a copy-on-write destination, which is an input too.
      result = call.destinations.empty()
                   ? outputs.emplace_back(memory.output(batch_.tensor)).mutable_data_ptr()
                   : call.destinations[i]->mutable_data_ptr();
      for (int list = 0; list < batch_.lists; ++list) {
        inputs[list] = call.inputs[(list * batch_.places) + i]->const_data_ptr();
      }
      scalar = static_cast<float>(call.scalars[i]);
    }
    if (batch_.has_factor) {
      arguments.factor = call.inputs.back()->const_data_ptr();
    }
    kernel_.launch({.grid = dim3(ceil_div(packs_, std::int64_t{kThreads} * kUnroll), batch_.places),
                    .block = dim3(kThreads)},
                   arguments);
    return outputs;
  }

 private:
  ForeachBatch batch_;
  Kernel kernel_;
  std::int64_t packs_;
};

KernelSource source_of(const Case& c) {
  const ForeachBatch batch(c);
  return {.entry = "foreach_batched",
          .prelude = Prelude()
                         .type("Element", batch.tensor.dtype)
                         .code(std::string("#define FORMULA ") +
                               chain::function_named(c.op->name()).expression)
                         .constant("kLists", batch.lists)
                         .constant("kWidth", width_of(batch))
                         .constant("kThreads", kThreads)
                         .constant("kUnroll", kUnroll)
                         .text(),
          .file = embedded("kernels/foreach/batched.cu")};
}

class Batched final : public JitImplementation {
 public:
  Batched() : JitImplementation(__FILE__, {.name = "batched", .exact = true, .compiles = true}) {}

  bool supports(const Case& /*c*/) const override { return true; }

  Program program(const Case& c, const Configuration& /*configuration*/) const override {
    return {{source_of(c)},
            [&c](const Kernels& kernels) { return std::make_unique<BatchedPlan>(c, kernels[0]); }};
  }
};

const Registered<Batched> kRegistered({"foreach"});

}  // namespace
}  // namespace simmer::kernels::foreach
