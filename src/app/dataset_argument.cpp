#include "app/dataset_argument.hpp"

#include "data/pack/sources/labels.hpp"
#include "eval/embed/dataset_embedding.hpp"

namespace throng {
namespace {

/// Whether `path` is a packed data set, or an unfinished or broken one or a file of one, as open_dataset() explains.
bool is_meant_as_dataset(const Path& path) {
  std::error_code ignored;
  const auto exists = [&](const Path& file) { return std::filesystem::exists(file, ignored); };
  return is_dataset(path) || exists(shard_path(path, 0)) || exists(partial_path(path / "dataset")) ||
         (!exists(path) && exists(partial_path(path))) || (path.extension() == ".h5" && is_dataset(folder_of(path)));
}

}  // namespace

std::optional<DatasetInfo> open_if_packed(const pack::Options& options, const Context& context) {
  int64_t is_packed = 0;
  context.world.agree_on_root(
      [&] { is_packed = options.sources.size() == 1 && is_meant_as_dataset(options.sources[0]) ? 1 : 0; });
  if (context.world.all_reduce(is_packed, Reduction::kMax) == 0) return std::nullopt;

  using Kind = pack::LabelRule::Kind;
  DatasetInfo dataset = open_whole_dataset(options.sources[0], context.world, context.io);
  const Kind label_from = pack::LabelRule(options.label_from).kind();
  const bool keeps_classes = label_from == Kind::kAuto || (label_from == Kind::kFolder && dataset.classes == 1);
  if ((!keeps_classes && label_from != Kind::kNone) || !options.lists.label_column.empty() ||
      !options.lists.columns.empty()) {
    throw InputError(
        "{} is packed, and has its labels already. Leave out --label-from, --label-column and --columns, or pack it "
        "again with them.",
        options.sources[0]);
  }
  return dataset;
}

}  // namespace throng
