# Throng for CPUs, built from this checkout. For GPUs: spack -e spack change 'throng +cuda cuda_arch=80'
spack:
  specs:
  - throng ~cuda
  repos:
    throng: ./spack_repo/throng
  develop:
    throng:
      spec: throng@=main
      path: ..
  concretizer:
    unify: true
  view: true
