// The sources that `pack` reads. Each gives the same samples in the same order, however many ranks share it.
//
// To add a kind of source:
// 1. Add it to SourceKind and write its reader, declared below; read_record_io() is the shortest example.
// 2. In source.cpp, recognise it in kind_of_file(), give its size in find_sources(), and call it from call_reader().
// 3. Take it out of foreign_formats.cpp if it is there. Add it to containers_in() if a folder may stand for such files.
// 4. A resumed pack must notice changes. Stamp any side file in digest_of() in saved_work.cpp, as for RecordIO's index.
//    If the images are files of their own, set RawSample::file_stamp and add the kind to check_files() in reading.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/files.hpp"
#include "data/pack/sources/captions.hpp"
#include "data/pack/sources/labels.hpp"

namespace throng::pack {

enum class SourceKind { kFolder, kArchive, kCommand, kRecordIo, kList, kParquet, kPacked };

struct Source {
  SourceKind kind = SourceKind::kFolder;
  std::string location;  ///< a path, or a command line, which may hold a secret and is never shown or stored
  int argument = 0;      ///< which word of the command line it came from
  std::string parts;     ///< for a folder, the paths under it that ranks divide among them, each ended by a zero byte
  std::string shown;     ///< for messages: the path, or for a command its number and program, as in "pipe-3 (curl)"
  int64_t size = 0;      ///< balances the ranks: a file's bytes, a small folder's files or a packed set's images, or 0
};

/// Expands `::` and braces, and tells each source's kind from its content. A folder without images stands for the
/// archives, the RecordIO file or the Parquet files in it. Throws an InputError for what is no source.
std::vector<Source> find_sources(const std::vector<std::string>& arguments);

/// A word of the command line as a message may show it: without the text of a command, or of an address.
std::string shown_argument(const std::string& argument);

/// "a-{08..10}.{x,y}" as a shell expands it.
std::vector<std::string> expand_braces(const std::string& pattern);

struct ListOptions {
  std::string root;          ///< the folder that a list's paths are relative to; empty for the list's own folder
  std::string label_column;  ///< a name in the header, or a number from 1; empty to infer it
  std::string columns;       ///< as in "path,label,-"; empty to infer them
};

/// Tells a reader what to read. A reader cuts its source into "pieces" (some MiB of a file, or some hundred rows),
/// which it numbers from 0 in a way that depends on the source alone. Ranks share the source piece by piece.
struct ReadRequest {
  std::function<bool(int64_t piece)> takes;  ///< whether this rank reads that piece; it throws to interrupt the reader
  bool names_only = false;                   ///< whether the images themselves may be left unread
  std::function<bool()> is_abandoned;        ///< whether to stop waiting for a command; called from another thread
  const std::string& password;               ///< of encrypted zip files, or empty
  const ListOptions& lists;
  const LabelRule& labels;
  UnusedLabelFiles& unused_label_files;
  /// Takes a sentence about how the source was understood. A reader may call it several times.
  std::function<void(const std::string&)> say;
  CaptionOptions captions;
};

/// What a packed set knows of one of its images.
struct StoredPlace {
  int64_t source_row = 0;
  int64_t label = 0;
  uint64_t key = 0;         ///< for the spool; it gives the image the place that it has in the shards
  int64_t most_pixels = 0;  ///< of the set's largest image
};

struct RawSample {
  int64_t piece = 0;
  std::string name;  ///< within its source; empty for a problem of the whole source
  std::string label;
  bool label_is_folder = false;       ///< if so, parent folders that all labels share are later removed
  std::string bytes;                  ///< the encoded image
  std::string problem;                ///< why the sample is bad, without its name; empty for a good one
  uint64_t salt = 0;                  ///< tells samples apart that may have the same name and bytes
  uint64_t file_stamp = 0;            ///< the file_stamp() of the image, if it is a file of its own
  double progress = 0;                ///< how far through the source it lies, from 0 to 1
  std::optional<StoredPlace> stored;  ///< of a good image of a packed set
  std::string caption;                ///< if captions are wanted
};

using Sink = std::function<void(RawSample&&)>;

/// Calls the reader for the source's kind. A reader gives `sink` the samples of the pieces that `request` takes, in
/// ascending order of pieces. A sample that cannot be read goes to `sink` too, with its `problem` set.
void read_source(const Source& source, const ReadRequest& request, const Sink& sink);
void read_folder(const Source& source, const ReadRequest& request, const Sink& sink);
void read_archive(const Source& source, const ReadRequest& request, const Sink& sink);
void read_captioned_archive(const Source& source, const ReadRequest& request, const Sink& sink);
void read_record_io(const Source& source, const ReadRequest& request, const Sink& sink);
void read_list(const Source& source, const ReadRequest& request, const Sink& sink);
void read_caption_table(const Source& source, const ReadRequest& request, const Sink& sink);
void read_parquet(const Source& source, const ReadRequest& request, const Sink& sink);
void read_packed(const Source& source, const ReadRequest& request, const Sink& sink);

/// Visits the paths of all files under `folder`, relative to it and in order.
void for_each_file(const Path& folder, const std::function<void(const std::string& name)>& visit);
/// The same until `is_wanted` returns true. Returns whether it did.
bool any_file(const Path& folder, const std::function<bool(const std::string& name)>& is_wanted);
/// Computes a folder's Source::parts.
std::string folder_parts(const Path& folder);
/// The number of a folder's files if they are so few that `parts` names each one, and otherwise 0.
int64_t count_files(const std::string& parts);
/// If a folder holds no image at any depth, the files in it that are named like an archive or a RecordIO file; failing
/// that its Parquet files; and failing that any in a format that is not read.
std::vector<Path> containers_in(const Path& folder);
/// Warns, a few times at most, if `name` is named like an archive, RecordIO or Parquet: nested sources are not read.
void note_passed_over(const Source& source, const std::string& name);

/// A path's last part without an archive's extensions. It is the class of the images that lie in no subfolder.
std::string source_stem(const Path& path);
/// The same for a source, with "pipe" for a command.
std::string source_stem(const Source& source);

}  // namespace throng::pack
