// Reads a tar or zip of identity folders, or a WebDataset shard. The archive's first files show which it is.
#include <algorithm>
#include <optional>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "data/pack/sources/password.hpp"
#include "data/pack/sources/source.hpp"
#include "formats/archives/archive.hpp"
#include "formats/archives/names.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kPieceMembers = 256;
constexpr int64_t kMembersThatShowTheLayout = 32;
constexpr size_t kMaxLabelBytes = 1024;

/// WebDataset splits a name at the first dot of its last part: "a/7.mask.png" has the key "a/7" and field ".mask.png".
std::string_view key_of(std::string_view name) { return name.substr(0, name.find('.', name.rfind('/') + 1)); }
std::string field_of(std::string_view name) { return lower_case(name.substr(key_of(name).size())); }

enum class Layout { kUnknown, kFolders, kWebDataset };

/// Assembles an archive's members into samples for the sink. Members wait until the archive's layout is known.
class Assembler {
 public:
  Assembler(std::string stem, const Sink& sink) : stem_(std::move(stem)), sink_(sink) {}

  Layout layout() const { return layout_; }

  void decide(Layout layout) {
    layout_ = layout;
    for (RawSample& member : std::exchange(waiting_, {})) add(std::move(member));
  }

  void add(RawSample&& member) {
    if (layout_ == Layout::kUnknown) return waiting_.push_back(std::move(member));
    if (layout_ == Layout::kFolders) return add_to_folder(std::move(member));
    if (sample_ && key_of(sample_->name) != key_of(member.name)) flush();
    if (!sample_) sample_ = RawSample{.piece = member.piece, .name = member.name, .progress = member.progress};
    if (field_of(member.name) == ".cls") {
      add_label(member);
    } else {
      add_image(std::move(member));
    }
  }

  void flush() {
    if (!sample_) return;
    if (sample_->problem.empty() && !has_image_) sample_->problem = "the sample has a label and no image";
    if (sample_->problem.empty() && sample_->label.empty()) sample_->problem = "the sample has no label in a .cls file";
    sink_(std::move(*sample_));
    sample_.reset();
    has_image_ = false;
  }

 private:
  void add_to_folder(RawSample&& member) {
    if (field_of(member.name) == ".cls") return;
    std::string_view folder = folder_part(member.name);
    // Drop a top folder that is named like the archive, so that an archive of a folder gives that folder's classes.
    if (folder.starts_with(stem_ + '/')) folder.remove_prefix(stem_.size() + 1);
    member.label = folder.empty() ? stem_ : folder;
    member.label_is_folder = true;
    sink_(std::move(member));
  }

  void add_label(const RawSample& member) {
    const std::string text = member.bytes.size() <= kMaxLabelBytes ? decode_text(member.bytes) : "";
    const std::optional<int64_t> number = parse_integer(trim(text));
    sample_->label = number ? std::to_string(*number) : normal_label(trim(text));
    if (sample_->label.empty() || printable(sample_->label) != sample_->label ||
        trim(text).find('\n') != std::string::npos) {
      sample_->problem = "its .cls file does not hold one label";
    }
    if (!member.problem.empty()) sample_->problem = member.problem;
  }

  /// Of a sample's images, the one with the fewest dots is its picture: "7.jpg", and not "7.mask.png".
  void add_image(RawSample&& member) {
    const auto dots = [](const std::string& name) { return std::ranges::count(field_of(name), '.'); };
    if (has_image_ && dots(member.name) == dots(sample_->name)) {
      sample_->problem = fmt::format("the sample has a second image ({})", member.name);
    }
    if (has_image_ && dots(member.name) >= dots(sample_->name)) return;
    has_image_ = true;
    sample_->name = std::move(member.name);
    sample_->bytes = std::move(member.bytes);
    if (!member.problem.empty()) sample_->problem = std::move(member.problem);
  }

  std::string stem_;
  const Sink& sink_;
  Layout layout_ = Layout::kUnknown;
  std::vector<RawSample> waiting_;
  std::optional<RawSample> sample_;  ///< the WebDataset sample whose fields are being collected
  bool has_image_ = false;
};

/// Whether two neighbours are fields of one sample: one is its label, or they lie in no folder that could be a class.
bool shows_web_dataset(const std::string& previous, const std::string& name) {
  if (key_of(previous) != key_of(name)) return false;
  return field_of(previous) == ".cls" || field_of(name) == ".cls" ||
         (folder_part(name).empty() && named_like_image(previous) != named_like_image(name));
}

/// Reads the current member. Returns nothing for a file that is neither an image, nor named like one, nor a label.
std::optional<RawSample> read_member(ArchiveReader& archive, int64_t piece, DecryptionRecord& decryption) {
  RawSample member{.piece = piece, .name = archive.name(), .progress = archive.share_read()};
  bool wanted = named_like_image(member.name) || field_of(member.name) == ".cls";
  try {
    if (!wanted) archive.read(member.bytes, kImageSignatureBytes);
    wanted = wanted || image_format(as_bytes(member.bytes)) != ImageFormat::kNone;
    if (wanted) archive.read(member.bytes);
    if (wanted && archive.is_encrypted()) decryption.succeeded(std::ssize(member.bytes));
  } catch (const InputError& error) {
    if (dynamic_cast<const Undecryptable*>(&error) != nullptr) decryption.failed(member.name);
    member.bytes.clear();
    member.problem = error.what();
  }
  return wanted ? std::optional(std::move(member)) : std::nullopt;
}

/// Walks an archive. Every rank that shares it goes through all the names, but reads only the files of its own pieces.
class Scanner {
 public:
  Scanner(const Source& source, const ReadRequest& request, const Sink& sink)
      : source_(source),
        request_(request),
        sink_(sink),
        assembler_(source.kind == SourceKind::kCommand ? "pipe" : source_stem(source.location), sink),
        decryption_(source, request.password) {}

  void scan(ArchiveReader& archive) {
    std::string problem;
    for (;;) {
      try {
        if (!archive.next()) break;
      } catch (const InputError& error) {
        problem = error.what();
        break;
      }
      visit(archive);
      beat();
    }
    // check_password() has tried a file beforehand, but a command's output can be read only once, so it is tried here.
    if (source_.kind == SourceKind::kCommand) decryption_.require_proof();
    if (assembler_.layout() == Layout::kUnknown) assembler_.decide(Layout::kFolders);
    assembler_.flush();
    if (!problem.empty() && request_.takes(piece_)) sink_({.piece = piece_, .problem = problem});
  }

 private:
  void visit(ArchiveReader& archive) {
    const std::string& name = archive.name();
    const bool in_sample = assembler_.layout() == Layout::kWebDataset && key_of(name) == key_of(previous_);
    if (members_ >= (piece_ + 1) * kPieceMembers && !in_sample) {
      ++piece_;
      decryption_.reset_failures();  // so that refusing a password does not depend on which pieces this rank reads
    }
    const bool paired = shows_web_dataset(previous_, name);
    if (assembler_.layout() == Layout::kUnknown && (paired || members_ == kMembersThatShowTheLayout)) {
      assembler_.decide(paired ? Layout::kWebDataset : Layout::kFolders);
    }
    ++members_;
    const bool labels_late = paired && assembler_.layout() == Layout::kFolders &&
                             (field_of(name) == ".cls" || field_of(previous_) == ".cls");
    previous_ = name;
    if (!request_.takes(piece_)) return;
    if (labels_late) {
      sink_({.piece = piece_,
             .name = name,
             .problem = "the sample has a .cls label, but the archive's first ones have none"});
    } else if (std::optional<RawSample> member = read_member(archive, piece_, decryption_)) {
      assembler_.add(std::move(*member));
    } else {
      note_passed_over(source_, name);
    }
  }

  const Source& source_;
  const ReadRequest& request_;
  const Sink& sink_;
  Assembler assembler_;
  DecryptionRecord decryption_;
  std::string previous_;
  int64_t members_ = 0;
  int64_t piece_ = 0;
};

}  // namespace

void read_archive(const Source& source, const ReadRequest& request, const Sink& sink) {
  ArchiveReader archive =
      source.kind == SourceKind::kCommand
          ? ArchiveReader(ByteStream::Command{source.location, request.is_abandoned}, request.password)
          : ArchiveReader(Path(source.location), request.password);
  Scanner(source, request, sink).scan(archive);
}

}  // namespace throng::pack
