#include "data/synth.hpp"

#include <functional>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/random.hpp"
#include "data/pack/output.hpp"
#include "data/workers.hpp"

namespace throng {
namespace {

constexpr int kQuality = 80;

struct Drawn {
  int64_t label = 0;
  std::string name;
  std::string jpeg;
};

std::string class_name(const SynthOptions& options, int64_t label) {
  return fmt::format("id_{:07}", options.first_class + label);
}

/// Draws this rank's share of the pictures, and hands them over in order with their rows.
void draw_share(const SynthOptions& options, const Communicator& ranks, int threads,
                const std::function<void(int64_t row, const Drawn&)>& take) {
  const Range mine = Partition(options.images, ranks.size())[ranks.rank()];
  const Partition rows_by_class(options.images, options.classes);
  Workers workers(threads, "drawing");
  Progress progress("drawing", options.images);
  for (const Range rows : chunks(mine, int64_t{64} * threads)) {
    std::vector<Drawn> drawn(rows.size());
    workers.run(rows.size(), [&](int64_t index, int /*worker*/) {
      const int64_t label = rows_by_class.owner(rows.begin + index);
      const int64_t shot = rows.begin + index - rows_by_class[label].begin;
      const Image face = draw_face(options.seed, options.first_class + label, shot, static_cast<int>(options.size));
      drawn[index] = {label, fmt::format("{}/{:04}.jpg", class_name(options, label), shot),
                      encode_jpeg(face, kQuality)};
    });
    for (int64_t index = 0; index < rows.size(); ++index) take(rows.begin + index, drawn[index]);
    progress.update(std::min(options.images, (rows.end - mine.begin) * ranks.size()));
  }
}

}  // namespace

DatasetInfo synthesise_dataset(const SynthOptions& options, const Communicator& ranks, int threads) {
  pack::OutputFolder out(options.out, options.force, ranks);
  pack::Spool spool(out.scratch(), ranks, {});
  const Random shuffle(options.seed, "synth");
  std::vector<pack::Destination> destinations;
  draw_share(options, ranks, threads, [&](int64_t row, const Drawn& picture) {
    if (destinations.empty() || destinations.back().label != picture.label) {
      destinations.push_back({0, static_cast<int32_t>(picture.label)});
    }
    spool.add({0, ranks.rank()}, shuffle.bits(row), static_cast<int32_t>(destinations.size() - 1), picture.name,
              as_bytes(picture.jpeg));
  });
  StringTable names;
  for (int64_t label = 0; label < options.classes; ++label) names.push_back(class_name(options, label));
  return pack::write_datasets(spool, destinations, {{out, names}}, options.size * options.size, ranks)[0];
}

void synthesise_folders(const SynthOptions& options, const Communicator& ranks, int threads) {
  if (options.force)
    throw InputError("--folders never replaces a folder, since it may hold real pictures. Remove it first.");
  pack::OutputFolder out(options.out, false, ranks);
  draw_share(options, ranks, threads, [&](int64_t /*row*/, const Drawn& picture) {
    const Path path = out.staging() / picture.name;
    std::filesystem::create_directories(path.parent_path());
    PlainFile file(path, PlainFile::Mode::kCreate);
    file.append(as_bytes(picture.jpeg));
    file.close();
  });
  out.commit();
}

}  // namespace throng
