# Runs one Seqsmith job in stages, records how far it came, and deletes the TPU.
# script.py puts the job's variables and commands above this line.
set -u
export PATH="$PATH:/snap/bin" HOME="${HOME:-/root}"
work="${TMPDIR:-/var/tmp}/seqsmith-$fingerprint"

# The job gets a session of its own, so that it outlives whatever started it.
if [[ ${1:-} != detached ]]; then
  mkdir -p "$work" && cp "$0" "$work/job.new" && mv "$work/job.new" "$work/job.sh" || exit
  exec 9>"$work/lock"
  flock --nonblock 9 || exit 0
  setsid bash "$work/job.sh" detached </dev/null >/dev/null 2>&1 &
  exit 0
fi
cd "$work" || exit

say() { echo "[$(date -u '+%F %T') UTC] $*"; }

retry() {
  local pause
  for pause in 5 15 45 120; do
    "$@" && return
    sleep "$pause"
  done
  "$@"
}

# Every call of gcloud outside a stage goes through this, so that none can hold up the deletion.
briefly() { timeout --kill-after=5 "$call_seconds" "$@"; }

# ---- The stages. Each runs in a process group of its own, and is ended at its deadline.

stage_download() { mkdir -p "code/$modules" && retry "${download[@]}"; }

pip_install() {
  "$1" -m pip install --quiet --disable-pip-version-check --no-input "${@:2}"
}

replace_images_tensorflow() {
  retry pip_install python3 --force-reinstall "${tensorflow[@]}"
}

# Ubuntu's Python can put pip in an environment only once python3-venv is installed.
make_clean_environment() {
  python3 -m venv --clear env && return
  # A machine that has just booted may be installing its own updates.
  local apt=(apt-get --quiet -o DPkg::Lock::Timeout=600)
  "${apt[@]}" update
  DEBIAN_FRONTEND=noninteractive "${apt[@]}" --yes install python3-venv &&
    python3 -m venv --clear env
}

site_packages() { env/bin/python -c 'import site; print(site.getsitepackages()[0])'; }

make_environment_over_image() {
  python3 -m venv --clear --without-pip env &&
    python3 -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")' \
      >"$(site_packages)/image.pth"
}

# Prints NAME==VERSION. With that pin, pip adds only what is compatible with the image's build.
images_tensorflow() {
  python3 -c 'import importlib.metadata as m, sys
found = {d.name.replace("_", "-"): d.version for d in [*m.distributions()][::-1] if d.name}
names = [n for n in ("tensorflow-tpu", "tensorflow", "tf-nightly") if n in found]
print(f"{names[0]}=={found[names[0]]}") if names else sys.exit("error: No TensorFlow is here.")'
}

stage_install() {
  local pin stub
  if ((base_image)); then
    retry make_clean_environment || return
  else
    if ((${#tensorflow[@]})); then replace_images_tensorflow || return; fi
    make_environment_over_image && pin=$(images_tensorflow) || return
    tensorflow=("$pin")
  fi
  # A package that requires `tensorflow` would bring a build without TPU kernels, on top of ours.
  # So that name looks installed for as long as pip runs.
  if [[ ${tensorflow[0]} != tensorflow==* ]]; then
    stub="$(site_packages)/tensorflow-$version.dist-info"
    mkdir "$stub" || return
    printf 'Metadata-Version: 2.1\nName: tensorflow\nVersion: %s\n' "$version" >"$stub/METADATA"
    tensorflow+=("tensorflow==$version")
  fi
  # An old pip can search for a very long time among these requirements.
  retry pip_install env/bin/python --upgrade pip &&
    pip_install env/bin/python --no-deps --ignore-installed "${packages[0]}" &&
    retry pip_install env/bin/python "${tensorflow[@]}" "${packages[@]}" || return
  if [[ -v stub ]]; then rm -r "$stub"; fi
  if ((finds_libtpu)); then
    env/bin/python -c 'import libtpu; print(libtpu.get_library_path())' >libtpu.txt
  fi
}

# TensorFlow finds a pod's hosts by the TPU's name, which fails in any state but READY.
stage_wait() {
  local state
  if [[ ! $(hostname) =~ -w-0($|\.) ]]; then
    echo "error: The name $(hostname) does not tell which host of the pod this is."
    return 1
  fi
  # --foreground keeps the call in the stage's process group, so that it ends with the stage.
  until state=$(timeout --foreground "$call_seconds" "${print_state[@]}") && [[ $state == READY ]]; do
    say "The pod is not READY: its state is ${state:-unknown}."
    sleep 10
  done
}

become_python() {
  if ((finds_libtpu)); then environment+=("TF_PLUGGABLE_DEVICE_LIBRARY_PATH=$(<libtpu.txt)"); fi
  exec env PYTHONPATH="$work/code/$modules" PYTHONUNBUFFERED=1 PYTHONFAULTHANDLER=1 \
    "${environment[@]}" env/bin/python "$@"
}

stage_check() { become_python "${check[@]}"; }

stage_train() { become_python "${train[@]}"; }

stage_resume() { become_python "${train[@]}" "${resume[@]}"; }

# ---- The record and the log.

seconds_used() { echo $((earlier_seconds + SECONDS)); }

# Turns lines of any bytes into a JSON string.
as_json() {
  local text
  text=$(cut --bytes=-400 | iconv -c -f UTF-8 -t UTF-8 | tr '\t' ' ' | tr -d '\000-\011\013-\037' |
    LC_ALL=C sed 's/[\\"]/\\&/g')
  printf '"%s"' "${text//$'\n'/'\n'}"
}

# The background sender calls this too, so what changes is read from files.
write_record() {
  local outcome='"exit_status": null, "cause": null, "out_of_time": false'
  if [[ -s outcome ]]; then outcome=$(<outcome); fi
  printf '{%s, "stage": "%s", "seconds_used": %d, %s}\n' \
    "$identity" "$(<stage)" "$(seconds_used)" "$outcome" >record.new && mv record.new job.json
}

# Uploads take turns, or a slow one could replace a later one. The log goes first, since a watcher
# stops reading it once the record says that the job has ended.
report() {
  (
    flock 8 && write_record || exit
    cp log.txt sent.txt && briefly "${send_log[@]}"
    sent=$?
    briefly "${send_record[@]}" && exit "$sent"
  ) 8>send.lock >/dev/null 2>&1
}

# Prints the last error that the stage logged with the lines after it, or else its last lines.
# pip gives one error in several parts. A fatal line of C++ says more than the crash that follows.
last_error() {
  tail --bytes="+$((stage_start + 1))" log.txt | tail --lines=400 | tr '\r' '\n' | LC_ALL=C awk '
    !NF { next }
    { lines[++count] = $0 }
    /^F[0-9]+ |^[0-9 :.-]+: F / { first = count; is_fatal = 1 }
    is_fatal { next }
    /^(error:|ERROR:|Fatal Python error|Timeout \(|Stopped by |[A-Za-z_.]*(Error|Exception)(:|$))/ {
      if (!first || count > first + 8 || $0 !~ /^ERROR:/) first = count
    }
    END {
      if (!first) first = count > 4 ? count - 3 : 1
      for (i = first; i <= count && i < first + 4; i++) print lines[i]
    }'
}

# ---- Running the stages.

# Job control gives the command a process group, whose number is `child`.
start() {
  set -m
  "$@" 9>&- &
  child=$!
  set +m
}

# Returns whether the stage's process ends within some seconds. 0 stands for no limit.
ends_within() {
  # Bash runs a trap during `wait`, but not during a command in the foreground.
  timeout "$1" tail --pid="$child" --sleep-interval=0.1 --follow /dev/null 9>&- &
  wait $!
}

# Runs a stage, and returns its exit status. Sets `reason` if the log would not explain that.
run_stage() {
  local name=$1 limit=${deadlines[$1]} patience=5 left is_last=false status
  echo "$name" >stage
  say "Stage: $name."
  report
  stage_start=$(stat --format=%s log.txt)
  left=$((max_seconds - $(seconds_used)))
  if ((max_seconds && (limit == 0 || left <= limit))); then limit=$left is_last=true; fi
  if ! $is_last || ((left > 0)); then
    start "stage_$name"
    if ends_within "$limit"; then
      wait "$child"
      status=$?
      if ((status > 128 && status < 160)); then
        reason="The process was killed by SIG$(kill -l "$status")."
      fi
      return "$status"
    fi
    # Training saves at the first SIGTERM and gives up at a second, so exactly one is sent.
    if [[ $name == train || $name == resume ]]; then patience=$save_seconds; fi
    say "Time is up for this stage."
    kill -TERM -- "-$child"
    ends_within "$patience" || say "It did not stop within $patience seconds, and is killed."
    kill -KILL -- "-$child" 2>/dev/null
  fi
  out_of_time=$is_last
  reason="The stage did not end within $limit seconds."
  if $is_last; then reason="The job has used its --max_hours."; fi
  return 124
}

# Training can fail on a lost host a moment before this one is told of the preemption.
was_preempted() {
  ((spot)) && ! $out_of_time && sleep 45 &&
    [[ " ${preempted_states[*]} " == *" $(briefly "${print_state[@]}" 2>/dev/null) "* ]]
}

# A machine that shuts down has not ended the job, so no exit status is recorded.
interrupted() {
  trap '' TERM
  say "Interrupted."
  kill "$sender"
  report
  # A shutdown signals every process, so training is already saving.
  if [[ -v child ]] && ! ends_within "$shutdown_seconds"; then kill -KILL -- "-$child"; fi
  report
  exit 143
}

run_job() {
  local name status cause=null
  reason='' out_of_time=false
  # Removing this leaves room for the record, if the job has filled the disk.
  fallocate --length 16M spare 2>/dev/null
  echo "${stages[0]}" >stage
  while sleep 30; do report; done 9>&- &
  sender=$!
  trap interrupted TERM
  for name in "${stages[@]}"; do
    run_stage "$name"
    status=$?
    if ((status)); then break; fi
  done
  rm --force spare
  if ((status)); then
    cause=$({ [[ -z $reason ]] || echo "$reason"; last_error; } | as_json)
    if [[ $cause == '""' ]]; then cause='"The stage failed, and logged nothing."'; fi
    # A shutdown may have reached the stage a moment before it reaches this script.
    if ((status == 143)); then sleep 5; fi
    if was_preempted; then interrupted; fi
  fi
  trap - TERM
  kill "$sender"
  say "The job ended in the stage $name, with exit status $status.${reason:+ $reason}"
  printf '"exit_status": %d, "cause": %s, "out_of_time": %s' "$status" "$cause" "$out_of_time" \
    >outcome.new && mv outcome.new outcome
}

# After a reboot the disk has the newest record, and after a preemption only the bucket has one.
read_earlier_seconds() {
  local pattern='"seconds_used": ([0-9]+)'
  if [[ ! -s job.json ]]; then
    retry briefly "${fetch_record[@]}"
    [[ -e log.txt ]] || briefly "${fetch_log[@]}"
  fi
  earlier_seconds=0
  if [[ -s job.json && $(<job.json) == *"\"$fingerprint\""* && $(<job.json) =~ $pattern ]]; then
    earlier_seconds=${BASH_REMATCH[1]}
  fi
}

# Asks for the deletion. Succeeds only once there is no TPU of this job left to delete.
is_tpu_deleted() {
  local label
  if ! label=$(briefly "${print_label[@]}" 2>refusal.txt); then
    grep --quiet --extended-regexp 'NOT_FOUND|was not found' refusal.txt && return
    cat refusal.txt
    return 1
  fi
  if [[ $label != "$fingerprint" ]]; then
    say "The TPU of this name is not this job's, so it stays."
    return
  fi
  delete_self
  return 1
}

# Even a request that Google accepts can fail later, so this goes on until the machine is gone.
delete_tpu() {
  local attempts=0 has_warned=false
  until is_tpu_deleted; do
    sleep 60
    say "The TPU tries again to delete itself. It costs money until it does, or until you run:" \
      "$manual_deletion"
    # One report is enough. Later ones could replace those of the model directory's next job.
    if ((++attempts >= 3)) && ! $has_warned && report; then has_warned=true; fi
  done
}

# Every host of a pod runs this script. The first drives the others, which need only TensorFlow.
if ((hosts > 1)) && [[ $(hostname) =~ -w-([1-9][0-9]*)($|\.) ]]; then
  ((${#tensorflow[@]})) || exit 0
  start replace_images_tensorflow >log.txt 2>&1
  if ! { ends_within "${deadlines[install]}" && wait "$child"; }; then
    kill -KILL -- "-$child"
    retry briefly gcloud storage cp log.txt "$job_folder/host-${BASH_REMATCH[1]}.txt" --quiet
  fi
  exit 0
fi

read_earlier_seconds
exec >>log.txt 2>&1
[[ -s outcome ]] || run_job
retry report
((keep)) || delete_tpu
