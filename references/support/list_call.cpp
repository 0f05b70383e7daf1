#include "references/support/list_call.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "references/core/overload.h"
#include "references/support/whole_lists.h"

namespace simmer {
namespace {

using at::Tensor;

/// Each launch leaves the memory idle for a moment, so a smaller batch gains nothing on stock.
constexpr std::int64_t kFewestElements = 1 << 24;
constexpr std::int64_t kEnoughElements = 1 << 25;

bool is_large(const Tensor& tensor) {
  return tensor.defined() &&
         has_enough(tensor.numel(), kFewestElements / ForeachBatch::kMostPlaces);
}

/// Whether stock converts the scalar to fp32 as a cast of its double does.
bool is_plain_number(const at::Scalar& scalar) {
  constexpr double kLargestExactInteger = 1 << 24;
  return !scalar.isSymbolic() && !scalar.isComplex() && !scalar.isBoolean() &&
         std::abs(scalar.toDouble()) <=
             (scalar.isFloatingPoint() ? std::numeric_limits<float>::max() : kLargestExactInteger);
}

bool is_uniform(const ListCall& call) {
  const auto has_versions = [](at::TensorList list) {
    return std::ranges::none_of(list, &Tensor::is_inference);
  };
  return whole_lists::are_alike(call.lists) && std::ranges::all_of(call.lists, has_versions) &&
         std::ranges::all_of(call.scalars, is_plain_number);
}

bool has_overlap(const ListCall& call) {
  std::vector<const Tensor*> tensors = whole_lists::addresses_of(call.lists);
  if (call.factor != nullptr) {
    tensors.push_back(call.factor);
  }
  return whole_lists::has_overlap(tensors, call.writes ? call.lists.front().size() : 0);
}

bool serve_batch(const Op& op, const ListCall& call, const ListCall::Places& places,
                 Outputs& outputs) {
  c10::SmallVector<const Tensor*, (ForeachBatch::kMostLists * ForeachBatch::kMostPlaces) + 1>
      inputs;
  c10::SmallVector<double, ForeachBatch::kMostPlaces> scalars;
  for (const at::TensorList list : call.lists) {
    for (const std::size_t place : places) {
      inputs.push_back(&list[place]);
    }
  }
  if (call.factor != nullptr) {
    inputs.push_back(call.factor);
  }
  for (const std::size_t place : places) {
    scalars.push_back(call.scalars.empty() ? 0
                                           : call.scalars[place % call.scalars.size()].toDouble());
  }
  const std::span<const Tensor* const> tensors(inputs.data(), inputs.size());
  const auto written = tensors.first(call.writes ? places.size() : 0);
  if (!router.serve(op, {tensors, written, {}, {scalars.data(), scalars.size()}}, outputs)) {
    return false;
  }
  if (call.bumps_versions) {
    for (const Tensor* tensor : written) {
      tensor->unsafeGetTensorImpl()->bump_version();
    }
  }
  return true;
}

}  // namespace

std::vector<ListCall::Places> ListCall::batches() const {
  const at::TensorList first = lists.front();
  if (std::ranges::none_of(first, is_large) || !is_uniform(*this) || has_overlap(*this)) {
    return {};
  }
  std::map<std::vector<std::int64_t>, Places> by_sizes;
  for (std::size_t place = 0; place < first.size(); ++place) {
    const auto is_aligned = [&](at::TensorList list) {
      return alignment_of(list[place].const_data_ptr()) == kFullAlignment;
    };
    if (is_large(first[place]) && first[place].is_contiguous() &&
        std::ranges::all_of(lists, is_aligned)) {
      by_sizes[first[place].sizes().vec()].push_back(place);
    }
  }
  // All batches of one size are equally long, so that they make one case.
  std::vector<Places> found;
  for (const auto& [sizes, places] : by_sizes) {
    const std::int64_t elements = first[places.front()].numel();
    const auto length = std::min<std::int64_t>(
        {((kEnoughElements - 1) / elements) + 1, ForeachBatch::kMostPlaces, std::ssize(places)});
    for (auto begin = places.begin();
         has_enough(length * elements, kFewestElements) && places.end() - begin >= length;
         begin += length) {
      found.emplace_back(begin, begin + length);
    }
  }
  return found;
}

std::vector<bool> ListCall::serve(const Op& op, std::vector<Tensor>& results) const {
  std::vector<bool> done;
  for (const Places& places : batches()) {
    Outputs outputs;
    if (!serve_batch(op, *this, places, outputs)) {
      continue;
    }
    done.resize(lists.front().size());
    for (std::size_t i = 0; i < places.size(); ++i) {
      done[places[i]] = true;
      if (!writes) {
        results.resize(done.size());
        results[places[i]] = std::move(outputs[i]);
      }
    }
  }
  return done;
}

}  // namespace simmer
