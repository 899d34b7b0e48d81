#!/bin/bash
# sbatch slurm/run_llava.sh                       the LLaVA study, on one GPU
# sbatch slurm/run_llava.sh STUDY [options]       any study, with the options of `llava-probe run`
# sbatch --array=0-7 slurm/run_llava.sh ...       the same work, split by face
# Submit from the clone, after `make install` and `llava-probe fetch`. See docs/clusters.md.
#SBATCH --job-name=llava-probe
#SBATCH --output=llava-probe-%j.out
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=48G
#SBATCH --time=04:00:00

# ---- Your site's settings: first #SBATCH --partition or --account, then module load, HF_HOME ----

# ---- End of your site's settings ----

set -euo pipefail
trap '' USR1 # It would kill the job until the program listens for it.
die() { echo "$*" >&2; exit 2; }

# $0 is Slurm's copy of this script, so it does not lead to the clone.
PATH=${SLURM_SUBMIT_DIR:?Submit this script with sbatch}/.venv/bin:$PATH
command -v llava-probe >/dev/null ||
    die "llava-probe is not installed here. Submit from the clone, after 'make install' in it."

# Libraries would start a thread for each of the node's cores, not the job's.
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1} POLARS_MAX_THREADS=${SLURM_CPUS_PER_TASK:-1}

# Compilers lock their caches, and locks hang on NFS and Lustre.
cache=${SLURM_TMPDIR:-/tmp}/llava-probe-$UID
(umask 077 && mkdir -p "$cache")
[[ -O $cache && ! -L $cache ]] || die "$cache is not yours. Set SLURM_TMPDIR to a local folder."
export TRITON_CACHE_DIR=$cache/triton TORCHINDUCTOR_CACHE_DIR=$cache/torch
export CUDA_CACHE_PATH=$cache/cuda NUMBA_CACHE_DIR=$cache/numba

[[ ${1:--} != -* ]] || set -- llava "$@"
exec llava-probe job "$@" # With exec, Slurm's signals reach the program.
