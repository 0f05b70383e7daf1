#include <map>
#include <optional>

#include "fixture.h"

namespace simmer::cache {
namespace {

using testing::ElementsAre;

class LocationsTest : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"SIMMER_CACHE_DIR", "SIMMER_CACHE_PATH", "XDG_CACHE_HOME", "HOME"}) {
      const char* value = std::getenv(name);
      saved_[name] = value == nullptr ? std::nullopt : std::optional<std::string>(value);
      ::unsetenv(name);
    }
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) {
      if (value) {
        ::setenv(name.c_str(), value->c_str(), 1);
      } else {
        ::unsetenv(name.c_str());
      }
    }
  }

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(LocationsTest, TheMostSpecificVariableNamesTheWritableCache) {
  EXPECT_EQ(locations_from_environment().writable, "");
  ::setenv("HOME", "/home/a", 1);
  ::setenv("XDG_CACHE_HOME", "relative", 1);
  EXPECT_EQ(locations_from_environment().writable, "/home/a/.cache/simmer");
  ::setenv("XDG_CACHE_HOME", "/caches", 1);
  EXPECT_EQ(locations_from_environment().writable, "/caches/simmer");
  ::setenv("SIMMER_CACHE_DIR", "mine", 1);
  EXPECT_EQ(locations_from_environment().writable, std::filesystem::current_path() / "mine");
}

TEST_F(LocationsTest, CachePathIsSplitAtColons) {
  ::setenv("SIMMER_CACHE_PATH", ":/a::/b c/d.jsonl:", 1);
  EXPECT_THAT(locations_from_environment().read_only, ElementsAre("/a", "/b c/d.jsonl"));
}

}  // namespace
}  // namespace simmer::cache
