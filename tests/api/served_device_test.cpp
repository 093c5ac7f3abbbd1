// The target whose kernels a GPU gets, in builds that hold its own or others.
#include <gtest/gtest.h>

#include "formats/built_types.hpp"
#include "generated/targets.hpp"

namespace quantkernels::test {
namespace {

const ServedDevice* served(std::string_view device, std::string_view built) {
  return find_served(targets::served_devices, device,
                     [&](std::string_view target) { return lists(built, target); });
}

TEST(ServedDevices, PreferTheirOwnTarget) {
  EXPECT_EQ(served("sm_89", "sm_80;sm_86;sm_89")->target, "sm_89");
  EXPECT_EQ(served("sm_121", "sm_120;sm_121")->target, "sm_121");
}

TEST(ServedDevices, RunAnOlderMinorVersionsCodeAtTheirOwnSpeeds) {
  EXPECT_EQ(served("sm_89", "sm_80;sm_86")->target, "sm_86");
  EXPECT_EQ(served("sm_103", "sm_100")->target, "sm_100");
  EXPECT_EQ(served("sm_121", "sm_120")->target, "sm_120");
  EXPECT_LT(served("sm_121", "sm_120")->model.dram_rate,
            served("sm_120", "sm_120")->model.dram_rate);
}

TEST(ServedDevices, NameTheirOwnTargetIfNoCodeSuitsThem) {
  EXPECT_EQ(served("sm_86", "sm_80")->target, "sm_86") << "its tiles need more shared memory";
  EXPECT_EQ(served("sm_86", "sm_89")->target, "sm_86");
  EXPECT_EQ(served("sm_120", "sm_90;sm_100")->target, "sm_120");
  EXPECT_EQ(served("gfx1101", "gfx1100")->target, "gfx1101");
  EXPECT_EQ(served("sm_75", "sm_80"), nullptr);
}

}  // namespace
}  // namespace quantkernels::test
