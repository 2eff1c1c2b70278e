// Reads a tar or zip of identity folders, or a WebDataset shard. The archive's first files show which it is.
#include <optional>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "data/pack/sources/archive_samples.hpp"
#include "data/pack/sources/password.hpp"
#include "formats/archives/archive.hpp"
#include "formats/archives/names.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kPieceMembers = 256;
constexpr int64_t kMembersThatShowTheLayout = 32;

/// Whether two neighbours are fields of one sample: one is its label, or they lie in no folder that could be a class.
bool shows_web_dataset(const std::string& previous, const std::string& name) {
  if (key_of(previous) != key_of(name)) return false;
  return field_of(previous) == ".cls" || field_of(name) == ".cls" ||
         (folder_part(name).empty() && named_like_image(previous) != named_like_image(name));
}

/// Walks an archive. Every rank that shares it goes through all the names, but reads only the files of its own pieces.
class Scanner {
 public:
  Scanner(const Source& source, const ReadRequest& request, const Sink& sink)
      : source_(source),
        request_(request),
        sink_(sink),
        assembler_(source, request, sink),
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
    if (assembler_.layout() == ArchiveLayout::kUnknown) assembler_.decide(ArchiveLayout::kFolders);
    assembler_.flush();
    if (!problem.empty() && request_.takes(piece_)) sink_({.piece = piece_, .problem = problem});
  }

 private:
  void visit(ArchiveReader& archive) {
    const std::string& name = archive.name();
    const bool in_sample = assembler_.layout() == ArchiveLayout::kWebDataset && key_of(name) == key_of(previous_);
    if (members_ >= (piece_ + 1) * kPieceMembers && !in_sample) {
      ++piece_;
      decryption_.reset_failures();  // so that refusing a password does not depend on which pieces this rank reads
    }
    const bool paired = shows_web_dataset(previous_, name);
    if (assembler_.layout() == ArchiveLayout::kUnknown && (paired || members_ == kMembersThatShowTheLayout)) {
      assembler_.decide(paired ? ArchiveLayout::kWebDataset : ArchiveLayout::kFolders);
    }
    ++members_;
    const bool labels_late = paired && !request_.labels.uses_name() && assembler_.layout() == ArchiveLayout::kFolders &&
                             (field_of(name) == ".cls" || field_of(previous_) == ".cls");
    if (key_of(previous_) == key_of(name) && is_caption_file(previous_) != is_caption_file(name))
      assembler_.note_captions();
    previous_ = name;
    if (!request_.takes(piece_)) return;
    if (labels_late) {
      sink_({.piece = piece_,
             .name = name,
             .problem = "the sample has a .cls label, but the archive's first ones have none"});
    } else if (std::optional<RawSample> member = read_member(archive, piece_, request_.names_only, decryption_)) {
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
  ArchiveReader archive = open_archive(source, request);
  Scanner(source, request, sink).scan(archive);
}

}  // namespace throng::pack
