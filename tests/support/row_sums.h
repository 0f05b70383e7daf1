#pragma once

#include <string_view>

#include "references/chain/row_sums.h"

namespace simmer::test {

inline constexpr bool kChainsAddRows = chain::can_add_rows(16, 32);
inline constexpr const char* kWhyNoRowSums = "this torch adds up rows in an order that chains lack";

/// Whether this torch has the chain, or the function of a chain, that has this text.
inline bool exists_on_this_torch(std::string_view text) {
  return kChainsAddRows || text.find("row_") == std::string_view::npos;
}

}  // namespace simmer::test
