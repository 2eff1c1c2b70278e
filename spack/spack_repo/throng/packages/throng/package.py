import json
from pathlib import Path

from spack.package import EnvironmentModifications, Executable, conflicts, depends_on, variant, version, which
from spack_repo.builtin.build_systems.cmake import CMakePackage, generator
from spack_repo.builtin.build_systems.cuda import CudaPackage


class Throng(CMakePackage, CudaPackage):  # type: ignore[misc]
    """Trains embedding models over millions of identities on a cluster, and evaluates them."""

    # The clone that holds this recipe. `packages: throng: package_attributes: git: URL` names another.
    git = Path(__file__).resolve().parents[5].as_uri()

    version("main", branch="main")

    variant("parquet", default=True, description="Pack images from Parquet files, through Arrow")

    generator("ninja")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.24:", type="build")
    depends_on("pkgconfig", type="build")

    depends_on("mpi@3:")
    depends_on("hdf5@1.10.7: +mpi")
    depends_on("kokkos@3.4:")
    depends_on("py-torch@2.10:")  # Spack has no LibTorch apart from it
    depends_on("cli11@2.3:")
    depends_on("fmt@9:")
    depends_on("nlohmann-json@3.10:")
    depends_on("tomlplusplus@3.3:")
    depends_on("xxhash@0.8:")
    depends_on("icu4c@69:")
    depends_on("libarchive@3.4:")
    depends_on("libjpeg-turbo")
    depends_on("libpng")
    depends_on("libwebp +libwebpdemux")
    depends_on("giflib@5.1:")
    depends_on("libtiff@4.5:")
    depends_on("zlib-api")
    depends_on("arrow@12: +parquet +snappy +zlib +zstd", when="+parquet")
    depends_on("python@3.11:", type="run")
    depends_on("py-matplotlib@3.7:", type="run")
    depends_on("py-torch", type="run")  # for throng-import

    depends_on("py-torch ~cuda", when="~cuda")
    depends_on("kokkos ~cuda", when="~cuda")
    depends_on("cuda@12:", when="+cuda")
    depends_on("kokkos@4.3: +cuda +wrapper +serial cxxstd=20", when="+cuda")
    for arch in CudaPackage.cuda_arch_values:
        for dependency in ("py-torch", "kokkos", "nccl@2.18:"):
            depends_on(f"{dependency} +cuda cuda_arch={arch}", when=f"+cuda cuda_arch={arch}")

    conflicts("cuda_arch=none", when="+cuda", msg="name the GPU, as in cuda_arch=80 for an A100")
    conflicts("%gcc@:10", msg="Throng is written in C++20")
    # From Kokkos's changelog: 4.7.01 and 5.0.0 take CUDA 13 but fail on a GH200, and 13.1 needed a further fix.
    # Kokkos's own recipe rules out only 4.7.00 and before.
    conflicts("^cuda@13:", when="+cuda ^kokkos@:4.7.01,5.0.0", msg="CUDA 13 needs Kokkos 4.7.02 or 5.0.1 on")
    conflicts("^cuda@13.1:", when="+cuda ^kokkos@:4.7.02,5.0.0:5.0.1", msg="CUDA 13.1 needs Kokkos 4.7.03 or 5.0.2 on")

    def cmake_args(self) -> list[str]:
        # Spack's compiler wrapper already names the target processor.
        return [
            self.define_from_variant("THRONG_CUDA", "cuda"),
            self.define_from_variant("THRONG_PARQUET", "parquet"),
            self.define("THRONG_CPU_ARCH", ""),
        ]

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        if self.spec.satisfies("+cuda"):
            # LibTorch's CMake files read this, as in "8.0;9.0a", and not CMAKE_CUDA_ARCHITECTURES.
            names = []
            for arch in self.spec.variants["cuda_arch"].value:
                minor = len(arch.rstrip("af")) - 1
                names.append(f"{arch[:minor]}.{arch[minor:]}")
            env.set("TORCH_CUDA_ARCH_LIST", ";".join(names))

    def test_train(self) -> None:
        """Generate identities, and train two steps on them with an installed deck."""
        throng: Executable = which(self.prefix.bin.throng, required=True)
        throng("synth", "--classes", "16", "--images", "256", "--size", "32", "--out", "data")
        deck = ["inputs/demo.toml", "data.train=data", "output=run", "train.max_steps=2"]
        result = json.loads(throng("train", *deck, "--json", output=str))
        assert result["step"] == 2
        assert Path(result["checkpoint"]).is_file()
