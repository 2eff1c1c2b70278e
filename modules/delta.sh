# shellcheck shell=bash
# NCSA Delta's gpuA100x4 partition: four A100s and 64 cores a node, on Slingshot 11.
# Written from NCSA's user guide (github.com/ncsa/Delta_doc, May 2025). It has NOT been run there.
#
# Build: source this file, make the site's gcc and openmpi externals, and install spack/ with
# `throng +cuda cuda_arch=80` (docs/installing.md). The default cuda/11.8.0 is too old, so Spack brings its own.
# Submit: source this file and export SBATCH_ACCOUNT (`accounts` lists yours). A job may run for 48 hours.
module load gcc/11.4.0 openmpi/4.1.6 || return
# The site's NCCL module carries the plugin for Slingshot.
module load nccl || return
export NCCL_SOCKET_IFNAME=hsn

export MACHINE=delta
export SBATCH_PARTITION=${SBATCH_PARTITION:-gpuA100x4}
export SBATCH_GPUS_PER_NODE=${SBATCH_GPUS_PER_NODE:-4}
export THRONG_SRUN_OPTIONS=${THRONG_SRUN_OPTIONS-} # the guide starts MPI programs with a plain srun

# shellcheck source=modules/spack.sh
. "$(dirname "${BASH_SOURCE[0]}")/spack.sh"
