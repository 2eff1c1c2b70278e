// The zip that torch.export.save writes from PyTorch 2.9 on, with the members that throng-import adds. A file is not
// trusted: nothing in it is unpickled, and every tensor is checked to lie inside its member. docs/importing.md lists
// the members.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/archives/archive.hpp"
#include "formats/tensors/tensor_file.hpp"

namespace throng::pt2 {

constexpr const char* kDescriptionMember = "extra/throng.json";
constexpr const char* kTokenizerMember = "extra/throng_tokenizer.json";

/// The members that hold one graph, and the index of its constants.
struct GraphMembers {
  const char* graph;
  const char* constants;
  bool takes_tokens = false;  ///< in place of images
};

/// What PyTorch loads. From throng-import, it is the evaluation mode.
constexpr GraphMembers kMainGraph{"models/model.json", "data/constants/model_constants_config.json"};
constexpr GraphMembers kTrainingGraph{"extra/throng_training.json", "data/constants/training_constants_config.json"};
/// The text side of a two-tower model, in evaluation and in training mode.
constexpr GraphMembers kTextGraph{"extra/throng_text.json", "data/constants/text_constants_config.json", true};
constexpr GraphMembers kTextTrainingGraph{"extra/throng_text_training.json",
                                          "data/constants/text_training_constants_config.json", true};
constexpr const char* kWeightIndex = "data/weights/model_weights_config.json";

/// In the file's numbering.
enum class ScalarType : int64_t {
  // clang-format off
  kUInt8 = 1, kInt8, kInt16, kInt32, kInt64, kFloat16, kFloat32, kFloat64,
  kComplex32, kComplex64, kComplex128, kBool, kBFloat16,
  // clang-format on
};

/// Whether a tensor of the type can carry a gradient.
bool is_differentiable(ScalarType type);

/// Where a tensor lies in the archive.
struct Record {
  std::string member;
  ScalarType type = ScalarType::kFloat32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  ///< in elements
  Range bytes;                   ///< of the member, from the first element to the end of the last
  bool is_parameter = false;
  bool requires_grad = false;

  bool is_fp32_array() const { return type == ScalarType::kFloat32 && !bytes.empty(); }
  bool is_fp32_parameter() const { return is_parameter && is_fp32_array(); }
};

/// By the names that a module gives them.
using Records = std::map<std::string, Record>;

/// Whether `bytes` are a zip from torch.export.save of any version of PyTorch.
bool is_archive(std::string_view bytes);

/// It points into `zip`, which must outlive it. Every fault is an InputError that names the file as `what`.
class Archive {
 public:
  /// A *definition* is an archive that lacks the members of its fp32 parameters. It is what a checkpoint keeps.
  enum class Kind { kWhole, kDefinition };

  Archive(std::string_view zip, std::string what, Kind kind);

  const std::string& what() const { return what_; }
  bool has(const std::string& member) const { return members_.contains(member); }
  /// Checks the member's checksum.
  std::string_view bytes(const std::string& member) const;

  /// The state dict.
  const Records& weights() const { return weights_; }
  /// The tensors that are not in the state dict.
  Records constants(const GraphMembers& graph) const { return read_index(graph.constants); }

  /// The members that Throng and PyTorch read, but those of the fp32 parameters. The example inputs are a pickle, and
  /// are left empty.
  std::map<std::string, std::string_view> defining_members() const;

  [[noreturn]] void fail(std::string_view fault) const;

 private:
  Records read_index(const std::string& index) const;

  std::string what_;
  Kind kind_;
  std::map<std::string, ZipMember> members_;  ///< by their names below the zip's one top folder
  Records weights_;
};

/// The fp32 and int64 tensors of the state dict of `archive`, which is in `file`.
TensorFile state_dict(const Archive& archive, const MappedFile& file);

/// An archive's definition, as a zip. The members in `replaced` get that content.
std::string definition_of(const Archive& archive, const std::map<std::string, std::string>& replaced = {});

/// Writes `definition` with new `weights`, under every name of its state dict that they have, and with another
/// `description`. Tensors that share their memory share a member. Replaces `path` in one step.
void write_archive(const Path& path, const Archive& definition, const std::vector<NamedTensor>& weights,
                   std::string_view description);

}  // namespace throng::pt2
