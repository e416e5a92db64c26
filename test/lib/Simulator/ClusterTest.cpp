#include "Fixture.h"
#include "tpo/Simulator/StepCost.h"

#include <gmock/gmock.h>

#include <fstream>

namespace tpo {
namespace {

using testing::HasSubstr;

Cluster overriding(const std::string &keys) {
  return llvm::cantFail(parseCluster("version: 1\nbase: h100-sxm\n" + keys, "mine"));
}

std::string messageOf(llvm::Expected<Cluster> result) {
  return result ? "accepted" : llvm::toString(result.takeError());
}

std::string writeFile(const std::string &name, const std::string &contents) {
  const std::string path = testing::TempDir() + name;
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

TEST(ClusterTest, EveryBuiltinLoadsAndLargerCollectivesTakeLonger) {
  EXPECT_THAT(builtinClusterNames(), testing::UnorderedElementsAre(
                                         "a100-sxm", "h100-sxm", "h100-pcie", "h200", "h800", "h20",
                                         "l20", "l40s", "rtx-4090", "b200", "b300", "gb200",
                                         "gb300", "h100-500w", "a100-40gb", "a100-pcie", "a800"));
  for (const std::string &name : builtinClusterNames()) {
    const Cluster cluster = llvm::cantFail(loadCluster(name));
    EXPECT_EQ(cluster.name, name);
    for (const int ranks : {2, 3, 4, 6, 8, 16})
      for (int exponent = 21; exponent < 34; ++exponent) {
        const auto micros = [&](int power) {
          return collectiveMicros(cluster, plan::CollectiveKind::AllGather, ranks, 1LL << power);
        };
        EXPECT_LE(micros(exponent), micros(exponent + 1)) << name << " " << ranks;
      }
  }
}

TEST_F(RoundNumbers, StoredVersion1ProfileStillLoads) {
  EXPECT_EQ(cluster.memoryBytes, int64_t{2} << 30);
  EXPECT_EQ(cluster.gemm.tiles.size(), 2U);
  EXPECT_DOUBLE_EQ(cluster.topology.nics.gigabytesPerSecond(), 0.01);
  ASSERT_EQ(cluster.topology.curves.size(), 3U);
  EXPECT_EQ(cluster.topology.curves[0].group, (network::Group{4, 1}));
  EXPECT_EQ(cluster.topology.curves[2].group, (network::Group{8, 2}));
}

TEST(ClusterTest, BaseSuppliesWhatAProfileLeavesOut) {
  const Cluster base = llvm::cantFail(loadCluster("h100-sxm"));
  const Cluster cluster = overriding("peer_copy: {gb_per_s: 50}\nlink_scale: 0.7\n");
  EXPECT_EQ(cluster.peerCopy.gigabytesPerSecond, 50);
  EXPECT_EQ(cluster.linkScale, 0.7);
  EXPECT_EQ(cluster.peerCopy.latencyMicros, base.peerCopy.latencyMicros);
  EXPECT_EQ(cluster.topology.nodeLink.gigabytesPerSecond, 50);
  EXPECT_EQ(cluster.topology.curves.size(), base.topology.curves.size());
}

TEST(ClusterTest, CollectivesReplaceTheBasesWhole) {
  EXPECT_TRUE(overriding("collectives: {}").topology.curves.empty());
  const Cluster cluster = overriding("collectives: {all_gather: {2: [[8, 1]]}}");
  EXPECT_EQ(cluster.topology.curves.size(), 1U);
}

TEST(ClusterTest, AKindOfLinkDropsTheBasesFigures) {
  const network::Nics nics =
      overriding("network: {overlay_bytes: 50, line_rate: 10Gbps, kind: tcp}").topology.nics;
  EXPECT_EQ(nics.perNode, 1);
  EXPECT_DOUBLE_EQ(nics.gigabytesPerSecond(), 1.25 * 1398 / 1538);
  EXPECT_EQ(overriding("network: {line_rate: 200Gbps}").topology.nics.perNode, 8);
  EXPECT_EQ(overriding("node_link: {kind: pcie}").topology.nodeLink.inSwitchEfficiency, 0);
}

TEST(ClusterTest, OpensAReleasedProfile) {
  auto cluster = loadCluster(TPO_RELEASED_DIR "/calibrated.yaml");
  ASSERT_TRUE(static_cast<bool>(cluster)) << llvm::toString(cluster.takeError());
  EXPECT_EQ(cluster->multiprocessors, overriding("").multiprocessors);
  EXPECT_EQ(cluster->topology.nics.perNode, 8);
  EXPECT_DOUBLE_EQ(cluster->topology.nodeLink.inSwitchEfficiency, 0.82);
  EXPECT_NEAR(collectiveMicros(*cluster, plan::CollectiveKind::AllGather, 8, 1048576), 43.4406,
              1e-6);
}

TEST(ClusterTest, ReadsByteOrderMarkCrlfAndLatin1Comments) {
  const std::string path = writeFile(
      "windows.yaml", "\xEF\xBB\xBFversion: 1\r\n\r\nbase: h200\r\ngpu:\r\n  sms: 7 # caf\xE9\r\n");
  EXPECT_EQ(llvm::cantFail(loadCluster(path)).multiprocessors, 7);
}

TEST(ClusterTest, RefusesAnOversizedFile) {
  const std::string path = writeFile("huge.yaml", "version: 1\n" + std::string(1 << 20, '\n'));
  EXPECT_THAT(messageOf(loadCluster(path)), HasSubstr("limit"));
}

TEST(ClusterTest, KnowsAGpuByWholeWordsOfItsName) {
  for (const auto &[gpu, profile] : {std::pair("NVIDIA GB200", "gb200"),
                                     {"NVIDIA B300 SXM6 AC", "b300"},
                                     {"NVIDIA A100-SXM4-40GB", "a100-40gb"},
                                     {"NVIDIA A100-PCIE-40GB", "a100-pcie"},
                                     {"NVIDIA H100 NVL", "h100-pcie"},
                                     {"NVIDIA H200 NVL", ""},
                                     {"NVIDIA RTX A1000", ""}})
    EXPECT_EQ(builtinProfileFor(gpu), profile) << gpu;
}

TEST(ClusterTest, UnknownNameListsTheBuiltins) {
  EXPECT_EQ(messageOf(loadCluster("h100-smx")),
            "unknown cluster 'h100-smx'; give the path of a YAML profile, or one of a100-40gb, "
            "a100-pcie, a100-sxm, a800, b200, b300, gb200, gb300, h100-500w, h100-pcie, h100-sxm, "
            "h20, h200, h800, l20, "
            "l40s, rtx-4090 (the closest is h100-sxm)");
}

TEST(ClusterTest, TakesNamesAsPeopleTypeThem) {
  for (const auto &[typed, name] :
       {std::pair("H100", "h100-sxm"), std::pair("H100 PCIe", "h100-pcie"),
        std::pair("a100", "a100-sxm"), std::pair("4090", "rtx-4090"),
        std::pair("A100-80GB", "a100-sxm"), std::pair("A100-SXM4-40GB", "a100-40gb"),
        std::pair("NVIDIA H100 80GB HBM3", "h100-sxm")})
    EXPECT_EQ(llvm::cantFail(loadCluster(typed)).name, name);
}

TEST(ClusterTest, RefusesBadDocuments) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "line 1: key 'version' is missing; add 'version: 1'"},
      {"novelty: 1\nversion: 2",
       "line 2: version 2 is newer than this tpo, which reads version 1; upgrade tpo"},
      {"version: 1", "key 'gpus_per_node' is missing; add it, or start from a built-in profile "
                     "with 'base: NAME'"},
      {"version: 1\nbase: h101", "line 2: unknown base 'h101'; use one of a100-40gb, a100-pcie,"},
      {"version: 1\ngpu: {sms: 4", "line 2: not valid YAML ("},
      {"version: 1\n---\nversion: 1", "line 1: the file holds several YAML documents; keep one"},
      {std::string(100000, '['), "line 1: values are nested more than 16 deep; flatten them"},
  };
  for (const auto &[yaml, message] : cases)
    EXPECT_THAT(messageOf(parseCluster(yaml, "mine")),
                testing::StartsWith("cluster profile mine: " + message));
}

TEST(ClusterTest, RefusesBadKeysAndValues) {
  const std::pair<std::string, std::string> cases[] = {
      {"peer_copy: {gbps: 1}",
       "unknown key 'peer_copy.gbps'; use one of available, gb_per_s, latency_us, "
       "per_copy_us, per_flag_us (the closest is gb_per_s)"},
      {"training: {fp8_sped_up: 2}",
       "unknown key 'training.fp8_sped_up'; use one of sustained_share, fp8_speedup, fp4_speedup, "
       "host_gb_per_s, "
       "tuned_attention, portable_attention (the closest is fp8_speedup)"},
      {"base: h200", "key 'base' appears twice; remove one"},
      {"gpu: 8", "'gpu' must hold keys; write them as 'key: value'"},
      {"gpu: {sms: 1.5}", "'gpu.sms' cannot be '1.5'; give a whole number from 1 to 10000000"},
      {"link_scale: fast", "'link_scale' cannot be 'fast'; give a number from 0.001 to 1000"},
      {"link_scale: nan", "'link_scale' cannot be 'nan'; give a number from 0.001 to 1000"},
      {"link_scale: [1]",
       "'link_scale' cannot be empty or nested; give a number from 0.001 to 1000"},
      {"peer_copy: {gb_per_s: 350e9}",
       "'peer_copy.gb_per_s' cannot be '350e9'; give a number from 0.001 to 1000000"},
      {"gemm: {tiles: [[128, 256]]}",
       "'gemm.tiles' is not a table; give a list of one or more [rows, columns, efficiency]"},
      {"collectives: {all_gather: {2: [[9, 1], [8, 2]]}}",
       "the sizes in 'collectives.all_gather.2' do not rise; sort them"},
      {"network: {kind: wifi}",
       "'network.kind' cannot be 'wifi'; use one of infiniband, roce, tcp"},
      {"network: {line_rate: 400}",
       "'network.line_rate' cannot be '400', which has no unit that tells bits from bytes; use "
       "Gbit/s, Gbps or Gb/s for bits, and GB/s or GiB/s for bytes"},
      {"link_scale: *other", "aliases and block text are not supported; write the value out"},
  };
  for (const auto &[yaml, message] : cases)
    EXPECT_EQ(messageOf(parseCluster("version: 1\nbase: h100-sxm\n" + yaml, "mine")),
              "cluster profile mine: line 3: " + message);
}

} // namespace
} // namespace tpo
