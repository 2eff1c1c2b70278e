#include "formats/tables/parquet.hpp"

#include <dlfcn.h>

#include "core/error.hpp"

namespace throng {

std::unique_ptr<ParquetFile> open_parquet(const Path& path) {
  void* module = dlopen("libthrong_parquet.so", RTLD_NOW);  // found by the program's run path, and never unloaded
  if (module == nullptr) {
    throw InputError(
        "{} is a Parquet file, and this Throng has no Arrow to read it with ({}). Install throng+parquet with Spack, "
        "or build it where CMake finds Arrow's Parquet library.",
        path.string(), dlerror());
  }
  const auto open = reinterpret_cast<decltype(&throng_open_parquet)>(dlsym(module, "throng_open_parquet"));
  require(open != nullptr, "the Parquet module must have its entry");
  return std::unique_ptr<ParquetFile>(open(path.c_str()));
}

}  // namespace throng
