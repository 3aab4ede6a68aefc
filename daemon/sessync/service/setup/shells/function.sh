# sessync: fetch a session's newest state before `claude --continue` or `--resume`.
# `function NAME` is not subject to aliases. Claude Code's own shell drops names that start with _.

# A `claude` that was defined earlier still starts Claude.
sessync_earlier=$(typeset -f claude) || sessync_earlier=
case $sessync_earlier in
  *sessync_start*) ;;
  '') function sessync_start { command claude "$@"; } ;;
  *) eval "sessync_start${sessync_earlier#claude}" ;;
esac
# An alias such as `claude --verbose` leads to the function. Any other would go round it.
if sessync_earlier=$(alias claude 2>/dev/null); then
  eval "sessync_earlier=${sessync_earlier#*=}"
  sessync_pattern='(^|[;&|] *)([A-Za-z_][A-Za-z0-9_]*=[^ ]* +)*claude( |$)'
  if ! [[ $sessync_earlier =~ $sessync_pattern ]]; then
    unalias claude
    eval "function sessync_start { $sessync_earlier \"\$@\"; }"
  fi
fi
unset sessync_earlier sessync_pattern

function claude {
  if [ -n "${sessync_is_starting-}" ]; then
    command claude "$@"
    return
  fi
  local sessync_is_starting=1 sessync_arg= sessync_extra= sessync_status=0 sessync_out=--piped
  local sessync_resumes= sessync_code= sessync_is_text= sessync_is_value=
  case ${1-} in mcp | plugin | plugins) sessync_start "$@"; return ;; esac
  for sessync_arg in "$@"; do
    case $sessync_is_value$sessync_arg in
      --) break ;;
      --continue | --resume | --resume=* | -c | -cp | -pc | -r* | -pr*) sessync_resumes=1 ;;
      @TAKE_TEXT@) sessync_is_value=1; continue ;;
    esac
    sessync_is_value=
  done
  if [ -z "$sessync_resumes" ]; then sessync_start "$@"; return; fi
  # --code and --no-code are sessync's, and Claude would refuse them.
  sessync_is_value=
  for sessync_arg in "$@"; do
    shift
    case $sessync_is_text$sessync_is_value$sessync_arg in
      --code | --no-code) sessync_code=$sessync_arg; continue ;;
      --) sessync_is_text=1 ;;
      @TAKE_TEXT@) sessync_is_value=1 ;;
      *) sessync_is_value= ;;
    esac
    set -- "$@" "$sessync_arg"
  done
  if [ -t 1 ]; then sessync_out=--terminal; fi
  sessync_extra=$(@FETCH@ "$sessync_out" $sessync_code -- "$@" </dev/null) || sessync_status=$?
  case $sessync_status in
    0) ;;
    130) return 130 ;;
    *) echo "warning: sessync failed, so this session may be behind. Run \`sessync doctor\`." >&2
       sessync_extra= ;;
  esac
  if [ -n "$sessync_extra" ]; then set -- "$sessync_extra" "$@"; fi
  sessync_start "$@"
}
