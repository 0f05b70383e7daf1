#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace simmer {

/// The non-empty parts of `text` between separators.
std::vector<std::string_view> split(std::string_view text, char separator);

/// What stands before and after the first separator; without one, `text` and nothing.
std::pair<std::string_view, std::string_view> split_once(std::string_view text, char separator);

/// Throws std::invalid_argument unless all of `text` is one integer.
std::int64_t parse_integer(std::string_view text);

}  // namespace simmer
