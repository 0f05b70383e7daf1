#include "references/chain/texts.h"

#include <fmt/format.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <vector>

namespace simmer::chain {
namespace {

struct Texts {
  static constexpr std::size_t kMost = 1 << 16;

  static Texts& all() {
    static auto* const texts = new Texts;
    return *texts;
  }

  std::mutex mutex;
  std::map<std::string, std::int64_t, std::less<>> numbers;
  std::vector<std::string_view> texts{""};
};

}  // namespace

std::int64_t number_for(std::string_view text) {
  Texts& all = Texts::all();
  const std::scoped_lock lock(all.mutex);
  if (const auto known = all.numbers.find(text); known != all.numbers.end()) {
    return known->second;
  }
  if (all.texts.size() > Texts::kMost) {
    throw std::invalid_argument(fmt::format("a process takes {} chains at most", Texts::kMost));
  }
  const auto added = all.numbers.emplace(text, std::ssize(all.texts)).first;
  all.texts.emplace_back(added->first);
  return added->second;
}

std::string text_at(std::int64_t number) {
  Texts& all = Texts::all();
  const std::scoped_lock lock(all.mutex);
  return std::string(number > 0 && number < std::ssize(all.texts) ? all.texts[number] : "");
}

}  // namespace simmer::chain
