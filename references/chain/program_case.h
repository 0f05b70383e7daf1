// A program as a case of the op `chain`, and back.

#pragma once

#include <cstdint>

#include "references/chain/program.h"

namespace simmer::chain {

/// Throws std::invalid_argument for a case that is no valid program.
Program program_in(const Case& c);
/// A case that stands for all calls with about that many elements, a multiple of 256. With an
/// anchor, it has that anchor's elements.
Case representative_of(const Program& program, c10::Device device, std::int64_t elements);

/// The attributes of a chain's case.
enum Attribute : std::uint8_t { kOps, kAnchor };

/// The sizes of the loop in a chain's case.
c10::IntArrayRef loop_sizes(const Case& c);
/// Throws std::invalid_argument if an operand of the case has none. A window has the loop's sizes
/// in a case, and this gives all of it.
Access access_in(const Case& c, const TensorSpec& spec, bool is_window = false);

}  // namespace simmer::chain
