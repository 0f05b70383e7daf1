#include <cerrno>
#include <system_error>

#include "cache/line.h"
#include "fixture.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// While `error` is set, writes stop halfway and the file "bad.jsonl" cannot be read.
struct FaultyFileSystem : FileSystem {
  void read(const fs::path& file, const ChunkHandler& on_chunk) override {
    if (file.filename() == "bad.jsonl") {
      fail_if_set();
    }
    FileSystem::read(file, on_chunk);
  }

  void append(const fs::path& file, std::string_view bytes) override {
    ++appends;
    FileSystem::append(file, error == 0 ? bytes : bytes.substr(0, bytes.size() / 2));
    fail_if_set();
  }

  void fail_if_set() const {
    if (error != 0) {
      throw std::system_error(error, std::generic_category());
    }
  }

  int error = 0;
  int appends = 0;
};

class FaultTest : public CacheTest {
 protected:
  Store open_faulty(int error) {
    disk_->error = error;
    return open({.writable = folder_}, disk_);
  }

  void expect_one_message_for_writes(int error) {
    Store store = open_faulty(error);
    for (int attempt = 0; attempt < 20; ++attempt) {
      store.append(sample_record("a"));
    }
    EXPECT_THAT(store.load(), IsEmpty());
    EXPECT_THAT(trouble_, ElementsAre(HasSubstr(std::generic_category().message(error))));
    EXPECT_EQ(disk_->appends, 3);
  }

  std::shared_ptr<FaultyFileSystem> disk_ = std::make_shared<FaultyFileSystem>();
};

TEST_F(FaultTest, FullDisk) { expect_one_message_for_writes(ENOSPC); }

TEST_F(FaultTest, ReadOnlyFileSystem) { expect_one_message_for_writes(EROFS); }

TEST_F(FaultTest, StaleHandleOnWrite) { expect_one_message_for_writes(ESTALE); }

TEST_F(FaultTest, WritingResumesAfterAPassingFault) {
  Store store = open_faulty(0);
  store.append(sample_record("before"));
  disk_->error = ESTALE;
  store.append(sample_record("during"));
  disk_->error = 0;
  store.append(sample_record("after"));
  EXPECT_THAT(stored_cases(), ElementsAre("after", "before"));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("cannot write")));
}

TEST_F(FaultTest, StaleHandleOnReadLosesOneFile) {
  write_file("bad.jsonl", encode_line(sample_record("a")));
  write_file("good.jsonl", encode_line(sample_record("b")));
  Store store = open_faulty(ESTALE);
  EXPECT_THAT(store.load(), ElementsAre(sample_record("b")));
  EXPECT_THAT(store.load(), ElementsAre(sample_record("b")));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("bad.jsonl (Stale file handle)")));
}

TEST_F(FaultTest, FileDeletedAfterTheListingIsNoTrouble) {
  write_file("bad.jsonl", encode_line(sample_record("a")));
  EXPECT_THAT(open_faulty(ENOENT).load(), IsEmpty());
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(FaultTest, FolderThatCannotBeCreated) {
  write_file("file", "");
  open({.writable = folder_ / "file" / "cache"}).append(sample_record("a"));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("SIMMER_CACHE_DIR")));
}

}  // namespace
}  // namespace simmer::cache
