#!/bin/bash
# sbatch slurm/run_llava.sh                       the LLaVA study, on one GPU
# sbatch slurm/run_llava.sh STUDY [options]       any study, with the options of `llava-probe run`
# sbatch --array=0-7 slurm/run_llava.sh ...       the same work, split by face
# Submit from the clone, after `make install` and `llava-probe fetch`. See docs/clusters.md.
#SBATCH --job-name=llava-probe
#SBATCH --output=llava-probe-%A-%a.out
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=48G
#SBATCH --time=04:00:00

# ---- Your site's settings: #SBATCH --partition or --account, module load, HF_HOME ----

# ---- End of your site's settings ----

set -uo pipefail
cd "$SLURM_SUBMIT_DIR" || exit 2
probe=${LLAVA_PROBE:-.venv/bin/llava-probe}
if ! command -v "$probe" >/dev/null; then
    echo "$probe is not here. Submit from the clone, after running 'make install' in it." >&2
    exit 2
fi
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
(($#)) || set -- llava
exec "$probe" run "$@"
