#include "runtime/serve/ranges.h"

#include <algorithm>

namespace simmer::runtime {

void watch_ranges(at::RecordFunctionCallback callback) {
  const auto is_same = [&](const auto& entry) {
    return entry.callback_.start() == callback.start();
  };
  if (std::ranges::none_of(at::get_record_function_tls_().sorted_tls_callbacks_, is_same)) {
    // Ops are in another scope, so they pay nothing for this.
    at::addThreadLocalCallback(callback.scopes({at::RecordScope::USER_SCOPE}));
  }
}

}  // namespace simmer::runtime
