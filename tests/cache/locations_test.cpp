#include <map>
#include <optional>

#include "fixture.h"

namespace simmer::cache {
namespace {

using testing::ElementsAre;

class LocationsTest : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"SIMMER_CACHE_DIR", "SIMMER_CACHE_PATH", "SIMMER_CACHE_LIMIT",
                             "XDG_CACHE_HOME", "HOME"}) {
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

TEST_F(LocationsTest, TheLimitTakesTheUsualSpellings) {
  EXPECT_EQ(locations_from_environment().limit_bytes, 256 << 20);
  for (const char* text : {"1536K", "1.5M", "1.5mb", " 1.5 MiB "}) {
    ::setenv("SIMMER_CACHE_LIMIT", text, 1);
    EXPECT_EQ(locations_from_environment().limit_bytes, 1536 << 10) << text;
  }
}

TEST_F(LocationsTest, AMistypedLimitEvictsNothing) {
  for (const char* text : {"512", "0M", "-1G", "1,5G", "nanG", "1e30T", "lots"}) {
    ::setenv("SIMMER_CACHE_LIMIT", text, 1);
    const Locations locations = locations_from_environment();
    EXPECT_EQ(locations.limit_bytes, UINT64_MAX);
    EXPECT_THAT(locations.complaint, testing::HasSubstr(text));
  }
}

}  // namespace
}  // namespace simmer::cache
