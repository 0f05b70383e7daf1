// The Euclidean norms of a list's tensors, added in stock's order. Stock launches 320 blocks at a
// time, with one load in flight for each thread. Variant: T.

#include "kernels/foreach/places.cuh"

struct NormArguments {
  // These three fix the order of the sums, and are stock's.
  static constexpr int kThreads = 512;
  static constexpr int kLanes = 4;
  static constexpr int kChunk = 65536;

  struct Place {
    const void* tensor;
    void* norm;
    long long elements;
  };

  Places<Place> list;
  float* sums;  // one for each block of norm_chunks
};

#ifdef __CUDACC_RTC__

#include "kernels/cuda/words.cuh"

constexpr int kThreads = NormArguments::kThreads;
constexpr int kLanes = NormArguments::kLanes;
constexpr int kChunk = NormArguments::kChunk;

// Each thread has kLanes sums, and they take their terms kSize neighbours at a time.
template <int kSize>
void add_squares(float (&sums)[kLanes], const T* chunk, int length) {
  constexpr int kLoads = 2 * kLanes;
  for (int first = threadIdx.x * kSize; first < length; first += kLoads * kThreads * kSize) {
    Words<T, kSize> terms[kLoads];
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      const int own = first + k * kThreads * kSize;
      terms[k].read_or_zeros(chunk + own, own < length);
    }
#pragma unroll
    for (int i = 0; i < kLoads * kSize; ++i) {
      const float term = terms[i / kSize][i % kSize];
      sums[i % kLanes] = fmaf(term, term, sums[i % kLanes]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    norm_chunks(const __grid_constant__ NormArguments arguments) {
  const int index = arguments.list.of_block(blockIdx.x);
  const NormArguments::Place& place = arguments.list.places[index];
  const long long first = 1LL * (blockIdx.x - arguments.list.first_blocks[index]) * kChunk;
  const T* const chunk = static_cast<const T*>(place.tensor) + first;
  const int length = min(place.elements - first, 1LL * kChunk);
  float sums[kLanes] = {};
  if (place.elements % kLanes == 0 &&
      reinterpret_cast<unsigned long long>(chunk) % (kLanes * sizeof(T)) == 0) {
    add_squares<kLanes>(sums, chunk, length);
  } else {
    add_squares<1>(sums, chunk, length);
  }
  const float sum = reduce<kThreads>(sums[0] + sums[1] + sums[2] + sums[3], Add());
  if (threadIdx.x == 0) {
    arguments.sums[blockIdx.x] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    norm_totals(const __grid_constant__ NormArguments arguments) {
  float sum = 0;
  for (unsigned chunk = arguments.list.first_blocks[blockIdx.x] + threadIdx.x;
       chunk < arguments.list.first_blocks[blockIdx.x + 1]; chunk += kThreads) {
    sum += arguments.sums[chunk];
  }
  sum = reduce<kThreads>(sum, Add());
  if (threadIdx.x == 0) {
    *static_cast<T*>(arguments.list.places[blockIdx.x].norm) = from_float<T>(sqrtf(sum));
  }
}

#else

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"

namespace simmer::kernels::norm {
namespace {

static_assert(sizeof(NormArguments) <= 4096);

Outputs launch(const Call& call, Memory& memory, const Kernels& kernels) {
  constexpr auto kMostPlaces = Places<NormArguments::Place>::kMost;
  const TensorSpec number = TensorSpec::contiguous(call.inputs[0]->scalar_type(), {});
  Outputs norms;
  norms.reserve(call.inputs.size());
  NormArguments arguments{};
  auto& list = arguments.list;
  for (const at::Tensor* const& tensor : call.inputs) {
    list.add({tensor->const_data_ptr(),
              norms.emplace_back(memory.output(number)).mutable_data_ptr(), tensor->numel()},
             ceil_div(tensor->numel(), NormArguments::kChunk));
    if (list.count == kMostPlaces || &tensor == &call.inputs.back()) {
      const c10::DataPtr sums = memory.scratch((list.blocks() + 1) * std::int64_t{sizeof(float)});
      arguments.sums = static_cast<float*>(sums.get());
      if (list.blocks() > 0) {
        kernels[0].launch({dim3(list.blocks()), dim3(NormArguments::kThreads)}, arguments);
      }
      kernels[1].launch({dim3(list.count), dim3(NormArguments::kThreads)}, arguments);
      list.count = 0;
    }
  }
  return norms;
}

class Lists final : public JitImplementation {
 public:
  Lists() : JitImplementation(__FILE__, {.name = "lists", .exact = true, .compiles = true}) {}

  bool supports(const Case& /*c*/) const override { return true; }

  Program program(const Case& c, const Configuration& /*configuration*/) const override {
    const std::string prelude = Prelude().type("T", c.inputs[0].dtype).text();
    const SourceFile file = embedded(__FILE__);
    return launching({{"norm_chunks", prelude, file}, {"norm_totals", prelude, file}}, &launch);
  }
};

const Registered<Lists> kRegistered({"foreach_norm"});

}  // namespace
}  // namespace simmer::kernels::norm

#endif
