#!/usr/bin/env bash
# Scores MODEL on the sets in PAIRS, IJB, RETRIEVAL, CAPTIONS and ZERO_SHOT, and keeps each result as a JSON file in OUTPUT.
#
#   MODEL=/scratch/run1 IJB=/data/IJBC OUTPUT=/scratch/scores MACHINE=spack sbatch --gpus-per-node=4 jobscripts/evaluate.sh
#SBATCH --job-name=throng-evaluate
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --exclusive
#SBATCH --time=02:00:00
root=$(if [ -e jobscripts/common.sh ]; then pwd; else throng home; fi) ||
  { echo "error: submit from the root of Throng, or with an installed throng on PATH." >&2 && exit 2; }
. "$root/jobscripts/common.sh"
. "$root/jobscripts/scoring.sh"

[ $# = 0 ] || die "this script takes no arguments, but was given $1. Set MODEL, PAIRS, IJB or RETRIEVAL."
require_variables MODEL OUTPUT MACHINE
read_path MODEL
# throng says why a run has no such link.
[[ ${MODEL##*/} =~ ^best(-averaged)?\.h5$ ]] || require_path MODEL "$MODEL"
locate_test_sets "${DATA:-}"
has_test_sets || die "there is nothing to score on. Set PAIRS (lfw.bin, or a folder of such), IJB, RETRIEVAL, CAPTIONS or ZERO_SHOT."
prepare_output
load_machine
# A folder for each job, so that another model's scores are neither taken for this one's nor overwritten.
evaluate "$MODEL" "$OUTPUT/scores-$SLURM_JOB_ID"
