#include "data/synth/synth.hpp"

#include <functional>

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/random.hpp"
#include "core/workers.hpp"
#include "data/pack/dataset_writer.hpp"
#include "data/pack/pack.hpp"
#include "data/pack/row_order.hpp"

namespace throng {
namespace {

constexpr int kQuality = 80;
constexpr int64_t kNamesAtOnce = 1 << 16;
/// Generating is quick, so a job that was cut off starts again, and the attempt's number is always the same.
constexpr int64_t kAttempt = 1;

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

/// Collective. Runs `write` on an empty staging folder, and removes that if it fails.
void write_afresh(pack::OutputFolder& out, const Communicator& ranks, const std::function<void()>& write) {
  try {
    ranks.agree_on_root([&] {
      out.refuse_contents();
      out.clear();
    });
    write();
  } catch (const AgreedError&) {
    ranks.agree_on_root([&] { out.close(); });
    throw;
  }
}

/// Collective. Draws the pictures into the spool, and returns all ranks' runs. A class's key is its label as text.
std::vector<pack::Run> draw_into_spool(const SynthOptions& options, const Path& scratch, const Communicator& ranks,
                                       int threads) {
  pack::RunWriter spool(scratch, {kAttempt, ranks.rank()}, pack::kDefaultShardBytes / 2);
  const Random shuffle(options.seed, "synth");
  ranks.agree([&] {
    draw_share(options, ranks, threads, [&](int64_t row, const Drawn& picture) {
      if (spool.is_full()) spool.seal();
      spool.add({0, ranks.rank(), row}, shuffle.bits(row), std::to_string(picture.label), picture.name,
                as_bytes(picture.jpeg), options.size * options.size);
    });
    spool.seal();
  });
  return gather_rows(ranks, spool.runs());
}

/// Collective.
pack::Assignments assign(pack::SpoolShare& spool, const Communicator& ranks) {
  pack::Assignments assignments;
  pack::number_rows(spool.manifests(), {0}, assignments, ranks);
  spool.manifests()([&](int64_t turn, const pack::Manifest& manifest) {
    for (size_t i = 0; i < manifest.classes.size(); ++i) {
      assignments[turn][i].label = std::stoi(std::string(manifest.class_keys[manifest.classes[i]]));
    }
  });
  return assignments;
}

StringParts class_names(const SynthOptions& options) {
  const Chunks parts(options.classes, kNamesAtOnce);
  return {parts.count(), [&options, parts](int64_t part) {
            StringTable names;
            for (int64_t label = parts[part].begin; label < parts[part].end; ++label) {
              names.push_back(class_name(options, label));
            }
            return names;
          }};
}

}  // namespace

DatasetInfo synthesise_dataset(const SynthOptions& options, const Communicator& ranks, int threads) {
  pack::OutputFolder out(options.out, options.force, ranks);
  write_afresh(out, ranks, [&] {
    pack::DatasetWriter writer({&out}, kAttempt, ranks);
    pack::SpoolShare spool(out.scratch(), draw_into_spool(options, out.scratch(), ranks, threads), ranks);
    const int64_t weight = pack::sum_of(spool.all_runs(), &pack::RunHeader::weight);
    const int64_t shards = pack::Shuffle::count_shards(weight, pack::kDefaultShardBytes);
    pack::Shuffle shuffle(spool, assign(spool, ranks), shards, 0, ranks);
    for (Progress progress("writing shards", shards); writer.shards_written() < shards;) {
      writer.write_round(shuffle, shards, weight);
      progress.update(writer.shards_written());
    }
    writer.write_index(0, options.classes, class_names(options), options.size * options.size);
  });
  DatasetInfo dataset = pack::publish({&out}, ranks)[0];
  ranks.agree_on_root([&] { out.close(); });
  return dataset;
}

void synthesise_folders(const SynthOptions& options, const Communicator& ranks, int threads) {
  if (options.force)
    throw InputError("--folders never replaces a folder, since it may hold real pictures. Remove it first.");
  pack::OutputFolder out(options.out, false, ranks);
  write_afresh(out, ranks, [&] {
    ranks.agree([&] {
      draw_share(options, ranks, threads, [&](int64_t /*row*/, const Drawn& picture) {
        const Path path = out.staging() / picture.name;
        std::filesystem::create_directories(path.parent_path());
        PlainFile file(path, PlainFile::Mode::kCreate);
        file.append(as_bytes(picture.jpeg));
        file.close();
      });
    });
  });
  ranks.agree_on_root([&] { out.publish_plain_files(); });
}

}  // namespace throng
