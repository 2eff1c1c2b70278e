// The limit for `pack`: what it takes only to get the JPEGs out of their archives and to decode them.
#include "app/command.hpp"
#include "core/activity.hpp"
#include "core/timer.hpp"
#include "data/pack/sources/password.hpp"
#include "data/pack/sources/source.hpp"
#include "formats/archives/archive.hpp"

namespace throng {
namespace {

struct Work {
  int64_t images = 0;
  double inflating_s = 0;  ///< with the decrypting and the CRC
  double decoding_s = 0;
};

/// Only the two steps are timed, and not the reading of the archive's directory and names.
void inflate_and_decode(const pack::Source& source, const std::string& password, Work& work) {
  if (source.kind != pack::SourceKind::kArchive) throw InputError("it is not a zip or tar file");
  std::string bytes;
  for (ArchiveReader archive(Path(source.location), password); archive.next(); beat()) {
    if (!named_like_image(archive.name())) continue;
    bytes.clear();
    Stopwatch clock;
    archive.read(bytes);
    work.inflating_s += clock.lap();
    const Bytes image = as_bytes(bytes);
    if (decode_bare_jpegs({&image, 1}) == 0) throw InputError("{} does not decode as a JPEG", archive.name());
    work.decoding_s += clock.lap();
    ++work.images;
  }
}

class BenchUnzip final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("sources", sources_, "Zips of JPEGs, or folders of such zips; at least one zip for each rank")
        .required();
    arguments.add("--password-file", password_file_, "A file or pipe that holds the password of encrypted zips").path();
  }

  Result run(const Context& context) override {
    const Communicator& world = context.world;
    std::string password;
    if (!password_file_.empty()) world.agree_on_root([&] { password = pack::read_password(password_file_); });
    password = world.broadcast(std::move(password));
    Work mine;
    world.agree([&] { mine = work_through_share(password, world); });

    const int64_t images = world.all_reduce(mine.images, Reduction::kSum);
    if (images == 0) world.agree([] { throw InputError("the sources hold no picture. Name zips of JPEGs."); });
    // The mean over the ranks is the time that a perfectly even division of the work would take.
    const double inflating_s = world.all_reduce(mine.inflating_s, Reduction::kSum) / world.size();
    const double decoding_s = world.all_reduce(mine.decoding_s, Reduction::kSum) / world.size();
    const double seconds = inflating_s + decoding_s;
    const double rate = static_cast<double>(images) / seconds;
    return {{{"images", images},
             {"images_per_s", rate},
             {"seconds_per_step", seconds},
             {"seconds", {{"inflating", inflating_s}, {"decoding", decoding_s}}}},
            fmt::format("{} images at {:.0f} images/s: {:.2f} s of inflating and {:.2f} s of decoding a rank", images,
                        rate, inflating_s, decoding_s)};
  }

 private:
  Work work_through_share(const std::string& password, const Communicator& world) const {
    const std::vector<pack::Source> sources = pack::find_sources(sources_);
    if (std::ssize(sources) < world.size()) {
      throw InputError("{} ranks cannot share {} zips. Give more zips, or use fewer ranks.", world.size(),
                       sources.size());
    }
    Work work;
    for (size_t index = world.rank(); index < sources.size(); index += world.size()) {
      try {
        inflate_and_decode(sources[index], password, work);
      } catch (const InputError& reason) {
        throw InputError("{}: {}. Name whole zips of JPEGs, with --password-file if they are encrypted.",
                         sources[index].shown, reason.what());
      }
    }
    return work;
  }

  std::vector<std::string> sources_;
  std::string password_file_;
};

const Registration<BenchUnzip> kBenchUnzip({"bench unzip", "Time bare inflating and decoding, the limit for pack",
                                            "mpirun -n 2 throng bench unzip WebFace42M/0 --password-file password",
                                            false});

}  // namespace
}  // namespace throng
