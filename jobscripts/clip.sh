#!/usr/bin/env bash
# Two towers, from shards to scores: plans, packs the images with their captions, trains across as many allocations as it
# takes, exports and evaluates.
#
#   export DATA='/data/cc12m/{00000..01242}.tar' MODEL=vit_b16.pt2 CAPTIONS=/data/val.csv OUTPUT=/scratch/clip MACHINE=spack
#   sbatch --nodes=2 --gpus-per-node=4 jobscripts/clip.sh [key=value...]
#
# MODEL is what throng-import wrote. docs/clusters.md lists the other variables: DECK, ZERO_SHOT, TEMPLATES and more.
#SBATCH --job-name=clip
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --exclusive
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
root=$(if [ -e jobscripts/common.sh ]; then pwd; else throng home; fi) ||
  { echo "error: submit from the root of Throng, or with an installed throng on PATH." >&2 && exit 2; }
. "$root/jobscripts/common.sh"
. "$root/jobscripts/stages.sh"

default_deck=$root/inputs/clip_vit_b16.toml
pack_options=(--captions)
export_formats=(pt safetensors pt2)
read_path MODEL
[ -z "${MODEL:-}" ] || set -- "$(path_override backbone.init "$MODEL")" "$@"
whole_job "$@"
