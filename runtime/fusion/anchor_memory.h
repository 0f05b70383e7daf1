#pragma once

#include <c10/util/FunctionRef.h>

#include <utility>
#include <vector>

#include "references/core/memory.h"
#include "runtime/fusion/ranges.h"

namespace simmer::fusion {

/// Memory for an anchor's call. The allocator may hand out what a held launch still has to read. It
/// then keeps that block from the allocator while it lives, and asks again.
class AnchorMemory final : public Memory {
 public:
  static constexpr std::size_t kMostClashes = 6;

  AnchorMemory(Memory& memory, c10::function_ref<bool(const Ranges& block)> is_needed,
               c10::function_ref<bool(std::int64_t bytes)> has_room)
      : memory_(memory), is_needed_(is_needed), has_room_(has_room) {}

  at::Tensor output(const TensorSpec& spec) override {
    return allocate(outputs_, spec.span() * spec.element_size(),
                    [&] { return memory_.output(spec); });
  }

  c10::DataPtr scratch(std::int64_t bytes) override {
    return allocate(scratch_, bytes, [&] { return memory_.scratch(bytes); });
  }

  /// All that it has handed out.
  Ranges given;

 private:
  static const void* address_of(const at::Tensor& block) { return first_byte(block); }
  static const void* address_of(const c10::DataPtr& block) { return block.get(); }

  template <typename Block>
  Block allocate(std::vector<Block>& passed_over, std::int64_t bytes, const auto& take) {
    if (!(outputs_.empty() && scratch_.empty()) && !has_room_(bytes)) {
      outputs_.clear();  // or they would raise the job's peak
      scratch_.clear();
    }
    Block block = take();
    const auto ranges = [&] {
      Ranges own;
      own.add(address_of(block), bytes);
      return own;
    };
    try {
      while (bytes > 0 && passed_over.size() < kMostClashes && is_needed_(ranges()) &&
             has_room_(bytes)) {
        passed_over.push_back(std::exchange(block, take()));
      }
    } catch (const c10::OutOfMemoryError&) {
      passed_over.clear();  // the call goes without the chain
    }
    if (bytes > 0) {
      given.add(ranges());
    }
    return block;
  }

  Memory& memory_;
  c10::function_ref<bool(const Ranges&)> is_needed_;
  c10::function_ref<bool(std::int64_t)> has_room_;
  std::vector<at::Tensor> outputs_;
  std::vector<c10::DataPtr> scratch_;
};

}  // namespace simmer::fusion
