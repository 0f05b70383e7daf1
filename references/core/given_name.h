// A user's op may be given the name of one of Simmer's, since each version has more of those. It is
// registered under a prefix then, and wherever the user names an op, that name means theirs.

#pragma once

#include <string>

#include "references/core/overload.h"
#include "references/core/registry.h"

namespace simmer {

inline constexpr const char* kUsersPrefix = "user_";

inline std::string given_name(const Op& op) {
  const Overloads& overloads = op.declaration().overloads;
  return op.name().starts_with(kUsersPrefix) && !overloads.empty() ? overloads.front()->name()
                                                                   : op.name();
}

/// Null if there is none.
inline const Op* op_given(const Registry& registry, const std::string& name) {
  const Op* const users = registry.find_op(kUsersPrefix + name);
  return users != nullptr && given_name(*users) == name ? users : registry.find_op(name);
}

}  // namespace simmer
