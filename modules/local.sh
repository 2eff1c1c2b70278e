# shellcheck shell=bash
# One machine with no GPU: a laptop, a workstation or CI. ./run sources this file.
if [ "$(id -u)" = 0 ]; then
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
fi
# Shared memory alone, and any number of ranks on the cores that there are.
export OMPI_MCA_pml=${OMPI_MCA_pml:-ob1}
export OMPI_MCA_btl=${OMPI_MCA_btl:-self,sm}
export OMPI_MCA_mpi_yield_when_idle=${OMPI_MCA_mpi_yield_when_idle:-1}
export PRTE_MCA_rmaps_default_mapping_policy=${PRTE_MCA_rmaps_default_mapping_policy:-:oversubscribe}
export PRTE_MCA_hwloc_default_binding_policy=${PRTE_MCA_hwloc_default_binding_policy:-none}
# Open MPI links UCX, whose memory hooks spin for half a second as each process starts. ob1 does not use them.
[ "$OMPI_MCA_pml" != ob1 ] || export UCX_MEM_EVENTS=${UCX_MEM_EVENTS:-no}
export OMP_PROC_BIND=${OMP_PROC_BIND:-false}

# In a job script, on a Slurm whose nodes share this checkout.
if [ -n "${THRONG_JOB:-}" ]; then
  export THRONG_SRUN_OPTIONS=${THRONG_SRUN_OPTIONS:---mpi=pmix}
  [ "$OMPI_MCA_btl" != self,sm ] || OMPI_MCA_btl=self,sm,tcp
  # Open MPI passes over the loopback interface, which is all that nodes on one isolated host have.
  if ! hostname -I | tr ' ' '\n' | grep -v '^127\.' | grep -q .; then
    export OMPI_MCA_btl_tcp_if_include=${OMPI_MCA_btl_tcp_if_include:-lo}
  fi
  if ! command -v throng >/dev/null && [ -x "${root:?}/run" ]; then
    PATH=$(THRONG_JOB='' "$root/run" exec printenv PATH || echo "$PATH")
  fi
fi
