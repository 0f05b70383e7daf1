#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// Numbers that stand for texts within this process, as a case's attributes must. Thread-safe.
namespace simmer::chain {

/// Never 0. Throws std::invalid_argument past a limit.
std::int64_t number_for(std::string_view text);
/// Empty for a number that stands for none.
std::string text_at(std::int64_t number);

}  // namespace simmer::chain
