// Assembles an archive's members into samples: images in identity folders, or WebDataset's groups of fields.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "data/pack/sources/password.hpp"
#include "data/pack/sources/source.hpp"
#include "formats/archives/archive.hpp"

namespace throng::pack {

/// WebDataset splits a name at the first dot of its last part: "a/7.mask.png" has the key "a/7" and field ".mask.png".
std::string_view key_of(std::string_view name);
std::string field_of(std::string_view name);
bool is_label_file(std::string_view name);

/// Opens an archive's file, or starts its command.
ArchiveReader open_archive(const Source& source, const ReadRequest& request);
/// Reads the current member. Returns nothing for a file that is neither an image, nor named like one, nor a label.
std::optional<RawSample> read_member(ArchiveReader& archive, int64_t piece, bool names_only,
                                     DecryptionRecord& decryption);

enum class ArchiveLayout { kUnknown, kFolders, kWebDataset };

/// Members wait until the archive's layout is known.
class Assembler {
 public:
  Assembler(const Source& source, const ReadRequest& request, const Sink& sink);

  ArchiveLayout layout() const { return layout_; }
  void decide(ArchiveLayout layout);
  /// Takes an image or a label file.
  void add(RawSample&& member);
  /// Completes the sample whose fields are being collected.
  void flush();
  /// The archive has been seen to hold captions, which may be why its samples lack labels.
  void note_captions() { has_captions_ = true; }

 private:
  /// What the whole archive holds, for labels that do not lie next to their images.
  struct Contents {
    std::unordered_map<std::string, std::string> label_files;  ///< their bytes, by key
    std::unordered_set<std::string> image_keys;
  };

  void add_to_folder(RawSample&& member);
  void add_image(RawSample&& member);
  std::string find_label();
  const Contents* whole_archive();

  const Source& source_;
  const ReadRequest& request_;
  const Sink& sink_;
  std::string stem_;
  ArchiveLayout layout_ = ArchiveLayout::kUnknown;
  std::vector<RawSample> waiting_;
  std::optional<RawSample> sample_;  ///< the WebDataset sample whose fields are being collected
  bool has_image_ = false;
  bool has_captions_ = false;
  std::unordered_map<std::string, RawSample> label_files_;  ///< that sample's, by their field
  std::optional<Contents> contents_;
  std::string rule_said_;
};

}  // namespace throng::pack
