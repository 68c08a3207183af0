// Files built byte by byte. e2e/inputs_test.py covers those that NumPy itself writes.

#include <cstdint>
#include <random>
#include <utility>

#include "client/cli/files/result_file.h"
#include "client/cli/files/tensor_file.h"
#include "client/cli/models/model.h"
#include "tests/client/cli/fixtures.h"

namespace warpfold::cli {
namespace {

using test::Fails;
using test::IsInvalid;
using testing::ElementsAre;

absl::StatusOr<Array> Parse(const std::string& file, const std::optional<std::string>& key = {}) {
  return ReadTensor(SharedBytes::Own(file), key);
}

std::string RawNpy(const std::string& header, const std::string& data, char version = 1) {
  const std::string length = BytesOf<uint64_t>({header.size()}).substr(0, version == 1 ? 2 : 4);
  return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

std::string Npy(const std::string& descr, const std::string& shape, const std::string& data,
                char version = 1) {
  return RawNpy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }\n",
                data, version);
}

std::string Safetensors(const std::string& header, const std::string& data) {
  return BytesOf<uint64_t>({header.size()}) + header + data;
}

std::string OneTensor(const std::string& dtype, const std::string& shape,
                      const std::string& offsets, const std::string& data) {
  return Safetensors(R"({"t": {"dtype": ")" + dtype + R"(", "shape": )" + shape +
                         R"(, "data_offsets": )" + offsets + "}}",
                     data);
}

TEST(NpyTest, ReadsEachVersionWithoutCopying) {
  for (const char version : {'\1', '\2', '\3'}) {
    const auto file = SharedBytes::Own(Npy("'<i2'", "(1, 2)", BytesOf<int16_t>({-5, 7}), version));
    ASSERT_OK_AND_ASSIGN(const Array array, ReadTensor(file, {}));
    EXPECT_EQ(array.dtype, DType::kI16);
    EXPECT_EQ(array.layout, (Layout{{1, 2}}));
    EXPECT_THAT(Stored<int16_t>(array), ElementsAre(-5, 7));
    EXPECT_TRUE(Shares(array, file));
  }
  EXPECT_TRUE(IsInvalid(Parse(Npy("'<i2'", "()", "ab", 4)), "version 4"));
}

TEST(NpyTest, SwapsEachHalfOfABigEndianComplexNumber) {
  ASSERT_OK_AND_ASSIGN(const Array array,
                       Parse(Npy("'>c8'", "()", std::string("\x3f\x80\0\0\xc0\0\0\0", 8))));
  EXPECT_THAT(Stored<float>(array), ElementsAre(1.0F, -2.0F));
}

TEST(NpyTest, ReadsHeadersOfOtherWritersAndTurnsFortranOrderIntoStrides) {
  ASSERT_OK_AND_ASSIGN(
      const Array array,
      Parse(RawNpy(R"({"shape":(2L,3L),"fortran_order":True,"descr":"u1"})", "abcdef")));
  EXPECT_EQ(array.dtype, DType::kU8);
  EXPECT_EQ(array.layout, (Layout{{2, 3}, {1, 2}}));
}

TEST(NpyTest, NamesTypesThatAreNotNumbers) {
  for (const auto& [descr, words] : {std::pair{"'|O'", "pickled"},
                                     {"'<U3'", "strings"},
                                     {"'|S3'", "strings"},
                                     {"'<M8[ns]'", "datetimes"},
                                     {"'<V2'", "bfloat16"},
                                     {"'<f16'", "unsupported"},
                                     {"''", "unsupported"},
                                     {"[('a', '<f4')]", "structured"}}) {
    EXPECT_TRUE(IsInvalid(Parse(Npy(descr, "(0,)", "")), words));
  }
}

TEST(NpyTest, RefusesShapesThatTheFileCannotHold) {
  for (const auto& [shape, words] : {std::pair{"(3,)", "needs 24 bytes but only 8"},
                                     {"(288230376151711744,)", "truncated"},
                                     {"(4294967296, 4294967296)", "overflows"},
                                     {"(99999999999999999999,)", "expected an extent"},
                                     {"(-1,)", "expected an extent"},
                                     {"[1]", "expected a shape"}}) {
    EXPECT_TRUE(IsInvalid(Parse(Npy("'>f8'", shape, "12345678")), words));
  }
  EXPECT_TRUE(IsInvalid(Parse(RawNpy("{'descr': '<f4'}", "")), "needs descr, fortran_order"));
}

TEST(SafetensorsTest, ReadsAnUnalignedTensorByKeyWithoutCopying) {
  const auto file = SharedBytes::Own(Safetensors(
      R"({"__metadata__": {"format": "pt"},
          "mask": {"dtype": "BOOL", "shape": [], "data_offsets": [0, 1]},
          "dense/kernel.w:0": {"dtype": "F32", "shape": [2], "data_offsets": [1, 9]},
          "packed": {"dtype": "F4", "shape": [2], "data_offsets": [9, 10]}}   )",
      "\1" + BytesOf<float>({1.5, -2}) + "x"));
  ASSERT_OK_AND_ASSIGN(const Array array, ReadTensor(file, "dense/kernel.w:0"));
  EXPECT_THAT(Stored<float>(array), ElementsAre(1.5F, -2.0F));
  EXPECT_TRUE(Shares(array, file));

  EXPECT_TRUE(IsInvalid(ReadTensor(file, "packed"), "dtype 'F4' is not supported"));
  EXPECT_TRUE(IsInvalid(ReadTensor(file, {}), "keys are 'dense/kernel.w:0', 'mask', 'packed'"));
  EXPECT_TRUE(Fails(ReadTensor(file, "pack"), absl::StatusCode::kNotFound, "keys are 'packed'"));
}

TEST(SafetensorsTest, KnowsTheTypesThatNumPyLacks) {
  for (const auto& [name, dtype] : {std::pair{"BF16", DType::kBF16},
                                    {"F8_E4M3", DType::kF8E4M3},
                                    {"F8_E5M2", DType::kF8E5M2}}) {
    ASSERT_OK_AND_ASSIGN(const Array array, Parse(OneTensor(name, "[0, 4]", "[0, 0]", "")));
    EXPECT_EQ(array.dtype, dtype);
  }
}

TEST(SafetensorsTest, IsNotMistakenForAPickleWhenItsLengthLooksLikeOne) {
  std::string header = R"({"t": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}})";
  header.resize(0x0280, ' ');
  EXPECT_OK(Parse(Safetensors(header, "x")));
}

TEST(SafetensorsTest, RefusesHeadersThatDisagreeWithTheFile) {
  EXPECT_TRUE(IsInvalid(Parse(OneTensor("F32", "[2]", "[0, 8]", "1234")), "truncated"));
  EXPECT_TRUE(IsInvalid(Parse(OneTensor("F32", "[2]", "[0, 4]", "1234")), "needs 8 bytes"));
  EXPECT_TRUE(IsInvalid(Parse(OneTensor("F32", "[1]", "[4, 0]", "1234")), "rising pair"));
  EXPECT_TRUE(IsInvalid(Parse(OneTensor("U8", "[1]", "[0, 18446744073709551615]", "")), "pair"));
  EXPECT_TRUE(IsInvalid(Parse(OneTensor("U8", "[-1]", "[0, 0]", "")), "list of extents"));
  EXPECT_TRUE(
      IsInvalid(Parse(OneTensor("U8", "[4294967296, 4294967296]", "[0, 0]", "")), "overflows"));
  EXPECT_TRUE(IsInvalid(Parse(Safetensors(R"({"t": 3})", "")), "dtype is not a string"));
  EXPECT_TRUE(IsInvalid(Parse(Safetensors("{oops", "")), "not valid JSON"));
  EXPECT_TRUE(IsInvalid(Parse(Safetensors("{}", "")), "no tensors"));
  EXPECT_TRUE(IsInvalid(Parse(BytesOf<uint64_t>({uint64_t{1} << 50}) + "{}"), "100 MB"));
}

TEST(FormatTest, NamesFilesThatHoldNoTensor) {
  EXPECT_TRUE(IsInvalid(Parse(""), "empty"));
  EXPECT_TRUE(IsInvalid(Parse("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"));
  EXPECT_TRUE(IsInvalid(Parse("\x80\x04\x95 and so on"), "pickled"));
  EXPECT_TRUE(IsInvalid(Parse("\x1f\x8b\x08 and so on"), "gunzip"));
  EXPECT_TRUE(IsInvalid(Parse("a,b,c\n1,2,3\n"), "unknown format"));
  EXPECT_TRUE(IsInvalid(Parse(Npy("'|u1'", "()", "x"), "key"), "has no keys"));
}

class TensorFileTest : public ScratchTest {
 protected:
  // An archive whose one array, "a", holds the bytes "payload!".
  std::string Npz() const {
    const std::vector<Result> results = {{"a", {DType::kU8, {{8}}, "payload!"}}};
    EXPECT_OK(WriteResults(Path("sample.npz"), results));
    return Read("sample.npz");
  }

  std::vector<std::string> Samples() const {
    return {Npy("'>u2'", "(2, 2)", "payload!"), OneTensor("U8", "[8]", "[0, 8]", "payload!"),
            Npz()};
  }
};

TEST_F(TensorFileTest, ReadsAStoredArchiveEntryWithoutCopying) {
  const auto file = SharedBytes::Own(Npz());
  ASSERT_OK_AND_ASSIGN(const Array array, ReadTensor(file, {}));
  EXPECT_EQ(array.bytes.data, "payload!");
  EXPECT_TRUE(Shares(array, file));
}

TEST_F(TensorFileTest, VerifiesAnArchiveEntrysChecksum) {
  std::string file = Npz();
  file[file.find("payload!")] ^= 1;
  EXPECT_TRUE(IsInvalid(Parse(file), "CRC"));
}

TEST_F(TensorFileTest, CallsEveryPrefixOfAFileTruncated) {
  for (const std::string& file : Samples()) {
    ASSERT_OK(Parse(file));
    for (size_t size = 1; size < file.size(); ++size) {
      EXPECT_TRUE(IsInvalid(Parse(file.substr(0, size)), "truncated")) << size << " of " << file;
    }
  }
}

TEST_F(TensorFileTest, ADamagedFileGivesOneLineOrATensorWithinItsBytes) {
  std::mt19937 random(1);
  for (const std::string& sample : Samples()) {
    for (int trial = 0; trial < 3000; ++trial) {
      std::string file = sample;
      for (int k = 0; k < 2; ++k) file[random() % file.size()] = static_cast<char>(random());
      if (const absl::StatusOr<Array> array = Parse(file); array.ok()) {
        ASSERT_OK(CheckBounds(array->dtype, array->layout, array->bytes.data.size()));
      } else {
        ASSERT_EQ(array.status().message().find('\n'), absl::string_view::npos);
      }
    }
  }
}

TEST_F(TensorFileTest, SplitsAtTheLongestPathThatExists) {
  const std::string path = Write("run:12:00.npz", "");
  Write("run", "");
  EXPECT_THAT(LocateTensor(path).value(), testing::FieldsAre(path, std::nullopt));
  EXPECT_THAT(LocateTensor(path + ":w:0").value(), testing::FieldsAre(path, "w:0"));
  EXPECT_FALSE(LocateTensor(Path("absent.npz:w")));
}

TEST_F(TensorFileTest, AnErrorNamesTheFile) {
  EXPECT_TRUE(IsInvalid(ReadTensorFile({Write("a.npy", "")}), "a.npy': the file is empty"));
  EXPECT_TRUE(IsInvalid(ReadTensorFile({Path("")}), "directory"));
}

}  // namespace
}  // namespace warpfold::cli
