#include "support/Files.h"
#include "plan/json/PlanJson.h"
#include "runtime/plan/Example.h"

#include <array>
#include <csignal>
#include <filesystem>
#include <sys/resource.h>
#include <unistd.h>

namespace tpo::plan::example {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Files : public testing::Test {
protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  static std::string read(const std::string &path) { return readTextFile(path, 10, "note"); }
  static std::string readError(const std::string &path) {
    return errorOf([&] { read(path); });
  }
  [[nodiscard]] ptrdiff_t fileCount() const {
    return std::distance(fs::directory_iterator(folder), {});
  }

  const fs::path folder = fs::path(testing::TempDir()) / concat("tpo-files-", getpid());
  const std::string file = folder / "file";
};

class Pipe {
public:
  Pipe() { EXPECT_EQ(pipe(ends.data()), 0); }
  ~Pipe() { close(ends[0]); }

  /// Returns a path from which `text` can be read.
  std::string holding(std::string_view text) {
    writeFileAtomically(concat("/dev/fd/", ends[1]), text);
    close(ends[1]);
    return concat("/dev/fd/", ends[0]);
  }

private:
  std::array<int, 2> ends{};
};

TEST_F(Files, WritingReplacesAndKeepsPermissions) {
  writeFileAtomically(file, "longer");
  fs::permissions(file, fs::perms::owner_all);
  writeFileAtomically(file, "new");
  EXPECT_EQ(read(file), "new");
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fileCount(), 1);
}

TEST_F(Files, WritingFollowsALink) {
  writeFileAtomically(file, "old");
  fs::create_symlink(file, folder / "link");
  writeFileAtomically(folder / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read(file), "new");
}

TEST_F(Files, WriteThatFailsHalfwayLeavesTheOldFile) {
  writeFileAtomically(file, "old");
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tiny{4, usual.rlim_max};
  const auto usualHandler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const std::string message = errorOf([&] { writeFileAtomically(file, "too long"); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, usualHandler);
  EXPECT_EQ(message, "cannot write '" + file + "': File too large; choose another path");
  EXPECT_EQ(read(file), "old");
  EXPECT_EQ(fileCount(), 1);
}

TEST_F(Files, PathsThatCannotBeUsed) {
  EXPECT_EQ(readError(file),
            "cannot read note '" + file + "': No such file or directory; check the path");
  EXPECT_THAT(readError(folder), HasSubstr("Is a directory"));
  EXPECT_THAT(errorOf([&] { writeFileAtomically(folder, ""); }), HasSubstr("Is a directory"));
  EXPECT_THAT(errorOf([&] { writeFileAtomically(folder / "a" / "b", ""); }),
              HasSubstr("No such file or directory"));
}

TEST_F(Files, ByteOrderMarks) {
  writeFileAtomically(file, "\xEF\xBB\xBF{}");
  EXPECT_EQ(read(file), "{}");
  writeFileAtomically(file, "\xFF\xFE{");
  EXPECT_THAT(readError(file), HasSubstr("it is encoded as UTF-16; save it as UTF-8"));
}

TEST_F(Files, SizeLimitHoldsForFilesAndPipes) {
  writeFileAtomically(file, "eleven byte");
  EXPECT_THAT(readError(file), HasSubstr("larger than the limit of 10 bytes"));
  EXPECT_THAT(readError(Pipe().holding("eleven byte")), HasSubstr("larger than the limit"));
  EXPECT_EQ(read(Pipe().holding("ten bytes!")), "ten bytes!");
}

TEST_F(Files, LoadingAPlanNamesItsPath) {
  writeFileAtomically(file, "\xEF\xBB\xBF" + toJson(makePlan()));
  EXPECT_TRUE(loadPlan(file) == makePlan());
  writeFileAtomically(file, "{");
  EXPECT_THAT(errorOf([&] { loadPlan(file); }),
              testing::StartsWith(file + ": the JSON is cut off"));
}

} // namespace
} // namespace tpo::plan::example
