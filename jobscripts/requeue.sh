# shellcheck shell=bash
# Outliving the allocation: passes warnings on to the ranks, and requeues a job that is getting somewhere.
# Sourced after common.sh and stages.sh.

warned=0

# srun hands SIGUSR1 to its tasks, whereas SIGTERM would make it kill them.
pass_on_warning() {
  # shellcheck disable=SC2034 # launch reads it
  warned=1 interrupted=1
  [ -z "${step_pid:-}" ] || kill -USR1 "$step_pid" 2>/dev/null || true
}

job_field() { squeue --noheader --jobs="$SLURM_JOB_ID" --format="$1" | head -n 1; }

# Changes whenever a stage ends or a newer checkpoint appears.
progress_mark() {
  ! is_packed || echo packed
  find -H "$OUTPUT" -maxdepth 3 \( -name 'checkpoint-*.h5' -o -path '*/results/*.json' \) | sort
}

watch_time_limit() {
  trap pass_on_warning USR1 TERM
  mark_at_start=$(progress_mark)
  # Slurm sets this itself only from 23.02 on. A job without a limit has no end.
  local end
  end=$(SLURM_TIME_FORMAT=%s job_field %e) || return 0
  if [[ $end =~ ^[0-9]+$ ]]; then export SLURM_JOB_END_TIME=$end; fi
}

made_progress() { [ "$(progress_mark)" != "$mark_at_start" ]; }

# Puts the job back in the queue, unless it was cancelled or has got nowhere too often. Does not return.
requeue() {
  local record=$OUTPUT/.idle-attempts-$SLURM_JOB_ID idle=0
  made_progress || idle=$(($(cat "$record" 2>/dev/null || echo 0) + 1))
  if [ "$idle" -ge "${IDLE_ATTEMPTS:-3}" ]; then
    rm -f "$record"
    say "error: $idle attempts in a row made no progress, so the job is not requeued. Give it more time (sbatch --time)."
    exit 1
  fi
  if [ "$(job_field %T)" != RUNNING ]; then
    say "Slurm is ending the job. The same sbatch command resumes it."
    exit 75
  fi
  if [ "$idle" = 0 ]; then rm -f "$record"; else echo "$idle" >"$record"; fi
  say "Requeueing job $SLURM_JOB_ID"
  trap '' TERM # which the requeue sends to these very commands
  if scontrol requeue "$SLURM_JOB_ID"; then
    # Slurm adds two minutes to a start time that has passed by the time this attempt has ended.
    scontrol update JobId="$SLURM_JOB_ID" StartTime=now+8 || true
  else
    say "This job cannot be requeued. The same sbatch command resumes it."
  fi
  exit 75
}

# stage COMMAND...: runs a part of the job. A stop requeues it, and so does a failure after progress, such as a node's.
stage() {
  local status=0
  [ $warned = 0 ] || requeue
  "$@" || status=$?
  [ $status != 0 ] || return 0
  # 138 and 143 are SIGUSR1 and SIGTERM, ending a command that has no checkpoint to write.
  if [ $warned = 1 ] || [[ $status =~ ^(75|138|143)$ ]]; then requeue; fi
  say "$1 failed with status $status"
  if [ $status != 2 ] && [ "$1" = train ] && [ "$(checkpoint_name)" != "${resumed_checkpoint:-}" ]; then requeue; fi
  exit $status
}
