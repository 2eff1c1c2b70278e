#include <fstream>
#include <numeric>

#include "formats/bytes/byte_reader.hpp"
#include "formats/tensors/safetensors.hpp"
#include "formats/tensors/torch_file.hpp"
#include "support/fixture.hpp"
#include "support/mutate.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;

Path golden(const std::string& name) { return Path("tests/golden/pickles") / name; }

std::vector<float> values_of(const TensorFile& file, const StoredTensor& tensor) {
  std::vector<float> values(tensor.elements());
  file.read(tensor, {0, tensor.rows()}, values);
  return values;
}

/// Opens `bytes` as a file and reads all that it holds.
void read_all(const std::string& bytes) {
  static const Path path = scratch_folder() / "x.pt";
  std::ofstream(path, std::ios::binary) << bytes;
  const TensorFile file = open_tensor_file(path, "the weights");
  for (const StoredTensor& tensor : file.tensors) {
    if (tensor.type == StoredType::kOther) continue;
    ASSERT_LE(tensor.offset + *extent_bytes(tensor), std::ssize(bytes));
    values_of(file, tensor);
  }
}

auto reading(std::string bytes) {
  return [bytes = std::move(bytes)] { read_all(bytes); };
}

class TensorFiles : public testing::TestWithParam<const char*> {
 protected:
  const StoredTensor& at(const std::string& name) const {
    require(file_.find(name) != nullptr, name.c_str());
    return *file_.find(name);
  }
  std::vector<float> values(const std::string& name) const { return values_of(file_, at(name)); }

  TensorFile file_ = open_tensor_file(golden(GetParam()), "the weights");
};

INSTANTIATE_TEST_SUITE_P(Golden, TensorFiles,
                         testing::Values("zip.pt", "zip_protocol5.pt", "legacy.pt", "flat.safetensors"));

TEST_P(TensorFiles, ReadEveryType) {
  std::vector<float> expected(24);
  std::iota(expected.begin(), expected.end(), 0.0F);
  for (const char* name : {"float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8", "uint8"}) {
    EXPECT_THAT(at(name).shape, ElementsAre(2, 3, 4)) << name;
    EXPECT_EQ(values(name), expected) << name;
  }
  EXPECT_THAT(values("scalar"), ElementsAre(7));
  EXPECT_THAT(values("empty"), ElementsAre());
  EXPECT_THAT([&] { values("complex"); }, fails_with("\"complex\"", "float32"));
}

TEST_P(TensorFiles, ReadViewsAndSomeRows) {
  EXPECT_THAT(values("sliced"), ElementsAre(16, 18, 20, 22));
  std::vector<float> rows(12);
  file_.read(at("permuted"), {1, 3}, rows);
  EXPECT_THAT(rows, ElementsAre(1, 5, 9, 13, 17, 21, 2, 6, 10, 14, 18, 22));
}

TEST_P(TensorFiles, AreReadOrRefusedAfterAnyDamage) {
  const std::string bytes(file_.file.bytes());
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    try {
      read_all(mutated(bytes, trial));
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
  EXPECT_THAT(reading(bytes.substr(0, bytes.size() - 1 - (bytes.starts_with("PK") ? 21 : 0))), fails_with("damaged"));
}

TEST(TorchFile, FindsTensorsInContainersAndModulesButNotInOtherObjects) {
  for (const char* name : {"zip.pt", "legacy.pt"}) {
    const TensorFile file = open_tensor_file(golden(name), "the weights");
    ASSERT_EQ(file.tensors.size(), 15);
    EXPECT_EQ(file.tensors.front().name, "float32");
    EXPECT_EQ(file.tensors.back().name, "nested.3.0.0.weight");
    EXPECT_THAT(values_of(file, file.tensors.back()), ElementsAre(0.25, 0.25));
  }
}

TEST(TorchFile, NoticesAFlippedBit) {
  const TensorFile file = open_tensor_file(golden("zip.pt"), "the weights");
  std::string bytes(file.file.bytes());
  bytes[file.find("float16")->offset + 5] ^= 1;
  EXPECT_THAT(reading(bytes), fails_with("\"float16\" fails its checksum"));
}

TEST(TorchFile, BoundsTheSearch) {
  const std::string start = read_file(golden("legacy.pt"), "the weights").substr(0, 15) + "N.N.";
  EXPECT_THAT(reading(start + "N" + std::string(100, '\x85') + ".]."), fails_with("too deeply"));
  std::string doubling = "N";
  for (int level = 0; level < 40; ++level) doubling += "2\x86";
  EXPECT_THAT(reading(start + doubling + ".]."), fails_with("too many values"));
}

TEST(TensorFile, SaysWhatAWrongFileIs) {
  EXPECT_THAT(reading(""), fails_with("x.pt", "empty"));
  EXPECT_THAT(reading("version https://git-lfs.github.com/spec/v1\n"), fails_with("git lfs pull"));
  EXPECT_THAT(reading("<!DOCTYPE html>"), fails_with("web page"));
  EXPECT_THAT([] { open_tensor_file("tests", "the weights"); }, fails_with("the weights tests", "folder"));
}

TEST(Safetensors, RefusesAnIndexThatDoesNotFitTheData) {
  const auto with = [](const std::string& entry) {
    const std::string index = R"({"w":{"dtype":"F32",)" + entry + "}}";
    std::string bytes;
    append_little_endian<uint64_t>(bytes, index.size());
    return reading(bytes + index + std::string(8, '\0'));
  };
  EXPECT_NO_THROW(with(R"("shape":[2],"data_offsets":[0,8])")());
  EXPECT_THAT(with(R"("shape":[3],"data_offsets":[0,8])"), fails_with("\"w\" does not match"));
  EXPECT_THAT(with(R"("shape":[3],"data_offsets":[0,12])"), fails_with("ends before"));
  EXPECT_THAT(with(R"("shape":[4611686018427387906],"data_offsets":[0,8])"), fails_with("does not match"));
  EXPECT_THAT(with(R"("shape":[-2],"data_offsets":[0,8])"), fails_with("bad number"));
  EXPECT_THAT(with(R"("shape":[2])"), fails_with("not that of a safetensors"));
}

TEST(TensorFile, ReadsBackWhatWasWritten) {
  const Path path = scratch_folder() / "weights";
  const Metadata metadata = {{"colour_order", "BGR"}, {"format", "pt"}};
  for (int trial = 0; trial < 20; ++trial) {
    const Random random(1, "shapes", trial);
    StoredTensor shaped;
    for (int64_t axis = random.below(0, 5); axis > 0; --axis) shaped.shape.push_back(random.below(axis, 6));
    std::vector<float> values(shaped.elements());
    for (size_t i = 0; i < values.size(); ++i) values[i] = random.normal(10 + i);
    const std::vector<int64_t> count = {static_cast<int64_t>(random.bits(9))};
    for (const auto write : {write_torch_file, write_safetensors}) {
      write(path, {{"a.\u00e9", shaped.shape, host_buffer(values)}, {"count", {}, host_buffer(count)}}, metadata);
      const TensorFile file = open_tensor_file(path, "the weights");
      ASSERT_EQ(file.tensors.size(), 2);
      EXPECT_EQ(file.metadata, metadata);
      EXPECT_EQ(file.find("a.\u00e9")->shape, shaped.shape);
      EXPECT_EQ(values_of(file, *file.find("a.\u00e9")), values);
      std::vector<int64_t> read(1);
      file.read(*file.find("count"), {0, 1}, read);
      EXPECT_EQ(read, count);
    }
  }
}

}  // namespace
}  // namespace throng::test
