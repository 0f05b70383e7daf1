// A step of Adam or AdamW on whole lists, with stock's bits. Stock launches 320 long blocks at a
// time, which leaves much of a large GPU idle. Here the blocks are short and a launch has many.
// Variant: T, kWidth, kThreads, kMaximizes, kUnscales.

#include "kernels/foreach/places.cuh"

struct AdamArguments {
  struct Place {
    void* tensors[4];  // parameters, gradients, their averages, and the averages of their squares
    const float* step;
    long long elements;
  };

  Places<Place> lists;
  const float* rate_tensor;  // if not null, it stands for `rate`
  const float* gradient_scale;
  const float* found_infinity;
  float rate;
  float beta1;
  float beta2;
  float decay;
  float epsilon;
};

#ifdef __CUDACC_RTC__

#include "kernels/cuda/words.cuh"

constexpr int kPerBlock = kThreads * kWidth;

// What all elements of a tensor have in common.
struct Factors {
  float step_size;
  float root_of_correction;
  float decay;
  float gradient_scale;
  bool is_skipped;
};

inline Factors factors_of(const AdamArguments& arguments, const float* step) {
  const float rate = arguments.rate_tensor != nullptr ? *arguments.rate_tensor : arguments.rate;
  return {rate / __fsub_rn(1, powf(arguments.beta1, *step)),
          sqrtf(__fsub_rn(1, powf(arguments.beta2, *step))), rate * arguments.decay,
          kUnscales ? *arguments.gradient_scale : 1,
          arguments.found_infinity != nullptr && *arguments.found_infinity == 1};
}

// Takes the step for kSize neighbours, and stores them at `offset`.
template <int kSize>
void update(const AdamArguments& arguments, const Factors& factors, void* const (&tensors)[4],
            long long offset, const Words<T, kSize> (&old)[4]) {
  float fresh[4][kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    const float unscaled = kUnscales ? old[1][i] / factors.gradient_scale : old[1][i];
    const float gradient = kMaximizes ? -unscaled : unscaled;
    const float square = __fmul_rn(gradient, gradient);
    const float average =
        fmaf(arguments.beta1, old[2][i], fmaf(-arguments.beta1, gradient, gradient));
    const float squares = fmaf(arguments.beta2, old[3][i], fmaf(-arguments.beta2, square, square));
    const float decayed =
        arguments.decay != 0 ? fmaf(-factors.decay, old[0][i], old[0][i]) : old[0][i];
    const float divisor = sqrtf(squares) / factors.root_of_correction + arguments.epsilon;
    fresh[0][i] = decayed - factors.step_size * average / divisor;
    fresh[1][i] = unscaled;
    fresh[2][i] = average;
    fresh[3][i] = squares;
  }
#pragma unroll
  for (int list = 0; list < 4; ++list) {
    if (list != 1 || kUnscales) {
      write<kSize>(static_cast<T*>(tensors[list]) + offset, [&](int i) { return fresh[list][i]; });
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    fused_adam(const __grid_constant__ AdamArguments arguments) {
  const int index = arguments.lists.of_block(blockIdx.x);
  const AdamArguments::Place& place = arguments.lists.places[index];
  const long long first = 1LL * (blockIdx.x - arguments.lists.first_blocks[index]) * kPerBlock;
  const int length = min(place.elements - first, 1LL * kPerBlock);
  unsigned long long addresses = 0;
#pragma unroll
  for (void* const tensor : place.tensors) {
    addresses |= reinterpret_cast<unsigned long long>(tensor);
  }
  const int packed = addresses % 16 == 0 ? length / kWidth * kWidth : 0;

  const int own_pack = threadIdx.x * kWidth;
  Words<T, kWidth> packs[4];
#pragma unroll
  for (int list = 0; list < 4; ++list) {
    packs[list].read_or_zeros(static_cast<const T*>(place.tensors[list]) + first + own_pack,
                              own_pack < packed);
  }
  // The powers take as long as several elements do, so one thread finds them while the loads run.
  __shared__ Factors shared;
  if (threadIdx.x == 0) {
    shared = factors_of(arguments, place.step);
  }
  __syncthreads();
  const Factors factors = shared;
  if (factors.is_skipped) {
    return;
  }
  if (own_pack < packed) {
    update(arguments, factors, place.tensors, first + own_pack, packs);
  }
  for (int own = packed + threadIdx.x; own < length; own += kThreads) {
    Words<T, 1> elements[4];
#pragma unroll
    for (int list = 0; list < 4; ++list) {
      elements[list].read(static_cast<const T*>(place.tensors[list]) + first + own);
    }
    update(arguments, factors, place.tensors, first + own, elements);
  }
}

#else

#include <algorithm>
#include <vector>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "references/ops/fused_adam.h"

namespace simmer::kernels::adam {
namespace {

static_assert(sizeof(AdamArguments) <= 4096);

const float* number_in(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<const float*>(tensor.const_data_ptr()) : nullptr;
}

void launch(const Kernel& kernel, const Call& call, int threads, std::int64_t per_block) {
  const AdamCall step(call);
  // All addresses come first, since asking for one may copy a tensor and run out of memory.
  std::vector<AdamArguments::Place> places(step.places());
  for (std::size_t i = 0; i < places.size(); ++i) {
    for (int list = 0; list < AdamCall::kSteps; ++list) {
      places[i].tensors[list] = step.at(list, i).mutable_data_ptr();
    }
    places[i].step = number_in(step.at(AdamCall::kSteps, i));
    places[i].elements = step.at(AdamCall::kParameters, i).numel();
  }
  const auto scalar = [&](AdamCall::Scalar which) {
    return static_cast<float>(call.scalars[which]);
  };
  AdamArguments arguments{.rate_tensor = number_in(step.option(AdamCall::kRateTensor)),
                          .gradient_scale = number_in(step.option(AdamCall::kGradientScale)),
                          .found_infinity = number_in(step.option(AdamCall::kFoundInfinity)),
                          .rate = scalar(AdamCall::kRate),
                          .beta1 = scalar(AdamCall::kBeta1),
                          .beta2 = scalar(AdamCall::kBeta2),
                          .decay = scalar(AdamCall::kDecay),
                          .epsilon = scalar(AdamCall::kEpsilon)};
  auto& lists = arguments.lists;
  for (const AdamArguments::Place& place : places) {
    lists.add(place, ceil_div(place.elements, per_block));
    if (lists.count == Places<AdamArguments::Place>::kMost || &place == &places.back()) {
      if (lists.blocks() > 0) {
        kernel.launch({dim3(lists.blocks()), dim3(threads)}, arguments);
      }
      lists.count = 0;
    }
  }
}

class Lists final : public JitImplementation {
 public:
  Lists() : JitImplementation(__FILE__, {.name = "lists", .exact = true, .compiles = true}) {}

  bool supports(const Case& /*c*/) const override { return true; }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"threads", 256}}, {{"threads", 512}}};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "threads") - 8};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const int threads = configuration.get("threads");
    const int width = kFullAlignment / c.inputs[0].element_size();
    const bool unscales = c.inputs[int{AdamCall::kLists} + AdamCall::kGradientScale].defined();
    Prelude prelude;
    prelude.type("T", c.inputs[0].dtype)
        .constant("kWidth", width)
        .constant("kThreads", threads)
        .constant("kMaximizes", c.attributes[AdamCall::kMaximizes])
        .constant("kUnscales", int{unscales});
    return launching({{"fused_adam", prelude.text(), embedded(__FILE__)}},
                     [=](const Call& call, Memory& /*memory*/, const Kernels& kernels) {
                       launch(kernels[0], call, threads, std::int64_t{threads} * width);
                       return Outputs();
                     });
  }
};

const Registered<Lists> kRegistered({"fused_adam"});

}  // namespace
}  // namespace simmer::kernels::adam

#endif
