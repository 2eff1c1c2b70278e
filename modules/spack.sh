# shellcheck shell=bash
# Any machine where Spack has installed Throng: activates the environment in $THRONG_SPACK_ENV, by default this
# checkout's spack/. Spack comes from $SPACK_ROOT, or from PATH.
THRONG_SPACK_ENV=${THRONG_SPACK_ENV:-$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/spack}
if ! throng_activation=$("${SPACK_ROOT:+$SPACK_ROOT/bin/}spack" env activate --sh "$THRONG_SPACK_ENV"); then
  echo "error: Spack cannot activate $THRONG_SPACK_ENV. Set SPACK_ROOT and THRONG_SPACK_ENV." >&2
  return 1
fi
eval "$throng_activation"
unset throng_activation
# Spack's Open MPI starts through PMIx. For another MPI, set this to what `srun --mpi=list` offers for it.
export THRONG_SRUN_OPTIONS=${THRONG_SRUN_OPTIONS---mpi=pmix}
