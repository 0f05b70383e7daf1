#pragma once

#include "references/chain/row_sums.h"

namespace simmer::test {

using chain::exists_on_this_torch;
using chain::kChainsAddRows;

inline constexpr const char* kWhyNoRowSums = "this torch adds up rows in an order that chains lack";

}  // namespace simmer::test
