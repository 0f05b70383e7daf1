#include "tuner/stats/progress.h"

#include <algorithm>

#include "tuner/stats/phrases.h"

namespace simmer::tuner {

bool Progress::Limiter::admits(std::int64_t tuned, double now) {
  constexpr double kLongestGapUs = 600 * kSecond;
  if (tuned == last_tuned || now < next_us) {
    return false;
  }
  last_tuned = tuned;
  next_us = now + gap_us;
  gap_us = std::min(2 * gap_us, kLongestGapUs);
  return true;
}

std::optional<std::string> Progress::line(std::size_t waiting, double now) {
  const std::int64_t tuned = counters_.cases_tuned.get();
  if (!(waiting > 0 ? busy_ : done_).admits(tuned, now)) {
    return std::nullopt;
  }
  return "tuned " + counted(tuned, "case") + ", " +
         (waiting > 0 ? std::to_string(waiting) : "none") + " waiting; so far it cost " +
         duration_text_ns(counters_.spent_ns.get()) + " and saved an estimated " +
         duration_text_ns(counters_.calls().saved_ns);
}

}  // namespace simmer::tuner
