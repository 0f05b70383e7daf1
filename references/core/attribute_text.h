#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace simmer {

/// A second base for an op whose attributes stand for other things than integers.
class WithAttributeText {
 public:
  virtual ~WithAttributeText() = default;

  /// One word, the same in every process.
  virtual std::string text_of(std::size_t attribute, std::int64_t value) const = 0;
  /// The inverse. Throws std::invalid_argument.
  virtual std::int64_t value_of(std::size_t attribute, std::string_view text) const = 0;
};

}  // namespace simmer
