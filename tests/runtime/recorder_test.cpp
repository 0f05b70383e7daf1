#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_neg.h>
#include <ATen/ops/add.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/slice_backward.h>
#include <ATen/ops/where.h>
#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "runtime/fusion/anchor_memory.h"
#include "runtime/stand_in_device.h"
#include "support/row_sums.h"
#include "tuner/validation/validator.h"

namespace simmer::test {
namespace {

using at::Tensor;

/// A seeded program on a few tensors. One seed decides its ops, and another where something from
/// outside comes between them. It notes all that it reads.
class RandomProgram {
 public:
  RandomProgram(FusingJob& job, unsigned ops, unsigned events)
      : job_(job), ops_(ops), events_(events) {}

  std::vector<std::string> run() {
    for (int i = 0; i < 4; ++i) {
      pool_.push_back(filled({kRows, kColumns}, pick(3) == 0 ? at::kBFloat16 : at::kFloat));
    }
    weight_ = filled({4, kColumns}, at::kFloat);
    for (int step = 0; step < 16; ++step) {
      pick(10) < 7 ? compute() : rearrange();
      if (events_() % 8 == 0) {
        interrupt();
      }
    }
    pool_.push_back(weight_);
    pool_.insert(pool_.end(), statistics_.begin(), statistics_.end());
    for (const Tensor& tensor : pool_) {
      read(tensor);
    }
    return seen_;
  }

 private:
  static constexpr std::int64_t kRows = 16;
  static constexpr std::int64_t kColumns = 32;

  unsigned pick(std::size_t count) { return ops_() % count; }
  Tensor& any() { return pool_[pick(pool_.size())]; }
  /// With these, a fused multiply-add rounds as two ops do, so the CPU's kernels have one result.
  double number() { return std::array{0.5, -2.0, 1.0, -0.25}.at(pick(4)); }

  Tensor filled(c10::IntArrayRef sizes, at::ScalarType dtype) {
    Tensor tensor = at::empty(sizes, dtype);
    job_.pass_gate();
    const Bypass bypass;
    tensor.random_(-9, 9, generator_);
    return tensor;
  }

  Tensor other() {
    switch (pick(6)) {
      case 0:
        return filled({kColumns}, at::kFloat);
      case 1:
        return any().narrow(1, 0, 1);
      case 2:
        return any().narrow(0, 3, 1);
      default:
        return any();
    }
  }

  /// Stock refuses some of these for overlaps, and so must the recorder.
  void compute() try {
    const Tensor a = any();
    const Tensor b = other();
    const double scale = number();
    Tensor result;
    switch (pick(18)) {
      case 0:
        result = a.add(b, scale);
        break;
      case 1:
        result = a.mul(b).clamp(-99, 99);
        break;
      case 2:
        result = a.mul(scale).neg().relu();
        break;
      case 3:
        result = a.to(a.scalar_type() == at::kFloat ? at::kBFloat16 : at::kFloat);
        break;
      case 4:
        result = at::where(b.gt(0), a, a.div(scale));
        break;
      case 5:
        result = gradient_of(a);
        break;
      case 6:
        result = at::maximum(a.masked_fill(a.lt(b), scale), b);
        break;
      case 7:
        step_lists(scale);
        break;
      case 8:
        result = a.clone();
        break;
      case 9:
        result = a.mul(a.mul(b).mean(-1, true).abs().add_(1).clamp(1, 2));
        break;
      case 10:
        result = at::cat({a.narrow(1, 8, 24), b.expand_as(a).narrow(1, 0, 8)}, -1).mul(a);
        break;
      case 11:
        result = at::slice_backward(a.narrow(1, 0, 16), a.sizes(), 1, 8, 24, 1).add_(b);
        break;
      case 12:
        result = normalized(pick(2) == 0 ? a : a.mul(scale));
        break;
      case 13:
        result = normalized(a.to(at::kFloat, false, true).add_(b)).add(other()).to(at::kBFloat16);
        break;
      case 14:
        cast_weights();
        break;
      default:
        write(a, b, scale);
    }
    if (result.defined()) {
      any() = result;
    }
  } catch (const c10::Error& error) {
    seen_.emplace_back(error.what_without_backtrace());
  }

  void write(Tensor a, const Tensor& b, double scale) {
    // Stock allows a partial overlap with a strided view, but its result is then undefined.
    const Tensor source = a.is_alias_of(b) && !a.is_same(b) ? a : b;
    switch (pick(5)) {
      case 0:
        a.sub_(source, scale);
        break;
      case 1:
        a.narrow(0, 2, 4).mul_(scale);
        break;
      case 2:
        a.copy_(source);
        break;
      case 3:
        at::add_out(a, source.expand_as(a), source);
        break;
      default:
        a.narrow(1, 8, 8).fill_(scale);
    }
  }

  Tensor normalized(Tensor x) {
    if (x.scalar_type() != at::kFloat || !x.is_contiguous()) {
      x = x.to(at::kFloat, false, true, at::MemoryFormat::Contiguous);
    }
    const Tensor& source = any();
    const bool is_shared = source.scalar_type() == at::kFloat && source.stride(1) == 1;
    const Tensor weight = is_shared ? source.select(0, 1) : weight_.select(0, 0).clone();
    const Outputs results = job_.normalize(x, weight, pick(2) == 0);
    if (pick(2) == 0) {
      statistics_.push_back(results[1]);
    }
    return results[0];
  }

  /// As autograd does with the gradient of a weight's cast.
  static void accumulate(const Tensor& gradient, const Tensor& term) {
    const Tensor leaf = gradient.detach().requires_grad_();
    leaf.mutable_grad() = gradient;
    leaf.to(term.scalar_type(), false, true).backward(term);
  }

  /// These may overtake a run.
  void cast_weights() {
    const Tensor source = pick(2) == 0 ? weight_ : any().narrow(0, 4, 4);
    const Tensor cast = source.to(source.scalar_type() == at::kFloat ? at::kBFloat16 : at::kFloat);
    if (pick(4) == 0) {
      const fusion::Overtaker::InFunctionalOp as_in_padding;
      statistics_.push_back(at::empty(cast.sizes(), at::kInt).copy_(any().narrow(0, 0, 4)));
    } else if (pick(2) == 0) {
      statistics_.push_back(cast);
    } else {
      accumulate(pick(2) == 0 ? weight_ : any().narrow(0, 8, 4), cast);
    }
  }

  Tensor gradient_of(const Tensor& a) {
    const Tensor leaf = a.detach().requires_grad_();
    const Tensor rectified = leaf.mul(0.5).relu();
    rectified.mul(leaf).add(rectified).backward(a);
    return leaf.grad();
  }

  void step_lists(double scale) {
    const std::vector<Tensor> weights{any(), filled({5, 3}, at::kFloat)};
    const std::vector<Tensor> steps = at::_foreach_neg(weights);
    at::_foreach_mul_(steps, std::vector<at::Scalar>{scale, 2});
    at::_foreach_add_(weights, steps, scale);
    pool_.push_back(weights[0]);
    read(weights[1]);
  }

  void rearrange() {
    Tensor& tensor = any();
    switch (pick(5)) {
      case 0:
        tensor = any();
        break;
      case 1:
        tensor = any().detach();
        break;
      case 2:
        tensor = filled({kRows, 2 * kColumns}, at::kFloat).narrow(1, 8, kColumns);
        break;
      case 3:
        tensor = filled({kColumns, kRows}, at::kFloat).t();
        break;
      default:
        read_after_death();
    }
  }

  /// As an extension does that takes a temporary's address.
  void read_after_death() {
    Tensor temporary = any().mul(2);
    pool_.push_back(temporary.neg());
    const Tensor alias =
        at::from_blob(temporary.data_ptr(), {temporary.numel()}, temporary.dtype());
    temporary.reset();
    read(alias);
  }

  void interrupt() {
    const Tensor& tensor = pool_[events_() % pool_.size()];
    switch (events_() % 6) {
      case 0:
        read(tensor);
        break;
      case 1: {
        void* const address = tensor.data_ptr();
        job_.pass_gate();
        std::memset(address, 0, tensor.element_size());
        break;
      }
      case 2:
        std::thread([&] { job_.pass_gate(); }).join();
        break;
      case 3:
        job_.recorder.on_tick(), job_.recorder.on_tick();
        break;
      case 4:
        job_.device.current.handle = job_.device.current.handle == nullptr ? this : nullptr;
        break;
      default:
        tensor.neg().storage().set_data_ptr_noswap({nullptr, c10::kCPU});  // as resize_(0)
    }
  }

  void read(const Tensor& tensor) {
    job_.pass_gate();
    const Bypass bypass;
    // The sign of the CPU's maximum of two zeros depends on their place, and adding 0 drops it.
    const Tensor dense = tensor.add(0).contiguous();
    seen_.push_back(TensorSpec::of(tensor).text());
    seen_.emplace_back(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
  }

  FusingJob& job_;
  std::mt19937 ops_;
  std::mt19937 events_;
  at::Generator generator_ = at::detail::createCPUGenerator(1);
  std::vector<Tensor> pool_;
  Tensor weight_;
  std::vector<Tensor> statistics_;
  std::vector<std::string> seen_;
};

TEST(RandomPrograms, GiveTheBitsOfOpByOpExecution) {
  const Arena arena;
  std::int64_t fused_calls = 0;
  for (unsigned ops = 0; ops < 200;) {
    FusingJob job;  // anew, since it learns only so many chains
    for (const unsigned end = ops + 20; ops < end; ++ops) {
      for (unsigned events = 0; events < 6; ++events) {
        job.device.is_roomy = events != 4;
        job.is_on = false;
        const auto expected = RandomProgram(job, ops, events + ops).run();
        job.is_on = true;
        const auto found = RandomProgram(job, ops, events + ops).run();
        const auto [ours, stocks] = std::ranges::mismatch(found, expected);
        ASSERT_TRUE(ours == found.end())
            << "program " << ops << " " << events << " read " << testing::PrintToString(*ours)
            << " in place of " << testing::PrintToString(*stocks);
      }
    }
    fused_calls += job.job.counters().fused_calls.get();
  }
  EXPECT_GT(fused_calls, 5000);
}

class Recording : public testing::Test {
 protected:
  void SetUp() override {
    for (int i = 0; i < 2; ++i) {
      const Tensor result = three_ops();
      job.pass_gate();
    }
    InterpretedPlan::launches = InterpretedPlan::stores = InterpretedPlan::error = 0;
  }

  Tensor three_ops() const { return x.mul(3).neg().add(x); }

  /// Without the gate.
  static float peek(const Tensor& tensor) { return *tensor.const_data_ptr<float>(); }

  const Arena arena;
  const Tensor x = at::ones({64});
  FusingJob job;
};

TEST_F(Recording, AChainIsOneLaunchThatStoresOnlyWhatIsAlive) {
  const Tensor result = three_ops();
  EXPECT_EQ(InterpretedPlan::launches, 0);
  EXPECT_EQ(job.pass_gate(), 0);
  EXPECT_EQ(InterpretedPlan::launches, 1);
  EXPECT_EQ(InterpretedPlan::stores, 1);
  EXPECT_EQ(peek(result), -2);
  EXPECT_EQ(job.recorder.states().at(0)->c.text(),
            "f32[64,2,2,64] ops=t0=mul(x0,#);t1=neg(t0);r2=add(t1,x0,#)");
}

TEST_F(Recording, ItServesOtherSizesAndItsBeginnings) {
  const Tensor longer = at::ones({7, 11});
  job.pass_gate();
  const Tensor result = longer.mul(5).neg();
  job.pass_gate();
  EXPECT_EQ(InterpretedPlan::launches, 1);
  EXPECT_EQ(peek(result), -5);
}

class Fusing : public Recording {
 protected:
  /// Runs the ops until they are served. Returns their chain's case.
  std::string expect_one_launch(const auto& ops, int stores) {
    for (int i = 0; i < 3; ++i) {
      InterpretedPlan::launches = InterpretedPlan::stores = 0;
      const auto results = ops();
      job.pass_gate();
    }
    EXPECT_EQ(InterpretedPlan::launches, 1);
    EXPECT_EQ(InterpretedPlan::stores, stores);
    return job.recorder.states().back()->c.text();
  }

  Tensor ones(c10::IntArrayRef sizes) {
    Tensor made = at::ones(sizes);
    job.pass_gate();
    return made;
  }

  const Tensor rows = ones({2, 16, 64});
  const Tensor weight = ones({64});
};

TEST_F(Fusing, ANormInPlainOpsIsOneLaunch) {
  if (!kChainsAddRows) {
    GTEST_SKIP() << kWhyNoRowSums;
  }
  const auto norm = [&] { return weight.mul(rows.mul(rows.pow(2).mean(-1, true).abs().rsqrt())); };
  EXPECT_THAT(expect_one_launch(norm, 1),
              testing::EndsWith("ops=t0=pow_2(x0,#);t1:2=row_mean(t0);t2:2=abs(t1);"
                                "t3:2=rsqrt(t2);t4=mul(x0,t3);r5=mul(x1,t4)"));
}

TEST_F(Fusing, AnAnchorTakesInBothSidesWhileAWeightsCastOvertakes) {
  const auto layer = [&] {
    const Tensor normal = job.normalize(rows.add(rows), weight, false)[0];
    const Tensor cast = weight.to(at::kBFloat16);
    EXPECT_EQ(*cast.const_data_ptr<at::BFloat16>(), 1);
    const fusion::Overtaker::InFunctionalOp as_in_padding;
    EXPECT_EQ(*at::empty({4}, at::kLong).fill_(7).const_data_ptr<std::int64_t>(), 7);
    return normal.to(at::kBFloat16);
  };
  EXPECT_EQ(expect_one_launch(layer, 1),
            "f32[2048] f32[2,16,64] f32[64] none ops=t0=add(x0,x0,#);t1=layer_norm(t0);"
            "r2=to_bf16(t1) anchor=layer_norm/stand_in/rereads=0/dims=1/0/0:f32");
}

TEST_F(Fusing, AFlagIsNotRaisedBeforeTheOpsInFrontOfIt) {
  const Tensor flag = at::empty({1}, at::kInt);
  const Tensor result = three_ops();
  flag.fill_(1);
  EXPECT_EQ(peek(result), -2);
}

TEST_F(Fusing, ACatJoinsOpsOfAnotherLayout) {
  const Tensor heads = rows.transpose(0, 1);
  const auto rotate = [&] {
    const Tensor scaled = heads.mul(2);
    return scaled.add(at::cat({heads.narrow(2, 32, 32), heads.narrow(2, 0, 32)}, 2));
  };
  EXPECT_THAT(expect_one_launch(rotate, 1),
              testing::EndsWith("ops=t0=mul(x0,#);t1/3=cat(x1,x2);r2=add(t0,t1,#)"));
}

TEST_F(Fusing, AWholeOptimizerStepDoesNotWaitOnAnIdleDevice) {
  const std::vector<Tensor> weights{rows, weight};
  for (const bool idles : {true, true, true, false}) {
    job.device.idles = idles;
    const auto before = InterpretedPlan::launches.load();
    at::_foreach_mul_(weights, 0.5);
    at::_foreach_add_(weights, 1);
    const bool is_served = job.recorder.states().size() == 2;
    EXPECT_EQ(InterpretedPlan::launches - before, int{is_served && idles});
    job.pass_gate();
  }
  EXPECT_EQ(InterpretedPlan::launches, 2);
}

TEST(AnchorMemory, GivesUpWhatItPassedOverBeforeItWouldRaiseThePeak) {
  const Arena arena;
  TorchMemory memory(c10::kCPU);
  const TensorSpec spec = TensorSpec::contiguous(at::kFloat, {64});
  const void* const first = memory.output(spec).const_data_ptr();
  int asked = 0;
  const auto is_needed = [&](const fusion::Ranges& /*block*/) { return ++asked == 1; };
  bool is_roomy = true;
  const auto has_room = [&](std::int64_t /*bytes*/) { return is_roomy; };
  fusion::AnchorMemory own(memory, is_needed, has_room);
  const Tensor moved = own.output(spec);
  EXPECT_NE(moved.const_data_ptr(), first);
  is_roomy = false;
  EXPECT_EQ(own.output(spec).const_data_ptr(), first);
}

TEST_F(Recording, ItKeepsNothingAlive) {
  const Tensor product = x.mul(3);
  const Tensor result = product.neg();
  EXPECT_EQ(InterpretedPlan::launches, 0);
  for (const Tensor* tensor : {&x, &product, &result}) {
    EXPECT_EQ(tensor->use_count(), 1);
    EXPECT_EQ(tensor->storage().use_count(), 1);
  }
}

TEST_F(Recording, AnIdleDeviceGetsWhatIsHeldOnceOpsStopComing) {
  const Tensor result = three_ops();
  job.device.idles = false;
  EXPECT_TRUE(job.recorder.on_tick());
  EXPECT_TRUE(job.recorder.on_tick());
  EXPECT_EQ(InterpretedPlan::launches, 0);
  job.device.idles = true;
  EXPECT_FALSE(job.recorder.on_tick());
  EXPECT_EQ(peek(result), -2);
}

TEST_F(Recording, NothingIsHeldInACaptureOnForeignMemoryOrAfterTheEnd) {
  job.device.captures = true;
  EXPECT_EQ(peek(three_ops()), -2);
  job.device.captures = false;
  EXPECT_EQ(peek(at::from_blob(x.data_ptr(), {64}).mul(3)), 3);
  job.pass_gate();
  job.recorder.stop();
  EXPECT_EQ(peek(three_ops()), -2);
  EXPECT_EQ(InterpretedPlan::launches, 0);
}

TEST_F(Recording, AFailedLaunchFailsTheDriversNextCalls) {
  InterpretedPlan::error = 719;
  const Tensor result = three_ops();
  std::thread([&] { EXPECT_EQ(job.pass_gate(), 719); }).join();
  InterpretedPlan::error = 0;
  EXPECT_EQ(job.pass_gate(), 719);
}

TEST_F(Recording, AfterALongCalmItStillServesAndStillLearns) {
  const auto repeat = [&](std::int64_t times, const auto& ops) {
    for (std::int64_t i = 0; i < times; ++i) {
      const Tensor result = ops();
      job.pass_gate();
    }
  };
  repeat(fusion::Sampler::kOpsAfterNews + 10, [&] { return x.abs(); });
  repeat(1, [&] { return three_ops(); });
  EXPECT_EQ(InterpretedPlan::launches, 1);

  const auto new_ops = [&] { return x.abs().sign(); };
  repeat(10, new_ops);
  EXPECT_EQ(job.recorder.states().size(), 1);
  repeat(fusion::Sampler::kPeriod - fusion::Sampler::kOpsAfterNews, [&] { return x.abs(); });
  repeat(3, new_ops);
  EXPECT_EQ(InterpretedPlan::launches, 2);
}

TEST_F(Recording, ANeverRepeatingStreamStaysWithinItsBounds) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int run = 0; run < 1200; ++run) {
    const unsigned ops = random();
    for (int repeat = 0; repeat < 2; ++repeat) {
      Tensor value = x;
      for (int bit = 0; bit < 24; ++bit) {
        value = ((ops >> bit) & 1) != 0 ? value.abs() : value.sign();
      }
      job.pass_gate();
      ASSERT_EQ(peek(value), 1);
    }
  }
  EXPECT_EQ(job.recorder.states().size(), fusion::ChainTree::kMostChains);
}

TEST(InterpretedChains, PassTheirTrials) {
  const auto processor = tuner::make_processor(c10::kCPU);
  const std::atomic<bool> stopping = false;
  tuner::TrialContext context(*processor, stopping);
  for (const char* text :
       {"f32[8,16] bf16[8,16]:[0,1] -> #0 f16[8,16] ops=t0=mul(x0,x1);x0=neg(x0);y1=copy(t0)",
        "f32[8192] f32[] -> #0 "
        "ops=t0=foreach_mul_by_tensor(x0,x1);x0=foreach_neg(x0);r1=foreach_abs(t0)",
        "f32[4,4,32] f32[4,4,32]:[4,1,0] ops=t0=mul(x0,x1);r1:3=row_sum(t0);t2:2=mul(r1,x1);"
        "r3/2=mul(t0,t2)",
        "f32[8,40] f32[8,40] f32[8,40] ops=t0=cat(x0,x1);r1=slice_backward(x2);r2=mul(t0,r1)",
        "f32[96] f32[6,16] f32[16] none ops=t0=neg(x0);t1=layer_norm(t0);r2=mul(t1,x0) "
        "anchor=layer_norm/stand_in/rereads=1/dims=1/0/0:f32"}) {
    if (!exists_on_this_torch(text)) {
      continue;
    }
    const Bypass bypass;
    StandInNorm::get();
    const Case c = Case::parse(op_named("chain"), c10::kCPU, text);
    const auto breach = tuner::Validator(c, context, 1).on_generated_data(InterpretedPlan(c), true);
    EXPECT_FALSE(breach) << text << ": " << breach.value_or(tuner::Breach()).inequality;
  }
}

}  // namespace
}  // namespace simmer::test
