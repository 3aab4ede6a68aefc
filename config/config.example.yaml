# sessync needs no config. To change a setting, copy this file to ~/.config/sessync/config.yaml
# and remove the "#" before it. Flags and environment variables beat this file.
# "~" is your home, and a relative path starts from this file's folder.

# Where sessions are kept: s3://bucket/prefix, or a directory.
# The default is ~/.local/share/sessync/store.
#store: s3://my-bucket/sessions

# For S3. Credentials come from the usual AWS places, never from this file.
# Leave `endpoint` out for AWS itself.
#endpoint: https://s3.example.com
#region: eu-west-1
#profile: work

# Server-side encryption, for a bucket whose policy demands it: AES256, aws:kms or aws:kms:dsse.
#sse: aws:kms
#kms_key_id: alias/sessions

# The key for client-side encryption. Without this, sessync looks among the keys that
# `sessync init` and `sessync key import` saved in `keys_dir`.
#key_file: ~/secrets/sessync.key
#keys_dir: ~/.config/sessync/keys

# Where another host's projects live here. The longest matching prefix wins.
# Clones of one git remote, and projects at the same place under each home, need no rule.
#remap:
#  /Users/me/code: ~/src
#  'D:\work': ~/work

# Folders to search for a clone of a session's git remote.
#checkouts:
#  - ~/src

# Which projects to mirror. A pattern covers the folders under it, and a repository's worktrees.
# With no `include`, all projects are mirrored. `exclude` beats `include`.
#include:
#  - ~/src
#  - ~/work
#exclude:
#  - ~/work/client-*
#  - '*/scratch'

# Whether the daemon pulls other hosts' work, how many days back, and how often it looks.
# Unless poll_seconds is set, it slows from 10 to 40 when no host has been active for 10 minutes.
#follow: true
#follow_days: 14
#poll_seconds: 10

# How long the `claude` shell function waits for the store.
#fetch_seconds: 8

# Whether to save each session's uncommitted work and unpushed commits, and whether `resume`
# applies another host's: ask, always or never.
#code: true
#code_apply: ask

# More untracked files to keep back as secrets. "!" lets one travel. And the size limits.
#code_secrets:
#  - '*.local.json'
#  - '!.env.example'
#code_max_file_mb: 50
#code_max_snapshot_mb: 200

# Whether the hooks hold a prompt in a window whose session has gone on elsewhere. Else they warn.
#catch_up: true

# This host's name in listings. The default is its host name.
#host: laptop

# Claude Code's config dir and, where a sidecar mounts it elsewhere, the agent's path to it.
#claude_dir: ~/.claude
#agent_claude_dir: /home/agent/.claude

# Local state. It is a cache: losing it costs time, never data.
#state_dir: ~/.local/state/sessync

# What is no cache: the records for `sessync code undo`, and the default store.
#data_dir: ~/.local/share/sessync
