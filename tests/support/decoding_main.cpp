// For tests/e2e/test_images.py: writes FILE.ppm, or FILE.refused with the reason, for each FILE.
#include <fstream>

#include "core/files.hpp"
#include "formats/images/image.hpp"

int main(int argc, char** argv) {
  using namespace throng;
  for (const std::string file : std::span(argv + 1, argc - 1)) {
    try {
      const Image image = decode_image(as_bytes(read_file(file, "the image")));
      std::ofstream(file + ".ppm", std::ios::binary) << "P6 " << image.width << ' ' << image.height << " 255\n"
                                                     << as_text(std::as_bytes(std::span(image.pixels)));
    } catch (const InputError& reason) {
      std::ofstream(file + ".refused") << reason.what();
    }
  }
}
