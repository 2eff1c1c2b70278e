#include "formats/archives/foreign_formats.hpp"

#include <array>
#include <string>

#include "core/text.hpp"

namespace throng {
namespace {

constexpr std::string_view kExport = "Write its images out as identity folders, WebDataset shards or Parquet.";
constexpr std::string_view kNoTfRecord =
    "Write its images out as identity folders, WebDataset shards or Parquet. img2dataset does so with "
    "--output_format webdataset.";
constexpr std::string_view kUnpack = "Unpack it, or make a tar or zip file of it.";
constexpr std::string_view kToCsv = "Save its paths, and their labels or captions, as CSV.";

struct Signs {
  ForeignFormat format;
  std::string_view in_name;    ///< how the name ends; empty if it does not tell
  std::string_view signature;  ///< likewise
  size_t offset = 0;           ///< of the signature
};

constexpr auto kSigns = std::to_array<Signs>({
    {{"an LMDB database", kExport}, ".mdb", "\xDE\xC0\xEF\xBE", 16},
    {{"a LevelDB database", kExport}, ".ldb", ""},
    {{"an SQLite database", kExport}, ".sqlite", "SQLite format 3"},
    {{"a TFRecord file", kNoTfRecord}, ".tfrecord", ""},
    {{"a TFRecord file", kNoTfRecord}, ".tfrecords", ""},
    {{"an FFCV file", kExport}, ".beton", ""},
    {{"a MosaicML shard", kExport}, ".mds", ""},
    {{"an Arrow file", "Save it with .to_parquet()."}, ".arrow", "ARROW1"},
    {{"an HDF5 file", kExport}, ".h5", "\x89HDF"},
    {{"a MATLAB file", kExport}, ".mat", "MATLAB "},
    {{"a NumPy array", kExport}, ".npy", "\x93NUMPY"},
    {{"a NumPy archive", kExport}, ".npz", ""},
    {{"a Python pickle", kExport}, ".pkl", "\x80\x02"},
    {{"a Python pickle", kExport}, ".pickle", "\x80\x03"},
    {{"a Python pickle", kExport}, "", "\x80\x04"},
    {{"a Python pickle", kExport}, "", "\x80\x05"},
    {{"a PyTorch file", kExport}, ".pt", ""},
    {{"a 7-Zip archive", kUnpack}, ".7z", "7z\xBC\xAF"},
    {{"a RAR archive", kUnpack}, ".rar", "Rar!\x1A"},
    {{"a SquashFS image", kUnpack}, ".sqfs", "hsqs"},
    {{"a video", "Write its frames out as images."}, ".mp4", "ftypisom", 4},
    {{"a video", "Write its frames out as images."}, ".avi", "AVI LIST", 8},
    {{"a spreadsheet", kToCsv}, ".xlsx", ""},
    {{"a spreadsheet", kToCsv}, ".ods", ""},
    {{"a spreadsheet", kToCsv}, ".xls", "\xD0\xCF\x11\xE0"},
    {{"JSON", kToCsv}, ".jsonl", ""},
    {{"JSON", kToCsv}, ".json", ""},
});

}  // namespace

std::optional<ForeignFormat> foreign_format(std::string_view file_name, std::string_view head) {
  for (const Signs& signs : kSigns) {
    const bool has_room = !signs.signature.empty() && head.size() > signs.offset;
    if (has_room && head.substr(signs.offset).starts_with(signs.signature)) return signs.format;
  }
  std::string name = lower_case(file_name);
  // TensorFlow's shards are named as in train.tfrecord-00001-of-00064.
  if (const size_t at = name.find(".tfrecord-"); at != std::string::npos) name.resize(name.find('-', at));
  for (const Signs& signs : kSigns) {
    if (!signs.in_name.empty() && name.ends_with(signs.in_name)) return signs.format;
  }
  return std::nullopt;
}

}  // namespace throng
